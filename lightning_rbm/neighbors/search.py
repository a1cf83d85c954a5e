"""Each row's nearest rows: by exact search in a small table, and by LSH in a large one."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

# Up to here, comparing every pair of rows is the quicker way.
EXACT_ROWS = 10_000

# Rows look into as many buckets as give this recall on a few rows that are searched exactly.
_RECALL = 0.95
_TRIAL_ROWS = 400
_MOST_PROBES = 64
_PROBES_AT_ONCE = 8
_FAR = 1e30


class Space:
    """Rows with several views. Their squared distance is the mean over the views that both have.

    The index `len(space)` stands for no row, and is far from all.
    """

    def __init__(self, views: Sequence[Tensor], present: Tensor) -> None:
        has = present.T.float()
        views = [view * has[:, [index]] for index, view in enumerate(views)]
        norms = torch.stack([view.square().sum(1) for view in views], 1)
        # Written so that one product gives the sum of |a|^2 + |b|^2 - 2 a.b over shared views.
        self._left = _with_no_row(torch.cat([*views, norms, has], 1))
        self._right = _with_no_row(torch.cat([*(-2 * view for view in views), has, norms], 1))
        self._left[-1, -2 * len(views) : -len(views)] = self._right[-1, -len(views) :] = _FAR
        self._has = None if present.all() else _with_no_row(has, 1.0)
        if self._has is None:
            self._right /= len(views)
        self.points = self._left[:-1, : -2 * len(views)]
        self.everyone = torch.arange(len(has), device=has.device)

    def __len__(self) -> int:
        return len(self.points)

    def distances(self, rows: Tensor, others: Tensor | slice = slice(-1)) -> Tensor:
        """From rows (..., A) to others (..., B), as (..., A, B)."""
        total = _take(self._left, rows) @ _take(self._right, others).mT
        if self._has is None:
            return total
        shared = _take(self._has, rows) @ _take(self._has, others).mT
        # A row that shares no view still beats no row at all.
        return torch.where(shared > 0, total / shared, _FAR / 2)

    def in_pieces(self, rows: Tensor, values_for_each: int) -> Sequence[Tensor]:
        """Small enough to stay in a CPU's cache, or large enough to fill a GPU."""
        values = 2**19 if rows.is_cpu else 2**27
        return rows.split(max(64, values // values_for_each))


def nearest(space: Space, k: int, seed: int) -> Tensor:
    """For each row, its `k` nearest other rows, nearest first."""
    k = min(k, len(space) - 1)
    if len(space) <= max(EXACT_ROWS, 4 * k * k):
        return exact_neighbours(space, k)
    return hashed_neighbours(space, k, Generator(space.points.device).manual_seed(seed))


def exact_neighbours(space: Space, k: int, rows: Tensor | None = None) -> Tensor:
    found = []
    for piece in space.in_pieces(space.everyone if rows is None else rows, len(space)):
        distances = space.distances(piece).scatter_(1, piece[:, None], torch.inf)
        found.append(_smallest(distances, k))
    return torch.cat(found)


def hashed_neighbours(space: Space, k: int, generator: Generator) -> Tensor:
    """Multi-probe LSH: a row's hash is its nearest pivot, and it looks into the nearest buckets."""
    pivots = _pivots(space, generator)
    hashes = _nearest_pivots(space, space.everyone, pivots, 1)[:, 0]
    used, hashes = hashes.unique(return_inverse=True)
    pivots = pivots[used]

    trial = torch.randperm(len(space), generator=generator, device=used.device)[:_TRIAL_ROWS]
    tried = _nearest_pivots(space, trial, pivots, min(_MOST_PROBES, len(pivots)))
    hits = (tried[:, None] == hashes[exact_neighbours(space, k, trial)][:, :, None]).sum((0, 1))
    n_probes = min(len(hits), 1 + int((hits.cumsum(0) < _RECALL * k * len(trial)).sum()))
    probes = _nearest_pivots(space, space.everyone, pivots, n_probes)

    search = _BucketSearch(space, hashes, k)
    # The nearest buckets come first, so that little in the others is worth a second look.
    for some in (probes[:, :1], *probes[:, 1:].split(_PROBES_AT_ONCE, 1)):
        search.probe(some)
    found = search.neighbours()
    if len(lonely := (found == len(space)).any(1).nonzero()[:, 0]):
        found[lonely] = exact_neighbours(space, k, lonely)
    return found


class _BucketSearch:
    """Buckets are cut into small packs, as a minimum is far cheaper than a sort.

    The k nearest rows all lie in the k packs whose nearest members are nearest.
    """

    def __init__(self, space: Space, hashes: Tensor, k: int) -> None:
        self._space, self._k = space, k
        size = max(2, min(16, 512 // space.points.shape[1]))
        self._by_bucket = hashes.argsort(stable=True)
        buckets = self._by_bucket.split(hashes.bincount().tolist())
        packs = [F.pad(rows, (0, -len(rows) % size), value=len(space)) for rows in buckets]
        no_pack = hashes.new_full((size,), len(space))
        self._packs = torch.cat([*packs, no_pack]).view(-1, size)
        numbers = torch.arange(len(self._packs) - 1, device=hashes.device)
        self._buckets = numbers.split([len(rows) // size for rows in packs])
        # One more than k, as a row finds itself too.
        self._best = hashes.new_full((len(space), k + 1), len(self._packs) - 1)
        self._distances = space.points.new_full(self._best.shape, torch.inf)

    def probe(self, buckets: Tensor) -> None:
        """Let each row look into its buckets, which are (rows, probes)."""
        counts = buckets.flatten().bincount(minlength=len(self._buckets)).tolist()
        visitors = (buckets.flatten().argsort(stable=True) // max(1, buckets.shape[1])).split(
            counts
        )
        for packs, rows in zip(self._buckets, visitors, strict=True):
            if len(rows):
                self._visit(packs, rows)

    def neighbours(self) -> Tensor:
        space, found = self._space, []
        per_row = self._best.shape[1] * self._packs.shape[1] * space.points.shape[1]
        # Bucket by bucket, since rows of one bucket read the same packs.
        for rows in space.in_pieces(self._by_bucket, per_row // 4):
            candidates = _take(self._packs, _take(self._best, rows)).flatten(1)
            distances = space.distances(rows[:, None], candidates)[:, 0]
            distances.masked_fill_(candidates == rows[:, None], torch.inf)
            found.append(candidates.gather(1, distances.topk(self._k, largest=False).indices))
        return torch.cat(found)[self._by_bucket.argsort()]

    def _visit(self, packs: Tensor, rows: Tensor) -> None:
        members = self._packs[packs].flatten()
        pieces = [
            self._space.distances(members, piece).unflatten(0, (len(packs), -1)).amin(1)
            for piece in self._space.in_pieces(rows, len(members) // 2)
        ]
        to_packs = torch.cat(pieces, 1)
        improved = (to_packs.amin(0) < self._distances[:, -1].index_select(0, rows)).nonzero()[:, 0]
        rows = rows[improved]
        distances = torch.cat(
            [_take(self._distances, rows), _take(to_packs.T.contiguous(), improved)], 1
        )
        offered = torch.cat([_take(self._best, rows), packs.expand(len(rows), -1)], 1)
        distances, kept = distances.topk(self._k + 1, largest=False)
        self._distances.index_copy_(0, rows, distances)
        self._best.index_copy_(0, rows, offered.gather(1, kept))


def _pivots(space: Space, generator: Generator) -> Tensor:
    """Random rows, moved a few times to the means of their buckets to even those out."""
    count = math.isqrt(len(space))
    sample = torch.randperm(len(space), generator=generator, device=generator.device)[: 32 * count]
    points, pivots = space.points[sample], space.points[sample[:count]]
    for _ in range(3):
        hashes = _nearest_pivots(space, sample, pivots, 1)[:, 0]
        pivots = pivots.index_add(0, hashes, points) / (
            1 + hashes.bincount(minlength=count)[:, None]
        )
    return pivots


def _nearest_pivots(space: Space, rows: Tensor, pivots: Tensor, count: int) -> Tensor:
    norms = pivots.square().sum(1)
    found = [
        _smallest(torch.addmm(norms, _take(space.points, piece), pivots.T, alpha=-2), count)
        for piece in space.in_pieces(rows, len(pivots))
    ]
    return torch.cat(found)


def _smallest(values: Tensor, k: int) -> Tensor:
    """Where each row's k smallest values are, in order: `topk`, on the packs that can hold them."""
    size = math.isqrt(values.shape[1] // k)
    if size < 4:
        return values.topk(k, largest=False).indices
    n_packs = values.shape[1] // size
    columns = torch.arange(values.shape[1], device=values.device)
    minima = values[:, : size * n_packs].unflatten(1, (size, n_packs)).amin(1)
    packs = minima.topk(k, largest=False, sorted=False).indices
    members = (packs[:, :, None] + columns[: size * n_packs : n_packs]).flatten(1)
    candidates = torch.cat([members, columns[size * n_packs :].expand(len(values), -1)], 1)
    return candidates.gather(1, values.gather(1, candidates).topk(k, largest=False).indices)


def _take(table: Tensor, rows: Tensor | slice) -> Tensor:
    """`table[rows]`, at the speed of `index_select`."""
    if isinstance(rows, slice):
        return table[rows]
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _with_no_row(table: Tensor, value: float = 0.0) -> Tensor:
    return F.pad(table, (0, 0, 0, 1), value=value)
