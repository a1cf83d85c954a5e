import socket
import subprocess
import sys

import pytest
import torch

from lightning_rbm import RBMTransformer

WITNESS = """
import lightning, torch
class Witness(lightning.Callback):
    def on_train_batch_start(self, trainer, model, batch, index):
        self.batch = batch.views["all"], batch.blocks
    def on_train_end(self, trainer, model):
        torch.save([list(model.parameters()), *self.batch], f"rank{trainer.global_rank}.pt")
"""
OPTIONS = (
    "-c cluster --data.label=label --model.n_clusters=3 --model.layerwise=true --model.epochs=2 "
    "--model.persistent=true --model.steps_per_epoch=10 "
    "--trainer.callbacks+=witness.Witness --registry.name=m --run.pictures=false"
)


def by_lightning(fit):
    return [[*fit, "--trainer.devices=2"]]


def by_torchrun(fit):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nnodes=2 --master-addr=127.0.0.1 --master-port={port}"
    return [[*torchrun.split(), f"--node-rank={n}", *fit, "--trainer.num_nodes=2"] for n in (0, 1)]


def run_together(commands):
    processes = [subprocess.Popen([sys.executable, *command]) for command in commands]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * len(commands)
    finally:
        for process in processes:
            process.terminate()
            process.wait()


@pytest.mark.system
@pytest.mark.parametrize("launch", [by_lightning, by_torchrun])
def test_two_processes_make_one_run_and_one_model(store, shop_file, tmp_path, launch):
    (tmp_path / "witness.py").write_text(WITNESS)
    fit = ["-m", "lightning_rbm", "fit", f"--data.path={shop_file}", *OPTIONS.split()]
    run_together(launch(fit))

    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first[0], second[0], rtol=0, atol=0)
    assert not torch.equal(first[1], second[1])
    assert set(first[2].bincount().tolist()) == set(second[2].bincount().tolist()) == {4}
    (run,) = store.client.search_runs([store.experiment_id()])
    assert (run.info.status, run.data.metrics["nmi"] > 0.9) == ("FINISHED", True)
    assert len(store.client.search_model_versions()) == 1

    if launch is by_lightning:
        run_together(launch([*fit, "--trainer.max_epochs=3"]))
        run_together(launch([*fit, "--ckpt_path=last"]))
        torch.testing.assert_close(torch.load("rank1.pt")[0], first[0], rtol=0, atol=0)


STOPPER = """
import lightning, os, signal
class Stopper(lightning.Callback):
    def on_after_backward(self, trainer, model):
        if trainer.is_global_zero and trainer.global_step == 70:
            os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.system
def test_sigterm_stops_every_process_at_once(store, shop_file, tmp_path):
    (tmp_path / "stopper.py").write_text(STOPPER)
    fit = [
        sys.executable,
        "-m",
        "lightning_rbm",
        "fit",
        "-c",
        "cluster",
        f"--data.path={shop_file}",
    ]
    options = ["--trainer.devices=2", "--trainer.callbacks+=stopper.Stopper"]
    # The pipes close only once the second process is gone too.
    done = subprocess.run([*fit, *options], capture_output=True, text=True, timeout=300)
    assert done.returncode == 143
    assert done.stderr.splitlines()[-1].startswith("The fit has stopped. To resume it:")
    assert "Traceback" not in done.stderr
    (run,) = store.client.search_runs([store.experiment_id()])
    assert run.info.status == "KILLED"


IN_WORKERS = """
import atexit, os, pathlib, sys
import pandas as pd
from lightning import Trainer
from lightning_rbm import MCAE, ExpPCRBM, RBMDataModule, RegressionRBM

@atexit.register
def refuse_threads_that_could_abort_the_exit():
    if any("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")):
        os._exit(3)

if __name__ == "__main__":
    rows = pd.read_csv(sys.argv[2])
    fits = [(MCAE(3, epochs=1), "label", "nmi"), (RegressionRBM(epochs=3), "spend", "r2")]
    # With enough held-out labels for their early stopping.
    rows = pd.concat([rows, rows.assign(spend=rows.spend + 0.5)], ignore_index=True)
    fits.append((ExpPCRBM(epochs=2), "label", "accuracy"))
    for model, label, score in fits:
        trainer = Trainer(accelerator="cpu", devices=2, strategy=sys.argv[1], logger=False)
        trainer.fit(model, RBMDataModule(rows, label))
        assert model.scores[score] > 0.9
        saved = type(model).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
        pd.testing.assert_frame_equal(model.encoder.encode(rows), saved.encoder.encode(rows))
        assert model.state_dict().keys() == saved.state_dict().keys()
        assert len(model.encoder.importances())
