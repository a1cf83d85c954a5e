import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist


@pytest.fixture(scope="session")
def weights():
    """All of a module's parameters, as one vector."""
    return lambda module: torch.cat([p.detach().flatten() for p in module.parameters()])


# A read-out finds easy groups even in the codes of an untrained network, so a good score does not
# show that training worked. The next two fixtures do.


@pytest.fixture(scope="session")
def separation():
    """The smallest distance between two groups' mean codes: below 0.4 for an untrained MCAE."""

    def separation(codes, groups):
        groups = np.asarray(groups)
        return pdist([codes[groups == group].mean(0) for group in np.unique(groups)]).min()

    return separation


@pytest.fixture(scope="session")
def movement():
    """The least that training has moved any layer's weights, relative to their first norm."""

    def movement(model):
        trained, start = dict(model.encoder.named_parameters()), model.build_encoder()
        layers = [(n, old) for n, old in start.named_parameters() if n.endswith(".weight")]
        return min((trained[name] - old).norm() / old.norm() for name, old in layers)

    return movement
