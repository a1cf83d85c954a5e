"""What is wrong with each row, for a caller who cannot see the warnings."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.encoder.network import Network
from lightning_rbm.encoder.outliers import broken_rules
from lightning_rbm.io.table import Table

# A number is far outside if it lies beyond the training range by this share of that range.
_FAR = 0.5
_MAX_NAMED = 10
_UNKNOWN = "has a value that the model has not learnt"


def row_problems(network: Network, table: Table, chunks: Iterable[Tensor]) -> list[str]:
    """Describe the problems of each row, for the column `problems` of `Encoder.encode`."""
    schema, start = network.schema, 0
    found: list[dict[str, str]] = [{} for _ in range(len(table))]
    for inputs in chunks if network.reference else ():
        for problem, cells in _unusual_cells(network, inputs):
            for row, feature in cells.nonzero().tolist():
                found[start + row][schema.feature_columns[feature]] = problem
        for row, rules in enumerate(broken_rules(network.model, inputs), start):
            found[row] |= dict.fromkeys(rules, "does not hold")
        start += len(inputs)
    for column, is_unknown in schema.unknown_cells(table).items():
        for row in np.flatnonzero(is_unknown):
            found[row][column] = _UNKNOWN
    return [_listed([f"{column} {problem}" for column, problem in own.items()]) for own in found]


def _unusual_cells(network: Network, inputs: Tensor) -> Iterator[tuple[str, Tensor]]:
    deciles, counts, *_ = network.require_reference()
    was_complete = counts[0, : inputs.shape[1]] == 0
    yield "is missing, which it never was in training", inputs.isnan() & was_complete

    units, numbers = network.scalers.number_positions
    low, high = limits = inputs.new_full((2, inputs.shape[1]), torch.nan)
    limits[:, numbers] = deciles[[0, -1]].where(
        ~torch.tensor(network.schema.is_text)[units], torch.nan
    )
    slack = _FAR * (high - low) + 1e-6 * high.abs()  # A constant may have been a float32.
    yield "is far below the training range", inputs < low - slack
    yield "is far above the training range", inputs > high + slack
    yield _UNKNOWN, network.scalers.is_new(inputs) & (low <= inputs) & (inputs <= high)


def _listed(problems: list[str]) -> str:
    rest = [f"and {len(problems) - _MAX_NAMED:,} more"] * (len(problems) > _MAX_NAMED)
    return "; ".join(problems[:_MAX_NAMED] + rest)
