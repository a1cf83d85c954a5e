"""The block loss, which the default models add to the likelihood.

`blocks` gives each row a number below `n_blocks`, and `present` tells which rows count.
"""

import torch
from torch import Tensor

# Embeddings lie in [0, 1]. This factor lets blocks get far apart in `block_loss`.
CODE_SCALE = 4


def block_loss(
    codes: Tensor, blocks: Tensor, n_blocks: int, present: Tensor, push: float = 1.0
) -> Tensor:
    """A contrastive loss: the cross-entropy of each row picking its own block within the batch.

    A block at squared distance d has the logit -log(1 + d). A row's own block is the mean of the
    other rows in it, and a row that is alone in its block adds nothing. The loss is the sum of an
    attraction to the own block and a repulsion from all blocks, which `push` weighs.
    """
    members = block_members(blocks, n_blocks, present.to(codes.dtype)[:, None])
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


def block_members(blocks: Tensor, n_blocks: int, counted: Tensor) -> Tensor:
    """The `blocks` one-hot, as (rows, `n_blocks`), with zeros for rows that are not `counted`."""
    return counted.new_zeros(len(blocks), n_blocks).scatter_(1, blocks[:, None], counted)
