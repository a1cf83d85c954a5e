import pytest

from lightning_rbm import MCAEClusterer


@pytest.fixture(scope="session")
def clusterer():
    def clusterer(n_clusters, **options):
        short = {"max_epochs": 1, "model_options": {"steps_per_epoch": 15}}
        return MCAEClusterer(n_clusters, random_state=0, **short | options)

    return clusterer
