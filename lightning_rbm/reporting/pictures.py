"""The plots that are logged with a run. Each function takes plain arrays and returns a figure."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.manifold import TSNE

from lightning_rbm.io.atomic import atomic_write
from lightning_rbm.reporting.colours import colour

# Each with its name. They are made one at a time, while the style is in force.
Figures = Iterator[tuple[str, Figure]]

# parse_math is off, so that dollar signs in column names and labels are not read as TeX.
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_LEGEND: Any = {"frameon": False, "markerscale": 2, "loc": "upper left", "bbox_to_anchor": (1, 1)}

MAP_ROWS = 800
_MAX_LABELS = 30
# A heat map shows every row and column, and names at most so many of each.
_MAX_TICKS = 60
_UNITS_SHOWN = 12


def write(figures: Figures, folder: Path) -> dict[str, Path]:
    """Draw the figures in our style, and return the file that each name was written to."""
    files = {}
    with matplotlib.rc_context(STYLE):
        for name, figure in figures:
            suffix, content = rendered(figure)
            files[name] = folder / f"{name}{suffix}"
            with atomic_write(files[name]) as partial:
                partial.write_bytes(content)
    return files


def rendered(figure: Figure) -> tuple[str, bytes]:
    """Return a `figure`'s suffix and content: PNG or, if the font lacks a character, SVG.

    The text of an SVG is drawn by the browser, which has fonts for every script.
    """
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(content := io.BytesIO(), format="png")
        if not any(str(warning.message).startswith("Glyph") for warning in caught):
            return ".png", content.getvalue()
        figure.savefig(content := io.BytesIO(), format="svg")
        return ".svg", content.getvalue()


def code_map(codes: np.ndarray, colourings: Mapping[str, np.ndarray], seed: int) -> Figure:
    """Plot a t-SNE map of the embeddings, with a panel for each way of colouring the rows."""
    points = np.zeros((len(codes), 2))
    # scikit-learn's t-SNE crashes the process on rows that differ by rounding at most.
    if np.ptp(codes, axis=0).max() > 1e-5 and min(codes.shape) > 2:
        perplexity = min(30, (len(codes) - 1) / 3)
        points = TSNE(perplexity=perplexity, max_iter=350, random_state=seed).fit_transform(codes)
    else:
        points[:, : codes.shape[1]] = codes[:, :2]
    figure = _figure(f"t-SNE map of {len(codes):,} rows' embeddings", 5.2 * len(colourings), 5)
    panels = figure.subplots(1, len(colourings), squeeze=False)[0]
    for axes, (title, groups), inks in zip(
        panels, colourings.items(), shared_colours(*colourings.values()), strict=True
    ):
        for name, ink in inks.items():
            axes.scatter(*points[groups == name].T, s=9, color=colour(ink))
        if 0 < len(inks) <= 20:
            axes.legend(axes.collections, map(_short, inks), **_LEGEND)
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def shared_colours(first: np.ndarray, *others: np.ndarray) -> list[dict[Any, int]]:
    """Number the colours of some groupings of the same rows, alike where the groups are alike.

    A cluster's number is its colour. A group of the `others` takes that of the group in the
    `first` with its name or, if they have other names, with most of its rows.
    """
    names = pd.factorize(first, sort=True)[1].tolist()
    own = dict(zip(names, names if first.dtype.kind == "i" else range(len(names)), strict=True))
    found = [own]
    for groups in others:
        names = pd.factorize(groups, sort=True)[1].tolist()
        matched = own
        if first.dtype.kind == "i" or not own.keys() <= set(names):
            shared = pd.crosstab(groups, first)
            pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
            matched = {shared.index[i]: own[shared.columns[j]] for i, j in pairs}
        spare = count(max(own.values()) + 1)
        found.append({name: matched[name] if name in matched else next(spare) for name in names})
    return found


def cluster_profiles(profiles: pd.DataFrame) -> Figure:
    """Plot each cluster's size beside its three most distinctive columns in `profiles`."""
    clusters = list(profiles.groupby("cluster"))
    figure = _figure("Cluster sizes, and what sets each apart", 10, 1.2 + 0.62 * len(clusters))
    sizes, notes = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
    is_weighted = "weighted_share" in profiles
    for position, (number, rows) in enumerate(clusters):
        size = rows["weighted_share" if is_weighted else "rows"].iloc[0]
        bar = sizes.barh(position, size, color=colour(number))
        sizes.bar_label(bar, fmt=" {:.0%}" if is_weighted else " {:,.0f}")
        lines = [
            f"{_short(row.column, 40)}: {row.typical}; overall {row.overall_typical}"
            for row in rows[:3].itertuples()
        ]
        notes.text(0, position, "\n".join(lines), va="center")
    names = [rows["name"].iloc[0] if "name" in rows else f"Cluster {n}" for n, rows in clusters]
    sizes.set_yticks(range(len(clusters)), map(_short, names))
    sizes.set(xlabel="Weighted share" if is_weighted else "Rows", ylim=(len(clusters) - 0.5, -0.5))
    sizes.margins(x=0.2)
    notes.axis("off")
    return figure


