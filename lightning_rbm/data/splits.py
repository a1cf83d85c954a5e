"""Seeded, stratified splits."""

from typing import NamedTuple

import numpy as np

from lightning_rbm.data.labels import UNLABELLED


class Split(NamedTuple):
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def stratified_split(
    rows: np.ndarray, codes: np.ndarray, val_fraction: float, test_fraction: float, seed: int
) -> Split:
    """Hold out a share of each class. Unlabelled rows, and one row of every class, always train."""
    if val_fraction == test_fraction == 0:
        return Split(rows, rows[:0], rows[:0])
    shuffled = np.random.default_rng(seed).permutation(rows[codes[rows] != UNLABELLED])
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    _, starts, sizes = np.unique(codes[by_class], return_index=True, return_counts=True)
    rank = np.arange(len(by_class)) - np.repeat(starts, sizes)
    # Rows in this order hold every class in proportion, wherever the order is cut.
    depth = (rank + 0.5) / np.repeat(sizes, sizes)
    spare = by_class[np.argsort(depth, kind="stable")]
    spare = spare[~np.isin(spare, by_class[starts + sizes - 1])]

    n_test, n_val = (round(share * len(by_class)) for share in (test_fraction, val_fraction))
    test, val = np.sort(spare[:n_test]), np.sort(spare[n_test : n_test + n_val])
    return Split(rows[~np.isin(rows, np.concatenate([val, test]))], val, test)
