"""The output of a forward pass: every layer's values, for every view."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Activations(NamedTuple):
    """The values of every layer for a batch of rows.

    Attributes:
        layers: For each view, its visible values and then each layer's hidden means.
        present: A boolean tensor (views, rows) that tells which views each row has.
    """

    layers: list[list[Tensor]]
    present: Tensor

    @property
    def view_codes(self) -> Tensor:
        """Each view's top layer, as (views, rows, units)."""
        return torch.stack([view[-1] for view in self.layers])

    @property
    def codes(self) -> Tensor:
        """The mean of the top layers over the views that a row has, as (rows, units)."""
        return mean_over_views(self.view_codes, self.present)

    @classmethod
    def from_codes(cls, codes: Tensor) -> "Activations":
        """Wrap `codes` (rows, units) as one view, for a read-out that needs no other layer."""
        return cls([[codes]], codes.new_ones(1, len(codes), dtype=torch.bool))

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
            for layers, has in chunks
        ]
        views = zip(*(chunk.layers for chunk in kept), strict=True)
        layers = [[torch.cat(layer) for layer in zip(*view, strict=True)] for view in views]
        return cls(layers, torch.cat([chunk.present for chunk in kept], 1))

    def take(self, rows: Tensor) -> "Activations":
        """Select `rows`, given as indices or as a boolean mask."""
        return Activations([[h[rows] for h in view] for view in self.layers], self.present[:, rows])


def mean_over_views(values: Tensor, weights: Tensor) -> Tensor:
    """Average `values` (views, rows, units) over the views, with `weights` (views, rows)."""
    weights = weights.to(values.dtype)[:, :, None]
    return (values * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
