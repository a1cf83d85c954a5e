"""The terms that the models add to the likelihood.

Block ids are small: each lies below the number of rows in the batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Codes lie in [0, 1]. Stretched by this much, blocks can be far apart to the block loss.
CODE_SCALE = 4


def block_penalty(
    hidden: Tensor, row_groups: Tensor, column_groups: Tensor | None, present: Tensor
) -> Tensor:
    """The MC-AE paper's C(h): the squared distance of every cell from its block's centre.

    With `column_groups` a block has one centre (Eq. 9). Without, each hidden unit has its own
    centre within a row group (Eq. 18).
    """
    weight = present.to(hidden.dtype)[:, None]
    # A centre minimises its block's sum of squares, so no gradient need pass through it.
    with torch.no_grad():
        centres = _group_means(hidden, row_groups, weight)
        if column_groups is not None:
            by_unit = centres.T
            centres = _group_means(by_unit, column_groups, torch.ones_like(by_unit[:, :1])).T
    return (weight * (hidden - centres).square()).sum()


def _group_means(values: Tensor, groups: Tensor, weight: Tensor) -> Tensor:
    """For each row, the weighted mean of the rows in its group."""
    sums = torch.zeros_like(values).index_add_(0, groups, values * weight)
    counts = torch.zeros_like(weight).index_add_(0, groups, weight)
    return (sums / counts.clamp(min=1))[groups]


def pull_and_push(
    codes: Tensor, blocks: Tensor, n_blocks: int, present: Tensor, push: float = 1.0
) -> Tensor:
    """The cross-entropy of each row picking its own block from all the blocks in the batch.

    A block at squared distance d has the logit -log(1 + d). A row's own block is the mean of
    the other rows in it; a row that is alone in its block adds nothing. The loss is the sum
    of a pull towards the own block and a push from all of them, which `push` weighs.
    """
    weight = present.to(codes.dtype)[:, None]
    own = F.one_hot(blocks, n_blocks).to(codes.dtype)
    members = own * weight
    counts = members.sum(0)
    centres = members.T @ codes / counts.clamp(min=1)[:, None]
    distances = codes.square().sum(1, keepdim=True) + centres.square().sum(1)
    distances = torch.addmm(distances, codes, centres.T, alpha=-2).clamp(min=0)

    # Leaving a row out of a mean of n rows moves that mean n / (n - 1) times as far away.
    size = counts[blocks][:, None]
    stretch = (size / (size - 1).clamp(min=1)).square()
    closeness = (counts > 0) / (1 + distances * (1 + own * (stretch - 1)))

    counted = (weight * (size > 1))[:, 0]
    towards, away = (closeness * own).sum(1), closeness.sum(1)
    losses = push * away.clamp(min=1e-12).log() - towards.clamp(min=1e-12).log()
    return counted @ losses / counted.sum().clamp(min=1)


def posterior_consistency(codes: Tensor, present: Tensor) -> Tensor:
    """The PCRBM paper's Eq. 6 for every pair of views: 0 where they agree, and less otherwise.

    `codes` is (views, rows, units) and `present` (views, rows). The result is (views, views),
    each a mean over the rows that have both views.
    """
    products = torch.einsum("irh,jrh->ijr", codes, codes)
    norms = codes.square().sum(2)
    agreement = products / (norms[:, None] + norms[None]).clamp(min=1e-12) - 0.5
    paired = present[:, None] & present[None]
    return (agreement * paired).sum(2) / paired.sum(2).clamp(min=1)
