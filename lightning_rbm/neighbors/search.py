"""k-nearest-neighbour search: exact for small tables, approximate for large ones.

The approximate search is multi-probe LSH with k-means buckets, also known as an inverted-file
index. Unlike a library's index, it runs on any torch device and compares rows that lack views.
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

# Up to this many rows, exact search is quicker.
EXACT_ROWS = 10_000

# The number of probes is the least that gives this recall on a sample that is searched exactly.
_RECALL = 0.95
_RECALL_ROWS = 400
_MAX_PROBES = 64
_FAR = 1e30


class Space:
    """Rows with several views. Their squared distance is the mean over the views that both have.

    Args:
        views: One (rows, units) tensor for each view.
        present: (views, rows), whether each row has each view.
    """

    def __init__(self, views: Sequence[Tensor], present: Tensor) -> None:
        has = present.T.float()
        views = [view * has[:, [index]] for index, view in enumerate(views)]
        norms = torch.stack([view.square().sum(1) for view in views], 1)
        # Laid out so that one product gives the sum of |a|^2 + |b|^2 - 2 a.b over shared views.
        self._left = torch.cat([*views, norms, has], 1)
        self._right = torch.cat([*(-2 * view for view in views), has, norms], 1)
        self._has = None if present.all() else has
        if self._has is None:
            self._right /= len(views)
        self.points = self._left[:, : -2 * len(views)]
        self.indices = torch.arange(len(has), device=has.device)

    def __len__(self) -> int:
        return len(self.points)

    def distances(self, rows: Tensor, others: Tensor | slice = slice(None)) -> Tensor:
        """Return the squared distances from `rows` to `others`, by default to all rows."""
        total = _take(self._left, rows) @ _take(self._right, others).T
        if self._has is None:
            return total
        shared = _take(self._has, rows) @ _take(self._has, others).T
        return torch.where(shared > 0, total / shared, _FAR)


def nearest(space: Space, k: int, seed: int, rows: Tensor | None = None) -> Tensor:
    """Return the `k` nearest other rows in `space`, nearest first, for `rows` or else for all.

    Above `EXACT_ROWS` rows the search is approximate, and repeatable from its `seed`.
    """
    k, rows = min(k, len(space) - 1), space.indices if rows is None else rows
    if len(space) <= max(EXACT_ROWS, 4 * k * k):
        return exact_neighbours(space, k, rows)
    return _approximate_neighbours(space, k, rows, Generator(rows.device).manual_seed(seed))


def exact_neighbours(space: Space, k: int, rows: Tensor | None = None) -> Tensor:
    """Find the `k` nearest other rows in `space` by brute force, for `rows` or else for all."""
    found = []
    for chunk in _chunks(space.indices if rows is None else rows, len(space)):
        distances = space.distances(chunk).scatter_(1, chunk[:, None], torch.inf)
        found.append(_smallest(distances, k))
    return torch.cat(found)


def _approximate_neighbours(space: Space, k: int, rows: Tensor, generator: Generator) -> Tensor:
    """Put each row in the bucket of its nearest centroid, and search a row's nearest buckets."""
    centroids = _k_means(space, generator)
    buckets = _nearest_centroids(space, space.indices, centroids, 1)[:, 0]
    used, buckets = buckets.unique(return_inverse=True)
    centroids = centroids[used]

    sample = torch.randperm(len(space), generator=generator, device=used.device)[:_RECALL_ROWS]
    ranked = _nearest_centroids(space, sample, centroids, min(_MAX_PROBES, len(centroids)))
    hits = (ranked[:, None] == buckets[exact_neighbours(space, k, sample)][:, :, None]).sum((0, 1))
    n_probes = min(len(hits), 1 + int((hits.cumsum(0) < _RECALL * k * len(sample)).sum()))
    probes = _nearest_centroids(space, rows, centroids, n_probes)

    found = buckets.new_zeros(len(space), k)
    best = space.points.new_full(found.shape, torch.inf)
    members_by_bucket = _rows_by_bucket(buckets[:, None], len(centroids))
    # The nearest buckets go first, so that few rows find anything closer in the others.
    for some in filter(torch.numel, (probes[:, :1], *probes[:, 1:].split(8, 1))):
        queries = _rows_by_bucket(some, len(centroids))
        for members, positions in zip(members_by_bucket, queries, strict=True):
            for chunk in filter(len, _chunks(_take(rows, positions), len(members))):
                _update(space, chunk, members, found, best)
    # Rows whose buckets held fewer than k others.
    if len(short := rows[best[rows, -1].isinf()]):
        found[short] = exact_neighbours(space, k, short)
    return found[rows]


