# TRANSITIONAL
# type: ignore
import torch

from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.clusters import MAX_CLUSTERS, Clusters, Method  # noqa: F401


def fit_clusters(codes, columns, n_clusters, method, seed, islands=None):
    activations = Activations.from_codes(torch.from_numpy(codes))
    clusters = Clusters.fit(
        activations, n_clusters, method=method, inputs=columns, components=islands, seed=seed
    )
    return clusters, clusters.count_scores
