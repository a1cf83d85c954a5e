"""The recipes density and regress, from the command line to the registry and the pyfunc."""

import io
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import lightning_rbm

SHORT = "--model.epochs=3", "--data.id=customer_id", "--registry.name=m"
URI = "models:/m/1"


@pytest.fixture
def shop(shop_with_ids):
    return shop_with_ids.rename(columns={"label": "kind"})


@pytest.fixture
def shop_file(shop, tmp_path):
    shop.to_csv(tmp_path / "shop.csv", index=False)
    return tmp_path / "shop.csv"


def frame(printed):
    return pd.read_csv(io.StringIO(printed))


def serve(store):
    with store.as_default():
        return mlflow.pyfunc.load_model(URI)


def test_a_density_fills_flags_and_samples(lightning, refused, store, shop, shop_file, notices):
    printed = lightning("fit", "-c", "density", "--data.path", shop_file, *SHORT)
    assert "log_likelihood" in printed
    assert f"lightning impute {URI}" in printed

    filled = frame(lightning("impute", URI, shop_file))
    known = shop.notna()
    pd.testing.assert_frame_equal(filled.where(known), shop.where(known), check_dtype=False)
    assert filled.loc[7, "region"] == "South"
    assert filled.loc[[4, 11], "age"].tolist() == pytest.approx([40, 20], abs=4)

    draws = frame(lightning("impute", URI, shop_file, "--draws=3"))
    assert draws["draw"].value_counts().to_dict() == {1: 150, 2: 150, 3: 150}
    assert draws[draws["customer_id"] == shop["customer_id"][4]]["age"].nunique() > 1

    shop.assign(spend=shop["spend"].mask(shop.index == 2, 5000)).to_csv("odd.csv", index=False)
    flagged = frame(lightning("encode", URI, "odd.csv", "--outliers"))
    assert (flagged["outlier_score"].idxmax(), flagged["outlier_columns"][2]) == (2, "spend")

    options = "-n", 50, "--given", "{region: North}", "--compare", shop_file
    samples = frame(lightning("sample", URI, *options)).astype({"age": "Int64"})
    assert (len(samples), set(samples["region"])) == (50, {"North"})
    assert samples["spend"].median() == pytest.approx(300, abs=20)
    assert "of the samples are copies of a row" in notices.text
    assert "Atlantis" in refused("sample", URI, "--given", "{region: Atlantis}")

    served, broken = serve(store), flagged["broken_rules"].astype(object).fillna("").astype(str)
    given = pd.DataFrame({"region": ["North"]})
    for rows, params, expected in (
        (shop, {"method": "impute"}, filled),
        (shop, {"method": "impute", "n": 3, "seed": 0}, draws),
        (
            pd.read_csv("odd.csv"),
            {"method": "outliers"},
            flagged.fillna({"outlier_columns": ""}).assign(broken_rules=broken),
        ),
        (given, {"method": "sample", "n": 50, "seed": 0}, samples),
    ):
        answer = served.predict(rows, params).reset_index(drop=True)
        pd.testing.assert_frame_equal(answer, expected, check_dtype=False, atol=1e-5)
    for params in ({"method": "explain"}, {"method": "sample", "n": 10**9}):
        with pytest.raises(mlflow.MlflowException) as refusal:
            served.predict(given, params)
        assert refusal.value.error_code == "BAD_REQUEST"


def test_a_regression_is_scored_stored_and_served(lightning, store, shop, shop_file):
    options = "--data.path", shop_file, "--data.label=spend", *SHORT
    scores = lightning("fit", "-c", "regress", *options)
    assert lightning("test", "--ckpt_path=last") in scores
    assert all(name in scores for name in ("r2 0.9", "rmse", "coverage"))
    assert list(Path().glob("mlartifacts/**/predictions.png"))

    rows = shop.drop(columns="spend")
    rows.to_csv("rows.csv", index=False)
    encoded = frame(lightning("encode", URI, "rows.csv"))
    assert list(encoded)[:5] == ["customer_id", "prediction", "lower", "upper", "code_1"]
    assert shop["spend"].between(encoded["lower"], encoded["upper"]).mean() > 0.8
    narrow = frame(lightning("encode", URI, "rows.csv", "--coverage=0.5"))
    assert (narrow["upper"] < encoded["upper"]).all()
    for answer, expected in (
        (frame(lightning("predict", "--ckpt_path=last", "--data.path=rows.csv")), encoded),
        (lightning_rbm.load(URI).encode(rows), encoded),
        (serve(store).predict(rows, {"coverage": 0.5}), narrow),
    ):
        pd.testing.assert_frame_equal(answer, expected, check_dtype=False, atol=1e-5)


def test_a_label_is_read_as_any_column_of_amounts_is(lightning, shop):
    shop = shop[["customer_id", "visits"]].assign(spend=(10 * shop["spend"]).round(2))
    typed = [f"{x:,.2f} €".translate(str.maketrans(",.", ".,")) for x in shop["spend"]]
    shop.to_csv("clean.csv", index=False)
    shop.assign(spend=typed).to_csv("typed.csv", index=False, sep=";", decimal=",")
    options = "--data.label=spend", "--run.pictures=false", *SHORT, "--model.epochs=1"
    clean, messy = (
        lightning("fit", "-c", "regress", "--data.path", name, *options).split("Scores")[1]
        for name in ("clean.csv", "typed.csv")
    )
    assert clean.splitlines()[0] == messy.splitlines()[0]


@pytest.mark.parametrize(
    ("label", "message"), [([], "needs labels"), (["--data.label=region"], "classify")]
)
def test_a_regression_needs_a_numeric_label(refused, shop_file, label, message):
    assert message in refused("fit", "-c", "regress", "--data.path", shop_file, *SHORT, *label)


def test_codes_keep_their_leading_zeros(lightning, shop):
    codes = ["01234", "90210"] * 75
    shop[["customer_id", "age"]].assign(zip=codes, branch=codes).to_csv("rows.csv", index=False)
    options = "--data.categorical=zip", "--data.ignore=branch", "--run.pictures=false"
    lightning("fit", "-c", "density", "--data.path=rows.csv", *options, *SHORT, "--model.epochs=1")
    filled = pd.read_csv(io.StringIO(lightning("impute", URI, "rows.csv")), dtype=str)
    assert filled["zip"].tolist() == filled["branch"].tolist() == codes
    for name in ("FILLED.CSV", "filled"):
        lightning("impute", URI, "rows.csv", "--output", name)
        assert pd.read_csv(name, dtype=str)["branch"].tolist() == codes
    samples = frame(lightning("sample", URI, "-n", 20, "--given", "{zip: 01234, age: 40}"))
    assert (set(samples["zip"]), set(samples["age"])) == ({1234}, {40})
