import gc
import logging
import os
import re
import shutil
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.fabric.utilities import registry
from threadpoolctl import threadpool_limits

from lightning_rbm import DataWarning, RBMDataModule
from lightning_rbm.cli import main
from lightning_rbm.tracking.store import Store

# The models here are so small that a second thread only gets in the way, and a process that has
# started OpenMP's threads cannot safely fork. The variable is for the processes that tests start.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)
# Each new Trainer searches all installed packages for callbacks, which takes as long as a tiny fit.
registry.entry_points = cache(registry.entry_points)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would search all the libraries' objects.


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def make_shop(n_rows=150, seed=0):
    """Three kinds of customer, in a table with all that a real one has, ids included."""
    rng = np.random.default_rng(seed)
    kind = np.arange(n_rows) % 3
    frame = pd.DataFrame(
        {
            "customer_id": rng.permutation(n_rows) + 1000,
            "spend": (100 * kind + rng.normal(300, 10, n_rows)).round(2),
            "visits": (np.array([2, 9, 5])[kind] + rng.normal(0, 0.4, n_rows)).round(1),
            "age": (np.array([60, 40, 20])[kind] + rng.normal(0, 3, n_rows)).round(),
            "member": (kind == 1).astype(int),
            "region": np.array(["North", "South", "Île"])[kind],
            "country": 1,
            "label": np.array(["thrifty", "loyal", "young"])[kind],
        }
    )
    frame.loc[[4, 11], "age"] = np.nan
    frame.loc[7, "region"] = None
    return frame


@pytest.fixture
def shop_with_ids():
    """A fit that does not name `customer_id` as the id warns that it is left out."""
    return make_shop()


@pytest.fixture
def shop(shop_with_ids):
    """A table that gives no warning."""
    return shop_with_ids.drop(columns="customer_id")


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "shop.csv"
    make_shop().drop(columns="customer_id").to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def shop_views():
    return {"money": "spend..visits", "person": ["age", "member", "region", "country"]}


@pytest.fixture(scope="session")
def trainer():
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return lambda **options: Trainer(
        **{"accelerator": "cpu"} | dict.fromkeys(quiet, False) | options
    )


@pytest.fixture(scope="session")
def fit(trainer):
    def fit(model, rows, **data):
        trainer().fit(model, RBMDataModule(rows, **data))
        return model

    return fit


@pytest.fixture
def notices(caplog):
    caplog.set_level(logging.INFO, "lightning_rbm")
    return caplog


@pytest.fixture
def warned():
    """Returns the text of the data warnings since it was last called."""

    def warned():
        messages = [str(w.message) for w in caught if w.category is DataWarning]
        caught.clear()
        return "\n".join(messages)

    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        yield warned


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    Store(f"sqlite:///{path}")
    return path


@pytest.fixture
def store(empty_store, tmp_path, monkeypatch):
    """A real SQLite store in a new working directory. Copying one is quicker than making one."""
    shutil.copy(empty_store, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return Store()


@pytest.fixture
def lightning(store, capsys):
    """Run the command in this process, and return what it printed."""

    def lightning(*args):
        capsys.readouterr()
        main([str(arg) for arg in args])
        return capsys.readouterr().out

    return lightning


@pytest.fixture
def refused(lightning, capsys):
    """Run a command that must fail, and return its message."""

    def refused(*args):
        with pytest.raises(SystemExit) as stop:
            lightning(*args)
        assert stop.value.code not in (0, None)
        printed = capsys.readouterr().err
        assert "Traceback" not in printed
        starts = list(re.finditer("^Error: ", printed, re.MULTILINE))
        assert len(starts) == 1
        return printed[starts[0].start() :]

    return refused
