"""The MC-AE paper's blocks: groups of rows, and of columns, with like MinHash signatures."""

import heapq

import numpy as np
from datasketch import MinHash, WeightedMinHashGenerator

_HASHES = 32
# datasketch holds 28 bytes for each hash of each cell that it is given at once.
_CHUNK_CELLS = 100_000
# A column is hashed by this many of its cells at most.
_COLUMN_SAMPLE = 1000


def row_groups(values: np.ndarray, n_groups: int, seed: int) -> np.ndarray:
    """Each row's group. There are fewer than `n_groups` if the rows cannot fill them."""
    return _bisect(signatures(_range_scaled(values), seed), n_groups)


def column_groups(values: np.ndarray, n_groups: int, seed: int) -> np.ndarray:
    sample = np.random.default_rng(seed).permutation(len(values))[:_COLUMN_SAMPLE]
    return _bisect(signatures(_range_scaled(values)[sample].T, seed), n_groups)


def signatures(points: np.ndarray, seed: int) -> np.ndarray:
    """One bit of each MinHash of each row of [0, 1] values; weighted unless all are 0 or 1.

    An all-zero row has no MinHash, and gets all-zero bits.
    """
    bits = np.zeros((len(points), _HASHES), dtype=bool)
    filled = np.flatnonzero(points.any(1))
    binary = bool(((points == 0) | (points == 1)).all())
    hashes = _set_hashes if binary else _weighted_hashes
    if len(filled):
        bits[filled] = hashes(points[filled], seed) & 1
    return bits


def _set_hashes(points: np.ndarray, seed: int) -> np.ndarray:
    tokens = np.array([str(column).encode() for column in range(points.shape[1])], dtype=object)
    sketches = MinHash.bulk((tokens[row > 0] for row in points), num_perm=_HASHES, seed=seed)
    return _mixed(np.array([sketch.hashvalues for sketch in sketches]))


def _weighted_hashes(points: np.ndarray, seed: int) -> np.ndarray:
    hasher = WeightedMinHashGenerator(points.shape[1], sample_size=_HASHES, seed=seed)
    pieces = np.array_split(points, min(len(points), 1 + points.size // _CHUNK_CELLS))
    pairs = np.array([s.hashvalues for piece in pieces for s in hasher.minhash_many(piece)])
    return _mixed(pairs[..., 0] * 1_000_003 + pairs[..., 1] + np.arange(_HASHES) * 7919)


def _mixed(hashes: np.ndarray) -> np.ndarray:
    """Multiplicative hashing, so that the lowest bit depends on all the others."""
    return (hashes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)


def _range_scaled(values: np.ndarray) -> np.ndarray:
    low, high = values.min(0), values.max(0)
    return (values - low) / np.where(high > low, high - low, 1)


def _bisect(bits: np.ndarray, n_groups: int) -> np.ndarray:
    """Split the largest group in two until there are enough, so none is a giant or a single."""
    groups = np.zeros(len(bits), dtype=np.int64)
    queue = [(-len(bits), 0, np.arange(len(bits)))]
    count = 1
    while queue and count < n_groups:
        _, group, members = heapq.heappop(queue)
        side = _best_cut(bits[members])
        if side is None:
            continue
        groups[members[side]] = count
        for name, half in ((group, members[~side]), (count, members[side])):
            heapq.heappush(queue, (-len(half), name, half))
        count += 1
    return groups


def _best_cut(bits: np.ndarray) -> np.ndarray | None:
    """The bit that most of the others agree with, of those that leave two rows on each side."""
    ones = bits.sum(0)
    usable = np.minimum(ones, len(bits) - ones) >= 2
    if not usable.any():
        return None
    centred = bits - bits.mean(0)
    return bits[:, np.argmax(np.square(centred.T @ centred).sum(0) * usable)]
