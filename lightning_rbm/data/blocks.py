"""Finding a fit's blocks: in all its rows or, past a size, in a sample of them."""

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.data import partitions
from lightning_rbm.data.dataset import RowSet
from lightning_rbm.data.geometry import Embedding, gather
from lightning_rbm.data.samplers import Neighbourhoods, Partitions
from lightning_rbm.errors import notices
from lightning_rbm.schema.matrices import PIECE_VALUES


def block_sample(
    rows: np.ndarray, plan: Neighbourhoods | Partitions, width: int, seed: int
) -> np.ndarray:
    most = plan.most_rows
    if isinstance(plan, Partitions):
        # MinHash takes microseconds for each cell.
        most = min(most, max(2 * plan.row_groups, PIECE_VALUES // width))
    if len(rows) > most:
        notices.info(
            "The blocks are found in a sample of %s of the %s rows.",
            *map("{:,}".format, (most, len(rows))),
        )
    return sample_of(rows, most, seed)


def sample_of(rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    """In order, and drawn at random if there are more than `most`."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def find_partitions(
    row_set: RowSet, rows: Tensor, sample: Tensor, embed: Embedding, plan: Partitions, seed: int
) -> tuple[Tensor, list[Tensor]]:
    """Each row's group, and for each view each unit's.

    The `sample` is hashed. If it is not all the rows, each joins the group with the nearest mean.
    """
    views = gather(row_set, sample, embed)
    points = torch.cat(views, 1)
    groups = torch.from_numpy(partitions.row_groups(points.numpy(), plan.row_groups, seed))
    by_unit = [partitions.column_groups(view.numpy(), plan.column_groups, seed) for view in views]
    if len(sample) < len(rows):
        sizes = groups.bincount()
        means = points.new_zeros(len(sizes), points.shape[1]).index_add_(0, groups, points)
        means /= sizes[:, None]
        pieces = (torch.cat(embed(batch), 1) for batch in row_set.batches(rows))
        groups = torch.cat([torch.cdist(piece, means).argmin(1).int() for piece in pieces])
    return groups, [torch.from_numpy(units) for units in by_unit]
