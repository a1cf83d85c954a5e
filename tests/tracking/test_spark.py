"""examples/score_on_spark.py must write what `encode` gives for the same Parquet folder."""

import os
import runpy
import shutil
import sys
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import ExpPCRBM, McrGRBM, RegressionRBM, register

sql = pytest.importorskip("pyspark.sql", reason="needs pyspark, from the extra `spark`")
pytestmark = [pytest.mark.system, pytest.mark.skipif(not shutil.which("java"), reason="needs Java")]

EXAMPLE = Path(__file__).parents[2] / "examples/score_on_spark.py"
ID = "customer no."
DATA = {"id": ID, "dates": ["seen", "born"], "categorical": ["branch"]}
# `encode` says so of the first of the folder's files.
LACKS_A_COLUMN = pytest.mark.filterwarnings("default:No row has a usable value in 'region'")


@pytest.fixture(scope="module")
def score():
    """Run the example. Its first run starts the Spark session, which the others find."""

    def score(*args):
        with patch.object(sys, "argv", [EXAMPLE.name, *map(str, args)]):
            runpy.run_path(str(EXAMPLE))

    # In UTC, a session that kept the machine's time zone would go unnoticed.
    zone = "-Duser.timezone=Asia/Tokyo"
    quick = "-XX:ActiveProcessorCount=1 -XX:TieredStopAtLevel=1"  # Each worker imports torch.
    with patch.dict(os.environ, JAVA_TOOL_OPTIONS=f"{zone} {quick}"):
        yield score
    if session := sql.SparkSession.getActiveSession():
        session.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, kind = np.random.default_rng(0), np.arange(90) % 3
    hours = pd.to_timedelta(rng.integers(0, 24 * 30, 90), unit="h")
    table = pd.DataFrame(
        {
            ID: 2**60 + np.arange(90),
            "net spend": 100 * kind + rng.normal(300, 30, 90),
            "visits.web": pd.array(3 * kind + rng.integers(0, 4, 90), "Int64"),
            "tariff": pd.array(2**60 + kind, "Int64"),
            "region": np.array(["North", "South", "Île"])[kind],
            "member": pd.array(kind == 1, "boolean"),
            "fee": [Decimal(int(cents)) / 100 for cents in rng.integers(100, 999, 90)],
            "seen": (pd.Timestamp("2024-03-01", tz="UTC") + hours).as_unit("us"),
            "born": pd.to_datetime(rng.integers(0, 9000, 90), unit="D").date,
        }
    )
    for name in table.columns[1:]:
        table.loc[rng.choice(90, 9, replace=False), name] = None
    table["segment"] = np.array(["no. 1", "big spender", "other"])[kind]
    table["value"] = 10 * kind + rng.normal(0, 1, 90)

    folder = tmp_path_factory.mktemp("customers")
    parts = {"007": table[:30].drop(columns="region"), "07": table[30:60], "7": table[60:]}
    for branch, part in parts.items():
        (folder / f"branch={branch}").mkdir()
        part.to_parquet(folder / f"branch={branch}/part.parquet", index=False)
    return folder


def assert_as_encode(encoder, folder, score, lightning, key):
    uri = register(encoder, "model")
    score(uri, folder, Path.cwd() / "spark")  # Java stays in the folder where it was started.
    lightning("encode", uri, folder, "--output", "encode.parquet")
    expected = pd.read_parquet("encode.parquet", dtype_backend="numpy_nullable")
    scored = pd.read_parquet("spark", dtype_backend="numpy_nullable")
    scored = scored.sort_values(ID, ignore_index=True)
    assert list(scored) == key + [name for name in expected if name != ID]
    # As floats, which is how a tolerance compares them, these ids are all alike.
    assert scored[ID].tolist() == [2**60 + row for row in range(90)]
    answers = expected.drop(columns=ID, errors="ignore")
    pd.testing.assert_frame_equal(scored[list(answers)], answers, rtol=1e-5, atol=1e-6)
    return scored


@LACKS_A_COLUMN
def test_a_named_clustering(folder, fit, score, lightning):
    encoder = fit(McrGRBM(3, epochs=2, seed=0), folder, **DATA).encoder
    named = encoder.with_names({0: "Regulars", 1: "Big spenders"})
    scored = assert_as_encode(named, folder, score, lightning, [ID])
    assert {"Regulars", "Big spenders"} < set(scored["name"])


@LACKS_A_COLUMN
def test_a_classifier_of_words(folder, fit, score, lightning):
    encoder = fit(ExpPCRBM(epochs=2, seed=0), folder, label="segment", **DATA).encoder
    scored = assert_as_encode(encoder, folder, score, lightning, [ID])
    assert set(scored["prediction"]) == {"no. 1", "big spender", "other"}


def test_a_regression_without_an_id_keeps_the_rows(folder, fit, score, lightning):
    # Spark takes another way to pandas, which can round integers, if no column holds text.
    columns, numbers = [ID, "net spend", "visits.web", "tariff", "value"], Path("numbers").resolve()
    numbers.mkdir()
    for part in folder.iterdir():
        pd.read_parquet(part, columns=columns).to_parquet(numbers / f"{part.name}.parquet")
    encoder = fit(RegressionRBM(seed=0), numbers, label="value", ignore=[ID]).encoder
    assert_as_encode(encoder, numbers, score, lightning, columns)
