"""A model reads later files as it read its training file, through every command."""

import io
import warnings
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import lightning_rbm
from lightning_rbm import ExpPCRBM, RBMDataModule
from lightning_rbm.cli import main

QUICK = ("--model.epochs=1", "--run.pictures=false")


def printed(text):
    return pd.read_csv(io.StringIO(text))


def test_a_lone_row_with_grouped_thousands_is_read_as_in_training(lightning, warned):
    incomes = np.linspace(1000, 6000, 80).astype(int)
    lines = [
        f"{n // 1000}.{n % 1000:03};{n % 7},5;{'high' if n > 3500 else 'low'}" for n in incomes
    ]
    Path("train.csv").write_text("\n".join(["income;rate;label", *lines]))
    Path("one.csv").write_text("income;rate\n4.500;2\n")
    lightning(
        "fit",
        "-c",
        "classify",
        "--data.path=train.csv",
        "--data.label=label",
        *QUICK,
        "--registry.name=m",
    )
    encoder = lightning_rbm.load("models:/m/1")
    expected = encoder.encode({"income": 4500, "rate": 2})
    assert expected.prediction[0] == "high"
    for frame in (
        printed(lightning("encode", "models:/m/1", "one.csv")),
        printed(lightning("predict", "--ckpt_path=last", "--data.path=one.csv")),
        encoder.encode(pd.read_csv("one.csv", sep=";", dtype=str)),
    ):
        pd.testing.assert_frame_equal(frame, expected, check_dtype=False, atol=1e-5)
    assert not warned()


@pytest.fixture(scope="module")
def with_commas(fit, tmp_path_factory):
    lines = [f"{n},125;1.{n % 3};{n % 2}" for n in range(30)]
    (path := tmp_path_factory.mktemp("commas") / "train.csv").write_text(
        "\n".join(["weight;level;label", *lines])
    )
    return fit(ExpPCRBM(epochs=1), path, label="label", decimal=",").encoder, path


@pytest.mark.parametrize("name", ["one.csv", "one.tsv", "commas.csv", "one.xlsx", "one.jsonl"])
def test_a_point_in_another_column_does_not_change_the_mark(name, with_commas, lightning, warned):
    encoder, training_file = with_commas
    encoder.save("model")
    row = pd.DataFrame({"weight": ["4,125"], "level": [1.2], "version": [2.1]})
    if name.endswith("xlsx"):
        row.to_excel(name, index=False)
    elif name.endswith("jsonl"):
        row.to_json(name, orient="records", lines=True)
    else:
        row.to_csv(name, index=False, sep={"one.csv": ";", "one.tsv": "\t"}.get(name, ","))
    expected = encoder.encode({"weight": 4.125, "level": 1.2})
    encoded = printed(lightning("encode", "model", name))
    pd.testing.assert_frame_equal(encoded, expected, check_dtype=False, atol=1e-5)
    assert len(printed(lightning("encode", "model", training_file))) == 30


def test_impute_writes_one_decimal_mark(with_commas, lightning):
    with_commas[0].save("model")
    Path("new.csv").write_text("weight;level;other;ticks\n4,125;1.2;1.200,5;1,2,3\n5,5;1.1;7;1,2\n")
    lightning("impute", "model", "new.csv", "-o", "filled.tsv")
    table = RBMDataModule("filled.tsv", categorical="ticks").source.table
    assert table.matrix(["weight", "other"]).tolist() == [[4.125, 1200.5], [5.5, 7]]
    assert table.as_given("ticks").tolist() == ["1,2,3", "1,2"]


@pytest.mark.filterwarnings("ignore:In the label, NA counts as a value:lightning_rbm.DataWarning")
def test_a_checkpoint_knows_its_class_named_na(lightning):
    rows = pd.DataFrame(
        {"x": np.arange(60) % 3 + np.arange(60) / 999, "y": ["NA", "EU", "APAC"] * 20}
    )
    rows.to_csv("train.csv", index=False)
    rows[rows.y == "NA"].to_csv("na.csv", index=False)
    lightning("fit", "-c", "classify", "--data.path=train.csv", "--data.label=y", *QUICK)
    assert "accuracy 1.0000" in lightning("test", "--ckpt_path=last", "--data.path=na.csv")


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`:UserWarning:lightning")
def test_an_unfinished_checkpoint_predicts_its_own_labelled_table(lightning, shop_file, shop):
    keep_all = ("--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.save_top_k=-1")
    data = (f"--data.path={shop_file}", "--data.label=label")
    lightning(
        "fit", "-c", "cluster", *data, *QUICK, "--model.epochs=2", "--model.n_clusters=3", *keep_all
    )
    (first,) = Path("checkpoints").glob("*/epoch=0*.ckpt")
    assert len(printed(lightning("predict", "--ckpt_path", first))) == len(shop)


def test_a_warning_is_printed_once_however_many_chunks_give_it(
    fit, shop, lightning, capsys, monkeypatch
):
    fit(ExpPCRBM(epochs=1), shop, label="label").encoder.save("model")
    shop.assign(region=[f"town {n}" for n in range(len(shop))]).to_csv("new.csv", index=False)
    monkeypatch.setattr("lightning_rbm.io.delimited._CHUNK_LINES", 20)
    with warnings.catch_warnings(action="always", category=lightning_rbm.DataWarning):
        main(["encode", "model", "new.csv", "-o", "codes.csv"])
    assert capsys.readouterr().err.count("Column 'region' has categories") == 1


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    day, topic = rng.integers(0, 700, 300), rng.integers(0, 2, 300)
    words = np.array([["late", "broken", "refund"], ["quick", "lovely", "thanks"]])
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame(
        {
            "ordered": dates.strftime("%d/%m/%Y"),
            "note": [f"order {n} was {rng.choice(words[t])}" for n, t in enumerate(topic)],
            "price": [f"${n:,}" for n in rng.integers(500, 3000, 300)],
            "y": 2 * (day > 350) + topic,  # It takes both the date and the note.
        }
    )


def test_dates_and_text_predict_through_the_pyfunc_and_are_not_exported(
    orders, lightning, refused, store
):
    orders[:200].to_csv("train.csv", index=False)
    data = ("--data.path=train.csv", "--data.label=y", "--data.dates=ordered", "--data.text=note")
    lightning("fit", "-c", "classify", *data, "--run.pictures=false", "--registry.name=m")
    folder = store.download("models:/m/1", "downloaded")
    served = mlflow.pyfunc.load_model(str(folder)).predict(orders[200:])
    assert (served.prediction == orders.y[200:]).mean() > 0.93
    assert "model reads in 'ordered', 'note'" in refused("export", "models:/m/1", "-o", "m.onnx")
