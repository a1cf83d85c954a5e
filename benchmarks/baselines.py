"""Baselines that neither scikit-learn nor `lightning compare` has built in."""

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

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


def chained_forest(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Fill each column of `rows` from the others with a forest, in three rounds (MissForest)."""
    numbers = rows.select_dtypes("number").columns
    filled = rows.fillna(rows[numbers].mean()).fillna(rows.mode().iloc[0])
    for name in [*rows.columns[rows.isna().any()]] * 3:
        forest = ExtraTreesRegressor if name in numbers else ExtraTreesClassifier
        others, gaps = pd.get_dummies(filled.drop(columns=name)), rows[name].isna()
        model = forest(50, min_samples_leaf=2, random_state=seed)
        filled.loc[gaps, name] = model.fit(others[~gaps], rows[name][~gaps]).predict(others[gaps])
    return filled


def copula_rows(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Draw as many rows as `rows` has from a Gaussian copula of its columns' ranks."""
    rng = np.random.default_rng(seed)
    order = rows.apply(lambda column: pd.factorize(column, sort=True)[0])
    scores = norm.ppf(order.rank() / (len(rows) + 1))
    draws = rng.multivariate_normal(np.zeros(rows.shape[1]), np.corrcoef(scores.T), len(rows))
    ranks = (norm.cdf(draws) * len(rows)).astype(int).clip(max=len(rows) - 1)
    columns = zip(rows.items(), ranks.T, strict=True)
    return pd.DataFrame({name: np.sort(column)[rank] for (name, column), rank in columns})
