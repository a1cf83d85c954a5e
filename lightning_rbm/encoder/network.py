"""The torch side of an encoder: a stack of RBMs for each view, a read-out and a density."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from lightning_rbm.density.intervals import COVERAGE
from lightning_rbm.density.model import Density, Shape
from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.reference import Reference
from lightning_rbm.errors import InputError, require, require_choice
from lightning_rbm.extensions import class_path, import_class, resolve_class
from lightning_rbm.io.matrices import chunks
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.rbm import Stack
from lightning_rbm.nn.smooth import Arcsinh, SmoothUnits, Softplus
from lightning_rbm.nn.sparse import SparseRows, is_sparse, side_by_side
from lightning_rbm.nn.units import (
    Bernoulli,
    Categorical,
    Gaussian,
    Independent,
    Mixed,
    Poisson,
    Units,
)
from lightning_rbm.readouts import READOUTS, Clustering, Decoder, Readout
from lightning_rbm.readouts.decision import DecisionRule
from lightning_rbm.schema.scaler import Scaler
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.view import View

# A layer's width: a number, or that of the view's visible layer.
Width = int | Literal["input"]

MAX_WEIGHTS = 500_000_000
# Read-outs compare each row with up to this many stored points, which bounds a chunk's rows.
READOUT_WIDTH = 2048
# The parts that an encoder gets when its fit ends.
AFTER_TRAINING = ("decoder", "readout", "density", "reference", "card")

_REFERENCE = "reference."
FIT_AGAIN = "It is from release 0.1, or its fit did not end. Fit it again to get one."

# The bundled unit types, by the names that recipes and stored encoders give them.
UNIT_TYPES: dict[str, type[Independent]] = {
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
    "poisson": Poisson,
    "softplus": Softplus,
    "arcsinh": Arcsinh,
}


def check_unit_name(argument: str, name: str, *others: str) -> None:
    """Refuse a `name` for `argument` that is no unit type, class path, or one of `others`."""
    if "." not in name:
        require_choice(argument, name, [*others, *UNIT_TYPES])


def import_units(name: str) -> type[Independent]:
    """Return the bundled unit type of this `name`, or import a user's by its class path."""
    if name in UNIT_TYPES:
        return UNIT_TYPES[name]
    try:
        found = import_class(name, SmoothUnits, Independent)
        if inspect.isabstract(found):
            raise InputError(f"it does not define {', '.join(sorted(found.__abstractmethods__))}")
        found(1)
    except (ImportError, AttributeError, ValueError) as error:
        reason = str(error).removesuffix(".")
        raise InputError(f"The unit type {name!r} cannot be used: {reason}.") from error
    return found


