"""A short rule that describes a cluster, and how well it fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_rbm.io.matrices import subsample
from lightning_rbm.reporting.traits import Trait

_MAX_CONDITIONS = 3
# In F1: what a further condition must add, and what a simpler one may lose against the best.
_LEAST_GAIN, _TOLERANCE = 0.02, 0.005
# The search reads at most so many rows of the cluster, and so many others.
_SEARCHED_ROWS = 1500


class Rule(NamedTuple):
    """Conditions joined by "and". They are empty if none tells the cluster from the other rows."""

    rule: str
    precision: float
    recall: float


def find_rule(traits: Sequence[Trait], is_member: np.ndarray, weights: np.ndarray) -> Rule:
    """Greedily add the conditions that best separate a cluster from the other rows, by F1.

    In its precision and recall, the rows count by their `weights`.
    """
    groups = np.flatnonzero(is_member), np.flatnonzero(~is_member)
    members, others = (subsample(rows, _SEARCHED_ROWS, 0) for rows in groups)
    rows = np.concatenate([members, others])
    options = [(trait, one) for trait in traits for one in trait.conditions(members)]
    searched = {trait: trait.values[rows] for trait in traits}
    met = np.array([one.holds(searched[trait]) for trait, one in options], bool)
    met = met.reshape(-1, len(rows))

    def f1(meets: np.ndarray) -> np.ndarray:
        hits = meets[:, : len(members)].mean(1) * len(groups[0])
        wrong = meets[:, len(members) :].sum(1) * len(groups[1]) / max(1, len(others))
        return 2 * hits / (hits + wrong + len(groups[0]))

    words: list[str] = []
    meets, best = np.full(len(is_member), True), f1(np.full((1, len(rows)), True))[0]
    while len(words) < _MAX_CONDITIONS and (scores := f1(met)).max(initial=0) > best + _LEAST_GAIN:
        index = int((scores >= scores.max() - _TOLERANCE).argmax())
        (trait, condition), best = options[index], scores[index]
        words.append(condition.text)
        meets &= condition.holds(trait.values)
        met = met & met[index] & np.array([other is not trait for other, _ in options])[:, None]
    hits, n_met, total = (
        float(weights[own].sum()) for own in (meets & is_member, meets, is_member)
    )
    return Rule(" and ".join(words), hits / (n_met or 1), hits / total)
