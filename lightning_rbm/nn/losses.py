"""The losses that the models add to the likelihood. Each returns a scalar.

`blocks` gives each row a number below `n_blocks`, and `present` tells which rows count.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Codes lie in [0, 1]. Multiplied by this, blocks can be far apart as `block_loss` measures it.
CODE_SCALE = 4


def block_penalty(
    hidden: Tensor,
    blocks: Tensor,
    n_blocks: int,
    present: Tensor,
    column_groups: Tensor | None = None,
) -> Tensor:
    """The MC-AE paper's C(h): the summed squared distance of `hidden` values from block centres.

    With `column_groups`, one-hot as (units, groups), a block of rows and units has one centre
    (Eq. 9). Without, each unit has its own centre in each block of rows (Eq. 18).
    """
    counted = present.to(hidden.dtype)[:, None]
    # A centre minimises its block's sum of squares, so no gradient passes through it.
    with torch.no_grad():
        members = _one_hot(blocks, n_blocks, counted)
        centres = (members / members.sum(0).clamp(min=1)).T @ hidden
        if column_groups is not None:
            units = column_groups.to(hidden.dtype)
            centres = centres @ (units / units.sum(0).clamp(min=1)) @ units.T
    return F.mse_loss(hidden * counted, centres[blocks] * counted, reduction="sum")


def block_loss(
    codes: Tensor, blocks: Tensor, n_blocks: int, present: Tensor, push: float = 1.0
) -> Tensor:
    """The cross-entropy of each row of `codes` picking its own block from those in the batch.

    A block at squared distance d has the logit -log(1 + d). A row's own block is the mean of the
    other rows in it, and a row that is alone in its block adds nothing. The loss is the sum of an
    attraction to the own block and a repulsion from all blocks, which `push` weighs.
    """
    members = _one_hot(blocks, n_blocks, present.to(codes.dtype)[:, None])
    counts = members.sum(0)
    # Leaving a row out of a mean of n rows moves that mean n / (n - 1) times as far away.
    stretch = (counts / (counts - members).clamp(min=1)).square()
    weights = members.mv((counts > 1).to(codes.dtype))
    weights /= weights.sum().clamp(min=1)

    centres = (members / counts.clamp(min=1)).T.mm(codes)
    norms = codes.square().sum(1, keepdim=True) + centres.square().sum(1)
    distances = torch.addmm(norms, codes, centres.T, alpha=-2).relu()
    similarity = (1 + stretch * distances).reciprocal()
    to_own = similarity.gather(1, blocks[:, None]).squeeze(1)
    # The tiny term keeps the logarithm finite where no row is present.
    to_all = similarity.mv(counts.sign() + torch.finfo(codes.dtype).eps ** 2)
    return weights.dot(push * to_all.log() - to_own.log())


def inconsistency(codes: Tensor, present: Tensor, pair_weights: Tensor) -> Tensor:
    """The negative of the PCRBM paper's posterior consistency (Eq. 6): 0 where the views agree.

    `codes` is (views, rows, units), `present` (views, rows) and `pair_weights` (views, views).
    Each pair of views adds its weight times a mean over the rows that have both.
    """
    products = torch.einsum("irh,jrh->ijr", codes, codes)
    norms = codes.square().sum(2)
    agreement = products / (norms[:, None] + norms[None]).clamp(min=1e-12)
    paired = F.normalize((present[:, None] & present[None]).to(codes.dtype), p=1, dim=2, eps=1)
    return (pair_weights[:, :, None] * paired * (0.5 - agreement)).sum()


def _one_hot(blocks: Tensor, n_blocks: int, counted: Tensor) -> Tensor:
    """As (rows, blocks), with zeros for the rows that do not count."""
    return counted.new_zeros(len(blocks), n_blocks).scatter_(1, blocks[:, None], counted)
