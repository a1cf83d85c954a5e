"""The typed cells, and the machine above them, on plain tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lightning_rbm.nn.activations import Visible
from lightning_rbm.nn.cells import Cells
from lightning_rbm.nn.factor_analysis import FactorAnalysis
from lightning_rbm.nn.machine import CellStack, Machine
from lightning_rbm.nn.pseudolikelihood import hidden_cell_loss
from lightning_rbm.nn.sparse import SparseRows, is_sparse
from lightning_rbm.nn.units import Rectified

N_ROWS, MEMBERS = 60, 2


@pytest.fixture
def values(generator):
    """A number, a count, a category of three and a tick box."""
    number, *levels = torch.randn(4, N_ROWS, generator=generator)
    count, category = (level.round().clamp(-1, 1) + 1 for level in levels[:2])
    return torch.column_stack([number, count, F.one_hot(category.long()), levels[2] > 0.5])


@pytest.fixture
def known(generator):
    return (torch.rand(N_ROWS, 4, generator=generator) < 0.7)[:, [0, 1, 2, 2, 2, 3]]


@pytest.fixture
def cells(values, known):
    return Cells.fit(values, known, 2, [3, 1], 8)


@pytest.fixture
def machine(cells, values, known, generator):
    return machine_of(cells, values, known, generator)


def machine_of(cells, values, known, generator):
    gaussian = FactorAnalysis.fit(cells.centred(values, known), known, generator)
    machine = Machine(
        [CellStack(cells, [8, 4], MEMBERS, None)], [Rectified(8), Rectified(4)], gaussian, None
    )
    for parameter in machine.parameters():
        parameter.data.normal_(std=0.2, generator=generator)
    return machine


def visible(values, known):
    return Visible([values], [known], torch.ones(1, len(values), dtype=torch.bool))


def test_without_input_a_cell_has_its_columns_distribution(cells):
    prediction = cells.predict(torch.arange(2), torch.zeros(1, cells.n_statistics + 2, 1))
    shares = cells.counts / cells.counts.sum(1, keepdim=True)
    assert_close(prediction.numbers[0, :, :, 0].exp(), shares)
    words, tick = cells.centre[2:].split([3, 1])
    assert_close(prediction.categories[0, :, 0].exp(), torch.cat([words / words.sum(), tick]))


@pytest.mark.parametrize(
    ("column", "units", "outcomes"),
    [
        (1, [1], torch.arange(3.0)[:, None]),
        (2, [2, 3, 4], torch.eye(3)),
        (3, [5], torch.eye(2)[:, :1]),
    ],
    ids=["count", "category", "tick box"],
)
def test_a_cells_probabilities_sum_to_one_and_give_its_mean(
    machine, cells, values, known, column, units, outcomes
):
    (prediction,), chances = machine.predict(visible(values, known)), []
    for outcome in outcomes:
        values[:, units] = outcome
        chances.append(cells.log_probability(prediction, values)[:, column].exp())
    chances = torch.stack(chances, 2)
    assert_close(chances.sum(2), torch.ones(MEMBERS, N_ROWS))
    assert_close(cells.expected(prediction)[:, units], chances.mean(0) @ outcomes)


def test_categories_and_ticks_are_drawn_with_their_probabilities(
    machine, cells, values, known, generator
):
    (prediction,) = machine.predict(visible(values[:1].repeat(10_000, 1), known[:1]))
    words, ticks = cells.choose(prediction, generator)
    found = torch.column_stack([F.one_hot(words.long()), ticks == 0]).float().mean(0)
    assert_close(found, cells.expected(prediction)[0, 2:], atol=0.02, rtol=0)
    assert ticks[ticks != 0].isnan().all()


def test_a_value_under_the_mask_changes_nothing(machine, cells, values, known):
    other = values.where(known, 99)
    assert_close(Cells.fit(other, known, 2, [3, 1], 8).state_dict(), cells.state_dict())
    assert_close(*(machine.predict(visible(rows, known)) for rows in (other, values)))
    assert_close(*(machine(visible(rows, known)).codes for rows in (other, values)))


def test_some_targets_are_predicted_as_among_all(machine, values, known):
    (whole,), (part,) = (
        machine.predict(visible(values, known), t) for t in (None, [torch.tensor([1])])
    )
    assert_close((part.numbers, part.categories), (whole.numbers[:, 1:], whole.categories))


def test_sparse_rows_give_what_dense_ones_do(generator):
    values = torch.rand(N_ROWS, 80, generator=generator)
    values, known = values * (values > 0.8), torch.rand(1, 80, generator=generator) < 0.7
    everything = torch.ones_like(values, dtype=torch.bool)
    machine = machine_of(Cells.fit(values, everything, 80, [], 0), values, everything, generator)
    csr = values.to_sparse()
    offsets = F.pad((values > 0).sum(1).cumsum(0), (1, 0))
    rows = SparseRows(torch.zeros(80), offsets, csr.indices()[1], csr.values())
    found, expected = (machine.predict(visible(x, known)) for x in (rows, values))
    assert is_sparse(rows)
    assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_same_weights_lead_up_and_down(machine, cells, values, known):
    stack, mean = machine.stacks[0], machine.units[0].mean
    first, second = stack.layers
    drive = cells.statistics(values, known) @ first.weight + first.hidden_bias
    top = mean(mean(drive) @ second.weight + second.hidden_bias)
    hidden = mean(drive + top @ second.weight.mT + second.visible_bias)
    down = (hidden @ first.weight.mT + first.visible_bias)[:, :, 2:5]

    stack.shrinkage.data.zero_()
    (prediction,) = machine.predict(visible(values, known))
    expected = (down / 2 + cells.centre[2:5].log()).log_softmax(2)
    assert_close(prediction.categories[:, :3], expected.mT)
    assert_close(machine(visible(values, known)).codes, top.mean(0))


@pytest.mark.parametrize("holds_out", [(False, False), (True, False), (True, True)], ids=str)
def test_held_out_rows_move_only_the_shrinkage(machine, values, known, generator, holds_out):
    held_out = torch.tensor(holds_out)[:, None].expand(-1, N_ROWS)
    weights = torch.ones(N_ROWS)
    hidden_cell_loss(machine, visible(values, known), weights, held_out, generator).backward()
    for name, parameter in machine.named_parameters():
        if name.endswith("shrinkage"):
            assert parameter.grad.any() == any(holds_out)
        else:
            assert [not own.any() for own in parameter.grad] == list(holds_out), name
