"""Clusterers that `lightning compare` does not have built in."""

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans

from lightning_rbm import Activations
from lightning_rbm.readouts.clusters import Clusters


class _Clusterer(BaseEstimator):
    def __init__(self, n_clusters: int = 2, random_state: int = 0) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state


class UmapKMeans(_Clusterer):
    """UMAP as its manual advises for clustering: several dimensions, and `min_dist=0`."""

    def fit_predict(self, rows: np.ndarray) -> np.ndarray:
        from umap import UMAP

        reducer = UMAP(
            n_components=min(10, rows.shape[1]), min_dist=0, random_state=self.random_state
        )
        means = KMeans(self.n_clusters, n_init=10, random_state=self.random_state)
        return means.fit_predict(reducer.fit_transform(rows))


class GraphReadout(_Clusterer):
    """The default read-out, on the scaled columns in place of codes."""

    def fit_predict(self, rows: np.ndarray) -> np.ndarray:
        codes = torch.from_numpy(rows).float()
        readout = Clusters.fit(
            Activations.from_codes(codes), self.n_clusters, inputs=rows, seed=self.random_state
        )
        return readout.assign(codes).numpy()