def count_curve(curve: Mapping[int, float], chosen: int) -> Figure:
    """Plot the `curve` of quality by number of clusters, and mark the `chosen` number."""
    figure = _figure(f"Clustering quality by number of clusters ({chosen} chosen)", 6, 3.5)
    axes = figure.subplots()
    axes.plot(list(curve), list(curve.values()), marker=".")
    axes.axvline(chosen, color="C1", linestyle=":")
    axes.set(xlabel="Number of clusters", ylabel="Score (higher is better)")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure


def confusion(truth: np.ndarray, predicted: np.ndarray, title: str, xlabel: str) -> Figure:
    """Plot the confusion matrix of `truth` and `predicted`, with a `title` and an `xlabel`."""
    counts = pd.crosstab(truth, predicted)
    height, width = np.minimum(counts.shape, _MAX_TICKS)
    figure = _figure(title, 3.5 + 0.4 * width, 2.5 + 0.3 * height)
    axes = figure.subplots()
    _heat_map(axes, counts, "{:.0f}", cmap="Blues", vmin=0)
    axes.set(ylabel="Label", xlabel=xlabel)
    return figure


def predictions(labels: np.ndarray, estimates: np.ndarray, title: str) -> Figure:
    """Plot `labels` against `estimates`, each a prediction and its bounds, under a `title`."""
    figure = _figure(f"{title}, with their 90% intervals", 5.5, 5)
    axes, (predicted, lower, upper) = figure.subplots(), estimates.T
    axes.vlines(predicted, lower, upper, color="grey", alpha=0.15)
    axes.scatter(
        predicted, labels, s=7, c=np.where((labels < lower) | (labels > upper), "C1", "C0")
    )
    axes.axline((predicted.mean(), predicted.mean()), slope=1, color="grey", linestyle=":")
    axes.set(xlabel="Prediction", ylabel="Label")
    return figure


