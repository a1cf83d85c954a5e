"""The read-out of a clustering: the best of the candidates, ready to assign new rows."""

import math

import numpy as np
import torch

from lightning_rbm.clustering import validation
from lightning_rbm.clustering.candidates import Method, Prototypes, nearest
from lightning_rbm.clustering.choice import Evidence, best_by_count, best_count
from lightning_rbm.clustering.counts import Count, tried_counts
from lightning_rbm.clustering.rare_groups import RareGroup, WholeTable, find_rare_groups
from lightning_rbm.clustering.sample import Sample
from lightning_rbm.clustering.subspace import Subspace
from lightning_rbm.errors import notices
from lightning_rbm.nn.gaussians import Gaussians
from lightning_rbm.readouts import Clustering, Clusters, Mixture
from lightning_rbm.schema.rarity import LEAST_ROWS

# With `auto`, larger counts are tried until this many in a row have not beaten the best.
_PATIENCE = 7
# Real groups are not Gaussian, so a mixture is overconfident, the more so the higher its gain.
_TEMPERATURE = 0.5
_LEAST_AGREEMENT = 0.95


def best_readout(
    sample: Sample,
    subspace: Subspace,
    method: Method,
    n_clusters: Count,
    names: list[str],
    table: WholeTable | None = None,
) -> Clustering:
    """Choose the clusters of a `sample`, and measure how far they can be trusted.

    Args:
        sample: The rows.
        subspace: What gave their points.
        method: Which candidates compete. Only those of "mixture" are tested for their worth.
        n_clusters: How many clusters to find, a range to choose from, or "auto".
        names: The names of the clusters that have examples.
        table: All rows, if the sample has only some.
    """
    counts, is_auto = tried_counts(n_clusters, len(sample), len(names)), n_clusters == "auto"
    # If there are too few distinct rows for any count, the collapse check reports it.
    possible = range(counts.start, min(counts.stop, len(sample.codes.unique(dim=0)) + 1))
    least = max(1, len(names)) if is_auto else counts.start
    patience = _PATIENCE if is_auto else math.inf
    found = best_by_count(sample, method, possible or range(least, least + 1), patience)
    chosen, is_tested = best_count(found), method == "mixture"
    rare = _rare_groups(sample, chosen, table) if table and is_tested else []
    if rare:
        found, rare = _beside_rare_groups(sample, found, rare, math.inf if is_auto else counts[-1])
        chosen = best_count(found)

    readout = _as_readout(sample, subspace, chosen, rare)
    if is_tested:
        stability = [*validation.stability(sample, chosen), *(group.stability for group in rare)]
        readout.register_buffer("stability", torch.tensor(stability))
        readout.lacks_structure = validation.lacks_structure(sample, chosen)
    sizes = chosen.candidate.clusters.bincount(sample.weights, chosen.count)
    numbers = sizes.argsort(descending=True, stable=True).argsort().tolist()
    readout.renumber([*numbers, *range(chosen.count, chosen.count + len(rare))])
    readout.names = dict(sorted(zip(numbers, names, strict=False)))
    readout.candidate = chosen.candidate.kind
    if possible and not isinstance(n_clusters, int):
        readout.count_scores = {one.count + len(rare): one.count_score for one in found}
    return readout


def _rare_groups(sample: Sample, chosen: Evidence, table: WholeTable) -> list[RareGroup]:
    if chosen.count > 1 and not sample.fits_mixture(chosen.count):
        return []
    # Without the clusters of very few rows, which would hide the groups that those belong to.
    sizes = chosen.candidate.clusters.bincount(minlength=chosen.count)
    is_large = sizes >= min(LEAST_ROWS, int(sizes.max()))
    large = Gaussians(*(part[is_large] for part in _mixture_of(sample, chosen)))
    return find_rare_groups(sample, large, table)


