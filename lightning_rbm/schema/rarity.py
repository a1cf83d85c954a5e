"""Finding and masking rare values, so that a stored model does not reveal individuals.

`people` gives each row's group, or is None if the rows are not known to belong together.
"""

import numpy as np

LEAST_ROWS = 5
# In a short table, a value that this share of the rows have is not rare, however few they are.
_COMMON_SHARE = 0.05
# Rare numbers are averaged in blocks of this size at the ends, and twice this size elsewhere.
_BLOCK = 3


def are_rare(
    codes: np.ndarray, people: np.ndarray | None, n_rows: int, least: int = LEAST_ROWS
) -> np.ndarray:
    """Tell which values, coded from 0, are in too few cells or in those of only one person."""
    is_rare = np.bincount(codes) < min(least, _COMMON_SHARE * n_rows)
    if people is not None:
        someone = np.zeros(len(is_rare), people.dtype)
        someone[codes] = people
        is_rare |= np.bincount(codes, people != someone[codes]) == 0
    return is_rare


def blurred(numbers: np.ndarray, people: np.ndarray | None = None) -> np.ndarray:
    """Replace the rare values in each column with nearby made-up ones (microaggregation).

    Their order is kept, so statistics of the result are near to the real ones.
    """
    order = numbers.T.argsort(1)
    ordered = np.take_along_axis(numbers.T, order, 1)
    is_known, is_first = np.isfinite(ordered), np.full(ordered.shape, True)
    if not is_known.any():
        return numbers
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    is_first &= is_known
    values, codes = ordered[is_first], is_first[is_known].cumsum() - 1
    owners = None if people is None else people[order[is_known]]
    is_rare = are_rare(codes, owners, len(numbers)) & (values != 0) & (values != 1)
    # The rows of a rare value are spread out, or samples would heap up beside it.
    counts = np.bincount(codes)
    middles = (counts.cumsum() - (counts + 1) / 2)[codes]
    places = codes + is_rare[codes] * (np.arange(len(codes)) - middles) / counts[codes]
    knots, means, low, high = _microaggregate(values, is_first.nonzero()[0], is_rare)
    ordered[is_known] = np.interp(places.clip(low[codes], high[codes]), knots, means)
    result = np.empty_like(numbers)
    np.put_along_axis(result.T, order, ordered, 1)
    return result


def _microaggregate(
    values: np.ndarray, columns: np.ndarray, is_rare: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Compute the knots of a piecewise linear curve through each column's sorted values.

    The knots are the common values, and the means of blocks of rare ones. Returns their positions,
    their values, and the range of positions within which each value may be interpolated.
    """
    positions = np.arange(len(values))
    is_least, is_greatest = np.diff(columns, prepend=-1) != 0, np.diff(columns, append=-1) != 0
    # A lone extreme may be mistyped, so it counts as its neighbour.
    values = values[positions + is_rare * (is_least.astype(int) - is_greatest)]

    starts = is_least | ~is_rare | ~np.roll(is_rare, 1)
    runs = starts.cumsum() - 1
    first, size = positions[starts][runs], np.bincount(runs)[runs]
    is_whole_column = is_least[first] & is_greatest[first + size - 1]
    has_knot = ~is_rare | (size >= _BLOCK) | is_whole_column
    within = ((2 * (positions - first) + 1) * (size // (2 * _BLOCK)) + size) // (2 * size)
    blocks = (starts | (np.diff(within, prepend=0) > 0))[has_knot].cumsum() - 1
    knots, means = (
        np.bincount(blocks, own[has_knot]) / np.bincount(blocks) for own in (positions, values)
    )
    # A run with knots stays between them. A shorter one stays between those of its column.
    ends = (
        np.where(has_knot, first, positions[is_least][is_least.cumsum() - 1]),
        np.where(has_knot, first + size, positions[is_greatest][is_least.cumsum() - 1] + 1),
    )
    return knots, means, knots[knots.searchsorted(ends[0])], knots[knots.searchsorted(ends[1]) - 1]
