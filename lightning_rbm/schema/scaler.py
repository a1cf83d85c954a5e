"""From features to visible values and back, in torch, one batch at a time."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.io.matrices import Matrix, dense, is_mostly_zeros
from lightning_rbm.nn.activations import Visible
from lightning_rbm.nn.sparse import SparseRows, distinct_masks, is_sparse, side_by_side
from lightning_rbm.schema.view import View

# Visible values are clipped to this, so that even an extreme row has a finite embedding.
_MAX_VISIBLE = 1e12
# The limit on the argument of an arcsinh, whose square must be finite.
_MAX_WIDTHS = 1e150
# A flag that has passed through float32 is still the same.
_TOLERANCE = 1e-6
# A sparse product subtracts the scaled zero from each value. Above this, that loses precision.
_MAX_SCALED_ZERO = 100


class Scaler:
    """Fills missing values, scales numbers and expands categories to one-hot groups.

    It is not an `nn.Module`, so that casting a model cannot round its constants: a large number
    keeps its small differences only if it is shifted in double precision.

    Its methods take `features` as `View.encode` returns them, in float64.
    """

    def __init__(self, view: View) -> None:
        self._view, self._n_numbers = view, len(view.numbers)
        fill, low, high, shift, gain, origin, width, self._centres = (
            torch.tensor(np.array([getattr(number, field) for number in view.numbers], float))
            for field in ("fill", "low", "high", "shift", "gain", "origin", "width", "centre")
        )
        low, high = low.nan_to_num(-torch.inf), high.nan_to_num(torch.inf)  # None sets no limit.
        self._constants = torch.stack([fill, low, high, shift, gain])
        bent = width > 0
        self._bends = torch.stack([origin, width.where(bent, 1), bent.double()])
        self._any_bent = bool(bent.any())
        reach = torch.where(bent, _MAX_WIDTHS * width, _MAX_VISIBLE / gain).where(gain != 0, 0)
        middle = origin.where(bent, shift)
        self._limits = torch.stack([low, high]).clamp(middle - reach, middle + reach)
        one_hot_units = [
            (column, category, share)
            for column, entry in enumerate(view.categories)
            for category, share in enumerate(entry.shares)
        ]
        self._one_hot_units = torch.tensor(one_hot_units, dtype=torch.float64).reshape(-1, 3).T

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the float32 visible values of `features`, and whether each row has the view."""
        if isinstance(features, SparseRows) and is_sparse(features):
            return self._scale_sparse(features), torch.ones(len(features), dtype=torch.bool)
        has_a_value = (~features.isnan()).any(1)
        return self.expand(self.compact(features)), has_a_value | self._view.is_checklist

    @cached_property
    def fill(self) -> Tensor:
        """The value that each visible unit takes where its cell is missing."""
        return self(torch.full((1, len(self._view.features)), torch.nan, dtype=torch.float64))[0][0]

    def compact(self, features: Tensor) -> Tensor:
        """Scale the numbers in `features`, but leave categories as positions."""
        if not self._view.numbers:
            return features.float()
        numbers = self._scaled(features[:, : self._n_numbers])
        if self._view.row_length is not None:
            length = numbers.new_tensor(self._view.row_length)  # ONNX would round a plain float.
            numbers = F.normalize(numbers) * length - self._centres.to(numbers)
        if self._view.categories:
            numbers = torch.cat([numbers, features[:, self._n_numbers :]], 1)
        return numbers.float()

    def expand(self, compact: Tensor) -> Tensor:
        """Return the visible values of `compact` rows, with the categories one-hot."""
        if not self._view.categories:
            return compact
        one_hot = self._one_hot(compact[:, self._n_numbers :])
        return (
            torch.cat([compact[:, : self._n_numbers], one_hot], 1) if self._n_numbers else one_hot
        )

    def keeps_sparse(self, features: Matrix) -> bool:
        """Whether these features can stay sparse in the model, which is faster."""
        return (
            is_mostly_zeros(features)
            and not self._view.categories
            and not np.isnan(features.data).any()
            and bool(self._scaled(torch.zeros_like(self._centres)).abs().max() < _MAX_SCALED_ZERO)
        )

    def missing_mask(self, features: Tensor) -> Tensor:
        """Return which visible units are missing in `features`. An empty tick box is not."""
        column, _, share = self._one_hot_units.to(features.device)
        numbers, positions = features.isnan().tensor_split([self._n_numbers], 1)
        return torch.cat([numbers, positions[:, column.long()] & (share > 0)], 1)

    def is_new(self, features: Tensor) -> Tensor:
        """Mask the unseen answers (infinity), and new values in flags or constant columns."""
        _, _, _, shift, gain = self._constants
        numbers = features[:, : self._n_numbers]
        scaled = (numbers - shift) * gain
        is_third = torch.minimum(scaled.abs(), (scaled - 1).abs()) > _TOLERANCE
        has_changed = (numbers != shift) & (numbers != shift.float()) & ~numbers.isnan()
        is_flag = torch.tensor([number.is_flag for number in self._view.numbers]).bool()
        is_new = torch.where(gain == 0, has_changed, is_flag & is_third)
        is_new &= self._view.row_length is None  # Any text has terms that the training rows lacked.
        is_usual = torch.tensor([column.expects_new for column in self._view.categories]).bool()
        is_unseen = features[:, self._n_numbers :].isinf() & ~is_usual
        return torch.cat([is_new | numbers.isinf(), is_unseen], 1)

    def linear(self, features: Tensor) -> Tensor:
        """The visible values in float64, without the arcsinh, clipping or a row's normalising."""
        (fill, *_, gain), width = self._constants, self._bends[1]
        numbers, positions = features.tensor_split([self._n_numbers], 1)
        numbers = ((numbers - fill) / width * gain).nan_to_num().clamp(-_MAX_VISIBLE, _MAX_VISIBLE)
        return torch.cat([numbers, self._one_hot(positions)], 1)

    def invert(self, values: Tensor, known: Tensor) -> Tensor:
        """Unscale visible values. A normalised row gets its norm back from its known features."""
        fill, low, high, shift, gain = self._constants
        numbers = values[:, : self._n_numbers].double()
        if self._view.row_length is not None:
            length = self._scaled(known[:, : self._n_numbers]).norm(dim=1, keepdim=True)
            numbers = (numbers + self._centres).clamp(min=0) * length / self._view.row_length
        numbers, (origin, width, bent) = numbers / gain + shift, self._bends
        if self._any_bent:
            numbers = (origin + width * numbers.sinh()).where(bent > 0, numbers)
        numbers = torch.where(gain == 0, fill, numbers).clamp(low, high)
        sizes = [len(column.categories) for column in self._view.categories]
        groups = values.split([self._n_numbers, *sizes], 1)[1:]
        positions = [
            torch.where(group[:, 0] > 0.5, 0, torch.nan) if column.is_tick_box else group.argmax(1)
            for column, group in zip(self._view.categories, groups, strict=True)
        ]
        return torch.column_stack([numbers, *(column.double() for column in positions)])

    def _scale_sparse(self, features: SparseRows) -> Tensor:
        numbers = features.first_columns(self._n_numbers)
        cells = self._scaled(numbers.cells, numbers.columns)
        if self._view.row_length is not None:  # By tf-idf, which leaves the zeros as they are.
            rows = numbers.row_of_cells
            lengths = cells.new_zeros(len(numbers)).index_add_(0, rows, cells.square()).sqrt()
            cells = cells / lengths.clamp(min=1e-12)[rows] * self._view.row_length
        # A baseline of NaN is one that no row has. It becomes 0, which rounds no value away.
        baseline = self._centres.where(numbers.baseline.isnan(), self._scaled(numbers.baseline))
        scaled = SparseRows(baseline, numbers.offsets, numbers.columns, cells) - self._centres
        parts = [scaled.to(torch.float32)]
        if self._view.categories:
            categories = torch.arange(self._n_numbers, features.shape[1])
            parts.append(self._one_hot(features.index_select(1, categories)))
        return side_by_side(parts)

    def _scaled(self, numbers: Tensor, columns: Tensor | None = None) -> Tensor:
        """`columns` gives each number's column, for the stored values of a sparse matrix."""
        fill, _, _, shift, gain = self._constants.to(numbers.device, non_blocking=True)
        low, high = self._limits.to(numbers.device, non_blocking=True)
        if columns is not None:
            fill, low, high, shift, gain = (c[columns] for c in (fill, low, high, shift, gain))
        numbers = torch.where(numbers.isnan(), fill, numbers)
        numbers = torch.minimum(torch.maximum(numbers, low), high)
        if self._any_bent:
            bends = self._bends.to(numbers.device, non_blocking=True)
            origin, width, bent = bends if columns is None else bends[:, columns]
            numbers = arcsinh((numbers - origin) / width).where(bent > 0, numbers)
        return numbers.sub_(shift).mul_(gain)

    def _one_hot(self, positions: Tensor) -> Tensor:
        column, category, share = self._one_hot_units.to(positions.device, non_blocking=True)
        positions = positions[:, column.long()]
        return torch.where(
            positions.isnan(), share.float(), (positions == category.to(positions)).float()
        )