def _update(space: Space, rows: Tensor, members: Tensor, found: Tensor, best: Tensor) -> None:
    """Merge a bucket's members into the neighbours `found` so far and their distances `best`."""
    distances = space.distances(rows, members)
    improved = (distances.amin(1) < _take(best, rows)[:, -1]).nonzero()[:, 0]
    rows, distances = rows[improved], _take(distances, improved)
    distances.masked_fill_(rows[:, None] == members, torch.inf)
    distances = torch.cat([_take(best, rows), distances], 1)
    candidates = torch.cat([_take(found, rows), members.expand(len(rows), -1)], 1)
    kept = _smallest(distances, found.shape[1])
    best.index_copy_(0, rows, distances.gather(1, kept))
    found.index_copy_(0, rows, candidates.gather(1, kept))


def _rows_by_bucket(buckets: Tensor, n_buckets: int) -> Sequence[Tensor]:
    """For each bucket, the rows of `buckets` that name it."""
    counts = buckets.flatten().bincount(minlength=n_buckets).tolist()
    return (buckets.flatten().argsort(stable=True) // buckets.shape[1]).split(counts)


def _k_means(space: Space, generator: Generator) -> Tensor:
    """About sqrt(n) centroids. Three iterations on a sample are enough to even out the buckets."""
    count = math.isqrt(len(space))
    sample = torch.randperm(len(space), generator=generator, device=generator.device)[: 32 * count]
    points, centroids = space.points[sample], space.points[sample[:count]]
    for _ in range(3):
        buckets = _nearest_centroids(space, sample, centroids, 1)[:, 0]
        sizes = 1 + buckets.bincount(minlength=count)
        centroids = centroids.index_add(0, buckets, points) / sizes[:, None]
    return centroids


def _nearest_centroids(space: Space, rows: Tensor, centroids: Tensor, count: int) -> Tensor:
    norms = centroids.square().sum(1)
    found = [
        _smallest(torch.addmm(norms, _take(space.points, chunk), centroids.T, alpha=-2), count)
        for chunk in _chunks(rows, len(centroids))
    ]
    return torch.cat(found)


def _smallest(values: Tensor, k: int) -> Tensor:
    """The indices of each row's k smallest values, in order.

    A minimum is far cheaper than `topk`, so that runs only on the k groups with the least minima.
    """
    size = math.isqrt(values.shape[1] // k)
    if size < 4:
        return values.topk(k, largest=False).indices
    n_groups = values.shape[1] // size
    columns = torch.arange(values.shape[1], device=values.device)
    minima = values[:, : size * n_groups].unflatten(1, (size, n_groups)).amin(1)
    groups = minima.topk(k, largest=False, sorted=False).indices
    members = (groups[:, :, None] + columns[: size * n_groups : n_groups]).flatten(1)
    candidates = torch.cat([members, columns[size * n_groups :].expand(len(values), -1)], 1)
    return candidates.gather(1, values.gather(1, candidates).topk(k, largest=False).indices)


def _chunks(rows: Tensor, width: int) -> Sequence[Tensor]:
    """Small enough to stay in a CPU's cache, or large enough to fill a GPU."""
    return rows.split(max(64, (2**19 if rows.is_cpu else 2**27) // width))


def _take(table: Tensor, rows: Tensor | slice) -> Tensor:
    """`table[rows]`, at the speed of `index_select`."""
    return table[rows] if isinstance(rows, slice) else table.index_select(0, rows)
