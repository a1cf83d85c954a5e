"""A model's verdict: whether it beats its baseline and by how much, in plain words."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from lightning_rbm.encoder.card import MARGIN, ModelCard
from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import listing
from lightning_rbm.readouts import Clustering, Readout
from lightning_rbm.schema.formatting import readable

# A cluster that is less stable than this might not be found again in new rows.
LEAST_STABILITY = 0.6


class Verdict(NamedTuple):
    """A few sentences, of which the first can stand alone, and whether the model is poor."""

    text: str
    is_poor: bool = False


def verdict_of(network: Network) -> Verdict | None:
    """Judge a model by its card. Return None if the card says nothing about its quality."""
    if (card := network.card) is None:
        return None
    if isinstance(network.readout, Clustering):
        return _of_clusters(network, network.readout, card)
    if not card.leads:
        return None
    if not network.predicts:
        return _of_fills(card)
    verdict = _of_numbers(card) if network.readout is None else _of_classes(network.readout, card)
    return verdict._replace(text=verdict.text + _beside_linear_model(card))


def describe_threshold(network: Network) -> str:
    """Name the positive class, and the probability from which it is predicted."""
    assert network.readout is not None
    rule = network.readout.decision_rule
    assert rule.positive is not None
    threshold = 0.5 if rule.threshold is None else rule.threshold
    shown = readable(threshold, threshold / 1000)
    return f"{network.readout.classes[rule.positive]!r}, predicted from a probability of {shown}"


def _beats(lead: list[Any]) -> bool:
    own, plain, margin = lead
    return margin is not None and own - plain > margin


def _comparison(lead: list[Any], baseline: str, evidence: str) -> Verdict:
    own, plain, margin = lead
    verb = "beats" if _beats(lead) else "does not clearly beat" if own > plain else "does not beat"
    doubt = " One row or group is too few to tell that from chance." * (margin is None)
    if margin is not None and 0 < own - plain <= margin:
        doubt = " That lead could be chance."
    return Verdict(
        f"The model {verb} the baseline of {baseline}: {evidence}.{doubt}", not _beats(lead)
    )


def _of_classes(readout: Readout, card: ModelCard) -> Verdict:
    """Judge by accuracy or else balanced accuracy, so that finding a rare class counts."""
    lead, wording = card.leads["accuracy"], "gets {:.1%} of {} right"
    if not _beats(lead) and _beats(card.leads["balanced_accuracy"]):
        lead = card.leads["balanced_accuracy"]
        wording = "has a balanced accuracy of {:.1%} on {}"
    evidence = f"it {wording.format(lead[0], _tested(card))}, against {lead[1]:.1%}"
    (rows, caught, alarms), positive = np.transpose(card.outcomes), readout.decision_rule.positive
    if positive is not None and rows[positive]:
        evidence += (
            f", and catches {caught[positive]:,} of the {rows[positive]:,} in class "
            f"{readout.classes[positive]!r}, with {_counted(alarms[positive], 'false alarm')}"
        )
    text, is_poor = _comparison(lead, "always answering the commonest class", evidence)
    if not rows.all():
        text += f" No row of the class {listing(compress(readout.classes, rows == 0))} was tested."
    area = card.scores.get("roc_auc", 0)
    if is_poor and area - card.scores.get("roc_auc" + MARGIN, 1) > 0.5:
        remedy = "`class_weight`" if positive is None else "`threshold`"
        text += f" It does rank the rows, so another {remedy} may help."
    return Verdict(text, is_poor)


def _of_numbers(card: ModelCard) -> Verdict:
    errors = card.scores["rmse"], next(iter(card.baselines.values()))["rmse"]
    own, plain = (readable(error, error / 1000) for error in errors)
    evidence = f"its typical error (RMSE) on {_tested(card)} is {own}, against {plain}"
    return _comparison(card.leads["r2"], "always predicting the mean", evidence)


def _beside_linear_model(card: ModelCard) -> str:
    own, linear, margin = card.leads.get("linear", (0, 0, None))
    if margin is None:
        return ""
    name, title = list(card.baselines)[-1], "an R²" if "r2" in card.leads else "a ROC AUC"
    how = "better than" if own > linear else "worse than"
    how = "about as well as" if abs(own - linear) <= margin else how
    return f" It does {how} {name.lower()}, with {title} of {own:z.3f} against {linear:z.3f}."


def _tested(card: ModelCard) -> str:
    return _counted(card.n_tested, "cross-validated row" if card.folds else "test row")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def _of_fills(card: ModelCard) -> Verdict:
    gain = (lead := card.leads["fills"])[0]
    evidence = (
        f"its errors in the cells of {_counted(card.n_tested, 'held-out row')} are "
        f"{abs(gain):.1%} {'smaller' if gain > 0 else 'larger'}"
    )
    return _comparison(lead, "filling each column with its mean or commonest value", evidence)


def _of_clusters(network: Network, readout: Clustering, card: ModelCard) -> Verdict | None:
    count, stability = len(readout.classes), network.stability
    if count == 1:
        return Verdict("The model has one cluster, so it tells no rows apart.", True)
    if card.explained is None:
        return None
    evidence = f"account for {card.explained:.1%} of the variation between rows"
    if np.count_nonzero(card.sizes) < count:
        return Verdict(f"Some of the {count} clusters are empty. The others {evidence}.", True)
    if card.lacks_structure is None or stability is None:
        return Verdict(f"The {count} clusters {evidence}. The fit did not test if they are real.")
    n_stable = int((stability >= LEAST_STABILITY).sum())
    how_many = "all" if n_stable == count else n_stable or "none"
    evidence += f", and {how_many} of them {'is' if n_stable == 1 else 'are'} stable"
    if card.lacks_structure:
        text = f"The {count} clusters do not beat a single group, and are only slices of it"
        return Verdict(f"{text}: they {evidence}.", True)
    if are_mostly_unstable(stability):
        return Verdict(f"The {count} clusters cannot be relied on: they {evidence}.", True)
    return Verdict(f"The {count} clusters beat a single group: they {evidence}.")


def are_mostly_unstable(stability: np.ndarray) -> bool:
    """Whether most of the clusters, and at least two, are unstable."""
    return bool((stability < LEAST_STABILITY).sum() > max(1, len(stability) / 2))
