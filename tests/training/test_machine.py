"""The machine's loss terms, the early stopping of its label, and when a model trains it."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_rbm import MCAE, PCRBM, DensityRBM, ExpPCRBM, McrRBM, RBMDataModule, RegressionRBM
from lightning_rbm.training.stopping import LabelStopping

SHORT = {"hidden_sizes": [8], "epochs": 2, "steps_per_epoch": 2, "seed": 0}
CELLS, LABEL, BLOCKS = {"hidden_cell_loss"}, {"label_loss"}, {"block_loss"}


def loss_terms(model, trainer, data):
    """Those of one more batch, after a short fit."""
    model.reference_rows = 0
    trainer().fit(model, data)
    return model.loss_terms(model.data.rows[next(iter(model.samplers["train"]))])


@pytest.mark.parametrize(
    ("model", "has_views", "has_all_labels", "expected"),
    [
        (DensityRBM, True, True, CELLS),
        (partial(MCAE, 3, readout="kmeans"), False, True, CELLS | BLOCKS),
        (ExpPCRBM, False, True, CELLS | LABEL),
        (ExpPCRBM, True, True, CELLS | LABEL | {"inconsistency"}),
        (partial(ExpPCRBM, consistency=0), True, True, CELLS | LABEL),
        (ExpPCRBM, False, False, CELLS | LABEL | BLOCKS | {"self_training_loss"}),
        (RegressionRBM, True, True, CELLS | LABEL | {"inconsistency"}),
        (RegressionRBM, False, False, CELLS | LABEL | BLOCKS),
    ],
)
def test_each_loss_term_is_there_when_it_has_work_to_do(
    model, has_views, has_all_labels, expected, trainer, shop, shop_views
):
    model = model(**SHORT)
    labels = shop.pop("label")
    labels = 2 * shop["spend"] if model.numeric_label else labels
    shop["label"] = labels.where(has_all_labels | (shop.index % 2 == 0))
    terms = loss_terms(
        model, trainer, RBMDataModule(shop, "label", shop_views if has_views else None)
    )
    assert set(terms) == expected
    assert all(term != 0 and term.requires_grad for term in terms.values())


@pytest.mark.parametrize(
    ("weight", "names"),
    [("eta", CELLS), ("label_weight", LABEL | {"self_training_loss"}), ("block_weight", BLOCKS)],
)
def test_a_weight_of_zero_removes_its_terms(weight, names, trainer, shop):
    shop.loc[::2, "label"] = None
    terms = loss_terms(ExpPCRBM(**SHORT, **{weight: 0}), trainer, RBMDataModule(shop, "label"))
    assert {name for name, term in terms.items() if term == 0} == names


def test_consistency_draws_the_machines_views_together(fit, shop, shop_views):
    def disagreement(**options):
        model = ExpPCRBM(**SHORT | {"steps_per_epoch": 25}, **options)
        encoder = fit(model, shop, label="label", views=shop_views).encoder
        money, person = (encoder.transform(shop, view) for view in shop_views)
        return np.abs(money - person).mean() / money.std(0).mean()

    assert disagreement() < 0.7 * disagreement(consistency=0)


@pytest.mark.parametrize(
    ("model", "is_machine"),
    [
        (MCAE, True),
        (partial(MCAE, hidden_units="bernoulli", optimizer="sgd"), True),
        (partial(MCAE, cd_steps=2), False),
        (partial(MCAE, persistent=True), False),
        (partial(MCAE, sampling="all"), False),
        (partial(MCAE, visible_units="gaussian"), False),
        (partial(MCAE, layerwise=True), False),
        (partial(MCAE, blocks="partitions"), False),
        (partial(MCAE, blocks="none"), False),
        (McrRBM, False),
        (ExpPCRBM, True),
        (partial(ExpPCRBM, cd_steps=2), False),
        (partial(ExpPCRBM, heads="views"), False),
        (partial(ExpPCRBM, blocks="none"), False),
        (PCRBM, False),
    ],
)
def test_the_papers_settings_choose_contrastive_divergence(model, is_machine, shop):
    (model := model(**SHORT)).prepare_to_fit(RBMDataModule(shop, "label"))
    (sampler := model.samplers["train"]).find_blocks(None, model.device)
    terms = model.loss_terms(model.data.rows[next(iter(sampler))])
    assert ("hidden_cell_loss" in terms, "contrastive_divergence" not in terms) == (is_machine,) * 2


def test_the_label_stops_after_some_epochs_without_gain_and_keeps_the_best_weights():
    stopping, module, history = LabelStopping(), torch.nn.Linear(1, 1), []
    for epoch, loss in enumerate([3, 4, 1, *[2] * 20]):
        if stopping.has_stopped:
            break
        module.weight.data.fill_(epoch)
        stopping.follow(module)
        stopping.record(loss)
        history.append(stopping.average["weight"].item())
    assert 4 < len(history) < 23
    assert stopping.best["weight"].item() == history[2] < history[-1]


# A label that is noise gets worse on held-out rows from the start.
OVERFITTING = {"hidden_sizes": [32], "epochs": 9, "steps_per_epoch": 5, "learning_rate": 0.05}


@pytest.fixture(scope="module", params=[ExpPCRBM, RegressionRBM])
def stopped(request, trainer, tmp_path_factory):
    """A fit whose label stops, with its data, its checkpoints and each epoch's `LabelStopping`."""

    class Watch(Callback):
        def on_train_epoch_end(self, trainer, model):
            history.append(copy.deepcopy(model.stopping))

    history, folder = [], tmp_path_factory.mktemp("epochs")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 9))).add_prefix("x")
    model = request.param(**OVERFITTING, seed=0)
    rows["label"] = rows.pop("x8") if model.numeric_label else rows.pop("x8") > 0
    data = partial(RBMDataModule, rows, "label", test_fraction=0, val_fraction=0)
    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer(callbacks=[Watch(), saving], enable_checkpointing=True).fit(model, data())
    return model, data, folder, history


def test_a_stopped_label_learns_from_its_best_weights_and_the_cells_go_on(stopped):
    model, _, _, history = stopped
    first = next(epoch for epoch in history if epoch.has_stopped)
    assert first is not history[-1]
    torch.testing.assert_close(model.stopping.best, first.best, atol=0, rtol=0)

    model, batch = copy.deepcopy(model), model.data.rows.batch(torch.arange(100))

    def terms(batch):
        model.step_generator().manual_seed(0)
        return model.loss_terms(batch)

    distilled = terms(batch)["label_loss"]
    assert distilled == terms(batch._replace(labels=batch.labels.flip(0)))["label_loss"] > 0
    model.machine.load_state_dict(first.best, strict=False)
    assert terms(batch)["label_loss"].item() == pytest.approx(0, abs=1e-5)
    assert terms(batch)["hidden_cell_loss"] > 0


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
@pytest.mark.parametrize("has_stopped", [False, True])
def test_a_resume_is_exact_before_and_after_the_label_stops(stopped, has_stopped, trainer):
    unbroken, data, folder, history = stopped
    epoch = [epoch.has_stopped for epoch in history].index(True) - (not has_stopped)
    resumed = type(unbroken)(**OVERFITTING, seed=0)
    trainer().fit(resumed, data(), ckpt_path=folder / f"epoch={epoch}.ckpt", weights_only=True)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
