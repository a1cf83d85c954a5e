from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from lightning_rbm import RBMDataModule
from lightning_rbm.data.samplers import (
    DataRequirements,
    NeighbourBlocks,
    Neighbourhoods,
    RandomBatches,
    ShuffledRows,
    sampler_type,
)
from lightning_rbm.neighbors.graph import Graph

NO_BLOCKS = DataRequirements("auto", False, None, 0)


def prepared(n_rows, batch_size):
    rows = np.random.default_rng(0).random((n_rows, 2))
    return RBMDataModule(rows, batch_size=batch_size).prepare_to_fit(NO_BLOCKS)


def test_a_block_is_a_row_and_some_of_its_neighbours():
    rows, plan = np.arange(100, 140), Neighbourhoods(5, size=4, steps_per_epoch=5, metric_rounds=0)
    sampler = NeighbourBlocks(prepared(140, 32), rows, replace(NO_BLOCKS, blocks=plan))
    each = torch.arange(40)
    sampler.graph_rows = rows
    sampler.graph = Graph(each, each, torch.ones(40), (each[:, None] + torch.arange(1, 6)) % 40)
    blocks = torch.cat([batch.rows for batch in sampler]).view(-1, 4)
    assert sorted(blocks[:, 0].tolist()) == rows.tolist()
    steps = ((blocks[:, 1:] - blocks[:, :1]) % 40).sort().values
    assert set(steps.flatten().tolist()) == {1, 2, 3, 4, 5}
    assert (steps.diff() > 0).all()


def test_each_epoch_is_one_pass_in_its_own_order():
    sampler = ShuffledRows(prepared(25, 10), np.arange(25), NO_BLOCKS)

    def epoch(number):
        batches = iter(sampler)  # As Lightning does, before it sets the epoch.
        sampler.set_epoch(number)
        return torch.cat([batch.rows for batch in batches]).tolist()

    assert sorted(epoch(1)) == list(range(25))
    assert epoch(1) == epoch(1) != epoch(2)


def test_rows_on_disk_are_shuffled_a_few_pages_at_a_time(monkeypatch):
    monkeypatch.setattr("lightning_rbm.data.samplers.OPEN_PAGES", 4)
    data = prepared(1003, 20)
    data = replace(data, rows=replace(data.rows, rows_per_page=10))
    batches = [batch.rows for batch in ShuffledRows(data, np.arange(1003), NO_BLOCKS)]
    assert sorted(torch.cat(batches).tolist()) == list(range(1003))
    assert 3 <= max(len((rows // 10).unique()) for rows in batches) <= 8
    assert max(rows.max() - rows.min() for rows in batches) > 500


def sampler_of(plan, n_rows, width=2, processes=1, **needs):
    rows = np.random.default_rng(0).random((n_rows, width))
    needs = replace(NO_BLOCKS, blocks=plan, **needs)
    sampler = sampler_type(needs)(
        RBMDataModule(rows).prepare_to_fit(needs), np.arange(n_rows), needs
    )
    sampler.num_replicas = processes
    return sampler


NEIGHBOURS = Neighbourhoods(5, size=4, steps_per_epoch=None, metric_rounds=0)


@pytest.mark.parametrize(
    ("plan", "table", "steps"),
    [
        (NEIGHBOURS, (40, 2), 8),
        (NEIGHBOURS, (300, 2000), 18),
        (NEIGHBOURS, (3000, 2), 25),
        (NEIGHBOURS, (3000, 2, 2), 13),
        (NEIGHBOURS, (3000, 2, 16), 8),
        (replace(NEIGHBOURS, steps_per_epoch=50), (40, 2000), 50),
        (RandomBatches(), (160, 2), 10),
        (RandomBatches(), (300_000, 2), 98),
        (RandomBatches(), (300_000, 2, 2), 49),
        (RandomBatches(steps_per_epoch=3), (300_000, 2), 3),
    ],
)
def test_an_epoch_follows_the_table_and_the_processes(plan, table, steps):
    assert len(sampler_of(plan, *table)) == steps


@pytest.mark.parametrize("processes", [1, 2])
def test_a_machine_meets_every_row_of_a_long_table_in_six_epochs(processes):
    sampler, seen = sampler_of(RandomBatches(), 100_003, processes=processes), []
    for sampler.epoch, sampler.rank in product(range(6), range(processes)):
        seen += [batch.rows for batch in sampler]
    counts = torch.cat(seen).bincount(minlength=100_003)
    assert (counts.min(), counts.max()) == (1, 2)
    assert counts.sum() < 105_000
