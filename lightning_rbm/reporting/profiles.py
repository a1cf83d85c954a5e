"""Cluster profiles: the columns that distinguish each cluster, in their original units."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lightning_rbm.io.matrices import Matrix, chunks, dense
from lightning_rbm.reporting import markdown
from lightning_rbm.schema.schema import Schema

_TOP_COLUMNS = 5


def cluster_profiles(
    schema: Schema, inputs: Mapping[str, Matrix], clusters: np.ndarray, sizes: np.ndarray
) -> pd.DataFrame:
    """List, for each cluster, the columns whose means differ most from the overall mean.

    A category's mean is its share of the rows. `difference` is in overall standard deviations.

    Args:
        schema: The fitted schema.
        inputs: For each view, the unscaled numbers and category indices of some or all rows.
        clusters: The cluster of each of those rows.
        sizes: The size of each cluster among all rows.
    """
    names = [name for view in schema.views for name in view.unit_names]
    by_chunk = [
        _compare_means(pd.DataFrame(values), clusters) for values in _features(schema, inputs)
    ]
    means, overall, differences = (
        pd.concat(parts, axis=1, ignore_index=True) for parts in zip(*by_chunk, strict=True)
    )
    return pd.DataFrame(
        {
            "cluster": cluster,
            "rows": sizes[cluster],
            "column": names[unit],
            "mean": means.at[cluster, unit],
            "overall_mean": overall.at[0, unit],
            "difference": difference[unit],
        }
        for cluster, difference in differences.iterrows()
        for unit in difference.abs().nlargest(_TOP_COLUMNS).index
    )


def readable(number: float) -> str:
    """Format a `number` with about three significant digits."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"


def as_markdown(profiles: pd.DataFrame) -> str:
    """Format `profiles`, as `cluster_profiles` returns them, as a Markdown page."""
    total = profiles.groupby("cluster")["rows"].first().sum()
    parts = ["# What sets each cluster apart"]
    for (cluster, rows), top in profiles.groupby(["cluster", "rows"]):
        shown = pd.DataFrame(
            {
                "Mean here": top["mean"].map(readable),
                "Mean of all rows": top["overall_mean"].map(readable),
                "Standard deviations": top["difference"].map("{:+.1f}".format),
            }
        ).set_axis(top["column"])
        parts += [f"## Cluster {cluster}: {rows:,} rows ({rows / total:.1%})"]
        if "stability" in top:
            parts += [f"Its stability under resampling is {top['stability'].iloc[0]:.2f}."]
        parts += [markdown.table(shown, "Column")]
    return "\n\n".join(parts) + "\n"


def _compare_means(values: pd.DataFrame, clusters: np.ndarray) -> list[pd.DataFrame]:
    """The clusters' means, the overall mean, and their differences in standard deviations."""
    # Scaled down first, since the square of a large number overflows.
    scale = values.abs().max().clip(lower=1e-300)
    values = values / scale
    means, overall = values.groupby(clusters).mean(), values.mean()
    differences = ((means - overall) / values.std(ddof=0).clip(lower=1e-12)).fillna(0)
    return [means * scale, (overall * scale).to_frame().T, differences]


def _features(schema: Schema, inputs: Mapping[str, Matrix]) -> Iterator[np.ndarray]:
    """The numeric columns and the one-hot categories, a few columns at a time."""
    for view in schema.views:
        numbers = inputs[view.name][:, : len(view.numbers)]
        for columns in chunks(*numbers.shape[::-1]) if view.numbers else []:
            yield dense(numbers[:, columns]).astype(np.float64)
        for index, column in enumerate(view.categories, len(view.numbers)):
            positions = dense(inputs[view.name][:, [index]])
            missing = 0.0 if column.is_tick_box else np.nan
            yield np.where(
                np.isnan(positions), missing, positions == np.arange(len(column.categories))
            )
