import numpy as np
import pandas as pd
import pytest

from lightning_rbm import MCAEClusterer

# Each kind of borrower's income and debt, and whether it owns or rents.
KINDS = {
    "low": (20, 5, "RENT"),
    "middle": (50, 20, "MORTGAGE"),
    "high": (120, 8, "OWN"),
    "indebted": (50, 70, "RENT"),
}


@pytest.fixture(scope="session")
def loans():
    def loans(seed, **sizes):
        """Returns the table and each row's kind."""
        rng, sizes = np.random.default_rng(seed), sizes or {"low": 300, "middle": 200, "high": 100}
        kinds = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
        income, debt, home = map(np.array, zip(*map(KINDS.get, kinds), strict=True))
        n = len(kinds)
        table = {
            "loan_id": [f"L{number}" for number in range(n)],
            "income": income + rng.normal(0, 3, n),
            "debt": debt + rng.normal(0, 1.5, n),
            "home": home,
            "term": rng.choice([36, 60], n),
            "noise": rng.normal(size=n),
            "country": 1,
        }
        return pd.DataFrame(table), kinds

    return loans


@pytest.fixture(scope="session")
def segment():
    def segment(rows, n_clusters=3, data=None, **options):
        short = {"steps_per_epoch": 15}
        options = {"max_epochs": 1, "model_options": short, "random_state": 0} | options
        return MCAEClusterer(n_clusters, data_options=data or {"id": "loan_id"}, **options).fit(
            rows
        )

    return segment


@pytest.fixture(scope="session")
def segments(loans, segment):
    """An encoder whose clusters 0, 1 and 2 are the low, middle and high incomes."""
    return segment(loans(0)[0], max_epochs=3, model_options=None).encoder_


@pytest.fixture(scope="session")
def old_encoder(request):
    return request.config.rootpath / "tests/promises/release_0.1/cluster"


@pytest.fixture(scope="session")
def old_table(request):
    """The file that `old_encoder` was fitted on."""
    return request.config.rootpath / "tests/promises/tables/rows.csv"
