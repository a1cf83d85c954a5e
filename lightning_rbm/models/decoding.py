"""Fitting an encoder's decoder."""

import warnings

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.encoder import typical
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.decoder import Decoder
from lightning_rbm.encoder.encoder import Encoder

_RIDGE = 0.3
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
        weight.split(decoder.hidden_widths)[view].copy_(_ridge(inputs[view][has], target))
    _fit_typical_rows(decoder, activity, seed)
    return decoder


def _fit_typical_rows(decoder: Decoder, activity: Activity, seed: int) -> None:
    parts = zip(activity.levels, decoder(activity), activity.present, strict=True)
    visible = torch.cat([levels[0].where(has[:, None], guess) for levels, guess, has in parts], 1)
    count = max(1, min(typical.COUNT, len(visible) // 6))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = KMeans(count, n_init=1, max_iter=10, random_state=seed).fit_predict(
            activity.codes.cpu()
        )
    members = F.one_hot(torch.from_numpy(found).long(), typical.COUNT).to(visible)
    means = members.T @ visible / members.sum(0).clamp(min=1)[:, None]
    within = (visible - members @ means).square().mean(0)
    decoder.typical.means.copy_(means)
    decoder.typical.shares.copy_(members.mean(0))
    # So few rows to a mean understate the scatter of new ones.
    decoder.typical.scatter.copy_(within + 0.05 * visible.var(0, correction=0) + 1e-3)


def _ridge(inputs: Tensor, target: Tensor, emphasis: Tensor | float = 1.0) -> Tensor:
    gram = (inputs.T @ inputs).double() * emphasis
    gram.diagonal().add_(_RIDGE * gram.trace() / max(len(inputs), 1) + 1e-9)
    return torch.linalg.solve(gram, (inputs.T @ target).double()).to(inputs.dtype)
