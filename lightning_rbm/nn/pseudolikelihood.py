"""How the machine learns: hide cells at random, and maximise their probability given the rest.

This is the generalised pseudolikelihood of Goodfellow et al. (2013). It needs no Markov chain.
"""

import torch
from torch import Generator, Tensor

from lightning_rbm.nn.activations import Visible
from lightning_rbm.nn.cells import Prediction
from lightning_rbm.nn.machine import Machine

# A row's hidden share is a uniform number to one of these powers. Both reach 1, since a new row may
# lack any share of its cells, but the label is mostly asked of rows that are nearly whole.
_CELL_POWER, _LABEL_POWER = 1.5, 6.0
_VIEW_DROPOUT = 0.2
# With more visible units, a batch shares one mask. So it stays sparse, and needs one linear solve.
_MAX_WIDTH = 1024
# A step predicts only as many of a view's numbers as have this many bins.
_TARGET_BINS = 1536


def hidden_at_random(machine: Machine, shares: Tensor, generator: Generator) -> list[Tensor]:
    """Pick random columns to hide, as a mask for each view. `shares` is (rows, 1)."""
    device = generator.device
    if sum(stack.cells.width for stack in machine.stacks) > _MAX_WIDTH:
        shares = shares[:1]
    masks = []
    for cells in (stack.cells for stack in machine.stacks):
        is_hidden = _uniform(generator, len(shares), cells.n_columns) < shares.to(device)
        masks.append(is_hidden[:, cells.unit_columns.to(device, non_blocking=True)])
    return masks


def training_masks(
    machine: Machine, n_rows: int, generator: Generator, *, for_label: bool
) -> list[Tensor]:
    """Draw one step's masks, which hide a share of each row's cells and some whole views."""
    one_column = 1 / sum(stack.cells.n_columns for stack in machine.stacks)
    shares = (
        _uniform(generator, n_rows, 1) ** _LABEL_POWER
        if for_label
        else _uniform(generator, n_rows, 1) ** _CELL_POWER + one_column
    )
    masks = hidden_at_random(machine, shares, generator)
    return [
        mask | (_uniform(generator, len(mask), 1) < _VIEW_DROPOUT * (len(masks) > 1))
        for mask in masks
    ]


def hidden_cell_loss(
    machine: Machine,
    visible: Visible,
    weights: Tensor,
    held_out: Tensor | None,
    generator: Generator,
    label: Tensor | None = None,
) -> Tensor:
    """The mean negative log-probability of a hidden cell. A missing cell is never a target.

    Args:
        machine: The model.
        visible: The rows.
        weights: Their sample weights.
        held_out: Which rows each member holds out, as (members, rows). They teach only its
            shrinkage. With None, the loss is that of new rows.
        generator: The source of randomness.
        label: The label's visible values, with NaN where there is none. Half of the rows show it.
    """
    hidden, targets = training_masks(machine, len(weights), generator, for_label=False), []
    for stack, mask in zip(machine.stacks, hidden, strict=True):
        n_numbers, n_bins = stack.cells.counts.shape
        chances = mask[:, :n_numbers].float().mean(0)
        chances += _uniform(generator, n_numbers)
        targets.append(chances.topk(min(n_numbers, _TARGET_BINS // n_bins)).indices.sort().values)
    shown = None
    if label is not None:
        is_shown = _uniform(generator, len(label), 1) < 0.5
        shown = label.nan_to_num(), is_shown & ~label.isnan()
    predictions = machine.predict(visible.without(hidden), targets, shown, held_out)

    losses = []
    for view, prediction in enumerate(predictions):
        cells = machine.stacks[view].cells
        categories = cells.category_units.to(prediction.targets.device, non_blocking=True)
        units = torch.cat([prediction.targets, categories])
        asked = (visible.masks[view] & hidden[view])[:, units].T * weights
        log_probability = cells.log_probability(prediction, visible.values[view]).mean(0)
        losses.append(-(log_probability * asked).sum() / asked.sum().clamp(min=1e-12))
    return torch.stack(losses).mean()


def label_log_probabilities(prediction: Prediction) -> Tensor:
    """The log-probabilities of the label's bins or classes, as (members, levels, rows)."""
    return prediction.numbers[:, 0] if len(prediction.targets) else prediction.categories


def _uniform(generator: Generator, *shape: int) -> Tensor:
    """In float32, since a seed must hide the same cells whatever torch's default dtype is."""
    return torch.rand(shape, generator=generator, device=generator.device, dtype=torch.float32)
