"""Fitting an encoder's decoder."""

import torch
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.encoder.decoder import Decoder
from lightning_rbm.encoder.encoder import Encoder

_RIDGE = 0.3
# A view learns to decode itself with this share of its cells blanked, or it would copy gaps.
_BLANKED = 0.2
# Other views count as if each were missing this often, so that no one of them is leant on.
_DROPPED = 0.1


@torch.no_grad()
def fit_decoder(encoder: Encoder, rows: Batch, seed: int) -> Decoder:
    decoder = Decoder(encoder.widths).to(encoder.device)
    activity = encoder.activity(rows.views, rows.present)
    present = activity.present
    means = [h[has].mean(0) for h, has in zip(decoder.inputs(activity), present, strict=True)]
    decoder.hidden_mean.copy_(torch.cat(means).nan_to_num())
    inputs = decoder.inputs(activity)

    generator = Generator().manual_seed(seed)
    blanked = {
        name: torch.where(torch.rand(v.shape, generator=generator) < _BLANKED, v.mean(0), v)
        for name, v in rows.views.items()
    }
    noisy = decoder.inputs(encoder.activity(blanked, present))
    same_view = torch.block_diag(*(h.new_ones(h.shape[1], h.shape[1]) for h in inputs))

    blocks = (
        decoder.weight.split(decoder.visible_widths, 1),
        decoder.bias.split(decoder.visible_widths),
    )
    for view, (weight, bias) in enumerate(zip(*blocks, strict=True)):
        has, visible = present[view], activity.levels[view][0]
        bias.copy_(visible[has].mean(0).nan_to_num())
        target = visible[has] - bias
        if len(inputs) > 1:
            others = decoder.from_others(inputs, present, view)[has]
            weight.copy_(_ridge(others, target, 1 + same_view * _DROPPED * (len(inputs) > 2)))
        both = torch.cat([inputs[view][has], noisy[view][has]])
        weight.split(decoder.hidden_widths)[view].copy_(_ridge(both, target.repeat(2, 1)))
    return decoder


def _ridge(inputs: Tensor, target: Tensor, emphasis: Tensor | float = 1.0) -> Tensor:
    gram = (inputs.T @ inputs).double() * emphasis
    gram.diagonal().add_(_RIDGE * gram.trace() / max(len(inputs), 1) + 1e-9)
    return torch.linalg.solve(gram, (inputs.T @ target).double()).to(inputs.dtype)
