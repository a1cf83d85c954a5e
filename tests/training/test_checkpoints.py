from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.optim.lr_scheduler import ExponentialLR

from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, InputError, McrGRBM, RBMDataModule

# Only the Trainer that saves has a ModelCheckpoint, and Lightning remarks on that.
pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")

SHORT = {"hidden_sizes": [8, 8], "epochs": 3, "steps_per_epoch": 5, "seed": 0}
QUICK = SHORT | {"readout": "kmeans"}
MODELS = {
    "default": lambda: MCAE(3, **SHORT),
    "joint": lambda **more: MCAE(3, **QUICK | more),
    "chains": lambda: MCAE(3, persistent=True, **QUICK),
    "density": lambda: DensityRBM(**SHORT),
    "few labels": lambda: ExpPCRBM(**SHORT),
    "layerwise": lambda: MCAE(
        3,
        layerwise=True,
        persistent=True,
        blocks="partitions",
        optimizer="sgd",
        learning_rate=1e-3,
        **QUICK,
    ),
    "classifier": lambda: ExpPCRBM(**SHORT, heads="views", persistent=True),
    "scheduled": lambda: MCAE(
        3, optimizer="RMSprop", schedule=partial(ExponentialLR, gamma=0.5), **QUICK
    ),
}


@pytest.fixture
def saved(trainer, shop, tmp_path):
    def saved(model, **options):
        callback = ModelCheckpoint(tmp_path)
        run = trainer(callbacks=callback, enable_checkpointing=True, **options)
        run.fit(model, RBMDataModule(shop, label="label"))
        return callback.best_model_path

    return saved


@pytest.mark.filterwarnings("ignore:The fit ended with")
@pytest.mark.parametrize(
    ("name", "cap", "max_steps"),
    [
        ("default", 2, -1),
        ("chains", 2, -1),
        ("density", 1, -1),
        ("few labels", 1, -1),
        ("layerwise", 3, -1),
        ("layerwise", 4, 999),
        ("classifier", 1, 999),
        ("scheduled", 1, -1),
    ],
)
def test_a_resumed_fit_equals_an_unbroken_one(name, cap, max_steps, saved, fit, trainer, shop):
    if name == "few labels":
        shop.loc[::2, "label"] = None
    unbroken = fit(MODELS[name](), shop, label="label")
    resumed, run = MODELS[name](), trainer(max_steps=max_steps)
    run.fit(
        resumed, RBMDataModule(shop, label="label"), ckpt_path=saved(MODELS[name](), max_epochs=cap)
    )
    assert run.global_step == unbroken.global_step
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "rows", "data", "message"),
    [
        ({"learning_rate": 0.5}, slice(None), {}, "learning_rate` was 0.01 and is now 0.5"),
        ({}, slice(1, None), {}, "not the data"),
        ({}, slice(None), {"batch_size": 8}, "batch_size` was None and is now 8"),
        ({}, slice(None), {"ignore": "age"}, "the columns"),
    ],
)
def test_a_resume_of_another_fit_is_refused(saved, trainer, shop, model, rows, data, message):
    path = saved(MODELS["joint"](), max_epochs=1)
    with pytest.raises(InputError, match=message):
        trainer().fit(
            MODELS["joint"](**model),
            RBMDataModule(shop[rows], label="label", **data),
            ckpt_path=path,
        )


@pytest.mark.parametrize("name", ["default", "density", "few labels", "layerwise", "classifier"])
def test_the_last_checkpoint_holds_the_whole_encoder(name, saved, shop):
    model = MODELS[name]()
    loaded = type(model).load_from_checkpoint(saved(model), weights_only=True)
    pd.testing.assert_frame_equal(loaded.encoder.encode(shop), model.encoder.encode(shop))
    assert loaded.scores == model.scores


@pytest.mark.filterwarnings("ignore:Using ModelCheckpoint with manual optimization")
@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended before")
def test_a_fit_resumes_from_the_middle_of_an_epoch(trainer, shop, tmp_path):
    callback = ModelCheckpoint(tmp_path, every_n_train_steps=7)
    data, model, run = RBMDataModule(shop, label="label"), MODELS["joint"](), trainer()
    trainer(max_steps=8, callbacks=callback, enable_checkpointing=True).fit(MODELS["joint"](), data)
    run.fit(model, RBMDataModule(shop, label="label"), ckpt_path=callback.best_model_path)
    assert run.current_epoch == 3
    assert model.scores["nmi"] > 0.9


