"""Each row's nearest rows: by exact search in a small table, and by LSH in a large one."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

# Up to here, comparing every pair of rows is the quicker way.
EXACT_ROWS = 20_000

_WORKING_VALUES = 2**23
_TABLES = 8
_BUCKET = 128
_REFINEMENTS = 2


class Space:
    """Rows with several views. Their squared distance is the mean over the views that both have."""

    def __init__(self, views: Sequence[Tensor], present: Tensor) -> None:
        has = present.T.float()
        views = [view * has[:, [index]] for index, view in enumerate(views)]
        norms = torch.stack([view.square().sum(1) for view in views], 1)
        # Written so that one product gives the sum of |a|^2 + |b|^2 - 2 a.b over shared views.
        self._left = torch.cat([*views, norms, has], 1)
        self._right = torch.cat([*(-2 * view for view in views), has, norms], 1)
        self._has = None if present.all() else has
        self._n_views = len(views)
        self.points = self._left[:, : -2 * len(views)]

    def __len__(self) -> int:
        return len(self.points)

    def distances(self, rows: Tensor, others: Tensor | slice = slice(None)) -> Tensor:
        """From rows (..., A) to others (..., B), as (..., A, B)."""
        total = self._left[rows] @ self._right[others].mT
        if self._has is None:
            return total if self._n_views == 1 else total.div_(self._n_views)
        shared = self._has[rows] @ self._has[others].mT
        # Finite, so that a row that shares no view still beats the row itself.
        return torch.where(shared > 0, total / shared, torch.finfo(total.dtype).max)


def nearest(space: Space, k: int, seed: int) -> Tensor:
    """For each row, its `k` nearest other rows, nearest first."""
    k = min(k, len(space) - 1)
    if len(space) <= EXACT_ROWS:
        return exact_neighbours(space, k)
    return hashed_neighbours(space, k, torch.Generator().manual_seed(seed))


def exact_neighbours(space: Space, k: int) -> Tensor:
    found = []
    for rows in torch.arange(len(space)).split(max(1, _WORKING_VALUES // len(space))):
        distances = space.distances(rows)
        distances[torch.arange(len(rows)), rows] = torch.inf
        found.append(distances.topk(k, largest=False).indices)
    return torch.cat(found)


def hashed_neighbours(space: Space, k: int, generator: Generator) -> Tensor:
    """Hash buckets propose neighbours, and then neighbours' neighbours; true distance ranks."""
    everyone = torch.arange(len(space))
    best = everyone[:, None].repeat(1, k)
    best_distances = torch.full(best.shape, torch.inf)

    def offer(rows: Tensor, candidates: Tensor, distances: Tensor) -> None:
        candidates, order = torch.cat([best[rows], candidates], 1).sort(dim=1, stable=True)
        distances = torch.cat([best_distances[rows], distances], 1).gather(1, order)
        distances[:, 1:].masked_fill_(candidates[:, 1:] == candidates[:, :-1], torch.inf)
        distances.masked_fill_(candidates == rows[:, None], torch.inf)
        best_distances[rows], kept = distances.topk(k, largest=False)
        best[rows] = candidates.gather(1, kept)

    width = space.points.shape[1]
    for _ in range(_TABLES):
        buckets = _buckets(space.points, max(_BUCKET, 4 * k), generator)
        size = buckets.shape[1]
        for piece in buckets.split(max(1, _WORKING_VALUES // (size * max(size, width)))):
            distances, slots = space.distances(piece, piece).topk(k + 1, largest=False)
            candidates = piece[:, None].expand(-1, size, -1).gather(2, slots)
            # A row that pads a bucket comes twice; one offer each keeps the writes in order.
            rows, order = piece.flatten().sort(stable=True)
            first = torch.cat([torch.tensor([True]), rows[1:] != rows[:-1]])
            offers = order[first]
            offer(rows[first], candidates.flatten(0, 1)[offers], distances.flatten(0, 1)[offers])
    for _ in range(_REFINEMENTS):
        for rows in everyone.split(max(1, _WORKING_VALUES // (k * k * width))):
            candidates = best[best[rows]].flatten(1)
            offer(rows, candidates, space.distances(rows[:, None], candidates)[:, 0])
    return best


def _buckets(points: Tensor, largest: int, generator: Generator) -> Tensor:
    """Equal buckets of nearby rows. Each hash bit is the side of a random cut through a bucket."""
    bits = max(0, math.ceil(math.log2(len(points) / largest)))
    slots = math.ceil(len(points) / 2**bits) * 2**bits
    buckets = (torch.randperm(slots, generator=generator) % len(points))[None]
    for _ in range(bits):
        ends = buckets.gather(
            1, torch.randint(buckets.shape[1], (len(buckets), 2), generator=generator)
        )
        direction = points[ends[:, 0]] - points[ends[:, 1]]
        heights = (points[buckets] @ direction[:, :, None])[:, :, 0]
        buckets = buckets.gather(1, heights.argsort(dim=1, stable=True)).reshape(
            2 * len(buckets), -1
        )
    return buckets
