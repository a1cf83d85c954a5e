import json
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def artifacts(lightning, store):
    def artifacts(rows, *args):
        rows.to_csv("rows.csv", index=False)
        lightning("fit", "--data.path=rows.csv", "--model.epochs=1", *args)
        (run,) = store.client.search_runs([store.experiment_id()])
        folder = Path(store.client.download_artifacts(run.info.run_id, ""))
        return run, {path.name: path for path in folder.iterdir() if path.is_file()}

    return artifacts


def test_a_clustering_explains_itself(artifacts, shop, store):
    run, files = artifacts(
        shop.rename(columns={"spend": r"<b>$\spend$"}), "-c", "cluster", "--data.label=label"
    )
    pictures = {"cluster_count", "cluster_profiles", "code_map", "confusion", "weights"}
    assert set(files) == {
        "config.yaml",
        "cluster_profiles.md",
        *(f"{name}.png" for name in pictures),
    }
    assert "&lt;b>" in files["cluster_profiles.md"].read_text()
    curve = store.client.get_metric_history(run.info.run_id, "quality_by_cluster_count")
    assert max(curve, key=lambda point: point.value).step == run.data.metrics["clusters"] == 3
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
        "view_agreement.png",
        "weights.png",
    }


def test_a_collapse_is_tagged(artifacts):
    run, _ = artifacts(
        pd.DataFrame({"a": [1.5] * 9, "b": "x"}), "-c", "cluster", "--model.n_clusters=3"
    )
    assert "fewer clusters were found" in run.data.tags["collapse"]