@pytest.mark.filterwarnings("ignore:Using ModelCheckpoint with manual optimization")
def test_steps_are_counted_and_every_checkpoint_can_be_scored(trainer, shop, tmp_path):
    callback = ModelCheckpoint(tmp_path, every_n_train_steps=2, save_top_k=-1)
    run = trainer(max_steps=6, callbacks=callback, enable_checkpointing=True)
    run.fit(McrGRBM(3, seed=0), RBMDataModule(shop, label="label"))
    paths = sorted(tmp_path.glob("*.ckpt"))
    assert (run.global_step, len(paths)) == (6, 3)
    for path in paths:
        assert trainer().test(McrGRBM(3), RBMDataModule(shop, label="label"), path)[0]["nmi"] > 0.8
    with pytest.raises(InputError, match="middle of a fit"):
        trainer().predict(McrGRBM(3), RBMDataModule(shop[:9]), ckpt_path=paths[0])


def test_a_classifier_is_scored_on_its_own_test_rows_or_on_all_of_another_table(
    saved, trainer, shop
):
    model = MODELS["classifier"]()
    path = saved(model)
    same = RBMDataModule(shop, label="label", test_fraction=0.5, seed=9)
    scores = trainer().test(ExpPCRBM(), same, path)[0]
    assert scores["log_loss"] == pytest.approx(model.scores["log_loss"])

    other = shop[shop["label"] != "loyal"].copy()
    other.iloc[:10, -1] = "loyal"
    assert trainer().test(ExpPCRBM(), RBMDataModule(other, label="label"), path)[0][
        "accuracy"
    ] == pytest.approx(0.9)


def test_a_newer_checkpoint_is_refused(saved):
    path = saved(MODELS["joint"]())
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["lightning_rbm"]["format"] = 99
    torch.save(checkpoint, path)
    with pytest.raises(InputError, match="format 99"):
        MCAE.load_from_checkpoint(path)


def test_a_finished_fit_keeps_the_scores_of_each_cluster_count(saved):
    model = MCAE((2, 4), **SHORT)
    restored = MCAE.load_from_checkpoint(saved(model))
    assert restored.count_curve == model.count_curve != {}


def test_a_resume_in_another_precision_says_so(saved, trainer, shop):
    path = saved(MODELS["joint"](), max_epochs=1, precision="bf16-mixed")
    with pytest.warns(UserWarning, match="the precision was bf16-mixed and is now 32-true"):
        trainer().fit(MODELS["joint"](), RBMDataModule(shop, label="label"), ckpt_path=path)


@pytest.mark.parametrize(
    ("kind", "options"), [(MCAE, {"n_clusters": np.int64(3)}), (ExpPCRBM, {"heads": "views"})]
)
def test_numpys_numbers_are_stored_as_plain_ones(kind, options, trainer, shop, tmp_path):
    whole, real = np.int64(2), np.float32(0.25)
    counts = dict.fromkeys(("epochs", "steps_per_epoch", "cd_steps", "block_size", "seed"), whole)
    rates = dict.fromkeys(("learning_rate", "momentum", "weight_decay"), real)
    model = kind(hidden_sizes=np.array([8, 4]), **counts, **rates, **options)
    data = RBMDataModule(shop, "label", batch_size=32 * whole, test_fraction=real, seed=whole)
    trainer(callbacks=(saving := ModelCheckpoint(tmp_path)), enable_checkpointing=True).fit(
        model, data
    )
    restored = kind.load_from_checkpoint(saving.best_model_path, weights_only=True)
    restored.encoder.save(tmp_path / "encoder")
    assert (restored.hidden_sizes, restored.learning_rate) == ([8, 4], 0.25)


@pytest.mark.parametrize(("kind", "name"), [(MCAE, "joint"), (ExpPCRBM, "classifier")])
def test_finalize_completes_an_early_checkpoint_with_its_own_data(
    kind, name, trainer, shop, tmp_path
):
    every = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    model = MODELS[name]()
    trainer(callbacks=[every], enable_checkpointing=True).fit(
        model, RBMDataModule(shop, label="label")
    )
    early = kind.load_from_checkpoint(tmp_path / "epoch=1.ckpt")
    with pytest.raises(InputError, match="only its training data"):
        early.finalize(RBMDataModule(shop[:100], label="label"))
    encoder = early.finalize(RBMDataModule(shop, label="label")).encoder
    assert len(set(encoder.predict(shop))) > 1
    assert (encoder.transform(shop) == early.encoder.transform(shop)).all()
    assert (encoder.transform(shop) != model.encoder.transform(shop)).any()
