"""Splitting a table's rows for testing, validation and cross-validation. No group is divided."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_rbm.errors import require, warn
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.formatting import as_date
from lightning_rbm.schema.source import Source
from lightning_rbm.schema.targets import UNLABELLED, has_label

# A few rows more or fewer in the test are not worth a warning.
_SLACK_ROWS = 10


class Split(NamedTuple):
    """The positions of the training, validation and test rows."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Splitter:
    """Chooses the rows that are held out.

    Attributes:
        codes: Each row's class, or -1 if it has no label.
        groups: Each row's group.
        times: Each row's time, if the latest rows are to be tested.
        seed: Seeds the choice.
    """

    codes: np.ndarray
    groups: np.ndarray
    times: np.ndarray | None = None
    seed: int = 0

    def split(self, val_fraction: float, test_fraction: float) -> Split:
        """Hold out a `val_fraction` and a `test_fraction` of the labelled rows of each class."""
        rows, n_labelled = np.arange(len(self.codes)), has_label(self.codes).sum()
        if val_fraction == test_fraction == 0 or not n_labelled:
            return Split(rows, rows[:0], rows[:0])
        n_test, n_val = (round(share * n_labelled) for share in (test_fraction, val_fraction))
        codes, is_test = self.codes, np.full(len(rows), False)
        if self.times is not None and test_fraction:
            is_test = self._latest(test_fraction)
            codes, n_test = np.where(is_test, UNLABELLED, codes), 0
            n_val = round(val_fraction / (1 - test_fraction) * has_label(codes).sum())
        leaders = _leaders(self.groups, codes)
        sizes = np.bincount(leaders[has_label(codes)], minlength=len(rows))
        spare = self._spare(np.flatnonzero(sizes))
        test = _first_groups(spare, sizes, n_test, test_fraction)
        if n_test and not len(test):  # The test needs a group, even one that is too large.
            test = spare[np.argsort(sizes[spare], kind="stable")[:1]]
        val = _first_groups(spare[~np.isin(spare, test)], sizes, n_val, val_fraction)
        is_test |= np.isin(leaders, test)
        is_val = np.isin(leaders, val) & ~is_test
        share = has_label(self.codes[is_test]).sum() / n_labelled
        are_tied = self.times is not None or sizes.max() > 1
        slack = max(test_fraction / 2, _SLACK_ROWS / n_labelled)
        if are_tied and abs(share - test_fraction) > slack:
            warn(
                f"The test has {share:.1%} of the labelled rows, and not {test_fraction:.0%}, "
                "because the rows of a group or of one time stay together. Consider `folds`."
            )
        return Split(rows[~is_test & ~is_val], rows[is_val], rows[is_test])

    def folds(self, count: int) -> list[Split]:
        """Split for cross-validation in `count` folds. With times, each trains on earlier rows."""
        rows = np.arange(len(self.codes))
        if self.times is None:
            folds = deal_folds(rows, self.groups, self.codes, count, self.seed)
            folds[~has_label(self.codes[_leaders(self.groups, self.codes)])] = -1
            parts = [(folds != fold, folds == fold) for fold in range(count)]
        else:
            later = [self._latest(left / (count + 1)) for left in range(count, 0, -1)]
            ends = [*later[1:], np.full(len(rows), False)]
            parts = [(~start, start & ~end) for start, end in zip(later, ends, strict=True)]
        require(
            all(is_test.any() for _, is_test in parts),
            f"`folds` is {count}, but there are too few labelled rows, groups or different times.",
        )
        return [Split(rows[is_train], rows[:0], rows[is_test]) for is_train, is_test in parts]

    def _spare(self, rows: np.ndarray) -> np.ndarray:
        """All rows but one of each class, ordered so that every prefix is stratified."""
        shuffled = np.random.default_rng(self.seed).permutation(rows)
        by_class = shuffled[np.argsort(self.codes[shuffled], kind="stable")]
        _, starts, sizes = np.unique(self.codes[by_class], return_index=True, return_counts=True)
        rank = np.arange(len(by_class)) - np.repeat(starts, sizes)
        spare = by_class[np.argsort((rank + 0.5) / np.repeat(sizes, sizes), kind="stable")]
        return spare[~np.isin(spare, by_class[starts + sizes - 1])]

    def _latest(self, share: float) -> np.ndarray:
        """Mark the latest rows, which have about this `share` of the labels."""
        assert self.times is not None
        distinct, counts = np.unique(self.times[has_label(self.codes)], return_counts=True)
        require(
            len(distinct) > 1,
            "There are no later rows to test on: `time` is the same in all labelled rows, or every "
            "`group` begins at the same time.",
        )
        later = 1 - counts.cumsum()[:-1] / counts.sum()
        return self.times >= distinct[1 + abs(later - share).argmin()]


