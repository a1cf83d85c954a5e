"""Fitting an encoder's decoder."""

import warnings
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from lightning_rbm.encoder import typical
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.decoder import Decoder
from lightning_rbm.encoder.encoder import Encoder

_RIDGE = 0.3
# Other views count as if each were missing this often, so that no one of them is leant on.
_DROPPED = 0.1


@torch.no_grad()
def fit_decoder(encoder: Encoder, pieces: Callable[[], Iterator[Activity]], seed: int) -> Decoder:
    """`pieces` goes through the same rows at each call, as they may be too wide to hold."""
    decoder = Decoder(encoder.widths).to(encoder.device)
    hidden = Activity.joined(pieces(), visible=False)
    present = hidden.present
    means = [h[has].mean(0) for h, has in zip(decoder.inputs(hidden), present, strict=True)]
    decoder.hidden_mean.copy_(torch.cat(means).nan_to_num())
    inputs = decoder.inputs(hidden)
    same_view = torch.block_diag(*(h.new_ones(h.shape[1], h.shape[1]) for h in inputs))

    # The last column of each design gives the mean of the view's values.
    others = [
        decoder.from_others(inputs, present, view) * has[:, None]
        for view, has in enumerate(present)
    ]
    designs = [
        torch.cat([o, h, has[:, None]], 1)
        for o, h, has in zip(others, inputs, present, strict=True)
    ]
    moments = _products(designs, ([levels[0] for levels in piece.levels] for piece in pieces()))

    widths = decoder.visible_widths
    blocks = zip(decoder.weight.split(widths, 1), decoder.bias.split(widths), strict=True)
    for view, (weight, bias) in enumerate(blocks):
        has, moment = present[view], moments[view]
        bias.copy_(moment[-1] / has.sum().clamp(min=1))
        of_others, of_own = (
            moment[:-1]
            .addr_(designs[view].sum(0)[:-1], bias, alpha=-1)
            .split([len(weight), decoder.hidden_widths[view]])
        )
        if len(inputs) > 1:
            emphasis = 1 + same_view * _DROPPED * (len(inputs) > 2)
            weight.copy_(_ridge(others[view][has], of_others, emphasis))
        weight.split(decoder.hidden_widths)[view].copy_(_ridge(inputs[view][has], of_own))
    _fit_typical_rows(decoder, hidden.codes, pieces, seed)
    return decoder


def _products(designs: list[Tensor], pieces: Iterator[list[Tensor]]) -> list[Tensor]:
    """Each design's transpose times a matrix of its own, whose rows come in pieces."""
    totals: list[Tensor] = []
    done = 0
    for parts in pieces:
        rows = slice(done, done := done + len(parts[0]))
        totals = totals or [
            d.new_zeros(d.shape[1], p.shape[1]) for d, p in zip(designs, parts, strict=True)
        ]
        for total, design, part in zip(totals, designs, parts, strict=True):
            total.addmm_(design[rows].T, part)
    return totals


def _fit_typical_rows(
    decoder: Decoder, codes: Tensor, pieces: Callable[[], Iterator[Activity]], seed: int
) -> None:
    count = max(1, min(typical.COUNT, len(codes) // 6))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = KMeans(count, n_init=1, max_iter=10, random_state=seed).fit_predict(codes.cpu())
    members = F.one_hot(torch.from_numpy(found).long(), typical.COUNT).to(codes)
    shares = members.mean(0)

    # About the overall mean, so that the squares of unscaled values do not swamp their scatter.
    centred = (torch.cat(decoder.filled(piece), 1) - decoder.bias for piece in pieces())
    averaging = [
        members / members.sum(0).clamp(min=1),
        torch.full_like(members[:, :1], 1 / len(codes)),
    ]
    means, squares = _products(averaging, ([values, values.square()] for values in centred))
    within = (squares[0] - shares @ means.square()).clamp(min=0)
    overall = (squares[0] - (shares @ means).square()).clamp(min=0)
    decoder.typical.means.copy_(means + decoder.bias)
    decoder.typical.shares.copy_(shares)
    # So few rows to a mean understate the scatter of new ones.
    decoder.typical.scatter.copy_(within + 0.05 * overall + 1e-3)


def _ridge(inputs: Tensor, moment: Tensor, emphasis: Tensor | float = 1.0) -> Tensor:
    """`moment` is the transpose of the inputs times the centred target."""
    gram = (inputs.T @ inputs).double() * emphasis
    gram.diagonal().add_(_RIDGE * gram.trace() / max(len(inputs), 1) + 1e-9)
    return torch.linalg.solve(gram, moment.double()).to(inputs.dtype)
