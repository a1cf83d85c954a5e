"""Each penalty against a slow twin written from its equation, and against finite differences."""

from itertools import product

import pytest
import torch

from lightning_rbm.core.penalties import (
    BlockPenalty,
    ColumnGroups,
    posterior_consistency,
    pull_and_push,
)

ROW_GROUPS = torch.tensor([0, 2, 1, 0, 2, 2, 1, 0, 3])
COLUMN_GROUPS = torch.tensor([1, 0, 1, 1, 0])
MASKS = {
    "complete": torch.ones(9, dtype=torch.bool),
    "with absent rows": torch.tensor([1, 1, 0, 1, 0, 1, 1, 1, 0], dtype=torch.bool),
}


@pytest.fixture
def hidden(generator):
    return torch.rand(9, 5, generator=generator, dtype=torch.float64)


@pytest.fixture(params=MASKS)
def present(request):
    return MASKS[request.param]


def slow_block_penalty(hidden, row_groups, column_groups):
    total = 0
    for rows, columns in product(row_groups.unique(), column_groups.unique()):
        block = hidden[row_groups == rows][:, column_groups == columns]
        centre = block.sum() / block.numel()
        total += sum((cell - centre) ** 2 for cell in block.flatten())
    return total


def slow_pull_and_push(codes, blocks, push):
    losses = []
    for row, own in enumerate(blocks.tolist()):
        others = torch.arange(len(codes)) != row
        if not (blocks[others] == own).any():
            continue
        logits = {}
        for block in blocks.unique().tolist():
            centre = codes[others & (blocks == block)].mean(0)
            logits[block] = -torch.log(1 + (codes[row] - centre).square().sum())
        losses.append(push * torch.stack(list(logits.values())).logsumexp(0) - logits[own])
    return torch.stack(losses).mean()


def slow_consistency(first, second):
    distances = [(p - q) @ (p - q) / (p @ p + q @ q) for p, q in zip(first, second, strict=True)]
    return -torch.stack(distances).mean() / 2


def check(penalty, slow_twin, values):
    value, slope = penalty(values)
    torch.testing.assert_close(value, slow_twin(values))
    steps = 1e-6 * torch.eye(values.numel(), dtype=values.dtype).view(-1, *values.shape)
    differences = [penalty(values + step).value - penalty(values - step).value for step in steps]
    torch.testing.assert_close(slope, torch.stack(differences).view_as(values) / 2e-6)


@pytest.mark.parametrize("centres", ["block", "unit"])
def test_block_penalty(hidden, present, centres):
    groups = COLUMN_GROUPS if centres == "block" else torch.arange(5)
    columns = ColumnGroups.of(groups) if centres == "block" else None
    check(
        BlockPenalty(ROW_GROUPS, columns, present.double(), 1),
        lambda hidden: slow_block_penalty(hidden[present], ROW_GROUPS[present], groups),
        hidden,
    )


@pytest.mark.parametrize("weight", [0, 0.3])
def test_the_block_penalty_weighs_its_slope_but_not_its_value(hidden, present, weight):
    arguments = ROW_GROUPS, ColumnGroups.of(COLUMN_GROUPS), present.double()
    value, slope = BlockPenalty(*arguments, 1)(hidden)
    torch.testing.assert_close(BlockPenalty(*arguments, weight)(hidden), (value, weight * slope))


@pytest.mark.parametrize("push", [1, 0.5, 0])
def test_pull_and_push(hidden, present, push):
    check(
        lambda codes: pull_and_push(codes, ROW_GROUPS, 4, present, push),
        lambda codes: slow_pull_and_push(codes[present], ROW_GROUPS[present], push),
        4 * hidden,
    )


def test_the_push_makes_collapse_costly_where_the_paper_rewards_it():
    blocks, present = torch.arange(4).repeat_interleave(2), torch.ones(8, dtype=torch.bool)
    apart, collapsed = 4 * torch.eye(4)[blocks], torch.ones(8, 4)
    assert BlockPenalty(blocks, None, present.float(), 1)(collapsed).value == 0
    assert pull_and_push(apart, blocks, 4, present).value < 0.1
    assert pull_and_push(collapsed, blocks, 4, present).value == pytest.approx(
        torch.tensor(4.0).log()
    )


def test_posterior_consistency(generator, present):
    masks = torch.stack([present, present.roll(1), torch.ones_like(present)])
    weights = torch.rand(3, 3, generator=generator, dtype=torch.float64).triu(1)

    def slow_twin(codes):
        return sum(
            weights[i, j] * slow_consistency(*codes[[i, j]][:, masks[i] & masks[j]])
            for i, j in product(range(3), repeat=2)
        )

    codes = torch.rand(3, 9, 5, generator=generator, dtype=torch.float64)
    check(lambda codes: posterior_consistency(codes, masks, weights), slow_twin, codes)
