"""The input and the output of a forward pass: every layer's values, for every view."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_rbm.nn.cells import Prediction
from lightning_rbm.nn.sparse import take_rows


class Visible(NamedTuple):
    """Some rows as a model reads them.

    Attributes:
        values: For each view, its scaled values as (rows, units), with the mean for a missing one.
        masks: For each view, which values are known. If all rows agree, it may have only one.
        present: A boolean tensor (views, rows) that tells which views each row has.
    """

    values: list[Tensor]
    masks: list[Tensor]
    present: Tensor

    @property
    def mask(self) -> Tensor:
        """The views' masks side by side."""
        n_rows = max(mask.shape[0] for mask in self.masks)
        return torch.cat([mask.expand(n_rows, -1) for mask in self.masks], 1)

    def take(self, rows: slice) -> "Visible":
        """Some of the `rows`."""
        values = [take_rows(view, rows) for view in self.values]
        masks = [mask if len(mask) == 1 else mask[rows] for mask in self.masks]
        return Visible(values, masks, self.present[:, rows])

    def without(self, hidden: Sequence[Tensor]) -> "Visible":
        """The same rows, where the units that are `hidden` in each view count as missing."""
        masks = [mask & ~own for mask, own in zip(self.masks, hidden, strict=True)]
        has_any = [mask.any(1).expand(self.present.shape[1]) for mask in masks]
        return Visible(self.values, masks, self.present & torch.stack(has_any))


class Activations(NamedTuple):
    """The values of every layer for a batch of rows.

    Attributes:
        layers: For each view, its visible values and then each layer's hidden means.
        present: A boolean tensor (views, rows) that tells which views each row has.
        masks: Which visible values are known, as in `Visible`. They are not kept for a read-out.
        label: What a supervised machine predicts of the label, likewise.
    """

    layers: list[list[Tensor]]
    present: Tensor
    masks: list[Tensor] | None = None
    label: Prediction | None = None

    @property
    def visible(self) -> Visible:
        """The rows that gave these activations."""
        values = [view[0] for view in self.layers]
        assert self.masks is not None
        return Visible(values, self.masks, self.present)

    @property
    def view_codes(self) -> Tensor:
        """Each view's top layer, as (views, rows, units)."""
        return torch.stack([view[-1] for view in self.layers])

    @property
    def codes(self) -> Tensor:
        """The mean of the top layers over the views that a row has, as (rows, units)."""
        return mean_over_views(self.view_codes, self.present)

    @classmethod
    def cat(cls, chunks: Iterable["Activations"], *, visible: bool = True) -> "Activations":
        """Concatenate chunks of rows.

        Args:
            chunks: The activations of consecutive rows.
            visible: If false, the visible layers keep no columns, which saves memory.
        """

        def first_layer(values: Tensor) -> Tensor:
            empty = torch.empty(len(values), 0, dtype=values.dtype, device=values.device)
            return values if visible else empty

        kept = [
            cls([[first_layer(first), *above] for first, *above in layers], has)
            for layers, has, *_ in chunks
        ]
        views = zip(*(chunk.layers for chunk in kept), strict=True)
        layers = [[torch.cat(layer) for layer in zip(*view, strict=True)] for view in views]
        return cls(layers, torch.cat([chunk.present for chunk in kept], 1))

    def take(self, rows: Tensor) -> "Activations":
        """Select `rows`, given as indices or as a boolean mask."""
        return Activations([[h[rows] for h in view] for view in self.layers], self.present[:, rows])


def mean_over_views(values: Tensor, weights: Tensor) -> Tensor:
    """Average `values` (views, ..., units) over the views, with `weights` (views, ...)."""
    weights = weights.to(values.dtype).unsqueeze(-1)
    return (values * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
