"""Columns that another determines, such as a town's region, an age band or a height in inches."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from torch import Tensor

from lightning_rbm.schema.column import FEW, MAX_COLUMNS
from lightning_rbm.schema.schema import Schema

_ROWS = 1000
# Allowed exceptions, as a share of those expected by chance, and the minimum expected by chance.
_TOLERANCE, _LEAST_EXCEPTIONS = 0.02, 30


def find_recodes(schema: Schema, features: Callable[[int], Tensor]) -> dict[str, str]:
    """Map each column that another column determines to that other column.

    `features` takes a maximum number of rows, and returns their unscaled features.
    """
    if len(schema.features) > MAX_COLUMNS:
        return {}
    names, n_features = np.array(schema.feature_columns), Counter(schema.feature_columns)
    is_single = np.array([n_features[name] == 1 for name in names])
    is_number = np.concatenate([np.arange(len(v.features)) < len(v.numbers) for v in schema.views])
    # Copies of a row would obey any rule. As infinity, a blank sorts last and equals another.
    values = np.unique(features(_ROWS).nan_to_num(np.inf).numpy()[:, is_single], axis=0)
    values = np.random.default_rng(0).permutation(values)
    names, sources = names[is_single].tolist(), sources_of(values, is_number[is_single], _TOLERANCE)
    return {names[own]: names[source] for own, source in enumerate(sources) if own != source}


def sources_of(values: np.ndarray, is_number: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the position of the column that determines each column, or else its own position.

    The rows must be shuffled. Numeric columns are also tested for bands and monotone relations. A
    relation may have `tolerance` times the exceptions that chance would give.
    """
    counts = [np.unique(cells[np.isfinite(cells)], return_counts=True)[1] for cells in values.T]
    levels = np.array([len(own) for own in counts], int)
    # How often two random rows differ.
    chance = np.array([1 - np.square(own / max(1, own.sum())).sum() for own in counts])
    sources, is_free = np.arange(len(counts)), np.full(len(counts), True)
    for column in np.argsort(-levels, kind="stable"):
        if not is_free[column]:
            continue
        ordered = values[np.argsort(values[:, column], kind="stable")]
        ordered = ordered[~np.isnan(ordered[:, column])]
        before, after = ordered[:-1], ordered[1:]
        is_known = np.isfinite(before) & np.isfinite(after)
        rises, falls = is_known & (before < after), is_known & (before > after)
        changes, expected, rules = rises | falls, is_known.sum(0) * chance, []
        if not is_number[column] or levels[column] <= FEW:  # Equal values give equal values.
            tied = before[:, column] == after[:, column]
            rules.append((changes[tied].sum(0), is_known[tied].sum(0) * chance))
        if is_number[column]:  # Each value has one band of the numbers, or it rises with them.
            rules.append((changes.sum(0) - (levels - 1), expected - (levels - 1)))
            rules.append((np.minimum(rises.sum(0), falls.sum(0)), expected / 2))
        is_free[column] = False
        for exceptions, by_chance in rules:
            holds = (exceptions <= tolerance * by_chance) & (by_chance >= _LEAST_EXCEPTIONS)
            sources[holds & is_free] = column
            is_free &= ~holds
    return sources
