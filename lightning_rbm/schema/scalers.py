"""The scalers of all views together: from a table's features to its visible values, and back."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.activations import Visible
from lightning_rbm.nn.sparse import distinct_masks, is_sparse
from lightning_rbm.schema.scaler import Scaler
from lightning_rbm.schema.view import View


class Scalers(dict[str, Scaler]):
    """Each view's `Scaler`, by name. `inputs` are the unscaled features of all views, in float64.

    Args:
        views: The fitted views.
    """

    def __init__(self, views: Sequence[View] = ()) -> None:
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
