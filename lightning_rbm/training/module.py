"""The training step: one optimiser step on a sum of loss terms, by default those of plain RBMs."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Literal, get_args

import torch
from lightning.pytorch.callbacks import BaseFinetuning, LearningRateFinder
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Generator, Tensor, nn
from torch.optim import Optimizer, lr_scheduler

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.data.samplers import BlockPlan
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import notices, number, require, require_choice, whole_number
from lightning_rbm.inference.base import Width
from lightning_rbm.inference.plain import PlainModel
from lightning_rbm.inference.units import check_unit_name
from lightning_rbm.nn.contrastive import ContrastiveDivergence, Phases
from lightning_rbm.nn.rbm import Sampling
from lightning_rbm.storage import checkpoints
from lightning_rbm.training import optimization, resuming
from lightning_rbm.training.checkpointing import ResumableModule
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import check_divergence
from lightning_rbm.training.threads import table_work, torch_threads
from lightning_rbm.training.trainer import has_callback, processes

Clipping = Literal["norm", "value"]

_MOMENTUM = 0.9
_DIVERGENCE_WEIGHT = 0.03


class RBMModule(ResumableModule):
    """A stack of RBMs for each view, and the base class of every model here.

    On its own, it trains by contrastive divergence and gives embeddings. A subclass adds a
    loss by overriding `loss_terms`, and clusters or classes by overriding `fit_readout`.

    Args:
        hidden_sizes: Each layer's width, from the bottom up: a number, or input for the width of
            the view.
        visible_units: The unit type of a plain RBM's numeric columns. With auto, a column of two
            values is bernoulli and any other gaussian. Text columns are always categorical.
        hidden_units: The unit type of the hidden layers: bernoulli, rectified, gaussian, poisson,
            softplus, arcsinh, or the class path of your own. With auto it is bernoulli for plain
            RBMs and for the top layer of a model with blocks, and otherwise rectified.
        eta: The weight of the likelihood in the loss. By default 0.03 for contrastive
            divergence. For the hidden-cell loss it is 50 in a clustering, and otherwise 10.
        epochs: Epochs of training; for each layer, if they train one by one.
        learning_rate: The learning rate at the start, unless optimizer is given its own lr.
        schedule: How the learning rate changes: cosine, constant, or any torch scheduler as a
            class path, or as class_path, init_args and interval (epoch or step).
        optimizer: adam, sgd, or any torch optimiser as a class path, or as class_path and
            init_args. In Python, this and schedule also take a class or a partial.
        momentum: The momentum of sgd, or the first decay rate of adam.
        weight_decay: The penalty on the weights, but not the biases. With None, plain RBMs have
            none, and a default model has 200 divided by the number of rows, as in AdamW.
        gradient_clip_val: The limit to which gradients are clipped. By default they are not.
        gradient_clip_algorithm: Whether that limits the gradient's norm or each value.
        cd_steps: The number k of Gibbs steps in CD-k.
        persistent: Whether to keep the Gibbs chains between batches (persistent CD).
        sampling: Which visible units a reconstruction samples; the others take their mean.
        seed: Seeds the weights, blocks and batches. By default it is torch's global seed.
    """

    layerwise = False
    # For a model that scores rows by its own likelihood after few steps; see `RBM.initialise`.
    starts_small = False

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[Width] = (128, 32),
        visible_units: str = "auto",
        hidden_units: str = "auto",
        eta: float | None = None,
        epochs: int = 20,
        learning_rate: float = 0.02,
        schedule: Spec = "cosine",
        optimizer: Spec = "adam",
        momentum: float = _MOMENTUM,
        weight_decay: float | None = None,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Clipping = "norm",
        cd_steps: int = 1,
        persistent: bool = False,
        sampling: Sampling = "none",
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.save_hyperparameters()
        self.automatic_optimization = False
        require(len(hidden_sizes) > 0, "`hidden_sizes` needs one width or more.")
        check_unit_name("`visible_units`", visible_units, "auto")
        check_unit_name("`hidden_units`", hidden_units, "auto")
        require_choice("`sampling`", sampling, get_args(Sampling))
        require_choice("`gradient_clip_algorithm`", gradient_clip_algorithm, get_args(Clipping))
        require(0 <= momentum < 1, "`momentum` must be 0 or more, and below 1.")
        require(
            optimizer in ("adam", "sgd") or momentum == _MOMENTUM,
            "`momentum` is for adam and sgd. Give any other optimiser its own in init_args.",
        )
        self.hidden_sizes = [
            "input" if size == "input" else whole_number("hidden_sizes", size)
            for size in hidden_sizes
        ]
        self.visible_units, self.hidden_units = visible_units, hidden_units
        self.eta = None if eta is None else number("eta", eta)
        self.momentum = float(momentum)
        self.epochs = whole_number("epochs", epochs)
        self.weight_decay = weight_decay and number("weight_decay", weight_decay)
        self.gradient_clip_val = number("gradient_clip_val", gradient_clip_val or 0)
        self.gradient_clip_algorithm = gradient_clip_algorithm
        # With float16, a fused optimiser unscales the gradients too late for clipping.
        fused = not self.gradient_clip_val
        self._optimizer = optimization.optimizer_factory(optimizer, float(momentum), fused)
        self._scheduler, self.schedule = optimization.scheduler_factory(schedule), schedule
        for name, factory in (("optimizer", self._optimizer), ("schedule", self._scheduler)):
            if factory and not isinstance(self.hparams.get(name, ""), str):
                self.hparams[name] = factory.as_spec()
        rate = self._optimizer.init_args.get("lr", learning_rate)
        self.learning_rate = number("learning_rate", rate)
        self.contrastive_divergence = ContrastiveDivergence(
            whole_number("cd_steps", cd_steps), persistent, sampling
        )
        self._generator: Generator | None = None
        # From a checkpoint: each process's generator state and persistent chains.
        self._resumed: list[dict[str, Any]] = []
        # The layer whose input the blocks were found in.
        self._blocks_depth: int | None = None
        self._step_metrics: dict[str, Tensor] = {}
        self._metric_sums: dict[str, Tensor] = {}
        self._metric_steps = self._n_weights = 0

    # The loss.

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Return the named, weighted scalar losses whose sum a training step minimises.

        To add a loss, call `super().loss_terms(batch)` and add an entry. `self(batch).codes` gives
        the embeddings with gradients. Each entry's epoch mean is logged under its name.

        Args:
            batch: The scaled rows.
        """
        phases = self._run_contrastive_divergence(batch)
        errors = torch.stack([layers[0].loss.detach() for layers in phases])
        self.track("reconstruction_error", errors.mean())
        # Distances between embeddings need more precision than bfloat16 has.
        with torch.autocast(self.device.type, enabled=False):
            return self.objective(batch, phases)

    def objective(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        """The loss terms of plain RBMs, which may reuse the passes of contrastive divergence.

        Args:
            batch: The scaled rows.
            phases: For each view, the result of CD for each layer that is in training.
        """
        losses = (self.divergence_weight(own) * own.loss for layers in phases for own in layers)
        return {"contrastive_divergence": reduce(torch.add, losses)}

    def divergence_weight(self, phases: Phases) -> float:
        """The weight of contrastive divergence for the layer whose `phases` these are."""
        return _DIVERGENCE_WEIGHT if self.eta is None else self.eta

    def step_generator(self) -> Generator:
        """A step's source of randomness. Evaluation must not disturb that of training."""
        if self._generator is None or not torch.is_grad_enabled():
            return Generator(self.device).manual_seed(self.seed)
        return self._generator

    def track(self, name: str, value: Tensor) -> Tensor:
        """Log a scalar's mean over the epoch, more cheaply than `self.log`, and return it.

        Args:
            name: The metric's name. It replaces a loss term of that name in the logs.
            value: Its value for this batch.
        """
        self._step_metrics[name] = value.detach()
        return value

    def _run_contrastive_divergence(self, batch: Batch) -> list[list[Phases]]:
        divergence, generator = self.contrastive_divergence, self.step_generator()
        if generator is not self._generator:  # Nor must it disturb the chains.
            divergence = ContrastiveDivergence(divergence.steps, False, divergence.sampling)
        depths, values, phases = self.depths, self.visible(batch).values, []
        for view, (name, stack) in enumerate(self.encoder.views.items()):
            layers, present = stack.layers, batch.present[view]
            with torch.no_grad():
                visible = stack.input_to(depths.start, values[view].to(layers[0].weight))
            of_view = []
            for depth in depths:
                observed, key = None if depth else batch.mask[name], f"{view}.{depth}"
                of_view.append(
                    divergence(layers[depth], visible, present, generator, observed, key)
                )
                visible = of_view[-1].hidden
            phases.append(of_view)
        return phases

    def _loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of the loss terms, and the metrics to log."""
        self._step_metrics = {}
        terms = self.loss_terms(batch)
        for name, term in terms.items():
            is_scalar = isinstance(term, Tensor) and term.ndim == 0
            require(is_scalar, f"The loss term {name!r} must be a scalar tensor. Take its mean.")
            if torch.is_grad_enabled() and not term.requires_grad and not self._has_frozen_parts():
                warnings.warn(
                    f"The loss term {name!r} has no gradient, so it cannot affect training. "
                    "Compute it with torch operations, or only log it with track().",
                    stacklevel=1,
                )
        loss = reduce(torch.add, terms.values())
        metrics = {name: term.detach() for name, term in {"loss": loss, **terms}.items()}
        return loss, metrics | self._step_metrics

    def _has_frozen_parts(self) -> bool:
        return not all(parameter.requires_grad for parameter in self.parameters())

    # The plan of a fit.

    @property
    def planned_epochs(self) -> int:
        """The number of epochs after which the model stops the Trainer."""
        return self.epochs * (len(self.hidden_sizes) if self.layerwise else 1)

    @property
    def planned_steps(self) -> int:
        """The optimiser steps in `planned_epochs`, for a scheduler in `configure_optimizers`."""
        self.trainer.fit_loop.setup_data()
        batches = self.trainer.num_training_batches
        require(
            batches < math.inf,
            "The DataLoader has no length, so a schedule cannot know the fit's. Give the Trainer "
            "`limit_train_batches`, or use `schedule='constant'`.",
        )
        return self.planned_epochs * max(1, int(batches))

    @property
    def depths(self) -> range:
        """The layers that train in this epoch, where 0 is the first."""
        if not self.layerwise:
            return range(len(self.hidden_sizes))
        depth = min(self.fit_epoch // self.epochs, len(self.hidden_sizes) - 1)
        return range(depth, depth + 1)

    def block_plan(self) -> BlockPlan:
        """The kind of blocks that the batches must have."""
        return None

    def unused_options(self) -> list[str]:
        """The options that have no effect on a fit of `self.data`."""
        return [] if self.gradient_clip_val else ["gradient_clip_algorithm"]

    def check_data(self) -> None:
        super().check_data()
        require(
            self.uses_machine or isinstance(self.data.rules, bool),
            "`rules` are for the default recipes. These settings train the papers' plain RBMs.",
        )
        unused = dict.fromkeys(name for name in self.unused_options() if name in self.hparams)
        defaults = resuming.defaults_of(type(self))
        given = [f"`{n}`" for n in unused if self.hparams[n] != defaults[n]]
        if given:
            notices.info("This fit has no use for %s.", ", ".join(given))

    def build_encoder(self) -> Encoder:
        """A new encoder for `self.data`, with each layer centred on its input."""
        units = "bernoulli" if self.hidden_units == "auto" else self.hidden_units
        encoder = Encoder(PlainModel(self.data.schema, self.hidden_sizes, units))
        for depth in range(len(self.hidden_sizes)):
            self._initialise(encoder, depth)
        return encoder

    def usual_weight_decay(self, data: PreparedData) -> float:
        """The weight decay for this `data`, if `weight_decay` is not given."""
        return 0.0

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Build the `optimizer` and `schedule`. Whatever an override returns is used instead."""
        # A fine-tuning callback adds the layers that it unfreezes; others must be here already.
        fine_tuning = has_callback(self.trainer, BaseFinetuning)
        named = [(n, p) for n, p in self.named_parameters() if p.requires_grad or not fine_tuning]
        groups: Any = [parameter for _, parameter in named]
        name, decay, options = self.hparams.get("optimizer", "adam"), self.weight_decay, {}
        if name == "adam":
            decay = self.usual_weight_decay(self.data) if decay is None else decay
            if self.uses_machine:  # A short memory of squared gradients keeps spikes in check.
                options = {"decoupled_weight_decay": True, "betas": (self.momentum, 0.95)}
        if decay or name in ("adam", "sgd"):
            weights = {n for n, p in named if p.ndim > 1 and not n.endswith(("bias", "gain"))}
            groups = [
                {"params": [p for n, p in named if n in weights], "weight_decay": decay or 0.0},
                {"params": [p for n, p in named if n not in weights]},
            ]
        optimizer = self._optimizer(groups, lr=self.learning_rate, **options)
        config: Any
        if self._scheduler:
            config = optimization.scheduler_config(
                self._scheduler, optimizer, lambda: self.planned_steps
            )
        elif self.schedule == "cosine":
            cosine = lr_scheduler.CosineAnnealingLR
            if self.layerwise:
                cosine = lr_scheduler.CosineAnnealingWarmRestarts  # type: ignore[assignment]
            config = {"scheduler": cosine(optimizer, self._cosine_period), "interval": "step"}
        else:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": config}

    @property
    def _cosine_period(self) -> int:
        return self.planned_steps // self.planned_epochs * self.epochs

    # Training.

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Take one optimiser step on the sum of `loss_terms`, and return that sum.

        Args:
            batch: The scaled rows.
            batch_idx: The batch's position in the epoch.
        """
        batch, trainer = self.as_batch(batch), self.trainer
        idle, metrics = self._idle_parameters(), {}

        def closure() -> Tensor:
            for optimizer in trainer.optimizers:
                optimizer.zero_grad()
            loss, measured = self._loss(batch)
            metrics.update(measured)
            # DDP waits for a gradient from every parameter, but idle layers must not move.
            total = sum((0 * parameter.sum() for parameter in idle), start=loss)
            if total.requires_grad:
                with torch.autocast(self.device.type, enabled=False):
                    self.manual_backward(total)
            for parameter in idle:
                parameter.grad = None
            return loss

        optimizers: Any = self.optimizers()
        first, *others = optimizers if isinstance(optimizers, list) else [optimizers]
        with torch_threads(len(batch.labels) * self._n_weights):
            first.step(closure)
            for optimizer in others:
                optimizer.step()
        optimization.step_schedulers(trainer.lr_scheduler_configs, "step", batch_idx + 1)

        self._metric_steps += 1
        for name, value in metrics.items():
            self._metric_sums[name] = value.float() + self._metric_sums.get(name, 0)
        return metrics["loss"]

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        """Log `val_reconstruction_error` and, during a fit, `val_loss` and its terms.

        Args:
            batch: The scaled rows.
            batch_idx: The batch's position among the validation batches.
        """
        batch = self.as_batch(batch)
        metrics = self._loss(batch)[1] if self.is_fitting and self.result is None else {}
        visible = self.visible(batch)
        views = zip(
            self.encoder.model.expected(visible), visible.values, visible.masks, strict=True
        )
        errors = [(expected - values).where(mask, 0) for expected, values, mask in views]
        by_row = torch.stack([error.square().mean(1) for error in errors])
        metrics["reconstruction_error"] = by_row[batch.present].mean()
        for name, value in metrics.items():
            self.log(f"val_{name}", value.float(), batch_size=len(batch.labels), sync_dist=True)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Clip the gradients that `optimizer` is about to apply."""
        if self.gradient_clip_val:
            self.clip_gradients(optimizer, self.gradient_clip_val, self.gradient_clip_algorithm)

    def setup(self, stage: str) -> None:
        """Prepare the Trainer's data for this `stage`."""
        super().setup(stage)
        if stage == "fit":
            self._generator, self._blocks_depth, self._resumed = None, None, []

    def on_fit_start(self) -> None:
        """Start the schedule from the rate that a LearningRateFinder callback has just found."""
        if has_callback(self.trainer, LearningRateFinder):
            self.trainer.strategy.setup_optimizers(self.trainer)

    def on_validation_start(self) -> None:
        """Find the blocks already for the sanity check, which comes before training starts."""
        super().on_validation_start()
        if self.trainer.sanity_checking:
            self._find_blocks()

    def on_train_start(self) -> None:
        """Seed the model's own generator, or restore it from a checkpoint."""
        self._generator = Generator(self.device).manual_seed(self.seed + self.global_rank)
        if self.global_rank < len(self._resumed):
            own = self._resumed[self.global_rank]
            self.contrastive_divergence.chains = dict(own["chains"])
            # A generator's state fits only its own kind of device.
            if len(own["generator"]) == len(self._generator.get_state()):
                self._generator.set_state(own["generator"].cpu())
        self._metric_sums, self._metric_steps = {}, 0
        self._n_weights = sum(parameter.numel() for parameter in self.parameters())
        if self.fit_epoch >= self.planned_epochs:
            self.trainer.should_stop = True
        else:  # Lightning skips the next hook for the first epoch of some resumes.
            self._start_layers()

    def on_train_epoch_start(self) -> None:
        """Move on to the next layer, if they train one by one and it is due."""
        self._start_layers()

    def on_train_epoch_end(self) -> None:
        """Log the epoch's means, advance the schedulers, and stop the fit after its last epoch."""
        trainer, steps = self.trainer, self._metric_steps
        means = {name: total / steps for name, total in self._metric_sums.items()}
        self._metric_sums, self._metric_steps = {}, 0
        if self.is_finding_rate:
            return
        if self.is_last_epoch:
            trainer.should_stop = True
        if not means:
            return
        rate = trainer.optimizers[0].defaults.get("lr", self.learning_rate)
        check_divergence(self, means, self.fit_epoch, rate)
        for name, mean in means.items():
            self.log(name, mean, prog_bar=name != "contrastive_divergence", sync_dist=True)
        loss = trainer.callback_metrics.get("val_loss", trainer.strategy.reduce(means["loss"]))
        optimization.step_schedulers(
            trainer.lr_scheduler_configs, "epoch", self.fit_epoch + 1, loss
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the random state to the `checkpoint`, so that a resume is exact."""
        super().on_save_checkpoint(checkpoint)
        if self._generator is not None:
            chains = {key: c.cpu() for key, c in self.contrastive_divergence.chains.items()}
            own = {"generator": self._generator.get_state(), "chains": chains}
            first, *others = processes(self.trainer).gather(own)
            checkpoint[checkpoints.KEY]["training"] |= first | {"other_processes": others}

    def resume_training(self, state: Mapping[str, Any]) -> None:
        """Restore the training state that `on_save_checkpoint` stored beside the weights."""
        self._resumed = [dict(state), *state["other_processes"]] if "generator" in state else []
        self._blocks_depth, self.contrastive_divergence.chains = None, {}

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        super()._resume(checkpoint)
        self.resume_training(checkpoint[checkpoints.KEY]["training"])
        is_cosine = self.schedule == "cosine" and not is_overridden(
            "configure_optimizers", self, RBMModule
        )
        if is_cosine and checkpoint["optimizer_states"]:
            steps_per_epoch = self.planned_steps // self.planned_epochs
            resuming.move_cosine_schedule(
                checkpoint, steps_per_epoch, self._cosine_period, self.learning_rate
            )

    def _start_layers(self) -> None:
        depths = self.depths
        if 0 < depths.start == self.trained_layers:
            self._initialise(self.encoder, depths.start)  # Its input has changed since the start.
        self.trained_layers = max(self.trained_layers, depths.stop)
        self._find_blocks()

    def _find_blocks(self) -> None:
        depth = self.depths.start
        if depth == self._blocks_depth:
            return

        @torch.no_grad()
        def layer_inputs(batch: Batch) -> list[Tensor]:
            return [layers[depth].float().cpu() for layers in self._read(batch).layers]

        embed = layer_inputs if depth else None
        with table_work(self.data.n_values):
            for sampler in self.samplers.values():
                sampler.find_blocks(embed, self.device, processes(self.trainer))
        self._blocks_depth = depth

    def _idle_parameters(self) -> list[nn.Parameter]:
        """Those of the layers that wait while another trains."""
        if not self.layerwise:
            return []
        stacks = self.encoder.views.values()
        idle = [layer for s in stacks for d, layer in enumerate(s.layers) if d not in self.depths]
        return [parameter for layer in idle for parameter in layer.parameters()]

    @torch.no_grad()
    def _initialise(self, encoder: Encoder, depth: int) -> None:
        generator = Generator(encoder.device).manual_seed(self.seed + 1000 * (depth + 1))
        sample = self.data.rows.chunks(self.data.bounded_sample(2000))
        for name, stack in encoder.views.items():
            values, layer = self.data.rows.views[name], stack.layers[depth]
            if all(parameter.requires_grad for parameter in layer.parameters()):
                chunks = (values.take(rows).to(layer.weight) for rows in sample)
                inputs = (stack.input_to(depth, chunk) for chunk in chunks)
                layer.initialise(inputs, generator, self.starts_small)
