"""What a Databricks workspace does otherwise, imitated on an SQLite store."""

from unittest.mock import Mock

import mlflow
import pandas as pd
import pytest
from mlflow import MlflowClient, MlflowException
from mlflow.protos.databricks_pb2 import ALREADY_EXISTS

from lightning_rbm import InputError, McrGRBM, register
from lightning_rbm.tracking import databricks
from lightning_rbm.tracking.run_state import create_run


def test_unity_catalog_takes_a_second_version_with_its_inputs(
    store, fit, shop_with_ids, monkeypatch
):
    shop = shop_with_ids.drop(columns="label")
    encoder = fit(McrGRBM(3, epochs=1, seed=0), shop, id="customer_id").encoder
    store.client.create_registered_model("main.sales.segments")
    exists = Mock(side_effect=MlflowException("It exists.", ALREADY_EXISTS))
    with monkeypatch.context() as catalog:
        catalog.setattr(MlflowClient, "create_registered_model", exists)
        catalog.setattr(databricks, "mlflow", Mock(get_registry_uri=lambda: "databricks-uc"))
        uri = register(encoder, "main.sales.segments")
    with store.as_default():
        served = mlflow.pyfunc.load_model(uri)
    assert served.metadata.get_input_schema().input_names() == list(shop)
    for rows in (shop.iloc[:, ::-1], shop.assign(spend=shop["spend"].round().astype(int))):
        pd.testing.assert_frame_equal(served.predict(rows), encoder.encode(rows))


def test_an_experiment_goes_in_the_users_own_folder(store, monkeypatch):
    workspace = Mock()
    workspace.return_value.current_user.me.return_value.user_name = "ann@example.com"
    monkeypatch.setattr("databricks.sdk.WorkspaceClient", workspace)
    monkeypatch.setattr(store, "uri", "databricks://work")
    for given, path in ((None, "/Users/ann@example.com/lightning_rbm"), ("/Team/a", "/Team/a")):
        assert store.client.get_experiment(store.experiment_id(given)).name == path
    workspace.assert_called_once_with(profile="work")
    workspace.side_effect = ValueError("no credentials")
    with pytest.raises(InputError, match="such as /Users/YOUR_NAME/sales"):
        store.experiment_id("sales")


def test_runs_are_counted_on_every_page(store, monkeypatch):
    search = MlflowClient.search_runs

    def two_at_a_time(self, experiment_ids, filter_string, run_view_type, max_results, *a, **k):
        return search(self, experiment_ids, filter_string, run_view_type, 2, *a, **k)

    monkeypatch.setattr(MlflowClient, "search_runs", two_at_a_time)
    runs = [create_run(store, store.experiment_id(), "fit", {}) for _ in range(5)]
    assert store.client.get_run(runs[-1]).info.run_name == "fit #5"
