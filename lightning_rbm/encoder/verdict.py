"""A model's verdict: whether it beats its baseline and by how much, in plain words."""

from typing import NamedTuple

import numpy as np

from lightning_rbm.encoder.card import MARGIN, ModelCard
from lightning_rbm.encoder.network import Network
from lightning_rbm.readouts import Clustering
from lightning_rbm.schema.formatting import readable

# Below this, other rows might not give a cluster.
LEAST_STABILITY = 0.6


class Verdict(NamedTuple):
    """Some sentences, of which the first can stand alone, and whether they warn of the model."""

    text: str
    is_poor: bool = False


def verdict_of(network: Network) -> Verdict | None:
    """Judge a `network` by its card, if that says anything of its quality."""
    if (card := network.card) is None:
        return None
    if isinstance(network.readout, Clustering):
        return _of_clusters(network, network.readout, card)
    if not network.predicts:
        return _of_fills(card) if card.leads else None
    if not (card.baselines and (card.outcomes or network.predicts_numbers) and card.n_tested):
        return None
    verdict = _of_numbers(card) if network.predicts_numbers else _of_classes(network, card)
    return verdict._replace(text=verdict.text + _beside_linear_model(card))


def describe_threshold(network: Network) -> str:
    """The positive class of a `network` that has one, and when it is predicted."""
    assert network.readout is not None
    rule = network.readout.decision_rule
    assert rule.positive is not None
    threshold = 0.5 if rule.threshold is None else rule.threshold
    shown = readable(threshold, threshold / 1000)
    return f"{network.readout.classes[rule.positive]!r}, predicted from a probability of {shown}"


def _comparison(card: ModelCard, baseline: str, evidence: str) -> Verdict:
    lead, margin = next(iter(card.leads.values()), (1.0, np.inf))
    verb = "beats" if lead > margin else "does not clearly beat" if lead > 0 else "does not beat"
    return Verdict(f"The model {verb} the baseline of {baseline}: {evidence}.", lead <= margin)


def _of_classes(network: Network, card: ModelCard) -> Verdict:
    assert network.readout is not None
    classes, (rows, caught, false_alarms) = network.readout.classes, np.transpose(card.outcomes)
    plain = next(iter(card.baselines.values()), {}).get("accuracy", rows.max() / rows.sum())
    evidence = f"gets {card.scores['accuracy']:.1%} of {_tested(card)} right, against {plain:.1%}"
    if (positive := network.readout.decision_rule.positive) is not None:
        alarms = false_alarms[positive]
        evidence += (
            f", and catches {caught[positive]:,} of the {rows[positive]:,} in class "
            f"{classes[positive]!r}, with {alarms:,} false alarm{'s' * int(alarms != 1)}"
        )
    verdict = _comparison(card, "always answering the commonest class", f"it {evidence}")
    area = card.scores.get("roc_auc", 0)
    if verdict.is_poor and area - card.scores.get("roc_auc" + MARGIN, 1) > 0.5:
        remedy = "`class_weight`" if positive is None else "`threshold`"
        advice = (
            f"It does rank the rows, with a ROC AUC of {area:.2f}, so another {remedy} may help."
        )
        return verdict._replace(text=f"{verdict.text} {advice}")
    return verdict


def _of_numbers(card: ModelCard) -> Verdict:
    errors = card.scores["rmse"], next(iter(card.baselines.values()))["rmse"]
    own, plain = (readable(error, error / 1000) for error in errors)
    evidence = f"its typical error (RMSE) on {_tested(card)} is {own}, against {plain}"
    return _comparison(card, "always predicting the mean", evidence)


def _beside_linear_model(card: ModelCard) -> str:
    if len(card.leads) < 2:
        return ""
    name, (lead, margin) = list(card.leads.items())[-1]
    score, title = ("r2", "an R²") if "r2" in card.scores else ("roc_auc", "a ROC AUC")
    verb = "about as well" if abs(lead) <= margin else "worse" if lead > 0 else "better"
    values = f"{card.baselines[name][score]:z.3f} against {card.scores[score]:z.3f}"
    return f" {name} does {verb}, with {title} of {values}."


def _tested(card: ModelCard) -> str:
    kind = "cross-validated" if card.folds else "latest" if card.time else "test"
    return f"{'the ' * (kind == 'latest')}{card.n_tested:,} {kind} row{'s' * (card.n_tested != 1)}"


def _of_fills(card: ModelCard) -> Verdict:
    lead, _ = next(iter(card.leads.values()))
    evidence = (
        f"its errors in the cells of {card.n_tested:,} held-out rows are {abs(lead):.0%} "
        f"{'smaller' if lead > 0 else 'larger'}"
    )
    return _comparison(card, "filling each column with its mean or commonest value", evidence)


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
    """Whether most clusters, and more than one, have too low a `stability`."""
    return bool((stability < LEAST_STABILITY).sum() > max(1, len(stability) / 2))
