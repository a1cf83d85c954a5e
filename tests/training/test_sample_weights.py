"""Sample weights, from the table to the label's unit and the paper's heads."""

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_rbm import (
    ExpPCRBM,
    InputError,
    McrGRBM,
    PCRBMClassifier,
    RBMDataModule,
    RBMModule,
    load,
)
from lightning_rbm.models.papers.pcrbm import second_stage
from lightning_rbm.nn.activations import Activations

SHORT = {"hidden_sizes": [8], "epochs": 1, "steps_per_epoch": 15, "learning_rate": 0.1, "seed": 0}


@pytest.fixture(scope="module")
def survey():
    """Rows of weight 9 have the sign of `a` as their label, and the others the opposite."""
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    trusted = np.arange(400) % 3 == 0
    return rows.assign(w=np.where(trusted, 9, 1), label=(rows["a"] > 0) == trusted)


def agreement(model, rows):
    return (model.predict(rows[["a", "b"]]) == (rows["a"] > 0)).mean()


def activations(values):
    return Activations([[values, values.sigmoid()]], torch.ones(1, len(values), dtype=torch.bool))


@pytest.mark.parametrize("heads", ["auto", "views"])
def test_a_classifier_follows_the_heavy_rows(heads, fit, survey):
    model = ExpPCRBM(**SHORT, heads=heads)
    encoder = fit(model, survey, label="label", sample_weight="w").encoder
    assert encoder.schema.columns == ["a", "b"]
    assert agreement(encoder, survey) > 0.8


def test_without_weights_a_classifier_follows_the_majority(fit, survey):
    encoder = fit(ExpPCRBM(**SHORT), survey, label="label", ignore="w").encoder
    assert agreement(encoder, survey) < 0.3


def test_the_machine_takes_a_weight_as_a_repeat(fit, survey, monkeypatch):
    """In each loss term, when the same cells are hidden in every row."""
    model = fit(ExpPCRBM(**SHORT | {"members": 2}), survey, label="label", sample_weight="w")
    hidden = [torch.tensor([[False, True]])]
    for module in ("models.supervised", "nn.pseudolikelihood"):
        monkeypatch.setattr(f"lightning_rbm.{module}.training_masks", lambda *_, **__: hidden)
    rows = torch.arange(30)
    weighted = model.data.rows.batch(rows)
    repeated = model.data.rows.batch(rows.repeat_interleave(torch.tensor(survey["w"][:30])))
    repeated = repeated._replace(weights=None)
    with torch.no_grad():
        torch.testing.assert_close(*map(model.hidden_cell_terms, (weighted, repeated)))
        torch.testing.assert_close(
            *(model.loss_terms(b)["label_loss"] for b in (weighted, repeated))
        )


def test_the_heads_ignore_rows_of_weight_zero_and_the_weights_scale(generator):
    values = torch.randn(90, 2, generator=generator)
    labels, everyone = (values[:, 0] > 0).long(), activations(values)
    weights = 5.0 * (torch.arange(90) < 60)
    weighted = second_stage(everyone, labels, "ab", weights=weights)
    without = second_stage(activations(values[:60]), labels[:60], "ab")
    torch.testing.assert_close(weighted(everyone), without(everyone), atol=1e-3, rtol=0)


def test_a_threshold_is_tuned_on_weighted_rows(fit, survey):
    rows = survey.assign(a=survey["b"], w=np.where(survey["label"], 20, 1))
    data = {"label": "label", "sample_weight": "w"}
    encoder = fit(ExpPCRBM(**SHORT, threshold="accuracy"), rows, **data).encoder
    assert encoder.predict(rows).mean() > 0.97
    balanced = fit(ExpPCRBM(**SHORT, class_weight="balanced"), rows, **data).encoder
    assert balanced.predict_proba(rows)[:, 1].mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("large", [False, True])
def test_a_batch_has_its_rows_weights(large, survey, tmp_path, monkeypatch):
    if large:
        monkeypatch.setattr("lightning_rbm.schema.source.LARGE_CELLS", 10)
        monkeypatch.setattr("lightning_rbm.schema.source.SAMPLE_CELLS", 400)
    survey.to_parquet(tmp_path / "rows.parquet")
    data = RBMDataModule(tmp_path / "rows.parquet", "label", sample_weight="w")
    ExpPCRBM(**SHORT).prepare_to_fit(data)
    assert data.source.is_large == large
    batch = data.prepared.rows.batch(torch.tensor([4, 3]))
    np.testing.assert_allclose(batch.weights, np.array([1, 9]) / survey["w"].mean())


