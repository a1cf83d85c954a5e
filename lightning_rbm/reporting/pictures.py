"""The pictures that a run carries. Each function takes plain arrays and returns a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from lightning_rbm.reporting.profiles import readable

# The data's own text is no formula, whatever dollar signs it has.
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}

MAP_ROWS = 800
_MOST_LABELS = 30
_UNITS_SHOWN = 12


def code_map(codes: np.ndarray, colourings: Mapping[str, np.ndarray], seed: int) -> Figure:
    """The same map once for each way of colouring its rows."""
    points = np.zeros((len(codes), 2))
    # scikit-learn's t-SNE crashes the process on rows that differ by rounding at most.
    if np.ptp(codes, axis=0).max() > 1e-5 and min(codes.shape) > 2:
        perplexity = min(30, (len(codes) - 1) / 3)
        points = TSNE(perplexity=perplexity, max_iter=350, random_state=seed).fit_transform(codes)
    else:
        points[:, : codes.shape[1]] = codes[:, :2]
    figure = _figure(f"The codes of {len(codes):,} rows, mapped by t-SNE", 5.2 * len(colourings), 5)
    panels = figure.subplots(1, len(colourings), squeeze=False)[0]
    for axes, (title, groups) in zip(panels, colourings.items(), strict=True):
        numbers, names = pd.factorize(groups, sort=True)
        for number in range(len(names)):
            axes.scatter(*points[numbers == number].T, s=9, color=_colour(number))
        if 0 < len(names) <= 20:
            handles = axes.collections
            axes.legend(
                handles,
                map(_short, names),
                frameon=False,
                markerscale=2,
                loc="upper left",
                bbox_to_anchor=(1, 1),
            )
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def cluster_profiles(profiles: pd.DataFrame) -> Figure:
    """Each cluster's size, and beside it the columns that set it apart most."""
    clusters = list(profiles.groupby("cluster"))[:_MOST_LABELS]
    figure = _figure("Cluster sizes, and what sets each apart", 10, 1.2 + 0.62 * len(clusters))
    sizes, traits = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
    for place, (number, rows) in enumerate(clusters):
        sizes.bar_label(
            sizes.barh(place, rows["rows"].iloc[0], color=_colour(number)), fmt=" {:,.0f}"
        )
        lines = [
            f"{_short(row.column, 40)}: {readable(row.mean)} (overall {readable(row.overall_mean)})"
            for row in rows[:3].itertuples()
        ]
        traits.text(0, place, "\n".join(lines), va="center")
    sizes.set_yticks(range(len(clusters)), [f"Cluster {number}" for number, _ in clusters])
    sizes.set(xlabel="Rows", ylim=(len(clusters) - 0.5, -0.5))
    sizes.margins(x=0.2)
    traits.axis("off")
    return figure


def count_curve(curve: Mapping[int, float], chosen: int) -> Figure:
    figure = _figure(f"Why {chosen} clusters", 6, 3.5)
    axes = figure.subplots()
    axes.plot(list(curve), list(curve.values()), marker=".")
    axes.axvline(chosen, color="C1", linestyle=":")
    axes.set(xlabel="Clusters", ylabel="Silhouette times the share of links kept")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure


def confusion(truth: np.ndarray, predicted: np.ndarray, title: str, columns: str) -> Figure:
    counts = pd.crosstab(truth, predicted).iloc[:_MOST_LABELS, :_MOST_LABELS]
    figure = _figure(title, 3.5 + 0.4 * counts.shape[1], 2.5 + 0.3 * len(counts))
    axes = figure.subplots()
    _heat_map(axes, counts, "{:.0f}", cmap="Blues", vmin=0)
    axes.set(ylabel="Label", xlabel=columns)
    return figure


def view_agreement(codes: np.ndarray, present: np.ndarray, views: Sequence[str]) -> Figure:
    """`codes` is (views, rows, units). Each pair is compared on the rows that have both."""
    agreement = np.full((len(views), len(views)), np.nan)
    for first, second in np.ndindex(agreement.shape):
        if (both := present[first] & present[second]).sum() > 1:
            a, b = (codes[view, both] - codes[view, both].mean(0) for view in (first, second))
            agreement[first, second] = (a * b).sum() / max(
                np.linalg.norm(a) * np.linalg.norm(b), 1e-12
            )
    figure = _figure(
        "Correlation between the views' codes", 4 + 0.4 * len(views), 2.6 + 0.3 * len(views)
    )
    _heat_map(
        figure.subplots(),
        pd.DataFrame(agreement, views, views),
        "{:.2f}",
        cmap="Blues",
        vmin=0,
        vmax=1,
    )
    return figure


def unit_weights(views: Mapping[str, tuple[pd.DataFrame, np.ndarray]]) -> Figure:
    """For each view: its first layer's weights, by visible unit, and its hidden means."""
    shown = {}
    for view, (weights, hidden) in list(views.items())[:6]:
        used = weights.iloc[:, np.argsort(-hidden.var(0))[:_UNITS_SHOWN]]
        strongest = np.argsort(-used.abs().max(axis=1).to_numpy())[
            : max(8, _MOST_LABELS // len(views))
        ]
        shown[view] = used.iloc[np.sort(strongest)]
    heights = [len(weights) + 5 for weights in shown.values()]
    figure = _figure(
        "The strongest weights of the hidden units that vary most", 7.5, 0.6 + 0.19 * sum(heights)
    )
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (view, weights) in zip(panels, shown.items(), strict=True):
        limit = max(float(weights.abs().to_numpy().max()), 1e-9)
        _heat_map(axes, weights, None, cmap="RdBu_r", vmin=-limit, vmax=limit)
        figure.colorbar(axes.images[0], ax=axes)
        axes.set(
            title=f"View: {_short(view)}" * (len(views) > 1),
            xlabel="Hidden unit of the first layer",
        )
    return figure


def _heat_map(axes: Axes, table: pd.DataFrame, numbers: str | None, **colours: Any) -> None:
    image = axes.imshow(table, aspect="auto", **colours)
    long = max(len(str(name)) for name in table.columns) > 5
    axes.set_xticks(
        range(table.shape[1]),
        map(_short, table.columns),
        rotation=40 * long,
        ha="right" if long else "center",
    )
    axes.set_yticks(range(len(table)), map(_short, table.index))
    if numbers and table.size <= 400:
        for (row, column), value in np.ndenumerate(table.to_numpy()):
            ink = "white" if value > 0.6 * image.get_clim()[1] else "black"
            axes.text(column, row, numbers.format(value), ha="center", va="center", color=ink)


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure


def _colour(number: int) -> tuple[float, ...]:
    """The ten strong colours, then their pale twins."""
    return colormaps["tab20"](2 * number % 20 + number // 10 % 2)


def _short(text: object, length: int = 28) -> str:
    plain = " ".join(str(text).split())
    return plain if len(plain) <= length else f"{plain[: length - 1]}…"
