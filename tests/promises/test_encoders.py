import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
import record
import torch
from recordings import assert_as_recorded, assert_same, printed_frame, recording_of, stored

import lightning_rbm

# The new rows have these on purpose.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Column .* has categories that the model has not learnt",
    "ignore:Columns that were constant in training have other values",
)


def assert_gaps_filled_as_recorded(imputed, rows, recorded):
    """Release 0.1 also overwrote known cells and dropped columns, which was a fault."""
    assert list(imputed) == list(rows)
    for name, cells in rows.items():
        expected = pd.Series(
            np.where(cells.notna(), cells.astype(object), recorded.get(name, cells)), dtype=object
        )
        if name in recorded and pd.api.types.is_numeric_dtype(cells):
            np.testing.assert_allclose(imputed[name], expected.astype(float), atol=1e-4, rtol=1e-4)
        else:
            found = imputed[name].to_numpy(object, na_value="").tolist()
            assert found == expected.to_numpy(object, na_value="").tolist()


def assert_outputs_as_recorded(encoder, path):
    expected = recording_of(path)
    rows = record.read_table(expected["table"])
    calls = record.encoder_calls(encoder, rows)
    skip = []
    if path.parent.name == "release_0.1" and isinstance(rows, pd.DataFrame):
        columns = {name: next(iter(cells.values())) for name, cells in expected["impute"]["frame"]}
        assert_gaps_filled_as_recorded(encoder.impute(rows), rows, pd.DataFrame(columns))
        skip = ["impute"]
    members = [member for member in expected if member not in ("table", "onnx", *skip)]
    assert_same(
        {member: record.result_of(calls[member]) for member in members},
        {member: expected[member] for member in members},
    )


@stored("*/encoder.json")
def test_every_method_returns_what_it_did_also_after_saving_again(path, tmp_path):
    encoder = lightning_rbm.load(path)
    assert_outputs_as_recorded(encoder, path)
    encoder.save(tmp_path)
    again = lightning_rbm.load(tmp_path)
    assert again.describe() == encoder.describe()
    tensors = [one.state_dict() | one.reference_tensors() for one in (again, encoder)]
    torch.testing.assert_close(*tensors, atol=0, rtol=0, equal_nan=True)


@pytest.mark.system
@stored("*/encoder.json", only=lambda path: recording_of(path)["onnx"])
def test_a_stored_encoder_exports_the_onnx_graph_that_it_did(path):
    expected = recording_of(path)
    outputs = record.onnx_outputs(path, record.read_table(expected["table"]))
    assert_same({name: record.as_json(value) for name, value in outputs.items()}, expected["onnx"])


@stored("run/model")
def test_a_registered_model_serves_what_it_did(path, tmp_path):
    rows, expected = record.TABLES / "new_shop.csv", path.parent / "served.csv"
    # The model's entry point runs on the installed package, as it does once that is imported.
    model = shutil.copytree(path, tmp_path / "model")
    (model / "code").mkdir()
    served = mlflow.pyfunc.load_model(str(model))
    assert_as_recorded(served.predict(pd.read_csv(rows)), expected)
    with pytest.raises(mlflow.MlflowException, match="spend") as refusal:
        served.predict(pd.read_csv(rows).drop(columns="spend"))
    assert refusal.value.error_code == "BAD_REQUEST"

    assert_as_recorded(lightning_rbm.load(model).encode(pd.read_csv(rows)), expected)
    assert_as_recorded(printed_frame(record.command("encode", model, rows)), expected)
