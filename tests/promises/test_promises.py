import io
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import lightning_rbm
from lightning_rbm.encoder.storage import FORMAT

HERE = Path(__file__).parent
FORMATS = [HERE / f"format_{version}" for version in range(1, FORMAT + 1)]
RECIPES = ["cluster", "classify", "mcae-paper", "mcrrbm", "mcrgrbm", "pcrbm-paper"]


def assert_as_recorded(frame, recorded):
    expected = pd.read_csv(recorded)[list(frame)]
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, atol=1e-4, rtol=1e-4)


def test_no_public_name_is_lost_and_every_new_one_is_listed():
    listed = set((HERE / "public_names.txt").read_text().splitlines())
    assert runpy.run_path(str(HERE / "record.py"))["public_names"]() == listed


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_stored_encoder_and_its_recipe_still_work(folder, recipe, lightning):
    encoder, rows = lightning_rbm.load(folder / recipe), pd.read_csv(folder / "rows.csv")
    assert_as_recorded(encoder.encode(rows).join(encoder.impute(rows)), folder / f"{recipe}.csv")
    with pytest.raises(SystemExit, match="0"):
        lightning("fit", "--config", folder / f"{recipe}.yaml", "--print_config")


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_checkpoint_predicts_and_resumes(folder, lightning, store):
    shutil.copy(folder / "rows.csv", ".")
    checkpoint = ("--ckpt_path", folder / "cluster.ckpt")
    assert_as_recorded(
        pd.read_csv(io.StringIO(lightning("predict", *checkpoint))), folder / "cluster.csv"
    )
    assert "models:/m/1" in lightning("fit", *checkpoint)
