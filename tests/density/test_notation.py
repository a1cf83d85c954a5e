"""`impute` writes values in each column's own type and notation."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.api.types import infer_dtype

from lightning_rbm import DensityRBM, ExpPCRBM, RBMTransformer, RegressionRBM, load
from lightning_rbm.io.notation import Notation
from lightning_rbm.io.table import as_table
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.imputed import as_in_file, dates_as_written
from lightning_rbm.tracking.serving import answer

ONE_STEP = {"epochs": 1, "steps_per_epoch": 1, "seed": 0}
PATTERNS = {
    "balance": r"-?\$\d{1,3}(,\d{3})?\.\d\d",
    "share": r"\d+%",
    "price": r"\d{1,3}(\.\d{3})?,\d\d €",
    "digits": r"\d\d",
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    normal, whole = rng.normal(size=80), rng.integers(10, 30, 80)
    rows = pd.DataFrame(
        {
            "count": pd.array(whole, "Int16"),
            "reading": pd.array(4 * 10**9 + whole, "Int64"),
            "term": pd.array(rng.choice([36, 60], 80), "Int64"),
            "weight": normal.astype("float32"),
            "member": pd.array(normal > 0, "boolean"),
            "balance": [f"{'-' * int(x < 0)}${abs(x):,.2f}" for x in 900 * normal],
            "share": [f"{n}%" for n in whole],
            "price": [f"{n // 10}.{n % 10}00,{n + 50} €" for n in whole],
            "digits": whole.astype(str),
        }
    )
    return rows.mask(rng.random(rows.shape) < 0.2).assign(whole=whole)


@pytest.fixture(scope="module")
def encoder(fit, rows):
    return fit(DensityRBM(**ONE_STEP), rows).encoder


@pytest.mark.parametrize(
    ("cells", "mark", "number", "expected"),
    [
        (["$1,200.50", "-$3.00"], ".", -815.59, "-$815.59"),
        (["$1,200.50", "($3.00)"], ".", -1815.5, "($1,815.50)"),
        (["($3.00)"], ".", 2.0, "$2.00"),
        (["$5"], ".", -5.25, "-$5.25"),
        (["$5.00"], ".", -1 / 7000, "$0.00"),
        (["0.25"], ".", 0.000012, "0.000012"),
        (["14%", "2.5%"], ".", 7.0, "7%"),
        (["14%", "2.5%"], ".", 1 / 3, "0.3%"),
        (["1.200,50 €"], ",", 1234567.8, "1.234.567,80 €"),
        (["Fr. 1'200.50", "n/a"], ".", 3400.0, "Fr. 3'400.00"),
        (["Rs.500"], ".", 20.0, "Rs.20"),
        (["5%", "1500.25", "1700.75"], ".", 20.5, "20.5"),
        (["\uff11\uff19\uff0e\uff15", "17.5"], ".", 20.5, "20.5"),
    ],
)
def test_a_number_is_written_as_the_other_cells_are(cells, mark, number, expected):
    assert Notation.of(cells, mark).write(number) == expected


def test_a_frame_keeps_its_types_and_notations(encoder, rows):
    plain = RBMTransformer(4, max_epochs=1, random_state=0).fit(rows).encoder_
    for filled in (encoder.impute(rows), *encoder.impute_draws(rows, 1, 0), plain.impute(rows)):
        pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows)
        assert filled.notna().all(axis=None)
        assert set(filled["term"]) == {36, 60}
        for name, pattern in PATTERNS.items():
            assert filled[name].str.fullmatch(pattern).all(), name


def test_a_flag_is_filled_in_the_words_that_it_comes_in(encoder, rows):
    rows = rows.assign(member=rows["member"].map({True: "yes", False: "no"}))
    assert set(encoder.impute(rows)["member"]) == {"yes", "no"}


@pytest.mark.parametrize("draws", [[], ["--draws", 1]], ids=["estimates", "draws"])
def test_a_file_keeps_its_notations(encoder, rows, lightning, draws):
    encoder.save("model")
    rows.to_csv("rows.csv", index=False)
    lightning("impute", "model", "rows.csv", "--output", "filled.csv", *draws)
    given, filled = (
        pd.read_csv(name, dtype=str)[rows.columns.drop("weight")]
        for name in ("rows.csv", "filled.csv")
    )
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given)
    others = {"count": r"\d\d", "reading": r"\d{10}", "term": "36|60", "member": "True|False"}
    for name, pattern in (PATTERNS | others).items():
        assert all(re.fullmatch(pattern, cell) for cell in filled[name]), name


@pytest.mark.parametrize("source", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_whole_numbers_stay_whole_between_formats(encoder, rows, lightning, source):
    encoder.save("model")
    rows.to_csv("rows.csv", index=False)
    rows.to_json("rows.jsonl", orient="records", lines=True)
    rows.to_parquet("rows.parquet")
    lightning("impute", "model", source, "--output", "filled.jsonl")
    for row in map(json.loads, Path("filled.jsonl").read_text(encoding="utf-8").splitlines()):
        types = [type(row[name]) for name in ("count", "reading", "whole", "weight", "member")]
        assert types == [int, int, int, float, bool]


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [([3, 7], "Int64"), ([3, 7], float), ([False, True], "boolean"), (["a", "b"], "category")],
)
def test_a_filled_class_has_its_columns_type(fit, shop, classes, dtype):
    rows = shop[["spend", "visits"]].assign(y=pd.Series(classes * 75).astype(dtype))
    encoder = fit(ExpPCRBM(**ONE_STEP), rows, label="y").encoder
    filled = encoder.impute(rows.assign(y=rows["y"].mask(rows.index % 3 == 0)))["y"]
    assert (filled.dtype, set(filled)) == (rows["y"].dtype, set(classes))
    assert set(encoder.impute(rows.assign(y=None))["y"]) <= set(classes)


@pytest.mark.parametrize("draws", [[], ["--draws", 1]], ids=["estimates", "draws"])
@pytest.mark.parametrize(
    ("name", "separator", "marks"),
    [("csv", ";", ".,"), ("csv", "\t", ".,"), ("tsv", "\t", ",."), ("csv", ",", ",.")],
)
def test_a_text_file_comes_back_as_it_went_in(
    fit, lightning, monkeypatch, name, separator, marks, draws
):
    rng, local = np.random.default_rng(0), str.maketrans(",.", marks)
    rows = pd.DataFrame(
        {
            "income": [f"{x:,.2f}" for x in rng.uniform(1000, 9000, 90)],
            "rate": [f"{x:.3f}" for x in rng.uniform(-1, 0, 90)],
            "dose": rng.choice(["<0.05", "0.30", "1.20", "2.50"], 90),
            "member": rng.choice(["TRUE", "FALSE"], 90),
            "town": rng.choice(["Ayr", "Ely"], 90),
        }
    ).map(lambda cell: cell.translate(local))
    rows = rows.mask(rng.random(rows.shape) < 0.1).assign(unused=f"1{marks[1]}50")
    rows.loc[3, "income"] = "-99"
    rows.to_csv(path := Path(f"rows.{name}"), sep=separator, index=False)
    options = {"ignore": "unused", "missing_values": {"income": -99}}
    fit(DensityRBM(**ONE_STEP), path, **options).encoder.save("model")
    monkeypatch.setattr("lightning_rbm.io.delimited._CHUNK_LINES", 30)
    lightning("impute", "model", path, "--output", output := Path(f"filled.{name}"), *draws)
    assert lightning("impute", "model", path, *draws) == output.read_text()

    filled = pd.read_csv(output, sep=separator, dtype=str)[list(rows)]
    is_known = rows.notna() & rows.ne("-99")
    pd.testing.assert_frame_equal(filled.where(is_known), rows.where(is_known))
    forms = r"\d\,\d{3}\.\d\d", r"-?\d\.\d{3}", r"<?\d\.\d\d", "TRUE|FALSE", "Ayr|Ely"
    for column, form in zip(rows, forms, strict=False):
        assert filled[column].str.fullmatch(form.translate(local)).all(), column
    assert ('"' in output.read_text()) == (separator == ",")


def test_an_amount_is_filled_with_its_own_mark_and_not_the_training_rows(encoder, rows):
    prices = rows["price"].str.translate(str.maketrans(",.", ".,"))
    filled = encoder.impute(rows.assign(price=prices))
    assert filled["price"].str.fullmatch(r"\d,\d{3}\.\d\d €").all()


def test_samples_have_their_columns_types(encoder, tmp_path):
    encoder.save(tmp_path)
    samples = load(tmp_path).sample(200, seed=0)
    pd.testing.assert_frame_equal(samples, encoder.sample(200, seed=0))
    assert samples[["count", "whole", "weight"]].dtypes.tolist() == ["Int64", "int64", "float64"]
    assert (samples[["balance", "share", "price"]].dtypes == "float64").all()
    assert encoder.sample(1, given={"whole": 20.5})["whole"].item() == 20.5
    assert encoder.nearness(samples, samples)["copied_share"] == 1


def test_a_sampled_top_coded_amount_keeps_its_unit(fit):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"rent": rng.choice(["$800", "$1,200", "$1,500", "$2,000 or more"], 99)})
    rows["price"] = [f"{n // 10}.{n % 10}00,50 €" for n in rng.integers(10, 90, 99)]
    samples = fit(RegressionRBM(**ONE_STEP), rows, label="price").encoder.sample(99, seed=0)
    assert set(samples["rent"]) == set(rows["rent"])
    assert samples["price"].between(1000, 9000).all()


def test_sampled_dates_are_dates_and_json_has_them_in_iso_8601(fit, lightning):
    seconds = np.random.default_rng(0).integers(10**9, 11 * 10**8, 99)
    times = pd.Series(pd.to_datetime(seconds, unit="s")).mask(seconds % 5 == 0)
    rows = pd.DataFrame({"at": times, "on": times.dt.date.shift(), "x": seconds % 7})
    encoder = fit(DensityRBM(**ONE_STEP), rows, dates="at, on").encoder
    samples = encoder.sample(50, seed=0)
    assert (samples["at"].dtype.kind, infer_dtype(samples["on"])) == ("M", "date")
    served = answer(encoder, pd.DataFrame(), {"method": "sample", "n": 50, "seed": 0})
    assert served["at"][samples["at"].isna()].tolist()[0] is None
    encoder.save("model")
    lightning("sample", "model", "-n", 50, "--output", "samples.jsonl")
    written = pd.DataFrame(map(json.loads, Path("samples.jsonl").read_text().splitlines()))
    assert written.isna().equals(samples.isna())
    assert written["at"].dropna().str.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d").all()
    assert written["on"].dropna().str.fullmatch(r"\d{4}-\d\d-\d\d").all()


@pytest.mark.parametrize("source", ["frame", "rows.csv"])
def test_sampled_booleans_are_booleans(fit, tmp_path, source):
    flags = np.random.default_rng(0).random((200, 4)) < 0.5
    rows = pd.DataFrame({"full": flags[:, 0], "count": flags[:, 1] * 1})
    rows["gaps"] = pd.Series(flags[:, 2], dtype="boolean").mask(rows.index % 5 == 0)
    rows["box"] = np.where(flags[:, 3], True, None)
    if source != "frame":
        rows.to_csv(rows := tmp_path / source, index=False)
    fit(DensityRBM(**ONE_STEP), rows).encoder.save(tmp_path / "model")
    samples = load(tmp_path / "model").sample(200, seed=0)
    assert samples.dtypes.tolist() == ["bool", "int64", "boolean", "boolean"]
    assert samples.nunique().tolist() == [2, 2, 2, 1]
    assert samples["box"].all()


def test_a_served_table_has_no_missing_time_that_would_be_sent_as_text(encoder, rows):
    seen = pd.Series(pd.to_datetime(["2025-03-01", None], utc=True), rows.index[:2])
    served = answer(encoder, rows[:2].assign(seen=seen), {"method": "impute"})
    assert served["seen"].tolist() == [seen.iloc[0], None]


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: f"{t.month}/{t.day}/{t:%y}",
        lambda t: f"{t.day} {t:%b %Y}",
        lambda t: f"{t:%A, %B} {t.day}, {t.year}",
        lambda t: f"{t:%d-%b-%y}".upper(),
        lambda t: f"{t:%d.%m.%y %H:%M}",
        lambda t: f"{t:%m/%d/%Y} {t.hour % 12 or 12}:{t:%M %p}",
        lambda t: f"{t:%Y-%m-%dT%H:%M:%S}Z",
        lambda t: f"{t:%Y-%m-%d %H:%M:%S.%f}",
        lambda t: t.tz_localize("UTC").tz_convert("Etc/GMT-2").isoformat(),
        lambda t: f"{t:%b %Y}",
        lambda t: f"{t.year}Q{t.quarter}",
        lambda t: f"{t:%Y%m%d%H%M}",
        lambda t: (t - pd.Timestamp("1899-12-30")).days,
        lambda t: int(t.timestamp()),
        lambda t: int(t.timestamp()) * 10**9,
    ],
)
def test_a_filled_date_is_spelled_as_the_others_are(spell):
    seconds = np.random.default_rng(0).integers(1.67e9, 1.73e9, 120)
    cells = pd.Series(pd.to_datetime(seconds, unit="s")).map(spell).astype(object)
    whole, column = (
        Column(as_table(own.to_frame("day")), "day")
        for own in (cells, cells.mask(cells.index % 3 == 0))
    )
    (kind := Date("day")).fit(whole)
    written = dates_as_written(column, kind, kind.decode(kind.encode(whole)))
    assert written[::3].tolist() == cells[::3].astype(str).tolist()


@pytest.mark.parametrize(
    ("cells", "estimate", "expected"),
    [
        (["8.98E-09", "1.20E-08"], 6.351884640919299e-08, "6.35E-08"),
        (["3.1e+24", "2.0e+22"], 3.808692193982219e24, "3.8e+24"),
        (["0.0000003942", "0.0000001000"], 3.651e-07, "0.0000003651"),
        (["00", "07", "23"], 6.0, "06"),
        (["0", "0"], 1 / 3, "0.3333333333333333"),
    ],
)
def test_a_filled_number_in_a_file_is_spelled_as_the_others_are(cells, estimate, expected):
    written = pd.DataFrame({"x": [*cells, None]})
    column = Column(replace(as_table(written), written=written), "x")
    assert as_in_file(column, np.full(len(written), estimate), ".").tolist() == [*cells, expected]
