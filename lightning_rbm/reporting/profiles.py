"""What sets each cluster apart, in the table's own units."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lightning_rbm.reporting import markdown
from lightning_rbm.schema.matrices import Matrix, chunks, dense
from lightning_rbm.schema.schema import Schema

_TRAITS = 5


def cluster_profiles(
    schema: Schema, cells: Mapping[str, Matrix], clusters: np.ndarray, sizes: np.ndarray
) -> pd.DataFrame:
    """For each cluster, the columns whose means lie furthest from the whole table's.

    `cells` and `clusters` may be a sample; `sizes` counts all rows. For a category the mean is its
    share. `difference` is in standard deviations of the whole table.
    """
    names = [name for view in schema.views for name in view.unit_names]
    by_piece = [_compared(pd.DataFrame(values), clusters) for values in _traits(schema, cells)]
    means, overall, differences = (
        pd.concat(parts, axis=1, ignore_index=True) for parts in zip(*by_piece, strict=True)
    )
    return pd.DataFrame(
        {
            "cluster": cluster,
            "rows": sizes[cluster],
            "column": names[trait],
            "mean": means.at[cluster, trait],
            "overall_mean": overall.at[0, trait],
            "difference": difference[trait],
        }
        for cluster, difference in differences.iterrows()
        for trait in difference.abs().nlargest(_TRAITS).index
    )


def readable(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"


def as_markdown(profiles: pd.DataFrame) -> str:
    total = profiles.groupby("cluster")["rows"].first().sum()
    parts = ["# What sets each cluster apart"]
    for (cluster, rows), traits in profiles.groupby(["cluster", "rows"]):
        shown = pd.DataFrame(
            {
                "Mean here": traits["mean"].map(readable),
                "Mean of all rows": traits["overall_mean"].map(readable),
                "Standard deviations": traits["difference"].map("{:+.1f}".format),
            }
        ).set_axis(traits["column"])
        parts += [f"## Cluster {cluster}: {rows:,} rows ({rows / total:.1%})"]
        parts += [markdown.table(shown, "Column")]
    return "\n\n".join(parts) + "\n"


def _compared(values: pd.DataFrame, clusters: np.ndarray) -> list[pd.DataFrame]:
    """The clusters' means, the overall mean, and their differences in standard deviations."""
    # Scaled down first, since the square of a large number overflows.
    unit = values.abs().max().clip(lower=1e-300)
    values = values / unit
    means, overall = values.groupby(clusters).mean(), values.mean()
    differences = ((means - overall) / values.std(ddof=0).clip(lower=1e-12)).fillna(0)
    return [means * unit, (overall * unit).to_frame().T, differences]


def _traits(schema: Schema, cells: Mapping[str, Matrix]) -> Iterator[np.ndarray]:
    """The numbers, and for each category whether a row has it, a few columns at a time."""
    for view in schema.views:
        numbers = cells[view.name][:, : len(view.numbers)]
        for columns in chunks(*numbers.shape[::-1]) if view.numbers else []:
            yield dense(numbers[:, columns]).astype(np.float64)
        for index, column in enumerate(view.categories, len(view.numbers)):
            positions = dense(cells[view.name][:, [index]])
            gap = 0.0 if column.is_tick_box else np.nan
            yield np.where(np.isnan(positions), gap, positions == np.arange(len(column.categories)))
