"""The default read-out of a clustering: the best of the candidates, ready to assign new rows."""

import math

import torch

from lightning_rbm.clustering import validation
from lightning_rbm.clustering.candidates import Sample
from lightning_rbm.clustering.choice import Evidence, best_by_count
from lightning_rbm.clustering.subspace import Subspace
from lightning_rbm.neighbors.graph import Graph
from lightning_rbm.readouts import Clustering, Clusters, Mixture
from lightning_rbm.readouts.clusters import Count, tried_counts

# With `auto`, larger counts are tried until this many in a row have not beaten the best.
_PATIENCE = 7
# Real groups are not Gaussian, and the more a mixture gains the further it overstates its odds.
_TEMPERATURE = 0.5


def best_readout(sample: Sample, subspace: Subspace, graph: Graph, n_clusters: Count) -> Clustering:
    """Choose the clusters of a `sample`, and measure how far they can be trusted.

    Args:
        sample: The rows.
        subspace: What gave their points.
        graph: Their neighbours.
        n_clusters: How many clusters to find, a range to choose from, or "auto".
    """
    counts, is_auto = tried_counts(n_clusters, len(sample)), n_clusters == "auto"
    # With too few distinct rows for any of the counts, the check for collapse speaks.
    possible = [count for count in counts if count <= len(sample.prototypes)]
    fallback = [1 if is_auto else counts.start]
    found = best_by_count(sample, graph, possible or fallback, _PATIENCE if is_auto else math.inf)
    chosen = max(found, key=lambda one: one.count_score)
    readout = _as_readout(sample, subspace, chosen)
    if possible and not isinstance(n_clusters, int):
        readout.count_scores = {one.count: one.count_score for one in found}
    readout.lacks_structure = validation.lacks_structure(sample, chosen)
    return readout


def _as_readout(sample: Sample, subspace: Subspace, chosen: Evidence) -> Clustering:
    (_, clusters, mixture), count = chosen.candidate, chosen.count
    stability = validation.stability(sample, chosen)
    if mixture is None:
        tensors = sample.prototypes.partition(count).tensors
        return Clusters(range(count), **tensors, stability=stability)
    order = clusters.bincount().argsort(descending=True, stable=True)
    return Mixture(
        range(count),
        centre=subspace.centre,
        projection=subspace.projection,
        **{name: tensor[order] for name, tensor in mixture._asdict().items()},
        temperature=torch.tensor(1 + _TEMPERATURE * max(0, chosen.gain)),
        stability=stability[order],
    )
