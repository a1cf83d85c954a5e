"""How near synthetic rows lie to real ones, and whether they copy their rare values."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.inference.base import Model
from lightning_rbm.io.matrices import chunks, random_rows
from lightning_rbm.io.table import Table
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column import FEW, MAX_COLUMNS, Column
from lightning_rbm.schema.rules.sample import Sample
from lightning_rbm.schema.schema import Schema

MAX_COMPARED_ROWS = 1000
# A match is not chance if the nearest other values are this many rounding steps away.
_ISOLATION = 100


def distances(model: Model, samples: Tensor, rows: Tensor) -> dict[str, float]:
    """Compute the distances of `Encoder.nearness` from unscaled features."""
    samples, rows = model.points(samples[:MAX_COMPARED_ROWS]), model.points(rows)
    to_rows = _nearest(samples, rows)
    # A real row's nearest is itself, so its second nearest is taken.
    between_rows = _nearest(_some(rows), rows, 2)
    return {
        "sample_distance": float(to_rows.mean()),
        "row_distance": float(between_rows.mean()),
        "copied_share": float((to_rows < 1e-4).double().mean()),
    }


def membership(model: Model, samples: Tensor, rows: Tensor, held_out: Tensor) -> dict[str, float]:
    """Test membership inference: are the samples closer to training rows than to held-out rows?"""
    samples, rows, held_out = map(model.points, (samples[:MAX_COMPARED_ROWS], rows, held_out))
    others, members = (_nearest(_some(own), samples).numpy() for own in (held_out, rows))
    return {
        "held_out_distance": float(_nearest(_some(held_out), rows).mean()),
        "membership_auc": float(np.sign(others[:, None] - members).mean() + 1) / 2,
    }


def copied_values(
    schema: Schema, tables: tuple[Table, Table], features: tuple[Tensor, Tensor]
) -> dict[str, float]:
    """The share of the samples that have a real identifier, or a rare number or category.

    Both pairs hold the samples first, and the real rows second.
    """
    (samples, rows), people = tables, None
    for name in filter(None, map(rows.find, schema.identifiers)):
        codes = rows.as_words(name).codes.astype(int)
        if people is None and codes.max(initial=0) >= FEW:
            people = np.where(codes < 0, -1 - np.arange(len(codes)), codes)

    is_copy = np.full(len(samples), False)
    words = [name for name, kind in schema.types.items() if isinstance(kind, Category)]
    for name in (*schema.identifiers, *words[:MAX_COLUMNS]):
        if (drawn := samples.find(name)) and (real := rows.find(name)):
            secrets = pd.unique(Column(rows, real).text.dropna())
            if name in words:  # The model has learnt those that are common.
                secrets = [word for word in secrets if not schema.types[name].knows(word)]
            is_copy |= Column(samples, drawn).text.isin(secrets).to_numpy()

    sample = Sample(schema, features[1].numpy(), people)
    for position in sample.numbers[:MAX_COLUMNS]:
        cells = sample.cells[:, position]
        values = np.unique(cells[~np.isnan(cells)])
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        step = 0 if sample.decimals(position) is None else sample.step(position)
        isolated = values[np.minimum(gaps[1:], gaps[:-1]) >= _ISOLATION * step]
        secrets = np.setdiff1d(isolated, [0, 1, *pd.unique(cells[sample.is_common(cells)])])
        is_copy |= np.isin(features[0][:, position].numpy(), secrets)
    return {"copied_value_share": float(is_copy.mean())}


def _some(rows: Tensor) -> Tensor:
    return rows[random_rows(len(rows), MAX_COMPARED_ROWS)]


def _nearest(points: Tensor, rows: Tensor, rank: int = 1) -> Tensor:
    """Each point's distance to its k-th nearest row."""
    rank = min(rank, len(rows))
    parts = (torch.cdist(points[chunk], rows) for chunk in chunks(len(points), len(rows)))
    return torch.cat([part.topk(rank, largest=False).values[:, -1] for part in parts])