def marginals(columns: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot the `columns` that `marginals.marginals` returned."""
    n_rows = max(1, -(-len(columns) // 4))
    figure = _figure("Training rows (filled) and samples (outlined)", 12, 0.6 + 2.6 * n_rows)
    for index, column in enumerate(columns, 1):
        axes = figure.add_subplot(n_rows, 4, index, title=_short(column["column"]), yticks=[])
        levels = [_short(level, 16) for level in column["levels"]]
        axes.set_xticks(np.arange(len(levels)) + 0.5, levels, rotation=60, ha="right")
        axes.stairs(column["real"], fill=True, alpha=0.4)
        axes.stairs(column["samples"], linewidth=1.5)
    return figure


def calibration_subject(positive_class: object) -> str:
    """Say whose probability a calibration plot shows, given the `positive_class` or None."""
    if positive_class is None:
        return "the most probable class"
    return f"class {_short(positive_class)}"


def calibration(title: str, panels: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """Plot reliability diagrams, in which calibrated probabilities lie on the diagonal.

    Each panel has what `metrics.calibration_bins` returned for each method.
    """
    methods = list(dict.fromkeys(method for curves in panels.values() for method in curves))
    n_columns = min(len(panels), 3)
    n_rows = -(-len(panels) // n_columns)
    figure = _figure(title, 1 + 4.2 * n_columns, 0.6 + 4.2 * n_rows)
    lines = {}
    for index, (name, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, index)
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        for method, sums in curves.items():
            counts, *totals = sums[:, sums[0] > 0]
            points, ink = np.divide(totals, counts), colour(methods.index(method))
            (lines[method],) = axes.plot(*points, color=ink, linewidth=1)
            axes.scatter(
                points[0], points[1], s=6 + 300 * counts / counts.sum(), color=ink, alpha=0.7
            )
        axes.set(title=name, xlim=(-0.05, 1.05), ylim=(-0.05, 1.05), ylabel="Observed frequency")
        axes.set_xlabel("Predicted probability\nA larger dot holds more rows")
    if methods != [""]:
        names = map(_short, lines)
        figure.legend(lines.values(), names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def view_agreement(codes: np.ndarray, present: np.ndarray, views: Sequence[str]) -> Figure:
    """Plot the correlation between each two views' embeddings, on the rows that have both.

    `codes` is (views, rows, units), and `present` is (views, rows).
    """
    agreement = np.full((len(views), len(views)), np.nan)
    for first, second in np.ndindex(agreement.shape):
        if (both := present[first] & present[second]).sum() > 1:
            a, b = (codes[view, both] - codes[view, both].mean(0) for view in (first, second))
            norms = np.linalg.norm(a) * np.linalg.norm(b)
            agreement[first, second] = (a * b).sum() / max(norms, 1e-12)
    size = 4 + 0.4 * len(views), 2.6 + 0.3 * len(views)
    figure = _figure("Correlation between the views' embeddings", *size)
    table = pd.DataFrame(agreement, views, views)
    _heat_map(figure.subplots(), table, "{:.2f}", cmap="Blues", vmin=0, vmax=1)
    return figure


def unit_weights(views: Mapping[str, tuple[pd.DataFrame, np.ndarray]]) -> Figure:
    """Plot the largest weights of the hidden units that vary most.

    Each view has its first layer's (visible, hidden) weights and its hidden means.
    """
    shown, n_visible = {}, max(8, _MAX_LABELS // len(views))
    for view, (weights, hidden) in list(views.items())[:6]:
        used = weights.iloc[:, np.argsort(-hidden.var(0))[:_UNITS_SHOWN]]
        strongest = np.argsort(-used.abs().max(axis=1).to_numpy())[:n_visible]
        shown[view] = used.iloc[np.sort(strongest)]
    heights = [len(weights) + 5 for weights in shown.values()]
    title = "The strongest weights of the hidden units that vary most"
    figure = _figure(title, 7.5, 0.6 + 0.19 * sum(heights))
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (view, weights) in zip(panels, shown.items(), strict=True):
        limit = max(float(weights.abs().to_numpy().max()), 1e-9)
        _heat_map(axes, weights, None, cmap="RdBu_r", vmin=-limit, vmax=limit)
        figure.colorbar(axes.images[0], ax=axes)
        axes.set_title(f"View: {_short(view)}" if len(views) > 1 else "")
        axes.set_xlabel("Hidden unit of the first layer")
    return figure


def _heat_map(axes: Axes, table: pd.DataFrame, numbers: str | None, **colours: Any) -> None:
    image = axes.imshow(table, aspect="auto", **colours)
    long = max(len(str(name)) for name in table.columns) > 5
    rotation, align = (40, "right") if long else (0, "center")
    rows, columns = (np.arange(0, size, -(-size // _MAX_TICKS)) for size in table.shape)
    axes.set_xticks(columns, map(_short, table.columns[columns]), rotation=rotation, ha=align)
    axes.set_yticks(rows, map(_short, table.index[rows]))
    if numbers and table.size <= 400:
        for (row, column), value in np.ndenumerate(table.to_numpy()):
            ink = "white" if value > 0.6 * image.get_clim()[1] else "black"
            axes.text(column, row, numbers.format(value), ha="center", va="center", color=ink)


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure


def _short(text: object, length: int = 28) -> str:
    """Shortened in the middle, since the end tells a column's categories or features apart."""
    name, sign, category = " ".join(str(text).split()).rpartition(" = ")
    if name:
        return f"{_short(name, length)}{sign}{_short(category, length)}"
    half = length // 2
    return category if len(category) <= length else f"{category[: half - 1]}…{category[-half:]}"
