from dataclasses import replace

import numpy as np
import torch

from lightning_rbm import RBMDataModule
from lightning_rbm.data.samplers import (
    DataRequirements,
    NeighbourBlocks,
    Neighbourhoods,
    ShuffledRows,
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
