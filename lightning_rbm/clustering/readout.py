"""The default read-out of a clustering: the best of the candidates, ready to assign new rows."""

import math

import torch

from lightning_rbm.clustering import validation
from lightning_rbm.clustering.candidates import Sample
from lightning_rbm.clustering.choice import Evidence, best_by_count, best_count, fits_mixture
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
    chosen = best_count(found)
    rare = [] if table is None else _rare_groups(sample, chosen, table)
    if rare:
        most = math.inf if is_auto else max(counts)
        found, rare = _beside_rare_groups(sample, graph, found, rare, most)
        chosen = best_count(found)
    readout = _as_readout(sample, subspace, chosen, rare, table)
    if possible and not isinstance(n_clusters, int):
        readout.count_scores = {one.count + len(rare): one.count_score for one in found}
    readout.lacks_structure = validation.lacks_structure(sample, chosen)
    return readout


def _rare_groups(sample: Sample, chosen: Evidence, table: WholeTable) -> list[RareGroup]:
    if chosen.count > 1 and not fits_mixture(chosen.count, len(sample)):
        return []
    mixture = _mixture_of(sample, chosen)
    groups = find_rare_groups(sample, mixture, table)
    return [group for group in groups if not group.has_a_cluster(sample, mixture)]


def _beside_rare_groups(
    sample: Sample, graph: Graph, found: list[Evidence], groups: list[RareGroup], most: float
) -> tuple[list[Evidence], list[RareGroup]]:
    """The counts of large clusters that leave room for some `groups`, and those groups.

    There are no groups if those counts are worse than the best that was `found`.
    """
    least = found[0].count
    fewer = best_by_count(sample, graph, [*range(max(1, least - len(groups)), least)], math.inf)
    for added in range(len(groups), 0, -1):
        options = [one for one in (*fewer, *found) if least <= one.count + added <= most]
        if options and (best := best_count(options)).count_score >= best_count(found).count_score:
            mixture = _mixture_of(sample, best)
            # Curved clusters cannot be a mixture's components.
            agrees = mixture.log_joint(sample.points).argmax(1) == best.candidate.clusters
            is_twice = any(group.has_a_cluster(sample, mixture) for group in groups[:added])
            if agrees.float().mean() >= _LEAST_AGREEMENT and not is_twice:
                return options, groups[:added]
    notices.info(
        "A small group of %s rows lies apart, but has no cluster. Try more `n_clusters`.",
        f"{groups[0].size:,}",
    )
    return found, []


def _mixture_of(sample: Sample, chosen: Evidence) -> Gaussians:
    _, clusters, mixture = chosen.candidate
    return sample.gaussians(clusters, chosen.count) if mixture is None else mixture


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
        mixture = mixture.after_pass(table.points(table.rows), sample.noise)
    return Mixture(
        range(count + len(rare)),
        limits=subspace.limits,
        centre=subspace.centre,
        projection=subspace.projection,
        **mixture._asdict(),
        temperature=torch.tensor(1 + _TEMPERATURE * max(0, chosen.gain)),
        stability=torch.cat([stability[order], torch.tensor([g.stability for g in rare])]),
    )
