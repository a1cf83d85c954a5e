"""Five ways to cluster the same rows, each of which suits other tables."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans, SpectralClustering
from torch import Tensor

from lightning_rbm.clustering.graph_cut import few_distinct_rows
from lightning_rbm.clustering.sample import Sample
from lightning_rbm.io.matrices import random_rows
from lightning_rbm.nn.gaussians import Gaussians

Method = Literal["mixture", "graph", "kmeans", "spectral"]

CELLS = "a Gaussian mixture, started from k-means of the cells"
WHITENED = "a Gaussian mixture, started from the whitened cells"
CODES = "a Gaussian mixture, started from k-means of the embeddings"
K_MEANS, CUT = "k-means of the embeddings", "a graph cut of the embeddings"
K_MEANS_CUT, SPECTRAL = "a graph cut of the embeddings, started from k-means", "spectral clustering"
# The candidates of each read-out. Of equally good ones the first is kept.
KINDS: dict[Method, tuple[str, ...]] = {
    "mixture": (CELLS, WHITENED, CODES, K_MEANS, CUT),
    "graph": (CUT, K_MEANS_CUT),
    "kmeans": (K_MEANS,),
    "spectral": (SPECTRAL,),
}

_STARTS, _START_ROWS, _STEPS = 4, 2500, 20


class Prototypes(NamedTuple):
    """Points in the embedding space, and the cluster of each."""

    points: Tensor
    owners: Tensor


class Candidate(NamedTuple):
    """One clustering: its kind, each row's cluster, and the model that assigns rows."""

    kind: str
    clusters: Tensor
    model: Gaussians | Prototypes


def candidates(sample: Sample, kinds: tuple[str, ...], count: int) -> Iterator[Candidate]:
    """Find `count` clusters in a `sample`, in each of the ways that `kinds` names."""
    points, codes = sample.points, sample.codes
    if CELLS in kinds:
        yield _mixture(CELLS, sample, nearest(points, _centres(sample, points, count)), count)
    if WHITENED in kinds:
        yield _mixture(WHITENED, sample, _whitened_start(sample, count), count)
    if CODES in kinds or K_MEANS in kinds:
        centres = _centres(sample, codes, count)
        clusters = nearest(codes, centres)
        if CODES in kinds:
            yield _mixture(CODES, sample, clusters, count)
        if K_MEANS in kinds:
            yield Candidate(K_MEANS, clusters, Prototypes(centres, torch.arange(count)))
    for kind in (CUT, K_MEANS_CUT, SPECTRAL):
        if kind in kinds:
            yield _cut(kind, sample, count)


def worth_trying(sample: Sample, method: Method, count: int) -> tuple[str, ...]:
    """The kinds of candidate that a `method` has for `count` clusters of a `sample`."""
    return KINDS[method] if method != "mixture" or sample.fits_mixture(count) else (K_MEANS, CUT)


def k_means(
    points: Tensor, count: int, starts: int, seed: int, weights: Tensor | None = None
) -> Tensor:
    """Return the k-means centres of a sample of the points, from the best of several starts."""
    kmeans = KMeans(count, n_init=starts, max_iter=_STEPS, random_state=seed % 2**32)
    rows = random_rows(len(points), _START_ROWS, seed)
    with few_distinct_rows():
        kmeans.fit(points[rows].numpy(), sample_weight=None if weights is None else weights[rows])
    return torch.from_numpy(kmeans.cluster_centers_)


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """For each of the `points`, the position of the nearest of the `centres`."""
    return torch.cdist(points.double(), centres.double()).argmin(1)


def _centres(sample: Sample, points: Tensor, count: int, start: int | None = None) -> Tensor:
    """k-means in which examples stay in their clusters. With `start`, only that start is run."""
    starts = _STARTS if start is None else 1
    centres = k_means(points, count, starts, sample.seed + (start or 0), sample.weights)
    if not sample.n_named:
        return centres
    named = torch.stack([points[sample.examples == own].mean(0) for own in range(sample.n_named)])
    replaced = linear_sum_assignment(torch.cdist(named, centres))[1]
    centres = torch.cat([named, centres[np.setdiff1d(np.arange(count), replaced)]])
    weights, prior = sample.guidance(count)
    for _ in range(_STEPS):
        clusters = (prior - torch.cdist(points, centres)).argmax(1)
        members = F.one_hot(clusters, count).T * weights
        sizes = members.sum(1, keepdim=True)
        centres = (members @ points / sizes).where(sizes > 0, centres)
    return centres


def _mixture(kind: str, sample: Sample, start: Tensor, count: int, tied: bool = False) -> Candidate:
    start = start.where(sample.examples < 0, sample.examples)
    first = sample.gaussians(start, count, tied)
    refined = first.refined(sample.points, sample.noise, *sample.guidance(count))
    # Among flags, the rounding noise can make EM merge components. Then its start is kept.
    found = (Candidate(kind, m.log_joint(sample.points).argmax(1), m) for m in (refined, first))
    return max(found, key=lambda one: len(one.clusters.unique()))


def _whitened_start(sample: Sample, count: int) -> Tensor:
    """Finds groups that are stretched alike and lie side by side, which k-means cuts across."""
    whitened = sample.points / (sample.points.square().mean(0) + sample.noise.diagonal()).sqrt()
    starts = (nearest(whitened, _centres(sample, whitened, count, i)) for i in range(_STARTS))
    fits = (_mixture(WHITENED, sample, start, count, tied=True).clusters for start in starts)
    return max(fits, key=lambda found: sample.likelihood(sample.gaussians(found, count, True)))


def _cut(kind: str, sample: Sample, count: int) -> Candidate:
    graph = sample.graph
    points = torch.from_numpy(graph.prototypes).float()
    if count == 1 or count >= len(graph):
        owners = np.arange(len(graph)) % count
    elif kind == CUT:
        owners = graph.cut(count)
    elif kind == K_MEANS_CUT:
        owners = graph.cut(count, nearest(points, _centres(sample, sample.codes, count)).numpy())
    else:
        neighbours = {"affinity": "nearest_neighbors", "n_neighbors": min(10, len(graph) - 1)}
        spectral = SpectralClustering(count, **neighbours, random_state=sample.seed)
        with few_distinct_rows():
            owners = spectral.fit_predict(graph.prototypes)
    # Each name goes to the group that has the most of its examples.
    shared, named = np.zeros((count, count)), sample.examples.numpy()
    np.add.at(shared, (owners[graph.nearest], named), named >= 0)
    owners = linear_sum_assignment(shared, maximize=True)[1][owners]
    model = Prototypes(points, torch.from_numpy(owners))
    return Candidate(kind, model.owners[graph.nearest], model)
