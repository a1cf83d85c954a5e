import json
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def artifacts(lightning, store):
    def artifacts(rows, *args):
        rows.to_csv("rows.csv", index=False)
        lightning(
            "fit", "--data.path=rows.csv", "--model.epochs=1", "--model.steps_per_epoch=20", *args
        )
        (run,) = store.client.search_runs([store.experiment_id()])
        folder = Path(store.client.download_artifacts(run.info.run_id, ""))
        return run, {path.name: path for path in folder.iterdir() if path.is_file()}

    return artifacts


def test_a_clustering_explains_itself(artifacts, shop):
    run, files = artifacts(
        shop.rename(columns={"spend": r"<b>$\spend$"}), "-c", "cluster", "--data.label=label"
    )
    pictures = {"cluster_count", "cluster_profiles", "code_map", "confusion", "weights"}
    assert set(files) == {
        "config.yaml",
        "cluster_count.csv",
        "cluster_profiles.md",
        "members.csv",
        "report.html",
        *(f"{name}.png" for name in pictures),
    }
    assert "&lt;b>" in files["cluster_profiles.md"].read_text()
    curve = pd.read_csv(files["cluster_count.csv"], index_col="clusters")["score"]
    assert curve.idxmax() == run.data.metrics["clusters"] == 3
    assert "quality_by_cluster_count" not in run.data.metrics
    members = pd.read_csv(files["members.csv"])
    assert members["row"].tolist() == list(range(1, 151))
    assert members.groupby(shop["label"])["cluster"].nunique().tolist() == [1, 1, 1]
    assert "collapse" not in run.data.tags


def test_a_classifier_shows_its_mistakes_and_its_views(artifacts, shop, shop_views):
    shop.loc[0, "label"] = None
    _, files = artifacts(
        shop, "-c", "classify", "--data.label=label", "--data.views", json.dumps(shop_views)
    )
    assert set(files) == {
        "config.yaml",
        "calibration.png",
        "code_map.png",
        "confusion.png",
        "report.html",
        "view_agreement.png",
        "weights.png",
    }


@pytest.mark.filterwarnings("default::lightning_rbm.CollapseWarning")
def test_a_collapse_is_tagged(artifacts):
    rows = pd.DataFrame({"a": [1.5] * 9, "b": "x"})
    run, _ = artifacts(rows, "-c", "cluster", "--model.n_clusters=3", "--run.pictures=false")
    assert "fewer clusters were found" in run.data.tags["collapse"]
