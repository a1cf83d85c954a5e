"""`Model`: the interface through which an encoder uses any trained model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, ClassVar, Literal, NoReturn, Self

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.errors import InputError, require
from lightning_rbm.inference.units import UnitLookup, custom_paths
from lightning_rbm.nn.activations import Activations, Visible
from lightning_rbm.nn.sparse import is_complete
from lightning_rbm.readouts import Readout
from lightning_rbm.schema.rules.rule_set import Rules
from lightning_rbm.schema.scaler import Scalers
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.view import View

# A layer's width: a number, or "input" for the width of the view's visible layer.
Width = int | Literal["input"]

MAX_WEIGHTS = 500_000_000


class Model(nn.Module, ABC):
    """A stack of RBMs for each view, with the methods that predict, impute and sample.

    `inputs` are the unscaled features of all views, in float64, with NaN for a missing value. In
    `impute`, `draw` and `sample`, a supervised model may have its label as an extra last feature.

    Args:
        schema: The fitted columns and views.
        hidden_sizes: Each layer's width, from the bottom up.
        hidden_units: The name or class path of the hidden layers' unit type.
        units: Returns the unit type of a name.

    Attributes:
        kind: The name under which this class of model is stored.
        has_conditionals: Whether it can draw missing values and score outliers.
        label: A supervised machine's label, as a view of one column.
        rules: The rules between the columns, which only the default model learns.
        stacks: The RBMs of each view, each with its `layers`.
        widths: For each view, the width of each layer from the visible one up.
    """

    kind: ClassVar[str]
    has_conditionals = False
    label: View | None = None
    stacks: Any

    def __init__(
        self, schema: Schema, hidden_sizes: Sequence[Width], hidden_units: str, units: UnitLookup
    ) -> None:
        super().__init__()
        self.schema, self.scalers = schema, Scalers(schema.views)
        self.rules = Rules(schema)
        self.hidden_sizes, self.hidden_units = list(hidden_sizes), hidden_units
        self.widths = [
            [view.width, *(view.width if size == "input" else int(size) for size in hidden_sizes)]
            for view in schema.views
        ]
        if hidden_sizes:
            _check_widths(self.widths)
        names = {hidden_units, *(number.unit for view in schema.views for number in view.numbers)}
        self.unit_types = {name: units(name) for name in sorted(names)}

    @classmethod
    @abstractmethod
    def restore(
        cls, schema: Schema, stored: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> Self:
        """Rebuild a model from the output of `describe`, ready to load its tensors."""

    def describe(self) -> dict[str, Any]:
        """Return everything except the tensors, as values that JSON can store."""
        return {
            "kind": self.kind,
            "hidden_sizes": self.hidden_sizes,
            "hidden_units": self.hidden_units,
            "custom_units": custom_paths(self.unit_types),
        }

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(chain(self.parameters(), self.buffers())).device

    @property
    def n_codes(self) -> int:
        """The number of dimensions of the embedding."""
        return self.widths[0][-1]

    @property
    def whole_features(self) -> Collection[str] | None:
        """The features that it fills with whole numbers; see `Schema.fill`."""
        return ()

    def visible(self, inputs: Tensor) -> Visible:
        """Scale `inputs`, on the model's device."""
        return self.scalers.visible(inputs, self.device)

    def known(self, inputs: Tensor) -> Tensor:
        """Return a mask of the cells that imputation keeps: values, and intentional blanks."""
        return self.scalers.known(inputs) | self.rules.kept_blank(inputs)

    @abstractmethod
    def forward(self, visible: Visible) -> Activations:
        """Run every layer on the `visible` rows."""

    @abstractmethod
    def expected(self, visible: Visible) -> Sequence[Tensor]:
        """Each view's expected visible values."""

    def filled(self, visible: Visible) -> list[Tensor]:
        """Each view's visible values, with the expected ones in place of those that are missing."""
        if all(map(is_complete, visible.masks)):
            return visible.values
        return list(map(torch.where, visible.masks, visible.values, self.expected(visible)))

    def probabilities(self, readout: Readout, activations: Activations) -> Tensor:
        """Apply a read-out, after inferring any missing values that it needs."""
        if not readout.needs_all_values:
            return readout(activations)
        views = zip(self.filled(activations.visible), activations.layers, strict=True)
        return readout(activations._replace(layers=[[own, *view[1:]] for own, view in views]))

    def estimate(self, activations: Activations) -> tuple[Tensor, Tensor]:
        """A regression's prediction, and the typical size of its error."""
        raise NotImplementedError

    @abstractmethod
    def reconstruct(self, inputs: Tensor) -> Tensor:
        """Return `inputs` after encoding and decoding."""

    @abstractmethod
    def impute(self, inputs: Tensor) -> Tensor:
        """Fill the NaNs of `inputs` with their expected values, or their likeliest categories."""

    @abstractmethod
    def sample(self, n: int, generator: Generator) -> Tensor:
        """Draw synthetic rows of unscaled features."""

    @abstractmethod
    def log_likelihood(self, inputs: Tensor) -> Tensor:
        """Return the log-likelihood of each row of `inputs`."""

    def score(self, inputs: Tensor) -> Tensor:
        """Return a score of `inputs` that is low for outliers."""
        return (
            -self.outlier_scores(inputs) if self.has_conditionals else self.log_likelihood(inputs)
        )

    # The methods below need `has_conditionals`.

    def draw(self, inputs: Tensor, known: Tensor, generator: Generator) -> Tensor:
        """Replace the unknown features by one draw from their conditional distribution."""
        _refuse()

    def perturbed(self, generator: Generator) -> Self:
        """Return a randomly perturbed copy, so that draws include the model's uncertainty."""
        return self

    def outlier_scores(self, inputs: Tensor) -> Tensor:
        """Return each row's outlier score. In the inputs, infinity marks an unseen category."""
        _refuse()

    def usual_scores(self) -> Tensor:
        """Return evenly spaced quantiles of the training rows' outlier scores."""
        _refuse()

    def cell_scores(self, inputs: Tensor) -> Tensor:
        """Return each feature's absolute z-score: conditional or marginal, whichever is larger."""
        _refuse()

    def number_range(self) -> tuple[Tensor, Tensor]:
        """Return the approximate minimum and maximum of each number in training."""
        _refuse()

    def points(self, inputs: Tensor) -> Tensor:
        """Return the rows in the standardised space in which distances are measured."""
        _refuse()


def _refuse() -> NoReturn:
    raise InputError(
        "This model has plain RBMs, as the papers do, so it cannot draw missing values or "
        "score outliers. Fit the recipe density, cluster, classify or regress."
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
