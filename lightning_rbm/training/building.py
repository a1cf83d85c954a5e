"""Building an untrained machine for a table: its bins, its Gaussian units, label and rules."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.inference.base import Width
from lightning_rbm.inference.machine import Columns, MachineModel
from lightning_rbm.inference.outliers import Outliers
from lightning_rbm.io.matrices import CHUNK_VALUES, subsample
from lightning_rbm.nn.activations import Visible
from lightning_rbm.nn.bins import BinValues
from lightning_rbm.nn.cells import Cells
from lightning_rbm.nn.factor_analysis import FactorAnalysis
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column import MAX_COLUMNS
from lightning_rbm.schema.rarity import blurred
from lightning_rbm.schema.rules.rule_set import Rules
from lightning_rbm.schema.rules.sample import Sample
from lightning_rbm.schema.rules.search import fit_rules
from lightning_rbm.schema.scaler import Scalers
from lightning_rbm.schema.scaling import fit_scaling
from lightning_rbm.schema.targets import Numbers, as_column, has_label
from lightning_rbm.schema.view import View

# A wide table gets fewer members, so that their first layers have about this many weights in all.
_FIRST_WEIGHTS = 2**19
# Ramps let a column act non-linearly. These are their number, the most numeric columns in a view
# that gets them, and the labels needed for each ramp, since with fewer a label overfits.
_RAMPS, _MAX_RAMPED, _LABELS_PER_RAMP = 8, 64, 2
# If a smaller share of the rows have a column, they may not be typical of the rest.
_COMPLETE = 0.9
_RULE_ROWS, _LEAST_RULE_ROWS = 20_000, 32


def build_machine(
    data: PreparedData,
    hidden_sizes: Sequence[Width],
    hidden_units: str,
    bernoulli_top: bool,
    members: int,
    supervised: bool,
    seed: int,
) -> MachineModel:
    """Fit the bins and the factor analysis to a sample of the data, and initialise the weights.

    Args:
        data: The table.
        hidden_sizes: Each layer's width.
        hidden_units: Their unit type.
        bernoulli_top: Whether the top layer has Bernoulli units instead.
        members: The most members.
        supervised: Whether the machine has a label.
        seed: Seeds the sample, the Gaussian hidden units and the weights.
    """
    generator, scalers = Generator().manual_seed(seed), Scalers(data.schema.views)
    (inputs, safe), is_modelled = data.training_features(), torch.tensor(data.schema.is_modelled)
    visible = scalers.visible(inputs)
    rows = data.counted(data.labelled(data.split.train))
    ramps = _ramps(scalers.views, len(rows) if supervised else math.inf)
    cells, values = _fit_columns(scalers, safe, inputs, ramps)
    gaussian = fit_gaussian(cells, visible, is_modelled, generator)
    label = blanks = None
    if supervised:
        rows = subsample(rows, data.MAX_SAMPLE_ROWS, seed)
        labels = data.rows.labels[rows].double()[:, None]
        safe = labels
        if isinstance(data.target, Numbers):
            safe = torch.from_numpy(blurred(labels.numpy(), data.people_of(rows)))
        if (weights := data.rows.weights_of(rows)) is not None:  # Weights act as repeated rows.
            ends = (weights.double().cumsum(0) * len(rows) / weights.double().sum()).round()
            safe = safe.repeat_interleave(ends.long().diff(prepend=torch.zeros(1).long()), 0)
        label, blanks = _label_view(data, safe), _blanks(cells, visible)
        own_cells, own_values = _fit_columns(Scalers([label]), safe, labels, [_RAMPS])
        cells, values = cells + own_cells, values + own_values
    outliers = Outliers.fit(scalers, inputs, is_modelled, generator)

    first = hidden_sizes[0]
    n_weights = sum(c.n_statistics * (c.width if first == "input" else first) for c in cells)
    members = int(np.clip(_FIRST_WEIGHTS // n_weights, 1, members))
    # The bins count every row once, whatever its weight.
    is_complete = scalers.known(inputs).double().mean(0) >= _COMPLETE
    complete = is_complete.nonzero()[:, 0].tolist() if data.rows.weights is None else []
    rules = _rules(data, label)
    columns = Columns(cells, values, blanks, gaussian, outliers, label, rules, complete)
    model = MachineModel(data.schema, hidden_sizes, hidden_units, bernoulli_top, columns, members)
    model.float().machine.initialise(generator)
    return model


def _ramps(views: Sequence[View], n_labels: float) -> list[int]:
    """How many ramps the numbers of each view get."""
    ramps = [_RAMPS * (len(view.numbers) <= _MAX_RAMPED) for view in views]
    total = sum(own * len(view.numbers) for own, view in zip(ramps, views, strict=True))
    return ramps if n_labels >= _LABELS_PER_RAMP * total else [0] * len(views)


def _fit_columns(
    scalers: Scalers, safe: Tensor, exact: Tensor, ramps: Sequence[int]
) -> tuple[list[Cells], list[BinValues]]:
    """Fit the bins to the blurred rows, since bins are stored. The exact rows give the decimals."""
    cells, values, visible = [], [], scalers.visible(safe)
    views = zip(scalers.views, *map(scalers.split, (safe, exact)), *visible[:2], ramps, strict=True)
    for view, raw, own, scaled, mask, n_ramps in views:
        sizes = [len(column.categories) for column in view.categories]
        cells.append(Cells.fit(scaled, mask.expand_as(scaled), len(view.numbers), sizes, n_ramps))
        numbers = slice(len(view.numbers))
        values.append(BinValues.fit(raw[:, numbers], cells[-1].counts, own[:, numbers]))
    return cells, values


def fit_gaussian(
    cells: Sequence[Cells], visible: Visible, is_modelled: Tensor, generator: Generator
) -> FactorAnalysis:
    """Fit the Gaussian hidden units, which are a factor analysis of the numeric columns.

    Categories, and units outside `is_modelled`, count as constants and take none of the factors.
    """
    standardised, deviations = [], []
    for own, values, mask in zip(cells, *visible[:2], strict=True):
        deviations.append(F.pad(own.deviation, (0, own.width - own.n_numbers), value=1))
        is_number = torch.arange(own.width) < own.n_numbers
        standardised.append(own.centred(own.within_bins(values), mask & is_number) / deviations[-1])
    is_used = is_modelled & torch.cat([torch.arange(c.width) < c.n_numbers for c in cells])
    z, known = torch.cat(standardised, 1) * is_used, visible.mask.expand(len(visible.present.T), -1)
    # `Cells` expects a variance of 1. A nearly constant column gets the rest as noise.
    floor = (1 - z.square().sum(0) / known.sum(0).clamp(min=1)).clamp(min=0)
    fitted = FactorAnalysis.fit(z, known | ~is_used, generator, floor, max(1, int(is_used.sum())))
    return fitted.rescaled(torch.cat(deviations))


def _rules(data: PreparedData, label: View | None) -> Rules:
    schema, rows = data.schema, data.counted(data.split.train)
    if data.rules is True and len(schema.columns) > MAX_COLUMNS and not data.rows.has_gaps:
        return Rules(schema.with_label(label))
    limit = min(_RULE_ROWS, max(_LEAST_RULE_ROWS, CHUNK_VALUES // len(schema.features)))
    features, rows = data.features(rows, limit, np.inf).numpy(), data.sampled(rows, limit)
    if label is not None:
        labels = data.rows.labels[rows].numpy()
        features = np.c_[features, np.where(has_label(labels), labels, np.nan)]
    sample = Sample(schema.with_label(label), features, data.people_of(rows))
    return fit_rules(sample, data.rules, len(schema.features))


def _blanks(cells: Sequence[Cells], visible: Visible) -> list[list[int]]:
    """For each view, the first unit of each column that is blank in some row that has the view."""
    found = []
    for own, mask, present in zip(cells, visible.masks, visible.present, strict=True):
        units = torch.cat([torch.arange(own.n_numbers), own.category_units])
        found.append(units[(~mask[:, units] & present[:, None]).any(0)].tolist())
    return found


def _label_view(data: PreparedData, labels: Tensor) -> View:
    """The label as a column, under its own name or else one that no other column has."""
    given = getattr(data.source.reader.label, "name", None)  # That of a Series.
    name = next(iter(data.source.label_columns), given if isinstance(given, str) else "label")
    while name in (*data.schema.inputs, *(view.name for view in data.schema.views)):
        name += "_"
    if isinstance(data.target, Numbers):
        view = fit_scaling(name, [name], labels.numpy(), "unskewed", None)
        typed = data.source.target.classes if data.source.target else ()
        words = as_column(name, [cell for cell in typed if isinstance(cell, str)])
        amounts = data.target.amounts(words)
        return replace(view, custom=(amounts,)) if amounts.units else view
    classes = [str(one) for one in data.classes.classes]
    shares = labels[:, 0].long().bincount(minlength=len(classes)) / len(labels)
    column = Category.restore(name, {"categories": classes, "shares": shares.tolist()})
    return View(name, "none", (), (column,))
