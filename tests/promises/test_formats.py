import copy
import json
import shutil
from pathlib import Path

import pytest
import torch
from record import HERE
from recordings import stored

import lightning_rbm
from lightning_rbm import InputError, __version__
from lightning_rbm.storage import checkpoints, encoders
from lightning_rbm.storage.migrations import KEY
from lightning_rbm.storage.recipes import read_config


def test_each_file_of_a_fit_says_which_release_wrote_it(lightning, shop_file):
    short = "--model.epochs=1", "--model.members=1", "--data.ignore=label"
    lightning("fit", "--config=density", f"--data.path={shop_file}", *short)
    encoder, checkpoint, recipe = (
        next(Path().rglob(name)) for name in ("encoder.json", "last.ckpt", "config.yaml")
    )
    assert json.loads(encoder.read_text())["release"] == __version__
    assert torch.load(checkpoint)[KEY]["release"] == __version__
    first_line, rest = recipe.read_text().split("\n", 1)
    assert first_line == f"# Written by lightning-rbm {__version__}, in recipe format 2."
    assert read_config(str(recipe))["model"]["init_args"]["members"] == 1

    recipe.write_text(f"# Written by lightning-rbm 9.1.0, in recipe format 3.\n{rest}")
    with pytest.raises(InputError, match=r"has format 3.*Upgrade lightning-rbm to 9\.1\.0"):
        read_config(str(recipe))


def test_every_format_with_a_migration_has_recordings():
    of_encoders = {json.loads(p.read_text())["format"] for p in HERE.glob("*/*/encoder.json")}
    of_checkpoints = {torch.load(path)[KEY]["format"] for path in HERE.glob("*/*.ckpt")}
    assert of_encoders - {encoders.FORMAT.version} == set(encoders.FORMAT.migrations)
    assert of_checkpoints - {checkpoints.FORMAT.version} == set(checkpoints.FORMAT.migrations)


def test_a_format_that_was_never_released_is_refused(tmp_path):
    folder = shutil.copytree(HERE / "release_0.5/cluster", tmp_path / "encoder")
    (folder / "encoder.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="format 3, which was never released"):
        lightning_rbm.load(folder)


@stored("midway-cluster.ckpt")
def test_a_migration_leaves_its_argument_alone_and_is_needed_only_once(path):
    original = torch.load(path)
    before = copy.deepcopy(original)
    once = checkpoints.migrated(original)
    assert repr(original) == repr(before) != repr(once)
    assert repr(checkpoints.migrated(once)) == repr(once)
