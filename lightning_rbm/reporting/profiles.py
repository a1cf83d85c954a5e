"""Cluster profiles: the columns that distinguish each cluster, in their original units."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import islice

import numpy as np
import pandas as pd
import torch

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import DataWarning
from lightning_rbm.io.matrices import Matrix, subsample
from lightning_rbm.io.table import Table
from lightning_rbm.reporting import markdown
from lightning_rbm.reporting.rules import Rule, find_rule
from lightning_rbm.reporting.traits import Summary, Trait, trait_of
from lightning_rbm.schema.formatting import as_percent
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.view import View

TraitAt = Callable[[View, Matrix, int], Trait]

# A profile shows so many traits, and its rule may use so many.
_SHOWN_TRAITS, _RULE_TRAITS = 5, 8
_LEAST_STRENGTH = 0.15
_MAX_ROWS, _LEAST_ROWS, _MAX_VALUES = 100_000, 2000, 2**26


def profile_table(
    data: PreparedData, encoder: Encoder, assigned: np.ndarray, seed: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the profiles of an `encoder`'s clusters in the `data`, and their sizes.

    `assigned` has the position of each row's cluster. A large table is sampled from `seed`.
    """
    schema, source, rows = data.schema, data.source, data.usable_rows
    limit = int(np.clip(_MAX_VALUES // schema.width, _LEAST_ROWS, _MAX_ROWS))
    held = subsample(source.held(data.counted(rows)), limit, seed)
    sample = source.table.take(held)
    sampled = np.asarray(sample.row_numbers) if source.is_large else held
    clusters, everyone = assigned[sampled], assigned[rows]
    sizes = np.bincount(everyone, minlength=len(encoder.classes))
    weights = np.ones(len(data.rows)) if data.rows.weights is None else data.rows.weights.numpy()
    weights = weights.astype(float)

    strengths = _unit_strengths(schema, data.rows.batches(sampled), clusters)
    trait_at = partial(trait_of, weights=weights[sampled], people=data.people_of(sampled))
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit has warned.
        inputs = schema.encode(sample)
        described = _by_column(data.described, sample, trait_at) if data.described else []
    profiles = _cluster_profiles(schema, inputs, clusters, trait_at, strengths, described)
    positions = profiles["cluster"].to_numpy(int)
    profiles.insert(1, "rows", sizes[positions])
    if data.rows.weights is not None:
        shares = np.bincount(everyone, weights[rows]) / weights[rows].sum()
        profiles.insert(2, "weighted_share", shares[positions])
    if (stability := encoder.stability) is not None:
        profiles["stability"] = stability[positions]
    return profiles.assign(cluster=encoder.classes[positions]), sizes


def _unit_strengths(schema: Schema, batches: Iterable[Batch], clusters: np.ndarray) -> np.ndarray:
    """How strongly each visible unit sets each cluster apart.

    It is the difference in deviations, on the model's scale, where a long tail hides nothing. A
    cluster differs too if it is narrow, or often lacks the value.
    """
    groups, start = torch.from_numpy(clusters), 0
    sums = torch.zeros(3, clusters.max() + 1, schema.width, dtype=torch.float64)
    for batch in batches:
        values, observed = (torch.cat([*of.values()], 1).double() for of in batch[:2])
        own = groups[start : (start := start + len(values))]
        for total, part in zip(sums, (values, values.square(), observed), strict=True):
            total.index_add_(0, own, part)
    mean, square, known = sums.sum(1).numpy() / len(groups)
    means, squares, knowns = (sums / groups.bincount().clamp(min=1)[:, None]).numpy()
    deviation = np.sqrt((square - mean**2).clip(min=1e-12))
    difference = (means - mean) / deviation
    narrowing = (1 - np.sqrt((squares - means**2).clip(min=0)) / deviation).clip(min=0)
    is_graded = np.array([not flag for view in schema.views for flag in view.flag_weights()])
    strengths = abs(difference) + narrowing / 2 * (is_graded & (deviation > 1e-5))
    strengths += (known - knowns).clip(min=0)
    # A cluster is known by the words that it has. Runs of characters only repeat them.
    is_run = [name.endswith("]") for view in schema.views for name in view.unit_names]
    return np.where(schema.is_text, np.where(is_run, -np.inf, difference), strengths)


def _by_column(schema: Schema, rows: Table, trait_at: TraitAt) -> list[list[Trait]]:
    """The traits of each column."""
    inputs, traits = schema.encode(rows), defaultdict(list)
    for view in schema.views:
        for position, column in enumerate(view.feature_columns):
            traits[column].append(trait_at(view, inputs[view.name], position))
    return [traits[column] for column in schema.columns]


def _cluster_profiles(
    schema: Schema,
    inputs: Mapping[str, Matrix],
    clusters: np.ndarray,
    trait_at: TraitAt,
    strengths: np.ndarray,
    described: list[list[Trait]],
) -> pd.DataFrame:
    """List each cluster's rule beside its most distinctive traits, and each `described` column."""
    units = [(i, feature) for i, view in enumerate(schema.views) for feature in view.unit_features]

    @cache
    def trait(view: int, feature: int) -> Trait:
        return trait_at(schema.views[view], inputs[schema.views[view].name], feature)

    def distinctive(cluster: int, members: np.ndarray) -> Iterator[tuple[Trait, Summary]]:
        seen: set[str] = set()
        for unit in np.argsort(-strengths[cluster], kind="stable"):
            if seen and strengths[cluster, unit] < _LEAST_STRENGTH:
                return
            found = trait(*units[unit])
            if (summary := found.summary(members)).column not in seen:
                seen.add(summary.column)
                yield found, summary

    records = []
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        top = dict(islice(distinctive(cluster, members), _RULE_TRAITS))
        rule = find_rule(list(top), clusters == cluster, next(iter(top)).weights)
        records += [(cluster, *one, *rule, False) for one in islice(top.values(), _SHOWN_TRAITS)]
        for traits in described:
            best = max((t.summary(members) for t in traits), key=lambda one: abs(one.difference))
            records.append((cluster, *best, *rule, True))
    names = ["cluster", *Summary._fields, *Rule._fields, "only_describes"]
    profiles = pd.DataFrame(records, columns=names)
    return profiles if described else profiles.drop(columns="only_describes")


def as_markdown(profiles: pd.DataFrame) -> str:
    """Format `profiles`, as `Encoder.profiles` returns them, as a Markdown page."""
    total = profiles.groupby("cluster")["rows"].first().sum()
    parts = ["# What sets each cluster apart"]
    for (cluster, rows), top in profiles.groupby(["cluster", "rows"]):
        first = top.iloc[0]
        name = f", {markdown.escape(first['name'])}" if "name" in top else ""
        share = as_percent(first.get("weighted_share", rows / total))
        weighted = ", weighted" if "weighted_share" in top else ""
        parts += [f"## Cluster {cluster}{name}: {rows:,} rows ({share}{weighted})"]
        if first["rule"]:
            parts += [f"Its rule is: {markdown.escape(first['rule'])}."]
        if "stability" in top:
            parts += [f"Its stability under resampling is {first['stability']:.2f}."]
        shown = top.set_index("column")[["typical", "overall_typical"]]
        parts += [markdown.table(shown.set_axis(["Here", "In all rows"], axis=1), "Column")]
    return "\n\n".join(parts) + "\n"