def deal_folds(
    rows: np.ndarray, groups: np.ndarray, labels: np.ndarray | None, n_folds: int, seed: int
) -> np.ndarray:
    """Assign whole groups of rows to random folds. Rows that are not in `rows` get -1.

    With `labels`, the folds are stratified, and a class's only group is never held out.
    """
    own = np.zeros(len(rows), np.int8) if labels is None else labels[rows]
    leaders = _leaders(groups[rows], own)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(np.bincount(leaders)))
    if labels is not None:
        if labels.dtype.kind != "f":
            order = order[np.bincount(own[order] + 1)[own[order] + 1] > 1]
        order = order[np.argsort(own[order], kind="stable")]
        order = order[np.argsort(~has_label(own[order]), kind="stable")]
    dealt, folds = np.full(len(rows), -1, np.int8), np.full(len(groups), -1, np.int8)
    dealt[order] = np.arange(len(order)) % n_folds
    folds[rows] = dealt[leaders]
    return folds


def read_times(source: Source, name: str) -> np.ndarray:
    """Read the dates or numbers in the column `name` of a `source`."""
    if Column(source.table, name).has_words:
        (kind := Date(name)).fit(Column(source.table, name))
        times = np.concatenate([kind.encode(Column(t, name))[:, 0] for t in source.tables()])
    else:
        times = np.concatenate([Column(table, name).numbers for table in source.tables()])
        years = np.round(times * 10_000 if (times % 1).any() and times.max() < 13 else times)
        require(
            not ((years > 10_000) & (abs(years % 10_000 - 2000) <= 100)).all(),
            f"`time`: the numbers in {name!r} seem to end with a year, and so are not in the order "
            "of time. Write them as dates, such as 2025-07-31.",
        )
    require(
        not np.isnan(times).any(),
        f"`time`: row {np.isnan(times).argmax() + 1:,} has no value in {name!r}. Every row needs "
        "one.",
    )
    return times


def written_time(source: Source, name: str, time: float) -> str:
    """Format a time from `read_times` as a date or a number, to match its column."""
    is_date = Column(source.table, name).has_words
    return as_date(time, time.is_integer()) if is_date else f"{time:.15g}"


def _first_groups(leaders: np.ndarray, sizes: np.ndarray, n_rows: int, share: float) -> np.ndarray:
    """Take the first groups, up to about `n_rows` rows and at most twice `share` of the groups."""
    most = math.ceil(2 * share * np.count_nonzero(sizes))
    leaders = leaders[sizes[leaders] <= 1.5 * n_rows]
    return leaders[sizes[leaders].cumsum() - sizes[leaders] / 2 < n_rows][:most]


def _leaders(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, the one that stands for its group: the first with the group's rarest class."""
    if (np.diff(groups) > 0).all():
        return np.arange(len(groups))
    sizes = (
        np.zeros(len(labels)) if labels.dtype.kind == "f" else np.bincount(labels + 1)[labels + 1]
    )
    order = np.lexsort((sizes, ~has_label(labels)))
    found, firsts = np.unique(groups[order], return_index=True)
    return order[firsts][found.searchsorted(groups)]
