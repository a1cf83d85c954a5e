import numpy as np
import pandas as pd
import pytest

from lightning_rbm import RBMImputer


def make_loans(n_rows, seed):
    """A long tail, a spike at zero, whole numbers, a curve, a rare category and a tick box."""
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 70, n_rows)
    income = np.exp(rng.normal(10, 0.7, n_rows)).round(2)
    term = rng.choice([36, 60], n_rows)
    return pd.DataFrame(
        {
            "age": age,
            "income": income,
            "amount": (0.3 * income * np.exp(rng.normal(0, 0.1, n_rows))).round(),
            "arrears": np.where(rng.random(n_rows) < 0.8, 0, rng.exponential(500, n_rows).round()),
            "term": term,
            "rate": (((age - 45) / 10) ** 2 + term / 12 + rng.normal(0, 0.2, n_rows)).round(1),
            "job": np.where(
                age > 58, "retired", rng.choice(["clerk", "pilot"], n_rows, p=[0.96, 0.04])
            ),
            "insured": np.where(rng.random(n_rows) < 0.1, "x", None),
        }
    )


@pytest.fixture(scope="session")
def loans():
    return make_loans(1200, seed=0)


@pytest.fixture(scope="session")
def new_loans():
    return make_loans(600, seed=1)


@pytest.fixture(scope="session")
def encoder(loans):
    return RBMImputer(max_epochs=8, random_state=0).fit(loans).encoder_


@pytest.fixture(scope="session")
def untrained(loans):
    idle = {"learning_rate": 0.0, "epochs": 1, "steps_per_epoch": 1}
    return RBMImputer(model_options=idle, random_state=0).fit(loans).encoder_