def test_the_estimator_takes_weights_by_position_or_by_index(survey):
    rows = survey.set_axis(range(1000, 1400))
    model = PCRBMClassifier(model_options=SHORT)
    assert agreement(model.fit(rows[["a", "b"]], rows["label"], rows["w"].tolist()), rows) > 0.8
    views = {"a": rows[["a"]], "b": rows[["b"]][::-1]}  # Joined on their index, as is a Series.
    model.fit(views, rows["label"], rows["w"].sort_values())
    assert (model.predict(views) == (rows["a"] > 0)).mean() > 0.8
    assert agreement(model.fit(rows[["a", "b"]], rows["label"], 2), rows) < 0.3


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1] * 200, "row 2 is negative"),
        ([1, None] * 200, "row 2 is missing"),
        ([1, "heavy"] * 200, "row 2 is missing, or not a finite number"),
        (0, "every weight is zero"),
        (lambda rows: rows["label"].astype(int), "fewer than two classes"),
    ],
)
def test_wrong_weights_are_refused(weights, message, fit, survey):
    with pytest.raises(InputError, match=message):
        fit(ExpPCRBM(**SHORT), survey.assign(w=weights), label="label", sample_weight="w")


@pytest.mark.parametrize(
    ("given", "message"),
    [("weight", "no column 'weight'"), ("label", "is the label"), ([1, 2], "each of 400 rows")],
)
def test_weights_that_are_not_there_are_refused(given, message, fit, survey):
    with pytest.raises(InputError, match=message):
        fit(ExpPCRBM(**SHORT), survey, label="label", sample_weight=given)


class OwnReadout(ExpPCRBM):
    def fit_readout(self, activations, labels):
        return second_stage(activations, labels, self.data.target.classes)


@pytest.mark.parametrize("model", [McrGRBM, RBMModule, OwnReadout])
def test_a_model_that_would_ignore_weights_refuses_them(model, fit, survey):
    with pytest.raises(InputError, match="cannot take `sample_weight`"):
        fit(model(), survey, label="label", sample_weight="w")


def test_the_command_line_resumes_only_with_the_same_weights(lightning, refused, survey):
    survey.assign(v=survey["w"] + 1).to_csv("rows.csv", index=False)
    survey[["a", "b"]].to_csv("new.csv", index=False)
    lightning(
        *("fit", "-c", "classify", "--data.path=rows.csv", "--data.label=label"),
        *("--data.sample_weight=w", "--data.ignore=v,w", "--model.epochs=2"),
        *("--model.steps_per_epoch=10", "--model.learning_rate=0.05"),
        *("--trainer.max_epochs=1", "--run.pictures=false", "--registry.name=survey"),
    )
    for other in ("v", "null"):
        message = refused("fit", "--ckpt_path=last", f"--data.sample_weight={other}")
        assert "--data.sample_weight gives other weights" in message
    lightning("fit", "--ckpt_path=last")
    assert agreement(load("models:/survey/2"), survey) > 0.8
    assert "roc_auc" in lightning("test", "--ckpt_path=last")
    for command in (["encode", "models:/survey/2"], ["predict", "--ckpt_path=last", "--data.path"]):
        assert len(lightning(*command, "new.csv").splitlines()) == 401


def test_a_checkpoint_from_the_middle_needs_its_weights(trainer, survey, tmp_path):
    class Saving(ExpPCRBM):
        def on_train_epoch_end(self):
            super().on_train_epoch_end()
            if self.fit_epoch == 0:
                self.trainer.save_checkpoint(tmp_path / "middle.ckpt")

    trainer().fit(
        Saving(**SHORT | {"epochs": 2}), RBMDataModule(survey, "label", sample_weight="w")
    )
    model = ExpPCRBM.load_from_checkpoint(tmp_path / "middle.ckpt")
    with pytest.raises(InputError, match="Give that fit's `sample_weight`"):
        model.finalize(RBMDataModule(survey, "label"))
    result = model.finalize(RBMDataModule(survey, "label", sample_weight="w"))
    assert agreement(result.encoder, survey) > 0.8
