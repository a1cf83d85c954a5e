import mlflow
import numpy as np
import pandas as pd
import pytest

import lightning_rbm
from lightning_rbm import InputError, RBMImputer


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "amount": rng.uniform(100, 200, 200),
            "age": np.where(rng.random(200) < 0.1, np.nan, rng.normal(40, 5, 200)),
            "fee": 4.1,
            "term": rng.choice([36, 60], 200),
            "channel": rng.choice(["web", "shop"], 200),
            "rating": rng.choice(["Disagree", "Neutral", "Agree"], 200),
            "uses": rng.choice(["bus;car", "car;train", "bus", "train", "car"], 200),
        }
    )


@pytest.fixture(scope="module")
def encoder(rows):
    return RBMImputer(max_epochs=1, random_state=0).fit(rows).encoder_


UNKNOWN = "has a value that the model has not learnt"


@pytest.mark.filterwarnings("ignore::lightning_rbm.DataWarning")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"amount": 230, "age": None, "channel": "WEB "}, ""),
        ({"amount": 9000}, "amount is far above the training range"),
        ({"fee": 4}, "fee is far below the training range"),
        ({"amount": None}, "amount is missing, which it never was in training"),
        ({"term": 48}, f"term {UNKNOWN}"),
        ({"channel": "pigeon"}, f"channel {UNKNOWN}"),
        ({"rating": "Meh", "uses": "bus;horse"}, f"rating {UNKNOWN}; uses {UNKNOWN}"),
    ],
)
def test_only_the_odd_row_has_problems(encoder, rows, cells, expected):
    records = rows.to_dict("records")
    records[7] |= cells
    found = encoder.encode(records, problems=True)["problems"]
    assert found.tolist() == [expected if row == 7 else "" for row in range(200)]


def test_an_unreadable_cell_is_still_an_error_that_names_it(encoder, rows):
    with pytest.raises(InputError, match=r"'amount' should hold numbers, but row .* has 'lots'"):
        encoder.encode(rows[:2].assign(amount=[150, "lots"]), problems=True)


def test_a_served_model_and_the_command_give_them(encoder, rows, store, lightning):
    odd = rows[:2].assign(channel=["web", "pigeon"])
    with store.as_default():
        model = mlflow.pyfunc.load_model(lightning_rbm.register(encoder, "m"))
    with pytest.warns(UserWarning, match="has not learnt"):
        served = model.predict(odd, params={"problems": True, "method": "outliers"})
    assert served["problems"].tolist() == ["", f"channel {UNKNOWN}"]
    rows.assign(amount=[*rows["amount"][:-1], -5]).to_csv("odd.csv", index=False)
    assert lightning("encode", "models:/m/1", "odd.csv", "--problems").count("far below") == 1
