"""What a model's layers make of some rows."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Activity(NamedTuple):
    # For each view: its visible values, then each layer's hidden means.
    levels: list[list[Tensor]]
    # (views, rows): whether the row has the view.
    present: Tensor

    @property
    def view_codes(self) -> Tensor:
        """(views, rows, units): the top layers."""
        return torch.stack([levels[-1] for levels in self.levels])

    @classmethod
    def joined(cls, pieces: Iterable["Activity"], *, visible: bool = True) -> "Activity":
        """All their rows. Without `visible`, the lowest levels have no columns."""
        kept = [
            cls([[v if visible else v.new_empty(len(v), 0), *above] for v, *above in levels], has)
            for levels, has in pieces
        ]
        views = zip(*(piece.levels for piece in kept), strict=True)
        levels = [[torch.cat(level) for level in zip(*view, strict=True)] for view in views]
        return cls(levels, torch.cat([piece.present for piece in kept], 1))

    def take(self, rows: Tensor) -> "Activity":
        return Activity([[h[rows] for h in view] for view in self.levels], self.present[:, rows])

    @property
    def codes(self) -> Tensor:
        return mean_over_views(self.view_codes, self.present)


def mean_over_views(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of (views, rows, units), with one weight for each view of each row."""
    weights = weights.to(values.dtype)[:, :, None]
    return (values * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
