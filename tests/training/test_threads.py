import os
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from lightning_rbm import (
    RBMDataModule,
    RBMModule,
)
from lightning_rbm.training import threads


class CountingThreads(RBMModule):
    def loss_terms(self, batch):
        self.in_step = torch.get_num_threads()
        return super().loss_terms(batch)

    def fit_readout(self, activations, labels):
        self.afterwards = {torch.get_num_threads(), *pool_sizes()}
        if self.fails:
            raise KeyError


def pool_sizes():
    return [pool["num_threads"] for pool in threadpool_info()]


@pytest.mark.parametrize(
    ("shape", "allowed", "quota", "in_step", "afterwards", "fails"),
    [
        ((100, 5), 3, 8, 1, 1, False),
        ((3000, 50), 3, 8, 1, 3, True),
        ((200, 700), 3, 8, 3, 3, False),
        ((200, 700), 3, 2, 2, 2, True),
        ((200, 700), 1, 8, 1, 1, False),
    ],
)
def test_threads_follow_the_work_within_the_users_limit_and_are_restored(
    trainer, monkeypatch, request, shape, allowed, quota, in_step, afterwards, fails
):
    monkeypatch.setattr(threads, "_usable_cores", lambda: quota)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    model = CountingThreads(hidden_sizes=[128], epochs=1)
    model.fails, model.reference_rows = fails, 0
    data = RBMDataModule(np.random.default_rng(0).normal(size=shape))
    with threadpool_limits(allowed):
        torch.set_num_threads(allowed)
        before = pool_sizes()
        with pytest.raises(KeyError) if fails else nullcontext():
            trainer(limit_train_batches=2).fit(model, data)
        assert (torch.get_num_threads(), pool_sizes()) == (allowed, before)
    assert (model.in_step, max(model.afterwards)) == (in_step, afterwards)


@pytest.mark.system
@pytest.mark.skipif(sys.platform != "linux", reason="Only GNU's runtime shows its spin count.")
@pytest.mark.parametrize(("own", "spins"), [({}, "1000"), ({"OMP_WAIT_POLICY": "passive"}, "0")])
def test_idle_threads_spin_briefly_unless_the_user_chooses(own, spins):
    program = "from lightning_rbm import Encoder; import os; assert not os.getenv('GOMP_SPINCOUNT')"
    settings = os.environ | own | {"OMP_DISPLAY_ENV": "verbose"}
    shown = subprocess.run(
        [sys.executable, "-c", program], env=settings, capture_output=True, text=True, check=True
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown.stderr
