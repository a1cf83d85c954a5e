"""Each loss against a slow version written from its equation, and against finite differences."""

from itertools import product

import pytest
import torch

from lightning_rbm.models.papers.mcae import block_penalty
from lightning_rbm.models.papers.pcrbm import inconsistency
from lightning_rbm.nn.losses import block_loss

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


def slow_block_loss(codes, blocks, push):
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


def check(loss, slow_version, values):
    torch.testing.assert_close(loss(values), slow_version(values))
    assert torch.autograd.gradcheck(loss, values.clone().requires_grad_())


@pytest.mark.parametrize("centres", ["block", "unit"])
def test_block_penalty(hidden, present, centres):
    groups = COLUMN_GROUPS if centres == "block" else torch.arange(5)
    one_hot = torch.eye(2)[groups] if centres == "block" else None
    check(
        lambda h: block_penalty(h, ROW_GROUPS, 4, present, one_hot),
        lambda h: slow_block_penalty(h[present], ROW_GROUPS[present], groups),
        hidden,
    )


@pytest.mark.parametrize("push", [1, 0.5, 0])
def test_block_loss(hidden, present, push):
    check(
        lambda codes: block_loss(codes, ROW_GROUPS, 4, present, push),
        lambda codes: slow_block_loss(codes[present], ROW_GROUPS[present], push),
        4 * hidden,
    )


def test_a_batch_without_the_view_has_no_loss_and_no_gradient(hidden):
    nobody, hidden = torch.zeros(9, dtype=torch.bool), hidden.requires_grad_()
    loss = block_loss(hidden, ROW_GROUPS, 4, nobody) + block_penalty(hidden, ROW_GROUPS, 4, nobody)
    assert loss == 0
    assert (torch.autograd.grad(loss, hidden)[0] == 0).all()


def test_the_push_makes_collapse_costly_where_the_paper_rewards_it():
    blocks, present = torch.arange(4).repeat_interleave(2), torch.ones(8, dtype=torch.bool)
    apart, collapsed = 4 * torch.eye(4)[blocks], torch.ones(8, 4)
    assert block_penalty(collapsed, blocks, 4, present) == 0
    assert block_loss(apart, blocks, 4, present) < 0.1
    assert block_loss(collapsed, blocks, 4, present) == pytest.approx(torch.tensor(4.0).log())


def test_inconsistency(generator, present):
    masks = torch.stack([present, present.roll(1), torch.ones_like(present)])
    weights = torch.rand(3, 3, generator=generator, dtype=torch.float64).triu(1)

    def slow_version(codes):
        return -sum(
            weights[i, j] * slow_consistency(*codes[[i, j]][:, masks[i] & masks[j]])
            for i, j in product(range(3), repeat=2)
        )

    codes = torch.rand(3, 9, 5, generator=generator, dtype=torch.float64)
    check(lambda codes: inconsistency(codes, masks, weights), slow_version, codes)