def _beside_rare_groups(
    sample: Sample, found: list[Evidence], groups: list[RareGroup], most: float
) -> tuple[list[Evidence], list[RareGroup]]:
    """The counts of large clusters that leave room for some `groups`, and those groups.

    There are no groups if those counts are worse than the large clusters of the best one `found`.
    """

    def unclustered(one: Evidence, some: list[RareGroup]) -> list[RareGroup]:
        mixture = _mixture_of(sample, one)
        return [own for own in some if not own.has_a_cluster(sample, mixture)]

    least, chosen = found[0].count, best_count(found)
    counts = range(max(1, sample.n_named, least - len(groups)), least)
    tried = [*best_by_count(sample, "mixture", counts), *found]
    lacking = unclustered(chosen, groups)
    # A cluster of a group's few sampled rows is badly estimated, so the group's replaces it.
    n_large = chosen.count - len(groups) + len(lacking)
    to_match = next((one for one in tried if one.count == n_large), chosen).count_score
    for added in range(len(groups), 0, -1):
        options = [one for one in tried if least <= one.count + added <= most]
        options = [one for one in options if len(unclustered(one, groups[:added])) == added]
        if options and (best := best_count(options)).count_score >= to_match:
            # Curved clusters cannot be a mixture's components.
            own = _mixture_of(sample, best).log_joint(sample.points).argmax(1)
            if (own == best.candidate.clusters).float().mean() >= _LEAST_AGREEMENT:
                return options, groups[:added]
    if lacking:
        notices.info(
            "A small group of %s rows lies apart, but has no cluster. Try more `n_clusters`.",
            f"{lacking[0].size:,}",
        )
    return found, []


def _mixture_of(sample: Sample, chosen: Evidence) -> Gaussians:
    _, clusters, model = chosen.candidate
    return model if isinstance(model, Gaussians) else sample.gaussians(clusters, chosen.count)


def _without_single_rows(model: Prototypes, sample: Sample) -> Prototypes:
    """Merge each prototype of very few rows with its cluster's nearest (microaggregation).

    It will be stored, and a row's cells can be worked out from its embedding.
    """
    points, owners = model.points.clone(), model.owners
    pairs = np.unique([nearest(sample.codes, points).numpy(), sample.group_numbers], axis=1)
    sizes = torch.from_numpy(np.bincount(pairs[0], minlength=len(points))).float().clamp(min=1)
    is_kept = torch.full((len(points),), True)
    for own in sizes.argsort(stable=True).tolist():
        others = (is_kept & (owners == owners[own])).nonzero()[:, 0]
        if sizes[own] < LEAST_ROWS and len(others := others[others != own]):
            other = others[nearest(points[[own]], points[others])[0]]
            sizes[other] += sizes[own]
            points[other] = points[other].lerp(points[own], sizes[own] / sizes[other])
            is_kept[own] = False
    return Prototypes(points[is_kept], owners[is_kept])


def _as_readout(
    sample: Sample, subspace: Subspace, chosen: Evidence, rare: list[RareGroup]
) -> Clustering:
    _, clusters, model = chosen.candidate
    if isinstance(model, Prototypes) and not rare:
        groups = (sample.codes[clusters == cluster] for cluster in clusters.unique())
        inertia = torch.cat([codes - codes.mean(0) for codes in groups]).square().sum(1).mean()
        points, owners = _without_single_rows(model, sample)
        tensors = {"prototypes": points, "owners": owners}
        return Clusters(range(chosen.count), **tensors, temperature=inertia.clamp(min=1e-6))
    mixture = Gaussians.cat([_mixture_of(sample, chosen), *(group.component for group in rare)])
    return Mixture(
        range(chosen.count + len(rare)),
        limits=subspace.limits,
        centre=subspace.centre,
        projection=subspace.projection,
        length=subspace.length,
        **mixture._asdict(),
        temperature=torch.tensor(1 + _TEMPERATURE * max(0, chosen.gain)),
    )
