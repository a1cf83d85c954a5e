import pytest

from lightning_rbm import McrGRBM


@pytest.fixture(scope="session")
def encoder(fit):
    return fit(McrGRBM(3, epochs=1, seed=0), "sklearn:iris").encoder
