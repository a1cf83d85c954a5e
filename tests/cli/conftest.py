"""Projects that are fitted once. A test that asks for one gets a copy as its working directory."""

import io
import json
import os
import shutil
from contextlib import chdir, redirect_stdout
from functools import cache
from unittest.mock import patch

import pandas as pd
import pytest

from lightning_rbm.cli import main
from lightning_rbm.tracking.store import Store

QUICK = "--model.epochs=2", "--model.steps_per_epoch=10", "--run.pictures=false"


@pytest.fixture(scope="session")
def fit_once(tmp_path_factory, empty_store, shop_file):
    @cache
    def fit_once(*options):
        folder, printed = tmp_path_factory.mktemp("project"), io.StringIO()
        shutil.copy(empty_store, folder)
        shop = pd.read_csv(shutil.copy(shop_file, folder))
        shop[["spend", "visits"]].to_csv(folder / "money.csv", index=False)
        shop[["age", "region"]].to_csv(folder / "person.csv", index=False)
        shop[["label"]].to_csv(folder / "labels.csv", index=False)
        with chdir(folder), redirect_stdout(printed), patch.dict(os.environ):
            os.environ.pop("MLFLOW_TRACKING_URI", None)
            main(["fit", *options])
        return folder, printed.getvalue()

    return fit_once


@pytest.fixture
def fitted(fit_once, store, tmp_path):
    def fitted(*options):
        """Returns what the fit printed."""
        folder, printed = fit_once(*map(str, options))
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
        Store()  # Points the store at the copied files.
        return printed

    return fitted


@pytest.fixture(scope="session")
def on_shop(shop_views):
    data = "--data.path=shop.csv", "--data.label=label", f"--data.views={json.dumps(shop_views)}"
    return *data, *QUICK, "--registry.name=shop", "--registry.alias=best"


@pytest.fixture(scope="session")
def cluster_options(on_shop):
    return "-c", "cluster", *on_shop, "--model.n_clusters=3", "--seed_everything=7"


@pytest.fixture
def clustering(fitted, cluster_options):
    return fitted(*cluster_options)


@pytest.fixture
def classifier(fitted, on_shop):
    return fitted("-c", "classify", *on_shop)
