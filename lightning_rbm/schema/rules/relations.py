"""Finding linear relations between columns, despite missing values, rounding and typos."""

from itertools import permutations
from operator import itemgetter

import numpy as np
import pandas as pd

from lightning_rbm.schema.rules.sample import LEAST_BY_CHANCE, Sample

_ROWS, _CELLS, _MAX_TERMS = 600, 30_000, 12
# A regression ignores this share of the rows: those that it fits worst.
_TRIMMED = 0.05
# A further term must explain this share of what is left.
_LEAST_GAIN = 0.05
# In units of a column's spread. Allowing coarser rounding would turn correlations into rules.
_MAX_SLACK, _EXACT = 0.15, 1e-8
# A row that lies further out counts for less, so that it cannot tilt a regression.
_FAR = 3.0
# The products of larger or smaller numbers would overflow.
_MAX_SPREAD = 1e100


def linear_relations(sample: Sample) -> list[dict[int, float]]:
    """Find weighted sums of columns that are constant. Each maps columns to their factors.

    Each column in turn is regressed on the others, by forward selection.
    """
    columns = [own for own in sample.numbers if 1 / _MAX_SPREAD < sample.spread(own) < _MAX_SPREAD]
    columns.sort(key=sample.variety, reverse=True)
    cells = pd.DataFrame(sample.cells[: min(_ROWS, _CELLS // max(1, len(columns))), columns])
    cells = (cells - cells.median()).to_numpy()
    spreads, steps = (np.array([*map(own, columns)]) for own in (sample.spread, sample.step))
    is_term, found, are_exact = np.full(len(columns), True), [], []
    for target in range(len(columns)):
        is_term[target] = False
        factors, is_exact = _best_relation(cells / spreads, steps / spreads, target, is_term)
        if factors:
            factors = {own: f * spreads[target] / spreads[own] for own, f in factors.items()}
            factors = _with_rare_terms(cells, steps, factors)
            found.append({columns[own]: factor for own, factor in factors.items()})
            are_exact.append(is_exact)
        is_term[target] = not factors  # Or the same relation would be found again.
    for own, other in permutations(range(len(found)), 2):
        if are_exact[other] or not are_exact[own]:
            found[own] = _shortened(found[own], found[other])
    return found


def _shortened(own: dict[int, float], other: dict[int, float]) -> dict[int, float]:
    """Shorten a relation by substituting another, such as a total for its parts."""
    for shared in own.keys() & other.keys():
        ratio = own[shared] / other[shared]
        rest = {c: own.get(c, 0) - ratio * other.get(c, 0) for c in own | other}
        rest = {c: factor for c, factor in rest.items() if abs(factor) > abs(own.get(c, 0)) / 100}
        if 1 < len(rest) < len(own):
            return rest
    return own


def _best_relation(
    z: np.ndarray, steps: np.ndarray, target: int, is_term: np.ndarray
) -> tuple[dict[int, float], bool]:
    """An exact relation if there is one. A rounded multiple of a total would hide its parts."""
    factors, is_exact = best = _regress(z, steps, target, is_term)
    if factors and not is_exact:
        without = is_term & ~np.isin(range(len(is_term)), list(factors))
        return max(best, _regress(z, steps, target, without), key=itemgetter(1))
    return best


def _regress(
    z: np.ndarray, steps: np.ndarray, target: int, is_term: np.ndarray
) -> tuple[dict[int, float], bool]:
    """Regress a column on others by forward selection. Return the factors, and if they are exact.

    Inexact factors fit up to rounding. If nothing fits that well, the result is empty.
    """
    terms: list[int] = []
    factors: dict[int, float] = {}
    while len(terms) <= _MAX_TERMS:
        z = z[~np.isnan(z[:, (terms or [target])[-1]])]
        if len(z) < LEAST_BY_CHANCE + len(terms):
            break
        design = np.c_[z[:, terms], np.ones(len(z))]
        slopes, weights = _trimmed_fit(design, z[:, target])
        residuals = z[:, target] - design @ slopes
        slack = (steps[target] + abs(slopes[:-1]) @ steps[terms]) / 2
        error = np.quantile(abs(residuals), 1 - _TRIMMED, method="lower")
        is_exact = error <= _EXACT
        if is_exact or (error <= slack < _MAX_SLACK and not factors):
            least = _EXACT**0.5 if is_exact else slack
            needed = {own: -s for own, s in zip(terms, slopes, strict=False) if abs(s) > least}
            factors = {target: 1.0} | needed if needed else {}
            if is_exact:
                return factors, True

        # Each column's part that the terms do not explain, in the rows that have it.
        basis, is_known = np.linalg.qr(design * weights[:, None])[0], ~np.isnan(z)
        others, residuals = np.where(is_known, z, 0) * weights[:, None], residuals * weights
        others = (others - basis @ (basis.T @ others)) * is_known
        sizes = np.square(others).sum(0) * (np.square(residuals) @ is_known)
        gains = np.square(residuals @ others) / (sizes + 1e-300) * (is_term & (sizes > 1e-20))
        gains[terms] = 0
        if gains.max() < max(_LEAST_GAIN, 10 / len(z)):
            break
        terms.append(int(gains.argmax()))
    return factors, False


def _trimmed_fit(design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit trimmed least squares, and return the slopes and the row weights."""
    bounded = weights = _FAR / np.maximum(abs(design).max(1), abs(target)).clip(min=_FAR)
    last = int((1 - _TRIMMED) * (len(target) - 1))
    for _ in range(3):
        slopes = np.linalg.lstsq(design * weights[:, None], target * weights)[0]
        errors = abs(target - design @ slopes)
        weights = bounded * (errors <= np.partition(errors, last)[last])
    return slopes, weights


def _with_rare_terms(
    cells: np.ndarray, steps: np.ndarray, factors: dict[int, float]
) -> dict[int, float]:
    """Add the parts that are nearly always 0, such as late fees, whose rows were trimmed."""
    residuals = cells[:, list(factors)] @ list(factors.values())
    residuals -= np.nanmedian(residuals)
    slack = np.abs(list(factors.values())) @ steps[list(factors)]
    is_wrong = abs(residuals) > slack
    signed = np.hstack([cells, -cells])
    mended = (abs(residuals[is_wrong, None] + signed[is_wrong]) <= slack).sum(0)
    spoilt = (abs(signed[abs(residuals) <= slack]) > slack).sum(0)
    sign, best = divmod(int((mended - spoilt).argmax()), cells.shape[1])
    if (mended - spoilt).max() < 1 or best in factors:
        return factors
    return _with_rare_terms(cells, steps, factors | {best: 1.0 - 2 * sign})
