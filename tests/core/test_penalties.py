"""Each penalty against a slow twin written from its equation, and against finite differences."""

from itertools import product

import pytest
import torch
from torch.autograd import gradcheck

from lightning_rbm.core.penalties import block_penalty, posterior_consistency, pull_and_push

ROW_GROUPS = torch.tensor([0, 2, 1, 0, 2, 2, 1, 0, 3])
COLUMN_GROUPS = torch.tensor([1, 0, 1, 1, 0])
MASKS = {
    "complete": torch.ones(9, dtype=torch.bool),
    "with absent rows": torch.tensor([1, 1, 0, 1, 0, 1, 1, 1, 0], dtype=torch.bool),
}


@pytest.fixture
def hidden(generator):
    return torch.rand(9, 5, generator=generator, dtype=torch.float64).requires_grad_()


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


@pytest.mark.parametrize("column_groups", [COLUMN_GROUPS, None], ids=["block", "unit"])
def test_block_penalty(hidden, present, column_groups):
    def penalty(hidden):
        return block_penalty(hidden, ROW_GROUPS, column_groups, present)

    groups = torch.arange(5) if column_groups is None else column_groups
    expected = slow_block_penalty(hidden[present], ROW_GROUPS[present], groups)
    torch.testing.assert_close(penalty(hidden), expected)
    assert gradcheck(penalty, hidden)


@pytest.mark.parametrize("push", [1, 0.5, 0])
def test_pull_and_push(hidden, present, push):
    def loss(codes):
        return pull_and_push(4 * codes, ROW_GROUPS, 4, present, push)

    expected = slow_pull_and_push(4 * hidden[present], ROW_GROUPS[present], push)
    torch.testing.assert_close(loss(hidden), expected)
    assert gradcheck(loss, hidden)


def test_the_push_makes_collapse_costly_where_the_paper_rewards_it():
    blocks, present = torch.arange(4).repeat_interleave(2), torch.ones(8, dtype=torch.bool)
    apart, collapsed = 4 * torch.eye(4)[blocks], torch.ones(8, 4)
    assert block_penalty(collapsed, blocks, None, present) == 0
    assert pull_and_push(apart, blocks, 4, present) < 0.1
    assert pull_and_push(collapsed, blocks, 4, present) == pytest.approx(torch.tensor(4.0).log())


def test_posterior_consistency(generator, present):
    codes = torch.rand(3, 9, 5, generator=generator, dtype=torch.float64).requires_grad_()
    masks = torch.stack([present, present.roll(1), torch.ones_like(present)])
    found = posterior_consistency(codes, masks)
    for i, j in product(range(3), repeat=2):
        both = masks[i] & masks[j]
        torch.testing.assert_close(found[i, j], slow_consistency(codes[i, both], codes[j, both]))
    assert gradcheck(lambda codes: posterior_consistency(codes, masks), codes)
