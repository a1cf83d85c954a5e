"""From hidden means back to visible values: a view's own, and those of views that are absent."""

import torch
from torch import Tensor, nn

from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.typical import TypicalRows

# The decoder reads as many layers, from the top down, as stay within this many units.
_MOST_UNITS = 2048


class Decoder(nn.Module):
    """Fitted once the stacks are trained: linear maps, and typical rows.

    Row block u, column block v of `weight` takes view u's hidden means to view v's visible values.
    """

    hidden_mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, widths: list[list[int]]) -> None:
        """`widths` has each view's levels, from the visible one up."""
        super().__init__()
        depths = range(1, len(widths[0]))
        fits = (d for d in depths if sum(sum(view[d:]) for view in widths) <= _MOST_UNITS)
        self._lowest = next(fits, depths[-1])
        self.hidden_widths = [sum(view[self._lowest :]) for view in widths]
        self.visible_widths = [view[0] for view in widths]
        self.register_buffer("hidden_mean", torch.zeros(sum(self.hidden_widths)))
        self.register_buffer(
            "weight", torch.zeros(sum(self.hidden_widths), sum(self.visible_widths))
        )
        self.register_buffer("bias", torch.zeros(sum(self.visible_widths)))
        self.typical = TypicalRows(sum(self.visible_widths))

    def inputs(self, activity: Activity) -> list[Tensor]:
        """For each view, its centred hidden means, with every layer counting alike; 0 if absent."""
        means = self.hidden_mean.split(self.hidden_widths)
        return [
            (torch.cat([h / h.shape[1] ** 0.5 for h in levels[self._lowest :]], 1) - mean)
            * has[:, None]
            for levels, mean, has in zip(
                activity.levels, means, activity.present.unbind(), strict=True
            )
        ]

    def from_others(self, inputs: list[Tensor], present: Tensor, view: int) -> Tensor:
        """What decodes an absent `view`: the other views, made up for any that are absent too."""
        others = present.sum(0) - present[view].long()
        stretch = (len(inputs) - 1) / others.clamp(min=1)[:, None]
        return torch.cat([h * stretch * (index != view) for index, h in enumerate(inputs)], 1)

    def filled(self, activity: Activity) -> list[Tensor]:
        """Each view's visible values as they are or, where it is absent, as decoded."""
        parts = zip(activity.levels, activity.present.unbind(), self(activity), strict=True)
        return [levels[0].where(has[:, None], guess) for levels, has, guess in parts]

    def forward(self, activity: Activity) -> list[Tensor]:
        """Each view's visible values: from its own layers, or from the others' if it is absent."""
        inputs, decoded = self.inputs(activity), []
        blocks = self.weight.split(self.visible_widths, 1), self.bias.split(self.visible_widths)
        for view, (weight, bias) in enumerate(zip(*blocks, strict=True)):
            own = inputs[view] @ weight.split(self.hidden_widths)[view]
            other = self.from_others(inputs, activity.present, view) @ weight
            decoded.append(bias + torch.where(activity.present[view, :, None], own, other))
        return decoded
