"""The terms that the models add to the likelihood, each with its gradient.

Block ids are small: each lies below the number of rows in the batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# Codes lie in [0, 1]. Stretched by this much, blocks can be far apart to the block loss.
CODE_SCALE = 4


class Term(NamedTuple):
    value: Tensor
    # The gradient in the hidden means or codes.
    slope: Tensor


class ColumnGroups(NamedTuple):
    of_unit: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, groups: Tensor) -> "ColumnGroups":
        return cls(groups, groups.bincount())


class BlockPenalty:
    """The MC-AE paper's C(h): the squared distance of every cell from its block's centre.

    With `column_groups` a block has one centre (Eq. 9). Without, each hidden unit has its own
    centre within a row group (Eq. 18). The slope comes times `weight`, which spares a pass over it.
    """

    def __init__(
        self, row_groups: Tensor, column_groups: ColumnGroups | None, present: Tensor, weight: float
    ) -> None:
        """`present` is 1 or 0 for each row, in the type of the hidden means."""
        self._row_groups, self._column_groups, self._present = row_groups, column_groups, present
        counts = torch.zeros_like(present).index_add_(0, row_groups, present).clamp_(min=1)
        # Each cell's share in its centre.
        self._shares = (present / counts.index_select(0, row_groups)).unsqueeze(1)
        if column_groups is not None:
            self._shares = self._shares / column_groups.sizes
        self._steepness = (-2 * weight * present).unsqueeze(1)

    def __call__(self, hidden: Tensor) -> Term:
        gaps = self._centres(hidden).sub_(hidden)
        value = torch.linalg.vector_norm(gaps, dim=1).square_().dot(self._present)
        # A centre minimises its block's sum of squares, so no gradient passes through it.
        return Term(value, gaps.mul_(self._steepness))

    def _centres(self, hidden: Tensor) -> Tensor:
        if self._column_groups is None:
            return self._over_row_groups(hidden * self._shares)
        columns = self._column_groups.of_unit.expand_as(hidden)
        sums = torch.zeros_like(self._shares).scatter_add_(1, columns, hidden)
        return self._over_row_groups(sums.mul_(self._shares)).gather(1, columns)

    def _over_row_groups(self, parts: Tensor) -> Tensor:
        """For each row, the sum of the rows in its group."""
        sums = torch.zeros_like(parts).index_add_(0, self._row_groups, parts)
        return sums.index_select(0, self._row_groups)


def pull_and_push(
    codes: Tensor, blocks: Tensor, n_blocks: int, present: Tensor, push: float = 1.0
) -> Term:
    """The cross-entropy of each row picking its own block from all the blocks in the batch.

    A block at squared distance d has the logit -log(1 + d). A row's own block is the mean of
    the other rows in it; a row that is alone in its block adds nothing. The loss is the sum
    of a pull towards the own block and a push from all of them, which `push` weighs.
    """
    weight, own = present.to(codes.dtype)[:, None], blocks[:, None]
    members = codes.new_zeros(len(codes), n_blocks).scatter_(1, own, weight)
    counts = members.sum(0)
    centres = members.div_(counts.clamp(min=1)).T @ codes
    distances = codes.square().sum(1, keepdim=True) + centres.square().sum(1)
    distances.addmm_(codes, centres.T, alpha=-2).clamp_(min=0)

    # Leaving a row out of a mean of n rows moves that mean n / (n - 1) times as far away.
    size = counts[own]
    stretch = (size / (size - 1).clamp_(min=1)).square_()
    towards = distances.gather(1, own).mul_(stretch).add_(1).reciprocal_()
    closeness = counts.sign().div(distances.add_(1)).scatter_(1, own, towards)
    away = closeness.sum(1, keepdim=True)

    share = (size > 1) * weight
    share /= share.sum().clamp_(min=1)
    value = (share * (push * away.log() - towards.log())).sum()

    # Twice the gradient in each squared distance; then on to the rows, directly and as members.
    at_own = 2 * share * stretch * towards * (1 - push * towards / away)
    by_pair = closeness.square_().mul_(-2 * push * share / away).scatter_(1, own, at_own)
    by_centre = (centres * by_pair.sum(0)[:, None]).addmm_(by_pair.T, codes, alpha=-1)
    slope = (codes * by_pair.sum(1, keepdim=True)).addmm_(by_pair, centres, alpha=-1)
    return Term(value, slope.addmm_(members, by_centre))


def posterior_consistency(codes: Tensor, present: Tensor, pair_weights: Tensor) -> Term:
    """The PCRBM paper's Eq. 6, summed over pairs of views: 0 where they agree, and less otherwise.

    `codes` is (views, rows, units), `present` (views, rows) and `pair_weights` (views, views).
    Each pair's term is a mean over the rows that have both views.
    """
    products = torch.einsum("irh,jrh->ijr", codes, codes)
    norms = codes.square().sum(2)
    both_norms = (norms[:, None] + norms[None]).clamp_(min=1e-12)
    paired = (present[:, None] & present[None]).to(codes.dtype)
    share = paired * (pair_weights / paired.sum(2).clamp_(min=1))[:, :, None]
    agreement = products / both_norms

    either_order = (share + share.transpose(0, 1)) / both_norms
    slope = torch.einsum("ijr,jrh->irh", either_order, codes)
    slope -= 2 * codes * (either_order * agreement).sum(1)[:, :, None]
    return Term((share * (agreement - 0.5)).sum(), slope)
