"""Reading clusters out of codes."""

import warnings
from typing import Literal

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from lightning_rbm.encoder.readouts import Clusters
from lightning_rbm.evaluation.metrics import silhouette

Method = Literal["kmeans"]


def fit_clusters(
    codes: Tensor, n_clusters: int | Literal["auto"], method: Method, seed: int
) -> Clusters:
    points = codes.double().numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The collapse guard says it better.
        counts = range(2, min(20, len(points)) + 1) if n_clusters == "auto" else [n_clusters]
        fits = [KMeans(count, n_init=10, random_state=seed).fit(points) for count in counts]
    best = max(fits, key=lambda fit: silhouette(points, fit.labels_, seed))
    return Clusters(
        range(best.n_clusters),
        prototypes=torch.from_numpy(best.cluster_centers_).float(),
        owners=torch.arange(best.n_clusters),
        temperature=torch.tensor(float(np.maximum(best.inertia_ / len(points), 1e-12))),
    )
