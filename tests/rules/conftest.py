import warnings

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import DataWarning, RBMDataModule, RBMImputer
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.rules.sample import Sample
from lightning_rbm.schema.rules.search import fit_rules


def make_loans(n_rows=700, seed=0):
    rng = np.random.default_rng(seed)
    amount, sub_grade = 25.0 * rng.integers(40, 1600, n_rows), rng.integers(20, size=n_rows)
    status = rng.choice(["current", "paid", "late"], n_rows, p=[0.65, 0.25, 0.1])
    principal = np.where(status == "paid", amount, (amount * rng.beta(2, 6, n_rows)).round(2))
    interest = rng.lognormal(7, 0.7, n_rows).round(2)
    fees = np.where(rng.random(n_rows) < 0.04, rng.uniform(15, 60, n_rows).round(2), 0)
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D")
    term, is_joint = rng.integers(30, 400, n_rows), rng.random(n_rows) < 0.25
    age = rng.integers(18, 80, n_rows)
    return pd.DataFrame(
        {
            "amount": amount,
            "status": status,
            "principal": principal,
            "interest": interest,
            "fees": fees,
            "total": (principal + interest + fees).round(2),
            "balance": (amount - principal).round(2),
            "sub_grade": [f"{'ABCDE'[n // 4]}{n % 4}" for n in sub_grade],
            "grade": np.array([*"ABCDE"])[sub_grade // 4],
            "opened": opened,
            "last_paid": opened + pd.to_timedelta(rng.geometric(0.02, n_rows) - 1, "D"),
            "term": term,
            "due": opened + pd.to_timedelta(term, "D"),
            "kind": np.where(is_joint, "joint", "single"),
            "joint_income": np.where(is_joint, rng.lognormal(11, 0.4, n_rows).round(), np.nan),
            "age": age,
            "generation": np.array(["young", "adult", "mature", "senior"])[
                np.digitize(age, [30, 45, 65])
            ],
        }
    )


@pytest.fixture(scope="session")
def dates():
    return ["opened", "last_paid", "due"]


@pytest.fixture(scope="session")
def loans():
    return make_loans()


@pytest.fixture(scope="session")
def new_loans():
    return make_loans(300, 1)


@pytest.fixture(scope="session")
def encoder(loans, dates):
    options = {"dates": dates}
    return RBMImputer(max_epochs=6, data_options=options, random_state=0).fit(loans).encoder_


@pytest.fixture(scope="session")
def found():
    """Returns the words of a table's rules, without training a model."""

    def found(rows, rules=True, people=None, **options):
        data = RBMDataModule(rows, **options)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            schema = fit_schema(data.source, data.columns, np.arange(len(rows)), "auto")
            (features,) = schema.encode(data.source.table, np.inf).values()
        sample = Sample(schema, features, people)
        fitted = fit_rules(sample, rules, len(schema.features))
        return [rule.describe(sample.wording) for rule in fitted.rules]

    return found
