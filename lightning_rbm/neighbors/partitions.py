"""The MC-AE paper's blocks: groups of rows, and of columns, with similar MinHash signatures."""

import heapq

import numpy as np
from datasketch import MinHash, WeightedMinHashGenerator

_HASHES = 32
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# datasketch holds 28 bytes for each hash of each value that it is given at once.
_CHUNK_VALUES = 100_000
# Columns are hashed on at most this many rows.
_COLUMN_SAMPLE = 1000


def row_groups(values: np.ndarray, n_groups: int, seed: int) -> np.ndarray:
    """Put the rows of `values` in up to `n_groups` groups, with hash functions from `seed`."""
    return _bisect(signatures(_range_scaled(values), seed), n_groups)


def column_groups(values: np.ndarray, n_groups: int, seed: int) -> np.ndarray:
    """Return each column's group. The arguments are those of `row_groups`."""
    sample = np.random.default_rng(seed).permutation(len(values))[:_COLUMN_SAMPLE]
    return _bisect(signatures(_range_scaled(values)[sample].T, seed), n_groups)


def signatures(points: np.ndarray, seed: int) -> np.ndarray:
    """Return 1-bit MinHash signatures of the rows of `points`, with hash functions from `seed`.

    Values must lie in [0, 1]. Unless all are 0 or 1, the MinHash is weighted. An all-zero row has
    no MinHash, and gets all-zero bits.
    """
    bits = np.zeros((len(points), _HASHES), dtype=bool)
    filled = np.flatnonzero(points.any(1))
    binary = bool(((points == 0) | (points == 1)).all())
    hashes = _set_hashes if binary else _weighted_hashes
    if len(filled):
        # Multiplicative hashing, so that the bit that is kept depends on the others.
        mixed = hashes(points[filled], seed).astype(np.uint64) * _MIXER
        bits[filled] = (mixed >> np.uint64(40)) & 1
    return bits


def _set_hashes(points: np.ndarray, seed: int) -> np.ndarray:
    tokens = np.array([str(column).encode() for column in range(points.shape[1])], dtype=object)
    sketches = MinHash.bulk((tokens[row > 0] for row in points), num_perm=_HASHES, seed=seed)
    return np.array([sketch.hashvalues for sketch in sketches])


def _weighted_hashes(points: np.ndarray, seed: int) -> np.ndarray:
    hasher = WeightedMinHashGenerator(points.shape[1], sample_size=_HASHES, seed=seed)
    chunks = np.array_split(points, min(len(points), 1 + points.size // _CHUNK_VALUES))
    pairs = np.array([s.hashvalues for chunk in chunks for s in hasher.minhash_many(chunk)])
    return pairs[..., 0] * 1_000_003 + pairs[..., 1] + np.arange(_HASHES) * 7919


def _range_scaled(values: np.ndarray) -> np.ndarray:
    low, high = values.min(0), values.max(0)
    return (values - low) / np.where(high > low, high - low, 1)


def _bisect(bits: np.ndarray, n_groups: int) -> np.ndarray:
    """Split the largest group in two until there are enough, which keeps the sizes even."""
    groups = np.zeros(len(bits), dtype=np.int64)
    queue = [(-len(bits), 0, np.arange(len(bits)))]
    count = 1
    while queue and count < n_groups:
        _, group, members = heapq.heappop(queue)
        side = _best_split(bits[members])
        if side is None:
            continue
        groups[members[side]] = count
        for name, half in ((group, members[~side]), (count, members[side])):
            heapq.heappush(queue, (-len(half), name, half))
        count += 1
    return groups


def _best_split(bits: np.ndarray) -> np.ndarray | None:
    """The bit most correlated with the others, of those that leave 2 or more rows on each side."""
    ones = bits.sum(0)
    usable = np.minimum(ones, len(bits) - ones) >= 2
    if not usable.any():
        return None
    centred = bits - bits.mean(0)
    return bits[:, np.argmax(np.square(centred.T @ centred).sum(0) * usable)]
