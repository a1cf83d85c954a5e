from pathlib import Path

import pytest

CASES = {
    "missing file": (["--data.path", "nowhere.csv"], "no file nowhere.csv"),
    "missing label": (["--data.label", "lable"], "no column 'lable'. Did you mean 'label'?"),
    "missing column": (["--data.views", "{a: spent}"], "no column 'spent'"),
    "overlapping views": (["--data.views", "{a: 1..3, b: 3..6}"], "'a' and 'b' overlap in 'age'"),
    "empty view": (["--data.views", "{a: 'z*'}"], "'z*' matches no column"),
    "too many clusters": (["--model.n_clusters", "151"], "151, but there are only 150 rows"),
    "not binary": (["-c", "mcrrbm", "--data.scaling", "none"], "'spend' runs from"),
    "no label": (["-c", "classify"], "--data.label"),
    "one class": (["-c", "classify", "--data.label", "country"], "two classes or more"),
    "a measurement": (["-c", "classify", "--data.label", "spend"], "like a measurement"),
    "no list": (["--model.hidden_sizes", "64,16"], "cannot be '64,16'. It takes a list"),
    "no prefix": (["--n_clusters", "3"], "no option --n_clusters. Most start with --model."),
    "no path": (["--data", "mlflow.csv"], "--data.path"),
    "unknown recipe": (["-c", "clusters"], "Did you mean 'cluster'?"),
    "unknown option": (["--model.clusters", "3"], "no option --model.clusters"),
    "wrong type": (["--model.epochs", "many"], "--model.epochs cannot be 'many'. It takes a whole"),
    "wrong value": (["--model.epochs", "0"], "--model.epochs must be 1 or more"),
    "wrong fraction": (["--data.test_fraction", "1.5"], "--data.test_fraction"),
    "wrong trainer": (["--trainer.accelerator", "abacus"], "abacus"),
    "reserved alias": (["--registry.alias", "latest"], "--registry.alias cannot be 'latest'"),
    "no checkpoint": (["--ckpt_path", "none.ckpt"], "no checkpoint none.ckpt"),
    "not a checkpoint": (["--ckpt_path", "mlflow.db"], "mlflow.db is cut short"),
}


@pytest.fixture
def refused_fit(refused, shop_file, store):
    def refused_fit(*args):
        data = "--data.path", shop_file, "--data.ignore=label"
        message = refused("fit", "-c", "cluster", *data, "--registry.name=m", *args)
        assert not store.client.search_registered_models()
        return message

    return refused_fit


def statuses(store):
    return [
        run.info.status for run in store.client.search_runs([store.experiment_id("lightning_rbm")])
    ]


@pytest.mark.parametrize(("args", "cause"), CASES.values(), ids=CASES)
def test_a_mistake_is_named_before_any_run_is_opened(refused_fit, store, args, cause):
    message = refused_fit(*args)
    assert cause in message
    assert len(message.splitlines()) == 1
    assert statuses(store) == []


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=cost"], "block_loss"),
        (["-c", "mcae-paper", "--trainer.max_epochs=2"], "1 of 3 layers trained"),
    ],
)
def test_a_fit_that_gives_no_model_fails_its_run(refused_fit, store, args, cause):
    assert cause in refused_fit(*args)
    assert statuses(store) == ["FAILED"]


def test_the_other_commands_say_what_they_lack(refused, shop_file):
    assert "--config cluster" in refused("fit", "--data.path", shop_file)
    assert "--data.path" in refused("fit", "--config", "cluster")
    assert "--ckpt_path" in refused("test", "--config", "cluster")
    assert "models:/nothing/1" in refused("encode", "models:/nothing/1", shop_file)
    assert "a version or an alias" in refused("encode", "models:/m", shop_file)
    assert "is a checkpoint" in refused("encode", "last.ckpt", shop_file)
    assert "overwrite" in refused("encode", "models:/m/1", shop_file, "--output", shop_file)


def test_reading_creates_no_store(refused, shop_file, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "no MLflow store" in refused("encode", "models:/m/1", shop_file)
    assert "lightning fit" in refused("ui")
    assert not list(Path().iterdir())
