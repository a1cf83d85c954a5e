"""What --output may replace, and what the user is told when it cannot be written."""

import io
import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import DensityRBM, InputError, RBMDataModule, load
from lightning_rbm.cli import main
from lightning_rbm.io.writers import check_output
from tests.schema.helpers import schema_of

SUFFIXES = ["csv", "csv.gz", "jsonl", "xlsx", "parquet", "feather"]
CLASSES = {"thrifty": "节俭", "loyal": "верный", "young": "jeune é"}
FIT = "fit", "-c", "classify", "--data.path=rows.csv", "--data.label=类", "--model.epochs=1"

needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture(scope="module")
def project(tmp_path_factory, empty_store, shop_file):
    """A folder with a table, a registered and a saved model, and what the fit printed."""
    shutil.copy(empty_store, folder := tmp_path_factory.mktemp("project"))
    shop = pd.read_csv(shop_file)
    shop["类"] = shop.pop("label").map(CLASSES)
    shop.rename(columns={"spend": "花费"}).to_csv(folder / "rows.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        summary = printed_in_cp1252(*FIT, "--registry.name=m", "--run.pictures=false")
        load("models:/m/1").save("saved")
    return folder, summary


@pytest.fixture
def model(project, store, monkeypatch):
    monkeypatch.chdir(project[0])


def printed_in_cp1252(*args):
    with redirect_stdout(console := io.TextIOWrapper(io.BytesIO(), "cp1252")):
        main(list(args))
    return console.buffer.getvalue()


@contextmanager
def files_of_at_most(size):
    """Python ignores the signal, so a longer write fails as it would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_output_takes_the_place_of_a_file_of_the_model(model, refused, lightning, tmp_path):
    (registered,) = (file.parent for file in Path("mlartifacts").rglob("MLmodel"))
    files = [Path("mlflow.db"), *Path("saved").iterdir(), *Path("checkpoints").glob("*/*")]
    files += filter(Path.is_file, registered.rglob("*"))
    assert len(files) >= 11
    link = tmp_path / "link.csv"
    for file in files:
        link.unlink(missing_ok=True)
        link.symlink_to(file.absolute())
        for output in (file, link):
            with pytest.raises(InputError, match="overwrite"):
                check_output(str(output))
    before = link.read_bytes()
    assert "overwrite" in refused("encode", "models:/m/1", "rows.csv", "-o", link)
    assert "overwrite" in refused("export", "saved", "-o", link)
    assert "overwrite" in refused("predict", "--ckpt_path=last", "-o", link)
    assert link.read_bytes() == before
    for folder in ("saved", registered):
        (codes := Path(folder, "codes.csv")).touch()
        lightning("encode", folder, "rows.csv", "-o", codes)
        codes.unlink()


def test_an_unknown_suffix_is_refused_before_any_work(refused):
    assert "--output: codes.xls does not end" in refused("encode", "no", "no", "-o", "codes.xls")


def test_a_console_that_lacks_a_character(project, model):
    assert rb"'\u82b1\u8d39'" in project[1]
    for output in ((), ("--output=/dev/stdout",)):
        result = pd.read_csv(io.BytesIO(printed_in_cp1252("predict", "--ckpt_path=last", *output)))
        assert set(result["prediction"]) == set(CLASSES.values())


def test_a_file_that_cannot_grow_is_named_and_kept(model, refused):
    Path("out").mkdir()
    for suffix in SUFFIXES:
        (output := Path(f"out/codes.{suffix}")).write_text("old")
        with files_of_at_most(1000):
            message = refused("encode", "saved", "rows.csv", "-o", output)
        assert message == f"Error: [Errno 27] File too large: '{output}'\n"
    encoder = load("saved")
    with files_of_at_most(1000), pytest.raises(OSError, match=r"large: 'saved'$"):
        encoder.save("saved")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"] * len(SUFFIXES)
    assert load("saved").schema == encoder.schema


@needs_full_device
def test_a_full_device_is_named(model, refused):
    for suffix in SUFFIXES:
        (output := Path(f"full.{suffix}")).symlink_to("/dev/full")
        message = refused("encode", "saved", "rows.csv", "-o", output)
        assert message == f"Error: No space left on device: '{output}'. Free some disk space.\n"


@pytest.mark.system
@needs_full_device
def test_a_full_standard_output_is_one_error():
    command = [sys.executable, "-m", "lightning_rbm", "recipes"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=buffered)
    expected = "Error: No space left on device: 'standard output'. Free some disk space.\n"
    assert done.stderr == expected
    assert done.returncode == 1


def test_a_damaged_registered_model_is_named_by_its_uri(model, refused, request):
    (weights,) = Path("mlartifacts").rglob("weights.safetensors")
    intact = weights.read_bytes()
    request.addfinalizer(lambda: weights.write_bytes(intact))
    weights.write_bytes(intact[:100])
    assert "The encoder in models:/m/1 is cut short" in refused("encode", "models:/m/1", "rows.csv")
    weights.unlink()
    assert "Error: models:/m/1 is not a saved" in refused("encode", "models:/m/1", "rows.csv")


@pytest.mark.filterwarnings("always:In column .* formulas:lightning_rbm.DataWarning")
def test_what_impute_sample_and_encode_write_is_read_again(fit, lightning, capsys):
    n = np.arange(90)
    rows = pd.DataFrame(
        {
            "id": [f"-A{i}" for i in n],
            "balance": [f"{'-' * (i % 2)}${i * 9 + 0.59:.2f}" if i % 10 else None for i in n],
            "sign": np.array(["+", "-", "=0"])[n % 3],
            "x": n % 3 + n / 500,
        }
    )
    rows.to_csv("rows.csv", index=False)
    encoder = fit(DensityRBM(epochs=1, seed=0), "rows.csv", id="id").encoder
    encoder.save("model")

    main(["impute", "model", "rows.csv", "-o", "filled.csv"])
    assert "In column 'id', cells that a spreadsheet would run" in capsys.readouterr().err
    assert Path("filled.csv").read_text().splitlines()[2].startswith("'-A1,-$9.59,-,")
    refit = RBMDataModule("filled.csv", id="id")
    for name in ("id", "balance", "sign"):
        known = rows[name].notna()
        assert refit.source.table.as_given(name)[known].tolist() == rows[name][known].tolist()
    assert schema_of("filled.csv", id="id").features == encoder.schema.features

    lightning("encode", "model", "filled.csv", "-o", "codes.csv")
    assert RBMDataModule("codes.csv").source.table.as_given("id").tolist() == rows.id.tolist()
    lightning("sample", "model", "-n", 200, "-o", "new.csv")
    assert schema_of("new.csv", id="id").types["sign"].categories == ("+", "-", "=0")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sheets_dates_come_out_as_dates(lightning):
    days = pd.Series(pd.date_range("2024-01-01", periods=60, freq="3D"))
    rows = pd.DataFrame({"seen": days.mask(days.index == 5), "unused": days[::-1].to_numpy()})
    rows["due"] = days.astype(object).mask(days.index == 7, "pending")
    rows.assign(x=np.arange(60) % 7).to_excel("visits.xlsx", index=False)
    options = "--data.path", "visits.xlsx", "--data.dates", "seen", "--model.epochs", 1
    lightning("fit", "-c", "density", *options, "--registry.name", "m")
    lightning("impute", "models:/m/1", "visits.xlsx", "--output", "filled.xlsx")
    filled = pd.read_excel("filled.xlsx")
    pd.testing.assert_frame_equal(filled[list(rows)].drop(5), rows.drop(5), check_dtype=False)
    assert days.min() <= filled["seen"][5] <= days.max()
    lightning("impute", "models:/m/1", "visits.xlsx", "--output", "filled.parquet")
    assert [kind.kind for kind in pd.read_parquet("filled.parquet").dtypes[:2]] == ["M", "M"]
    lightning("sample", "models:/m/1", "--rows", 5, "--complete", "--output", "drawn.xlsx")
    assert pd.read_excel("drawn.xlsx")["seen"].dtype.kind == "M"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fits_summary_shortens_a_whole_question(lightning):
    question = "Please rank the following films in order of preference, with 1 for the best: "
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2))).add_prefix(question)
    rows.to_csv("survey.csv", index=False)
    printed = lightning("fit", "-c", "density", "--data.path", "survey.csv", "--model.epochs", 1)
    assert "'Please rank the following fil...rence, with 1 for the best: 1'" in printed


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fits_summary_shortens_the_names_in_a_rule(lightning):
    question = 'How many "other" people, if you don\'t mind us asking, live in your house: '
    rows = pd.DataFrame(np.random.default_rng(0).integers(50, size=(200, 2))).add_prefix(question)
    rows.assign(total=rows.sum(axis=1)).to_csv("survey.csv", index=False)
    printed = lightning("fit", "-c", "density", "--data.path", "survey.csv", "--model.epochs", 1)
    assert 'total = "How many "other" people, if ...sking, live in your house: 0" + "How' in printed
