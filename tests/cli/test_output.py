"""What --output may replace, and what the user is told when it cannot be written."""

import io
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from lightning_rbm import load

SUFFIXES = ["csv", "csv.gz", "jsonl", "xlsx", "parquet", "feather"]
CLASSES = {"thrifty": "节俭", "loyal": "верный", "young": "jeune é"}
FIT = "fit", "-c", "classify", "--data.path=rows.csv", "--data.label=类", "--model.epochs=1"

needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture
def rows(store, shop):
    shop["类"] = shop.pop("label").map(CLASSES)
    shop.rename(columns={"spend": "花费"}).to_csv("rows.csv", index=False)


@pytest.fixture
def model(rows, lightning):
    lightning(*FIT, "--registry.name=m", "--run.pictures=false")
    load("models:/m/1").save("saved")


@contextmanager
def files_of_at_most(size):
    """Python ignores the signal, so a longer write fails as it would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_output_takes_the_place_of_a_file_of_the_model(model, refused, lightning):
    (registered,) = (file.parent for file in Path("mlartifacts").rglob("MLmodel"))
    files = [Path("mlflow.db"), *Path("saved").iterdir(), *Path("checkpoints").glob("*/*")]
    files += filter(Path.is_file, registered.rglob("*"))
    assert len(files) >= 11
    for index, file in enumerate(files):
        before = file.read_bytes()
        (link := Path(f"link{index}.csv")).symlink_to(file)
        for output in (file, link):
            assert "overwrite" in refused("encode", "models:/m/1", "rows.csv", "-o", output)
            assert "overwrite" in refused("export", "saved", "-o", output)
        assert "overwrite" in refused("predict", "--ckpt_path=last", "-o", link)
        assert file.read_bytes() == before
    for folder in ("saved", "saved", registered, registered):
        lightning("encode", folder, "rows.csv", "-o", Path(folder, "codes.csv"))


def test_an_unknown_suffix_is_refused_before_any_work(refused):
    assert "--output: codes.xls does not end" in refused("encode", "no", "no", "-o", "codes.xls")


def test_a_console_that_lacks_a_character(rows, lightning, monkeypatch):
    def printed(*args):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
            lightning(*args)
        return console.buffer.getvalue()

    assert rb"'\u82b1\u8d39'" in printed(*FIT, "--run.pictures=false")
    for output in ((), ("--output=/dev/stdout",)):
        result = pd.read_csv(io.BytesIO(printed("predict", "--ckpt_path=last", *output)))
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
        assert message == f"Error: [Errno 28] No space left on device: '{output}'\n"


@needs_full_device
def test_a_full_standard_output_is_one_error():
    command = [sys.executable, "-m", "lightning_rbm", "recipes"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=buffered)
    assert done.stderr == "Error: [Errno 28] No space left on device: 'standard output'\n"
    assert done.returncode == 1


def test_a_damaged_registered_model_is_named_by_its_uri(model, refused):
    (weights,) = Path("mlartifacts").rglob("weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:100])
    assert "The encoder in models:/m/1 is cut short" in refused("encode", "models:/m/1", "rows.csv")
    weights.unlink()
    assert "Error: models:/m/1 is not a saved" in refused("encode", "models:/m/1", "rows.csv")
