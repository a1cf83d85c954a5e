import subprocess
import sys

import pytest
import torch

import lightning_rbm
from lightning_rbm import MCAE, RBMDataModule

WITNESS = """
import lightning, torch
class Witness(lightning.Callback):
    def on_train_batch_start(self, trainer, model, batch, index):
        self.rows = batch.views["all"]
    def on_train_end(self, trainer, model):
        torch.save([list(model.parameters()), self.rows], f"rank{trainer.global_rank}.pt")
"""


def test_two_processes_make_one_run_and_one_model(store, shop_file, tmp_path):
    (tmp_path / "witness.py").write_text(WITNESS)
    options = (
        "-c cluster --data.label=label --model.n_clusters=3 --model.layerwise=true "
        "--model.epochs=2 --trainer.devices=2 --trainer.callbacks+=witness.Witness "
        "--registry.name=m --run.pictures=false"
    )
    command = [
        sys.executable,
        "-m",
        "lightning_rbm",
        "fit",
        f"--data.path={shop_file}",
        *options.split(),
    ]
    subprocess.run(command, check=True, timeout=300)

    (weights, rows), (other_weights, other_rows) = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert not torch.equal(rows, other_rows)
    (run,) = store.client.search_runs([store.experiment_id()])
    assert (run.info.status, run.data.metrics["nmi"] > 0.9) == ("FINISHED", True)
    assert len(store.client.search_model_versions()) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_loads_on_a_cpu(trainer, shop, tmp_path):
    model = MCAE(3, epochs=2, seed=0)
    trainer(accelerator="gpu", devices=1).fit(model, RBMDataModule(shop, label="label"))
    model.encoder.save(tmp_path)
    on_gpu = model.encoder.cuda().predict_proba(shop)
    assert abs(lightning_rbm.load(tmp_path).predict_proba(shop) - on_gpu).max() < 1e-4
