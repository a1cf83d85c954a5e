"""Baselines that neither scikit-learn nor `lightning compare` has built in."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, IsolationForest
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.tables import as_numbers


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


class PlainKMeans(_Clusterer):
    """k-means with ten starts."""

    def fit_predict(self, rows: np.ndarray) -> np.ndarray:
        return KMeans(self.n_clusters, n_init=10, random_state=self.random_state).fit_predict(rows)


class LogKMeans(PlainKMeans):
    """k-means on the standardised logarithms of unscaled columns."""

    def fit_predict(self, rows: np.ndarray) -> np.ndarray:
        logarithms = scale(np.sign(rows) * np.log1p(abs(rows)))
        return super().fit_predict(logarithms)


def usual_values(rows: pd.DataFrame) -> dict[str, object]:
    """Return the mean of each column of numbers, and the commonest value of each other one."""
    return {name: c.mean() if is_numeric_dtype(c) else c.mode()[0] for name, c in rows.items()}


def chained_forest(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Fill each column of `rows` from the others with a forest, in three rounds (MissForest)."""
    filled = rows.fillna(usual_values(rows))
    for name in [*rows.columns[rows.isna().any()]] * 3:
        forest = ExtraTreesRegressor if is_numeric_dtype(rows[name]) else ExtraTreesClassifier
        others, gaps = as_numbers(filled.drop(columns=name)), rows[name].isna()
        model = forest(30, min_samples_leaf=2, max_features=0.4, random_state=seed)
        filled.loc[gaps, name] = model.fit(others[~gaps], rows[name][~gaps]).predict(others[gaps])
    return filled


def sequential_trees(rows: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Draw `count` rows, a column at a time, as synthpop does.

    A tree predicts each column from those before it, and a new row copies its value from a real
    row in the same leaf.
    """
    rng, columns = np.random.default_rng(seed), {}
    real, drawn = np.empty((len(rows), 0)), np.empty((count, 0))
    for name, column in rows.items():
        if columns:
            kind = DecisionTreeRegressor if is_numeric_dtype(column) else DecisionTreeClassifier
            tree = kind(min_samples_leaf=5, random_state=seed).fit(real, column)
            in_leaf = column.groupby(tree.apply(real)).indices
            sources = [rng.choice(in_leaf[leaf]) for leaf in tree.apply(drawn)]
        else:
            sources = rng.integers(len(rows), size=count)
        columns[name], coded = column.to_numpy()[sources], as_numbers(column.to_frame())
        real, drawn = np.hstack([real, coded]), np.hstack([drawn, coded[sources]])
    return pd.DataFrame(columns)


def isolation_scores(rows: pd.DataFrame, seed: int) -> np.ndarray:
    """Return an isolation forest's score of each row, which is high for an outlier."""
    points = scale(as_numbers(rows))
    return -IsolationForest(random_state=seed).fit(points).score_samples(points)


def fifth_neighbour_distances(rows: pd.DataFrame, _: int) -> np.ndarray:
    """Return each row's distance from its fifth nearest other, in standardised columns."""
    distances, _rows = NearestNeighbors().fit(scale(as_numbers(rows))).kneighbors(n_neighbors=5)
    return distances.max(1)
