"""Baselines that neither scikit-learn nor `lightning compare` has built in."""

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale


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


class PcaMixture(_Clusterer):
    """scikit-learn's Gaussian mixture, on 20 principal components at most."""

    def fit_predict(self, rows: np.ndarray) -> np.ndarray:
        components = PCA(min(20, *rows.shape), random_state=self.random_state).fit_transform(rows)
        mixture = GaussianMixture(self.n_clusters, n_init=3, random_state=self.random_state)
        return mixture.fit_predict(components)


class LogKMeans(_Clusterer):
    """k-means on the standardised logarithms of unscaled columns."""

    def fit_predict(self, rows: np.ndarray) -> np.ndarray:
        logarithms = scale(np.sign(rows) * np.log1p(abs(rows)))
        means = KMeans(self.n_clusters, n_init=10, random_state=self.random_state)
        return means.fit_predict(logarithms)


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
