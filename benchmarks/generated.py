"""Tables whose groups are known: groups of many shapes, seen through many kinds of column."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import softmax
from sklearn.metrics import pairwise_distances_argmin

_ROWS, _GROUPS = (100, 1500), (2, 13)


def generated_table(seed: int, n_groups: int | None = None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table of this `seed` and each row's group. By default `n_groups` is drawn too."""
    rng = np.random.default_rng(seed)
    n_groups = n_groups or int(_log_uniform(rng, *_GROUPS))
    n_rows = max(int(_log_uniform(rng, *_ROWS)), 25 * n_groups)
    shares = rng.dirichlet(np.full(n_groups, rng.choice([1.5, 5, 100])))
    sizes = 8 + rng.multinomial(n_rows - 8 * n_groups, shares)
    shape = SHAPES[rng.integers(len(SHAPES))]
    points = shape(rng, sizes, int(_log_uniform(rng, 2, 16)))
    order = rng.permutation(n_rows)
    points = (points[order] - points.mean(0)) / points.std(0).mean()
    is_text = rng.random() < 0.15
    table = _as_terms(rng, points) if is_text else _as_columns(rng, _measured(rng, points))
    return table, np.arange(n_groups).repeat(sizes)[order]


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _centres(rng: Generator, count: int, width: int) -> np.ndarray:
    """Centres whose typical nearest neighbour is 2.5 to 8 deviations away."""
    centres = rng.normal(size=(count + 1, width))
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    nearest = np.median(np.sort(distances, axis=1)[:, 1])
    return centres[:count] * _log_uniform(rng, 2.5, 8) / nearest


def _stretch(rng: Generator, width: int, strength: float) -> np.ndarray:
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    return rng.lognormal(0, strength, (width, 1)) * rotation


def _noise(rng: Generator, n_rows: int, width: int, kind: int) -> np.ndarray:
    """Gaussian, heavy-tailed, skewed or uniform, with a variance near 1."""
    size = n_rows, width
    if kind == 0:
        return rng.normal(size=size)
    if kind == 1:
        return rng.normal(size=size) * np.sqrt(3 / rng.chisquare(5, (n_rows, 1)))
    return (rng.gamma(2, size=size) - 2) / 2**0.5 if kind == 2 else rng.uniform(-1.7, 1.7, size)


def _round(rng: Generator, sizes: np.ndarray, width: int) -> np.ndarray:
    spreads = rng.lognormal(0, rng.choice([0, 0.3]), len(sizes)).repeat(sizes)[:, None]
    noise = _noise(rng, sizes.sum(), width, rng.integers(4))
    return _centres(rng, len(sizes), width).repeat(sizes, 0) + spreads * noise


def _parallel(rng: Generator, sizes: np.ndarray, width: int) -> np.ndarray:
    """All groups are stretched alike, as body measurements are by size."""
    return _round(rng, sizes, width) @ _stretch(rng, width, rng.uniform(0.3, 1.2))


def _stretched(rng: Generator, sizes: np.ndarray, width: int) -> np.ndarray:
    strength, kind = rng.uniform(0.2, 0.8), rng.integers(4)
    parts = [_noise(rng, size, width, kind) @ _stretch(rng, width, strength) for size in sizes]
    return _centres(rng, len(sizes), width).repeat(sizes, 0) + np.vstack(parts)


def _curved(rng: Generator, sizes: np.ndarray, width: int) -> np.ndarray:
    """Each group is a bent line or sheet."""
    inner, bend, thickness = rng.integers(1, 4), rng.uniform(0.7, 2), rng.uniform(0.1, 0.6)
    parts = []
    for size, centre in zip(sizes, _centres(rng, len(sizes), width + 1), strict=True):
        angles = rng.uniform(-1, 1, (size, inner)) @ rng.normal(0, bend, (inner, 6))
        sheet = np.sin(angles + rng.uniform(0, 2 * np.pi, 6)) @ rng.normal(size=(6, width + 1))
        parts.append(centre + sheet - sheet.mean(0) + rng.normal(0, thickness, sheet.shape))
    return np.vstack(parts)


def _lumpy(rng: Generator, sizes: np.ndarray, width: int) -> np.ndarray:
    """Each group has subgroups, as a digit has styles of handwriting."""
    lumps, parts = rng.integers(2, 9), []
    for size, centre in zip(sizes, _centres(rng, len(sizes), width), strict=True):
        offsets = rng.normal(0, 0.85, (lumps, width))[rng.integers(lumps, size=size)]
        parts.append(centre + offsets + rng.normal(0, 0.5, (size, width)))
    return np.vstack(parts)


SHAPES: list[Callable[[Generator, np.ndarray, int], np.ndarray]] = [
    _round,
    _parallel,
    _stretched,
    _curved,
    _lumpy,
]


def _measured(rng: Generator, points: np.ndarray) -> np.ndarray:
    """The `points` themselves, or more columns that mix them, with noise and perhaps saturation."""
    if rng.random() < 0.6:
        inner = points.shape[1]
        width = int(_log_uniform(rng, inner + 1, 200))
        points = points @ rng.normal(0, inner**-0.5, (inner, width))
        if rng.random() < 0.5:
            points = np.tanh(rng.uniform(0.5, 2) * points + rng.normal(0, 0.7, width))
        level = _log_uniform(rng, 0.02, 0.25) * np.sqrt(width / inner) * points.std(0).mean()
        points = points + rng.normal(0, level, points.shape)
    return (points - points.mean(0)) / points.std(0)


def _as_terms(rng: Generator, points: np.ndarray) -> pd.DataFrame:
    """Term counts of documents of unequal length, some of which are nearly copies of others."""
    (n_rows, inner), width = points.shape, rng.integers(300, 800)
    topics = rng.normal(0, rng.uniform(1, 2) / inner**0.5, (inner, width))
    sources = rng.normal(0, rng.uniform(0, 1.5), (n_rows // 5, width))
    by_source = sources[pairwise_distances_argmin(points, points[: len(sources)])]
    rates = softmax(points @ topics + by_source + rng.normal(size=width), axis=1)
    lengths = rng.lognormal(np.log(rng.uniform(10, 40)), 0.6, (n_rows, 1))
    return pd.DataFrame(rng.poisson(rates * (3 + lengths))).add_prefix("term")


def _as_columns(rng: Generator, values: np.ndarray) -> pd.DataFrame:
    """Turn `values` into amounts, counts, ratings, flags and words, and add unrelated columns."""
    n_rows, width = values.shape
    if rng.random() < 0.3:
        values = np.hstack([values, rng.normal(size=(n_rows, rng.integers(1, 2 * width + 2)))])
    forms: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda x: x,
        lambda x: np.exp(rng.uniform(0.5, 2) * x),
        lambda x: np.floor(np.exp(x + rng.uniform(0, 3))),
        lambda x: np.round(1.5 * x + rng.normal()).clip(-2, 3),
        lambda x: np.where(x > rng.normal(0, 0.6), "yes", "no"),
        lambda x: np.array([*"abcde"])[np.digitize(x, np.sort(rng.normal(size=4)))],
    ]
    chances = rng.dirichlet(np.full(len(forms), 0.5)) if rng.random() < 0.5 else None
    kinds = [0 if chances is None else rng.choice(len(forms), p=chances) for _ in values.T]
    return pd.DataFrame({f"x{i}": forms[kinds[i]](x) for i, x in enumerate(values.T)})
