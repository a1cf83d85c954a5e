import pytest

from lightning_rbm import MCAEClusterer


@pytest.fixture(scope="session")
def clusterer():
    def clusterer(n_clusters, **options):
        options = {"max_epochs": 3, "model_options": {"density_epochs": 0}} | options
        return MCAEClusterer(n_clusters, random_state=0, **options)

    return clusterer
