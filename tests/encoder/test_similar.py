import io

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from scipy.spatial.distance import cdist

import lightning_rbm
from lightning_rbm import InputError, MCAEClusterer

KINDS = np.arange(90) % 3
ROWS = pd.DataFrame(np.random.default_rng(0).normal(6 * np.eye(3)[KINDS])).add_prefix("x")
ROWS.insert(0, "key", [f"{number:04}" for number in range(90)])


@pytest.fixture(scope="module")
def encoder():
    model = MCAEClusterer(3, max_epochs=2, data_options={"id": "key"}, random_state=0)
    return model.fit(ROWS).encoder_


def test_the_nearest_codes_come_first(encoder):
    found = encoder.similar(ROWS[:5], ROWS[5:], n=4)
    distances = cdist(encoder.transform(ROWS[:5]), encoder.transform(ROWS[5:]))
    assert found["row"].tolist() == ROWS["key"][:5].repeat(4).tolist()
    assert found["rank"].tolist() == [1, 2, 3, 4] * 5
    assert found["similar"].tolist() == ROWS["key"][5 + distances.argsort()[:, :4].ravel()].tolist()
    np.testing.assert_allclose(found["distance"], np.sort(distances)[:, :4].ravel(), atol=1e-6)
    assert (found["row"].astype(int) % 3 == found["similar"].astype(int) % 3).all()


def test_without_ids_a_row_is_called_by_its_index_or_position(encoder):
    rows = ROWS.drop(columns="key")
    assert encoder.similar(rows[7:8], rows[5:], n=1).iloc[0].tolist() == pytest.approx(
        [7, 1, 7, 0], abs=1e-5
    )
    array = rows.to_numpy()
    assert encoder.similar(array[7:8], array[5:], n=1).iloc[0].tolist() == pytest.approx(
        [0, 1, 2, 0], abs=1e-5
    )


def test_a_row_is_not_similar_to_itself_among_the_others(encoder):
    found = encoder.similar(ROWS[:4])
    assert len(found) == 4 * 3
    assert (found["row"] != found["similar"]).all()
    assert encoder.similar(ROWS[:1]).empty


@pytest.mark.parametrize("n", [0, 2.5])
def test_a_bad_count_is_refused(encoder, n):
    with pytest.raises(InputError, match="`n` must be"):
        encoder.similar(ROWS, ROWS, n)


def test_the_command(encoder, lightning, refused):
    encoder.save("model")
    ROWS[:5].to_csv("new.csv", index=False)
    ROWS[5:].to_csv("all.csv", index=False, sep=";", decimal=",")
    printed = lightning("similar", "model", "new.csv", "--among", "all.csv", "-n", 3)
    found = pd.read_csv(io.StringIO(printed), dtype={"row": str, "similar": str})
    expected = encoder.similar(ROWS[:5], ROWS[5:], 3)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)
    assert "all.csv" in refused("similar", "model", "new.csv", "--among=all.csv", "-o", "all.csv")

    ROWS[:2].drop(columns="key").to_csv("bare.csv", index=False)
    lines = lightning("similar", "model", "bare.csv").splitlines()
    assert [line.split(",")[:3] for line in lines[1:]] == [["1", "1", "2"], ["2", "1", "1"]]


def test_the_pyfunc(encoder, store):
    model = mlflow.pyfunc.load_model(lightning_rbm.register(encoder, "m"))
    found = model.predict(ROWS, params={"method": "similar", "queries": 5, "n": 3})
    pd.testing.assert_frame_equal(found, encoder.similar(ROWS[:5], ROWS[5:], 3))
    found = model.predict(ROWS, params={"method": "similar"})
    pd.testing.assert_frame_equal(found, encoder.similar(ROWS))
    with pytest.raises(MlflowException, match="rows to search must follow"):
        model.predict(ROWS, params={"method": "similar", "queries": 90})