"""


@pytest.mark.system
@pytest.mark.parametrize("strategy", ["ddp_notebook", "ddp_spawn"])
def test_a_fit_in_worker_processes_comes_back(store, shop_file, tmp_path, strategy):
    (tmp_path / "program.py").write_text(IN_WORKERS)
    run_together([["program.py", strategy, shop_file]])


BUSY_AT_EXIT = """
import gc, pathlib, sys, time
import torch, torch.distributed as dist
from lightning_rbm.training.trainer import close_process_group_at_exit

rank = int(sys.argv[1])
dist.init_process_group("gloo", pathlib.Path("ranks").absolute().as_uri(), rank=rank, world_size=2)
close_process_group_at_exit()
gc.disable()
discarded = [torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))]
discarded.append(discarded)
del discarded
time.sleep(3 * rank)  # So the first process is already closing when its thread frees the tensor.
dist.all_reduce(torch.ones(1), async_op=rank == 0)
"""


@pytest.mark.system
def test_a_process_ends_though_a_thread_of_gloo_still_holds_a_tensor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_together([["-c", BUSY_AT_EXIT, rank] for rank in "01"])


SHARING = """
import numpy as np, torch
from lightning import Callback, Trainer
from lightning_rbm import MCAE, RBMDataModule
from lightning_rbm.neighbors import graph, search

def counted(space, k, seed, rows):
    searched.append(len(rows))
    return search.nearest(space, k, seed, rows)

class Witness(Callback):
    def on_train_epoch_end(self, trainer, model):
        found = searched, model.samplers["train"].graph.neighbours
        torch.save(found, f"{trainer.global_rank}of{trainer.world_size}.pt")
        if trainer.is_global_zero:
            model.finalize()  # This must not wait for the other process.

searched, graph.nearest = [], counted
if __name__ == "__main__":
    rows = np.random.default_rng(0).normal(size=(7200, 3))
    for devices in (2, 1):
        options = {"logger": False, "enable_checkpointing": False, "callbacks": Witness()}
        trainer = Trainer(accelerator="cpu", devices=devices, strategy="ddp_spawn", **options)
        model = MCAE(2, epochs=1, readout="kmeans", seed=0)
        trainer.fit(model, RBMDataModule(rows))
"""


@pytest.mark.system
def test_processes_share_the_neighbour_search(store, tmp_path):
    (tmp_path / "program.py").write_text(SHARING)
    run_together([["program.py"]])
    first, second, alone = (torch.load(f"{name}.pt") for name in ("0of2", "1of2", "0of1"))
    assert alone[0] == [7200] * 3
    assert first[0] == second[0] == [3600] * 3
    assert torch.equal(first[1], second[1])
    assert (first[1] == alone[1]).float().mean() > 0.99


@pytest.mark.system
def test_the_command_fits_in_spawned_processes(store, shop_file):
    options = (
        "-c cluster --data.label=label --model.epochs=1 --registry.name=m --run.pictures=false"
    )
    spawning = "--trainer.devices=2", "--trainer.strategy=ddp_spawn", f"--data.path={shop_file}"
    run_together([["-m", "lightning_rbm", "fit", *options.split(), *spawning]])
    (run,) = store.client.search_runs([store.experiment_id()])
    assert (run.info.status, run.data.metrics["nmi"] > 0.9) == ("FINISHED", True)
    assert "loss" in run.data.metrics
    assert len(store.client.search_model_versions()) == 1


def test_one_task_of_a_slurm_job_fits_alone(
    lightning, refused, store, shop, shop_file, monkeypatch
):
    job = {"NTASKS": "4", "PROCID": "2", "LOCALID": "2", "NODEID": "0", "JOB_NAME": "job"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert len(RBMTransformer(2, max_epochs=1).fit_transform(shop[["spend", "age"]])) == len(shop)
    fit = (
        "fit",
        "-c",
        "mcrgrbm",
        "--data.path",
        shop_file,
        "--data.label=label",
        "--model.epochs=1",
        "--run.pictures=false",
    )
    assert "models:/m/1" in lightning(*fit, "--registry.name=m")
    assert "silhouette" in lightning("test", "--ckpt_path=last")
    assert "loss" in store.client.search_runs([store.experiment_id()])[0].data.metrics
    assert "ntasks-per-node" in refused(*fit, "--trainer.devices=2")
