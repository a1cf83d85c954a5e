"""How much each column adds to a row's prediction: integrated gradients (Sundararajan, 2017)."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import InputError
from lightning_rbm.readouts import Readout

# Retry a row with more steps if its attributions miss their total by this share of their size.
STEPS, _TOLERANCE = (32, 128, 512), 0.01
# Autograd keeps every member's values for every row of a chunk.
_CHUNK_ROWS, _CHUNK_VALUES = 256, 2**20


def attributions(network: Network, inputs: Tensor, steps: Sequence[int] = STEPS) -> pd.DataFrame:
    """Compute the attributions of `Encoder.explain` from unscaled features.

    Gradients are averaged along the path from the baseline to each row. A sharp decision boundary
    can fall between two points of the path, so inexact rows are retried with more steps.
    """
    schema = network.schema
    units = [name for view in schema.views for name in view.unit_columns]
    columns = torch.from_numpy(pd.Index(schema.columns).get_indexer(units))
    sums = torch.zeros(len(inputs), len(schema.columns), dtype=torch.float64)
    is_open = torch.ones(len(inputs), dtype=torch.bool)
    size = int(np.clip(_CHUNK_VALUES // schema.width, 1, _CHUNK_ROWS))
    for count in steps:
        for rows in filter(len, is_open.nonzero()[:, 0].split(size)):
            shares, total = (t.cpu().double() for t in _by_unit(network, inputs[rows], count))
            sums[rows] = torch.zeros_like(sums[rows]).index_add_(1, columns, shares)
            is_open[rows] = (shares.sum(1) - total).abs() > _TOLERANCE * shares.abs().sum(1)
    return pd.DataFrame(sums.numpy(), columns=schema.columns)


@torch.inference_mode(False)
def _by_unit(network: Network, inputs: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Each visible unit's attribution, and the change in the output that they should add up to."""
    visible = network.model.visible(inputs)
    values, observed = torch.cat(visible.values, 1), visible.mask
    centres = network.require_reference().centres.to(values)

    def outputs(point: Tensor) -> Tensor:
        views = list(network.scalers.split_units(point))
        return network.output(network.model(visible._replace(values=views)))

    if network.readout is None:
        score, start = outputs, centres
    else:
        with torch.no_grad():
            pairs = _own_and_runner_up(network.readout, outputs(values))
        start = centres[pairs[:, 1]]

        def score(point: Tensor) -> Tensor:
            chances = outputs(point).gather(1, pairs)
            return -chances.clamp(min=torch.finfo(chances.dtype).tiny).log().diff()

    # A missing cell stays as it is along the path, and so gets nothing.
    path = (values - start).where(observed, 0)
    points = (values - (step + 0.5) / steps * path for step in range(steps))
    shares = path * sum(_gradient(score, point) for point in points) / steps
    with torch.no_grad():
        return shares, (score(values) - score(values - path))[:, 0]


def _own_and_runner_up(readout: Readout, probabilities: Tensor) -> Tensor:
    chosen = readout.decision_rule.choose(probabilities.cpu().numpy())
    own = torch.from_numpy(chosen).to(probabilities.device, torch.long)[:, None]
    return torch.cat([own, probabilities.scatter(1, own, -1).argmax(1, keepdim=True)], 1)


@torch.enable_grad()
def _gradient(score: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    try:
        return torch.autograd.grad(score(point.requires_grad_()).sum(), point)[0].nan_to_num()
    except RuntimeError as error:
        if "grad" not in str(error):
            raise
        raise InputError("This model's read-out has no gradient to explain it by.") from error
