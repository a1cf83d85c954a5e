"""The default read-out of a clustering: the best of the candidates, ready to assign new rows."""

import math

import torch

from lightning_rbm.clustering import validation
from lightning_rbm.clustering.candidates import Sample
from lightning_rbm.clustering.choice import Evidence, best_by_count, fits_mixture
from lightning_rbm.clustering.rare_groups import RareGroup, WholeTable, find_rare_groups
from lightning_rbm.clustering.subspace import Subspace
from lightning_rbm.errors import notices
from lightning_rbm.neighbors.graph import Graph
from lightning_rbm.nn.gaussians import Gaussians
from lightning_rbm.readouts import Clustering, Clusters, Mixture
from lightning_rbm.readouts.clusters import Count, tried_counts

# With `auto`, larger counts are tried until this many in a row have not beaten the best.
_PATIENCE = 7
# Real groups are not Gaussian, and the more a mixture gains the further it overstates its odds.
_TEMPERATURE = 0.5
_LEAST_AGREEMENT = 0.95


def best_readout(
    sample: Sample,
    subspace: Subspace,
    graph: Graph,
    n_clusters: Count,
    table: WholeTable | None = None,
) -> Clustering:
    """Choose the clusters of a `sample`, and measure how far they can be trusted.

    Args:
        sample: The rows.
        subspace: What gave their points.
        graph: Their neighbours.
        n_clusters: How many clusters to find, a range to choose from, or "auto".
        table: All rows, if the sample has only some.
    """
    counts, is_auto = tried_counts(n_clusters, len(sample)), n_clusters == "auto"
    # With too few distinct rows for any of the counts, the check for collapse speaks.
    possible = [count for count in counts if count <= len(sample.prototypes)]
    fallback = [1 if is_auto else counts.start]
    found = best_by_count(sample, graph, possible or fallback, _PATIENCE if is_auto else math.inf)
    chosen = max(found, key=lambda one: one.count_score)
    rare: list[RareGroup] = []
    if table is not None:
        most = math.inf if is_auto else max(counts)
        chosen, rare = _with_rare_groups(sample, graph, table, chosen, most)
    readout = _as_readout(sample, subspace, chosen, rare, table)
    if possible and not isinstance(n_clusters, int):
        scores = {one.count + len(rare): one.count_score for one in (*found, chosen)}
        readout.count_scores = {n: scores[n] for n in sorted(scores) if is_auto or n in counts}
    readout.lacks_structure = validation.lacks_structure(sample, chosen)
    return readout


def _with_rare_groups(
    sample: Sample, graph: Graph, table: WholeTable, chosen: Evidence, most: float
) -> tuple[Evidence, list[RareGroup]]:
    """Add the `table`'s rare groups to the `chosen` clusters, or to fewer that are as good."""
    mixture = _mixture_of(sample, chosen)
    groups = [] if mixture is None else find_rare_groups(sample, mixture, table)
    for added in range(int(min(len(groups), most - 1)), 0, -1):
        if chosen.count + added <= most:
            return chosen, groups[:added]
        (fewer,) = best_by_count(sample, graph, [int(most) - added], math.inf)
        if fewer.count_score >= chosen.count_score and _mixture_of(sample, fewer) is not None:
            return fewer, groups[:added]
    if groups:
        notices.info(
            "A small group of %s rows lies apart. With more `n_clusters` it would be a cluster.",
            f"{groups[0].size:,}",
        )
    return chosen, []


def _mixture_of(sample: Sample, chosen: Evidence) -> Gaussians | None:
    """A mixture that assigns the rows as `chosen` does. Curved clusters have none."""
    _, clusters, mixture = chosen.candidate
    if mixture is not None or not (chosen.count == 1 or fits_mixture(chosen.count, len(sample))):
        return mixture
    mixture = sample.gaussians(clusters, chosen.count)
    agreement = (mixture.log_joint(sample.points).argmax(1) == clusters).float().mean()
    return mixture if agreement >= _LEAST_AGREEMENT else None


def _as_readout(
    sample: Sample,
    subspace: Subspace,
    chosen: Evidence,
    rare: list[RareGroup],
    table: WholeTable | None,
) -> Clustering:
    (_, clusters, mixture), count = chosen.candidate, chosen.count
    stability = validation.stability(sample, chosen)
    if (mixture := _mixture_of(sample, chosen) if rare else mixture) is None:
        tensors = sample.prototypes.partition(count).tensors
        return Clusters(range(count), **tensors, stability=stability)
    order = clusters.bincount().argsort(descending=True, stable=True)
    mixture = Gaussians(*(tensor[order] for tensor in mixture))
    mixture = Gaussians.cat([mixture, *(group.component for group in rare)])
    if table is not None:
        mixture = mixture.after_pass(table.points(), sample.noise)
    return Mixture(
        range(count + len(rare)),
        centre=subspace.centre,
        projection=subspace.projection,
        **mixture._asdict(),
        temperature=torch.tensor(1 + _TEMPERATURE * max(0, chosen.gain)),
        stability=torch.cat([stability[order], torch.tensor([g.stability for g in rare])]),
    )