class Network(nn.Module):
    """The part of an `Encoder` that works on tensors.

    Args:
        schema: The fitted columns and views.
        hidden_sizes: Each layer's width, from the bottom up, or "input" for the view's own. With
            no layers there are no stacks, and the density gives the codes.
        hidden_units: The name or class path of the hidden layers' unit type.
        units: Returns the unit type of a name.

    Attributes:
        stacks: The RBMs of each view.
        widths: For each view, the width of each layer from the visible one up.
        decoder: Maps hidden means back to visible values. It is fitted after training.
        readout: The clusters or classification heads. It is fitted after training.
        density: The joint distribution of all views, if the model has one.
        reference: Summaries of the training rows, once a fit has ended.
        card: What the fit found, likewise.
    """

    card: ModelCard | None
    reference: Reference | None
    density: Density | None
    decoder: Decoder | None
    readout: Readout | None

    def __init__(
        self,
        schema: Schema,
        hidden_sizes: Sequence[Width],
        hidden_units: str,
        units: Callable[[str], type[Independent]] = import_units,
    ) -> None:
        super().__init__()
        self.schema = schema
        self.hidden_sizes = list(hidden_sizes)
        self.hidden_units = hidden_units
        self.scalers = {view.name: Scaler(view) for view in schema.views}
        self.widths = [
            [view.width, *(view.width if size == "input" else int(size) for size in hidden_sizes)]
            for view in schema.views
        ]
        if self.has_stacks:
            _check_widths(self.widths)
        names = {hidden_units, *(number.unit for view in schema.views for number in view.numbers)}
        types = {name: units(name) for name in sorted(names)}
        self._custom_units = {name: class_path(t) for name, t in types.items() if _needs_code(t)}
        self.stacks = nn.ModuleList(
            Stack.build(_visible_units(view, types), types[hidden_units], sizes[1:])
            for view, sizes in zip(schema.views, self.widths, strict=True)
            if self.has_stacks
        )
        self.forget_fit()

    def forget_fit(self) -> None:
        """Drop all that is fitted after training."""
        for part in AFTER_TRAINING:
            setattr(self, part, None)

    @property
    def predicts(self) -> bool:
        """Whether the model gives a cluster, a class or a number."""
        return self.readout is not None or self.predicts_numbers

    @property
    def has_stacks(self) -> bool:
        """Whether each view has a stack of RBMs. Otherwise the model is its density alone."""
        return bool(self.hidden_sizes)

    @property
    def predicts_numbers(self) -> bool:
        """Whether the model is a regression."""
        return self.density is not None and self.density.intervals is not None

    @property
    def views(self) -> dict[str, Stack]:
        """Each view's stack of RBMs, by the view's name."""
        return dict(zip(self.scalers, self.stacks, strict=self.has_stacks))  # type: ignore[arg-type]

    @property
    def n_codes(self) -> int:
        """The number of values in a row's code."""
        return self.widths[0][-1] if self.has_stacks else self.require_density().n_codes

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    @property
    def custom_classes(self) -> list[str]:
        """The paths of the user's classes whose modules must be imported before loading."""
        paths = {*self.schema.custom_classes, *self._custom_units.values()}
        if self.readout is not None and type(self.readout) not in READOUTS.values():
            paths.add(class_path(type(self.readout)))
        return sorted(paths)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the codes, with gradients, of `inputs` as `Encoder.cells` gives them."""
        return self.read(inputs)[0].codes

    def split_views(self, inputs: Tensor) -> Sequence[Tensor]:
        """Return each view's columns of `inputs`."""
        sizes = [len(view.features) for view in self.schema.views]
        return inputs.split(sizes, 1) if len(sizes) > 1 else [inputs]

    def scale(self, inputs: Tensor, *, clip: bool = True) -> tuple[dict[str, Tensor], Tensor]:
        """Return each view's visible values, and a mask (views, rows) of the views present.

        Args:
            inputs: Unscaled features, with NaN for a missing value.
            clip: If False, only binary units are clipped to their training range.
        """
        views = zip(self.scalers.items(), self.split_views(inputs), strict=True)
        scaled = {name: scaler(part.double(), clip=clip) for (name, scaler), part in views}
        present = torch.stack([has for _, has in scaled.values()])
        return {name: values for name, (values, _) in scaled.items()}, present

    def observed(self, inputs: Tensor) -> Tensor:
        """Return a mask (rows, units) of the visible units that the unscaled `inputs` have."""
        if is_sparse(inputs):
            everything = torch.ones(self.schema.width, dtype=torch.bool)
            return SparseRows.repeating(everything, len(inputs)).to(self.device)
        views = zip(self.scalers.values(), self.split_views(inputs), strict=True)
        return ~torch.cat([scaler.missing_mask(part) for scaler, part in views], 1).to(self.device)

    def joined(self, inputs: Tensor, *, clip: bool = True) -> tuple[Tensor, Tensor]:
        """Return all views' values of `inputs`, as `scale` gives with `clip`, and `observed`."""
        visible, _ = self.scale(inputs, clip=clip)
        return torch.cat(list(visible.values()), 1).to(self.device), self.observed(inputs)

    def read(self, inputs: Tensor) -> tuple[Activations, Tensor | None]:
        """Return the activations of unscaled `inputs`, and `observed` if a density needs it."""
        observed = None if self.density is None else self.observed(inputs)
        return self.activations(*self.scale(inputs), observed), observed

    def activations(
        self, visible: Mapping[str, Tensor], present: Tensor, observed: Tensor | None = None
    ) -> Activations:
        """Run every layer.

        Args:
            visible: Each view's visible values.
            present: Which views each row has, as `scale` returns it.
            observed: Which visible units it has. By default, all those of its views.
        """
        layers = [[visible[name].to(self.device)] for name in self.scalers]
        activations = Activations(layers, present.to(self.device))
        if not self.has_stacks:
            codes = self.require_density().codes(*self._density_inputs(activations, observed))
            return activations._replace(layers=[[*view, codes] for view in layers])
        for view, stack in zip(layers, self.views.values(), strict=True):
            view[0] = view[0].to(stack.layers[0].weight)
            for layer in stack.layers:
                view.append(layer(view[-1]))
        return activations

    def fill_views(self, activations: Activations) -> Activations:
        """Return `activations` with the layers of missing views decoded from the other views."""
        if self.decoder is None or len(self.stacks) == 1:
            return activations
        if not torch.compiler.is_exporting() and activations.present.all():
            return activations
        visible = dict(zip(self.views, self.decoder.fill_views(activations), strict=True))
        return self.activations(visible, activations.present)

    def probabilities(self, activations: Activations, observed: Tensor | None = None) -> Tensor:
        """Return probabilities (rows, classes) for `activations` and their `observed` units."""
        readout, density = self._require_readout(), self.density
        inputs = self.fill_views(activations) if readout.needs_all_views else activations
        probabilities = readout(inputs)
        if density is not None and density.label is not None:
            probabilities = density.blend(
                probabilities, *self._density_inputs(activations, observed)
            )
        return readout.decision_rule.reweigh(probabilities)

    def estimates(
        self, activations: Activations, observed: Tensor | None = None, coverage: float = COVERAGE
    ) -> Tensor:
        """Return a regression's prediction, lower bound and upper bound, as (rows, 3).

        Args:
            activations: Of the rows.
            observed: Which visible units they have.
            coverage: The share of labels that should lie between the bounds.
        """
        density = self.density
        if density is None or density.intervals is None:
            raise InputError("Only a regression has intervals. Fit one with the recipe regress.")
        values, observed = self._density_inputs(activations, observed)
        return density.intervals(density.predict(values, observed), observed, coverage)

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> Tensor:
        """Return the probabilities of unscaled `inputs`, or a regression's prediction alone."""
        answer = self.estimates if self.predicts_numbers else self.probabilities
        parts = chunks(len(inputs), max(READOUT_WIDTH, self.schema.width))
        outputs = torch.cat([answer(*self.read(inputs[rows])).cpu().double() for rows in parts])
        return outputs[:, :1] if self.predicts_numbers else outputs

    @cached_property
    def unit_features(self) -> Tensor:
        """For each visible unit of all views, the position of its feature among the inputs."""
        starts = accumulate((len(view.features) for view in self.schema.views), initial=0)
        views = zip(self.scalers.values(), starts, strict=False)
        return torch.cat([start + scaler.unit_features for scaler, start in views])

    @cached_property
    def number_positions(self) -> tuple[Tensor, Tensor]:
        """The positions of the numbers among the visible units, and among the features."""
        is_number = [torch.arange(view.width) < len(view.numbers) for view in self.schema.views]
        units = torch.cat(is_number).nonzero()[:, 0]
        return units, self.unit_features[units]

    def require_density(self) -> Density:
        """Return the density, or explain how to get a model that has one."""
        if self.density is None:
            raise InputError(
                "This model has no density: it follows a paper, had `density_epochs=0`, or is from "
                "release 0.1. Fit the recipe density, cluster, classify or regress."
            )
        return self.density

    def require_reference(self) -> Reference:
        """Return the reference, or explain how to get a model that has one."""
        if self.reference is None:
            raise InputError(f"This model holds no reference to its training rows. {FIT_AGAIN}")
        return self.reference

    def build_density(self, shape: Shape) -> Density:
        """Return an untrained density of this `shape` for the visible units of all views."""
        n_numbers = sum(len(view.numbers) for view in self.schema.views)
        return Density(self.schema.width, n_numbers, shape)

    def set_density(self, density: Density) -> None:
        """Take a trained `density`. Beside stacks it adds no parameters: the codes ignore it."""
        self.density = density
        if self.has_stacks:
            density.freeze()

    def describe(self) -> dict[str, Any]:
        """Return all but the tensors, as values that JSON can store."""
        readout: dict[str, Any] | None = None
        if self.readout is not None:
            cls = type(self.readout)
            kind = cls.kind if cls in READOUTS.values() else class_path(cls)
            readout = {"kind": kind, "classes": self.readout.classes}
            if self.readout.decision_rule != DecisionRule():
                readout["decision_rule"] = asdict(self.readout.decision_rule)
            if isinstance(self.readout, Clustering):
                readout["names"] = list(self.readout.names.items())
                readout["next_number"] = self.readout.next_number
        return {
            "hidden_sizes": self.hidden_sizes,
            "hidden_units": self.hidden_units,
            "decoder": self.decoder is not None,
            "readout": readout,
            "density": self.density and self.density.describe(),
            "schema": self.schema.to_dict(),
            "card": self.card and dict(vars(self.card)),
        } | ({"custom_units": self._custom_units} if self._custom_units else {})

    def reference_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are stored beside those of `state_dict`."""
        parts = self.reference._asdict() if self.reference else {}
        return {f"{_REFERENCE}{name}": tensor for name, tensor in parts.items()}

    @classmethod
    @torch.inference_mode(False)  # `explain` needs autograd.
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """Rebuild a network without importing anything.

        Args:
            description: What `describe` returned.
            tensors: What `state_dict` and `reference_tensors` returned.
        """

        def units(name: str) -> type[Independent]:
            if path := description.get("custom_units", {}).get(name):
                return resolve_class(path, Independent)  # type: ignore[type-abstract]
            # A user's smooth activation is a table among the tensors.
            return UNIT_TYPES.get(name, SmoothUnits)

        schema = Schema.from_dict(description["schema"])
        network = cls(schema, description["hidden_sizes"], description["hidden_units"], units)
        if shape := description["density"]:
            network.set_density(network.build_density(Shape(**shape)))
        if description["decoder"]:
            network.decoder = Decoder(network.widths, with_mixture=not shape)
        if stored := description["readout"]:
            kind = stored["kind"]
            readout = READOUTS.get(kind) or resolve_class(kind, Readout)  # type: ignore[type-abstract]
            try:
                network.readout = readout(stored["classes"], **with_prefix(tensors, "readout."))
            except (TypeError, KeyError) as error:
                raise InputError(
                    f"The read-out {kind!r} cannot be rebuilt from its classes and named tensors, "
                    f"which is all that is stored of it: {error}"
                ) from error
            network.readout.decision_rule = DecisionRule(**stored.get("decision_rule", {}))
            if isinstance(network.readout, Clustering):
                network.readout.names = dict(stored["names"])
                network.readout.next_number = stored["next_number"]
        if card := description["card"]:
            network.card = ModelCard(**card)
        if reference := with_prefix(tensors, _REFERENCE):
            network.reference = Reference(
                **{name: t.cpu().clone() for name, t in reference.items()}
            )
        network.load_state_dict({n: t for n, t in tensors.items() if not n.startswith(_REFERENCE)})
        return network.float()  # The read-out has the dtype that it was saved in.

    def _require_readout(self) -> Readout:
        require(not self.predicts_numbers, "A regression predicts numbers, and has no classes.")
        if self.readout is None:
            raise InputError("This encoder has no clusters or heads, so it gives only codes.")
        return self.readout

    def _density_inputs(
        self, activations: Activations, observed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        visible = [view[0] for view in activations.layers]
        if observed is None:
            views = zip(activations.present, visible, strict=True)
            observed = torch.cat([has[:, None].expand_as(values) for has, values in views], 1)
        return side_by_side(visible), observed.to(self.device)


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return those of a state dict's `tensors` whose names have `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _needs_code(units: type[Independent]) -> bool:
    """Whether a unit type is neither bundled nor wholly described by its stored activation."""
    methods = (*Units.__abstractmethods__, "base_energy", "discrete")
    return units not in UNIT_TYPES.values() and any(
        getattr(units, name) is not getattr(SmoothUnits, name) for name in methods
    )


def _check_widths(views: Sequence[Sequence[int]]) -> None:
    require(
        len({widths[-1] for widths in views}) == 1,
        "The views' top layers must be equally wide. End `hidden_sizes` with a number.",
    )
    weights = sum(below * above for widths in views for below, above in pairwise(widths))
    require(
        weights <= MAX_WEIGHTS,
        f"The model would have {weights:,} weights, and {MAX_WEIGHTS:,} is the limit. "
        "Lower `hidden_sizes`.",
    )


def _visible_units(view: View, types: Mapping[str, type[Independent]]) -> Units:
    runs = groupby(view.numbers, key=lambda number: number.unit)
    parts: list[Units] = [types[unit](len(list(numbers))) for unit, numbers in runs]
    if view.categories:
        parts.append(Categorical([len(column.categories) for column in view.categories]))
    return parts[0] if len(parts) == 1 else Mixed(parts)
