"""The losses that the models add to the likelihood. Each returns a scalar.

`blocks` gives each row a block number from 0 up, and `present` tells which rows count.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Codes lie in [0, 1]. Multiplied by this, blocks can be far apart as `block_loss` measures it.
CODE_SCALE = 4


def block_penalty(
    hidden: Tensor, blocks: Tensor, present: Tensor, column_groups: Tensor | None = None
) -> Tensor:
    """The MC-AE paper's C(h): the summed squared distance of `hidden` values from block centres.

    With `column_groups`, the group of each unit, a block of rows and units has one centre (Eq. 9).
    Without, each unit has its own centre in each block of rows (Eq. 18).
    """
    # A centre minimises its block's sum of squares, so no gradient passes through it.
    with torch.no_grad():
        rows = F.one_hot(blocks).to(hidden.dtype) * present[:, None]
        centres = F.normalize(rows, p=1, dim=0, eps=1).T @ hidden
        if column_groups is not None:
            units = F.one_hot(column_groups).to(hidden.dtype)
            centres = centres @ F.normalize(units, p=1, dim=0, eps=1) @ units.T
    return ((hidden - centres[blocks]).square().sum(1) * present).sum()


def block_loss(codes: Tensor, blocks: Tensor, present: Tensor, push: float = 1.0) -> Tensor:
    """The cross-entropy of each row of `codes` picking its own block from those in the batch.

    A block at squared distance d has the logit -log(1 + d). A row's own block is the mean of the
    other rows in it, and a row that is alone in its block adds nothing. The loss is the sum of an
    attraction to the own block and a repulsion from all blocks, which `push` weighs.
    """
    own = blocks[:, None]
    members = F.one_hot(blocks).to(codes.dtype) * present[:, None]
    counts = members.sum(0)
    size = counts[own]
    # Leaving a row out of a mean of n rows moves that mean n / (n - 1) times as far away.
    leave_one_out = (size / (size - 1).clamp(min=1)).square()
    stretch = torch.ones_like(members).scatter_(1, own, leave_one_out)
    weights = F.normalize((size > 1) * present[:, None].to(codes.dtype), p=1, dim=0, eps=1)

    centres = (members / counts.clamp(min=1)).T @ codes
    norms = (codes * codes).sum(1, keepdim=True) + (centres * centres).sum(1)
    distances = torch.addmm(norms, codes, centres.T, alpha=-2).relu()
    similarity = (1 + stretch * distances).reciprocal()
    to_all = (similarity @ counts.sign()[:, None]).clamp(min=torch.finfo(codes.dtype).tiny)
    return (weights * (push * to_all.log() - similarity.gather(1, own).log())).sum()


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
