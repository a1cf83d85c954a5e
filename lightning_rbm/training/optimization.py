"""Torch optimisers and learning-rate schedulers from a model's arguments."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Self

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim import lr_scheduler

from lightning_rbm.errors import InputError, require, require_choice, suggestion

# A bundled name, a torch class's name, a class path, {class_path:, init_args:}, or a callable.
Spec = str | dict[str, Any] | Callable[..., Any]


@dataclass(frozen=True)
class Factory:
    """An optimiser or scheduler class, with the arguments that the user gave for it.

    Attributes:
        argument: The model's argument that it came from.
        build: The class, or any callable that takes the parameters or the optimiser.
        init_args: Its other arguments.
        interval: For a scheduler, whether it advances after each "step" or each "epoch".
    """

    argument: str
    build: Callable[..., Any]
    init_args: dict[str, Any]
    interval: str | None = None

    @classmethod
    def parse(cls, argument: str, spec: Spec, home: ModuleType, base: type, *bundled: str) -> Self:
        """Read a `spec`. Bare names are sought in `home`, and classes must derive from `base`."""
        require(
            not isinstance(spec, base),
            f"`{argument}` takes a class or a partial of it, not an instance: the model builds it "
            "once it has seen the data.",
        )
        if isinstance(spec, partial) and not spec.args:
            return cls(argument, spec.func, dict(spec.keywords))
        if callable(spec):
            return cls(argument, spec, {})
        given: Any = spec if isinstance(spec, Mapping) else {"class_path": spec}
        for key in given:
            require_choice(f"A key of `{argument}`", key, ["class_path", "init_args", "interval"])
        if (interval := given.get("interval")) is not None:
            require_choice(f"The interval of `{argument}`", interval, ["step", "epoch"])
        found = path = given.get("class_path")
        if isinstance(path, str):
            try:
                found = pkgutil.resolve_name(path if "." in path else f"{home.__name__}:{path}")
            except (ImportError, AttributeError, ValueError):
                found = None
        if not (isinstance(found, type) and issubclass(found, base)):
            hint = suggestion(str(path), [*bundled, *(n for n in home.__all__ if n[0].isupper())])
            raise InputError(
                f"`{argument}` cannot be {path!r}, which is no {base.__name__}. {hint}"
            )
        return cls(argument, found, dict(given.get("init_args") or {}), interval)

    def __call__(self, first: Any, **overrides: Any) -> Any:
        """Build the optimiser or scheduler. `first` is the parameters or the optimiser."""
        try:
            return self.build(first, **self.init_args | overrides)
        except (TypeError, ValueError) as error:
            raise InputError(f"`{self.argument}` cannot be built: {error}") from error

    def as_spec(self) -> Spec:
        """The form that a checkpoint stores: plain values, unless it is a lambda or local class."""
        if "<" in getattr(self.build, "__qualname__", "<") or not isinstance(self.build, type):
            return partial(self.build, **self.init_args)
        path = f"{self.build.__module__}.{self.build.__qualname__}"
        interval = {"interval": self.interval} if self.interval else {}
        return {"class_path": path, "init_args": self.init_args, **interval}


def optimizer_factory(spec: Spec, momentum: float, fused: bool) -> Factory:
    """Read the argument `optimizer`. `momentum` and `fused` apply to the bundled names alone."""
    if spec == "adam":
        return Factory("optimizer", torch.optim.Adam, {"betas": (momentum, 0.999), "fused": fused})
    if spec == "sgd":
        return Factory("optimizer", torch.optim.SGD, {"momentum": momentum})
    return Factory.parse("optimizer", spec, torch.optim, torch.optim.Optimizer, "adam", "sgd")


def scheduler_factory(spec: Spec) -> Factory | None:
    """Read the argument `schedule`. It is None for the bundled names."""
    if spec in ("cosine", "constant"):
        return None
    base = lr_scheduler.LRScheduler
    return Factory.parse("schedule", spec, lr_scheduler, base, "cosine", "constant")


def scheduler_config(
    factory: Factory, optimizer: torch.optim.Optimizer, planned_steps: Callable[[], int]
) -> dict[str, Any]:
    """A user's scheduler for the `optimizer`. As in Lightning, most advance once an epoch."""
    lacks_length = factory.init_args.keys().isdisjoint({"total_steps", "epochs"})
    if factory.build is lr_scheduler.OneCycleLR and lacks_length:
        scheduler = factory(optimizer, total_steps=planned_steps())
    else:
        scheduler = factory(optimizer)
    per_step = isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
    return {"scheduler": scheduler, "interval": factory.interval or ("epoch", "step")[per_step]}


def step_schedulers(
    configs: list[LRSchedulerConfig], interval: str, count: int, loss: Any = None
) -> None:
    """Advance the schedulers that are due after `count` steps or epochs.

    Under manual optimisation Lightning leaves this to the model. ReduceLROnPlateau reads `loss`.
    """
    for config in configs:
        if isinstance(config.scheduler, lr_scheduler.ReduceLROnPlateau):
            if interval == "epoch" and count % config.frequency == 0:
                config.scheduler.step(float(loss))
        elif config.interval == interval and count % config.frequency == 0:
            config.scheduler.step()