class Scalers(dict[str, Scaler]):
    """Each view's `Scaler`, by name. `inputs` are all views' unscaled features, in float64."""

    def __init__(self, views: Sequence[View]) -> None:
        super().__init__((view.name, Scaler(view)) for view in views)
        self.views = views

    def split(self, inputs: Tensor) -> Sequence[Tensor]:
        """Return each view's columns of `inputs`."""
        sizes = [len(view.features) for view in self.views]
        return inputs.split(sizes, 1) if len(sizes) > 1 else [inputs]

    def split_units(self, values: Tensor) -> Sequence[Tensor]:
        """Return each view's columns of visible `values`."""
        return values.split([view.width for view in self.views], 1)

    def visible(self, inputs: Tensor, device: torch.device | None = None) -> Visible:
        """Scale `inputs`, and put the result on a `device`."""
        values, masks, present = [], [], []
        for view, scaler, part in zip(self.views, self.values(), self.split(inputs), strict=True):
            scaled, has_view = scaler(part.double())
            mask = torch.ones(1, view.width, dtype=torch.bool)  # Sparse rows lack no value.
            if not is_sparse(part):
                mask = distinct_masks(~scaler.missing_mask(part))
            values.append(scaled.to(device))
            masks.append(mask.to(device))
            present.append(has_view)
        return Visible(values, masks, torch.stack(present).to(device))

    def unscale(self, values: Tensor, inputs: Tensor) -> Tensor:
        """Turn visible values back into features. `inputs` are the same rows' original cells."""
        views = zip(self.values(), self.split_units(values.cpu()), self.split(inputs), strict=True)
        return torch.cat([scaler.invert(part, known) for scaler, part, known in views], 1)

    @cached_property
    def unit_features(self) -> Tensor:
        """For each visible unit of all views, the position of its feature among the inputs."""
        starts = accumulate((len(view.features) for view in self.views), initial=0)
        views = zip(self.views, starts, strict=False)
        return torch.cat([start + torch.tensor(view.unit_features) for view, start in views])

    @cached_property
    def number_positions(self) -> tuple[Tensor, Tensor]:
        """The positions of the numbers among the visible units, and among the features."""
        is_number = [torch.arange(view.width) < len(view.numbers) for view in self.views]
        units = torch.cat(is_number).nonzero()[:, 0]
        return units, self.unit_features[units]

    def is_new(self, inputs: Tensor) -> Tensor:
        """Return which of `inputs` are values that their columns never had; see `Scaler.is_new`."""
        views = zip(self.values(), self.split(inputs), strict=True)
        return torch.cat([scaler.is_new(part) for scaler, part in views], 1)

    def typical(self, inputs: Tensor) -> Tensor:
        """Return each number's median in `inputs`, and each category's commonest value."""
        typical = inputs.nanmedian(0).values
        for feature in set(range(len(typical))).difference(self.number_positions[1].tolist()):
            cells = inputs[:, feature].nan_to_num(-1).long() + 1
            counts = cells.bincount()
            counts[0] *= self._is_tick_box[feature]  # Only there is an empty cell a value.
            typical[feature] = counts.argmax() - 1 if counts.argmax() else torch.nan
        return typical

    def nothing(self, n_rows: int) -> Tensor:
        """Return rows in which every feature is missing."""
        return torch.full((n_rows, len(self._is_tick_box)), torch.nan, dtype=torch.float64)

    def known(self, inputs: Tensor) -> Tensor:
        """Mask the observed cells. An empty tick box counts, and a label may follow the inputs."""
        padding = 0, inputs.shape[1] - len(self._is_tick_box)
        return ~inputs.isnan() | F.pad(self._is_tick_box, padding)

    @cached_property
    def _is_tick_box(self) -> Tensor:
        by_view = (
            [False] * len(v.numbers) + [c.is_tick_box for c in v.categories] for v in self.views
        )
        return torch.tensor([ticked for view in by_view for ticked in view])


def arcsinh(x: Tensor) -> Tensor:
    """The arcsinh of `x`, also in an ONNX graph, whose runtime lacks it for float64."""
    if torch.compiler.is_exporting():
        return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()
    return x.asinh()


def input_tensor(features: Matrix) -> Tensor:
    """Copy dense or sparse `features` to the float64 tensor that a `Scaler` takes."""
    return torch.from_numpy(np.array(dense(features), dtype=np.float64, order="C"))
