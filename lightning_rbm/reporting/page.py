"""The report: one HTML page about a stored model, for a reader who has not seen its table."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lightning_rbm.encoder import findings
from lightning_rbm.encoder.card import MARGIN, SPREAD, ModelCard
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.verdict import describe_threshold, verdict_of
from lightning_rbm.readouts import Clustering
from lightning_rbm.reporting.colours import colour
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.formatting import as_percent, readable

FILE_NAME = "report.html"

# Each score's title, and what it means.
_SCORES = {
    "accuracy": ("Accuracy", "The share of rows with the right class."),
    "macro_f1": ("Macro F1", "From 0 to 1, with every class counting the same."),
    "roc_auc": ("ROC AUC", "How well rows are ranked: 0.5 is chance, and 1 is perfect."),
    "average_precision": ("Average precision", "How pure the top of that ranking is, up to 1."),
    "log_loss": ("Log loss", "The error of the probabilities. Lower is better."),
    "brier": ("Brier score", "The squared error of the probabilities. Lower is better."),
    "r2": ("R²", "The share of the variation that is explained. 1 is perfect."),
    "rmse": ("RMSE", "The typical error, with large errors counting more. Lower is better."),
    "mae": ("Mean error", "The average size of an error. Lower is better."),
    "coverage": ("Coverage", "The share of rows that lie in their 90% interval."),
    "nmi": ("NMI", "How well the clusters agree with the label, from 0 to 1."),
    "ari": ("ARI", "The same agreement, where 0 is chance and 1 is perfect."),
    "examples_followed": ("Examples followed", "The share that are in the cluster they name."),
    "log_likelihood": ("Log-likelihood", "How well the model fits the rows. Higher is better."),
    "copied_share": ("Copied share", "The share of synthetic rows that equal a real one."),
    "copied_value_share": ("Copied values", "The share that have a rare value of a real one."),
    "membership_auc": ("Membership AUC", "At 0.5, they do not show which rows the model has seen."),
}


def render_report(encoder: Encoder) -> str:
    """Return the report of an `encoder`. It has no script, and loads nothing."""
    card = findings.card_of(encoder)
    environment = Environment(
        loader=PackageLoader("lightning_rbm.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": as_percent, "count": "{:,}".format}
    clusters = list(_clusters(encoder, card))
    ignored: dict[str, list[str]] = {}
    for column, reason in findings.ignored_columns(encoder).items():
        ignored.setdefault(reason, []).append(column)
    return environment.get_template("report.html.jinja").render(
        card=card,
        title=_title(encoder, card),
        verdict=verdict_of(encoder),
        predicts=encoder.predicts,
        classes=encoder.readout.classes if encoder.readout else (),
        positive=encoder.readout
        and encoder.positive_class is not None
        and describe_threshold(encoder),
        n_columns=len(encoder.schema.columns),
        clusters=clusters,
        by_number={cluster["number"]: cluster for cluster in clusters},
        is_weighted=any("weighted_share" in trait for trait in card.profiles),
        scores=list(_scores(card)),
        has_dates=any(isinstance(kind, Date) for kind in encoder.schema.types.values()),
        rules=encoder.rules,
        ignored=ignored,
        **_importances(encoder, card),
    )


def _title(encoder: Encoder, card: ModelCard) -> str:
    if isinstance(encoder.readout, Clustering):
        return f"{len(encoder.classes):,} cluster{'s' * (len(encoder.classes) > 1)} in"
    if encoder.predicts:
        subject = card.label or ("a number" if encoder.predicts_numbers else "a class")
        return f"Predicting {subject} from"
    return "A model of"


def _clusters(encoder: Encoder, card: ModelCard) -> Iterator[dict[str, Any]]:
    if not isinstance(readout := encoder.readout, Clustering):
        return
    names, stability, rows = readout.all_names, encoder.stability, max(1, sum(card.sizes))
    for position, size in enumerate(card.sizes):
        number = readout.classes[position]
        traits = [trait for trait in card.profiles if trait["cluster"] == number]
        yield {
            "number": number,
            "name": names[position],
            "is_named": number in readout.names,
            "size": size,
            "share": traits[0].get("weighted_share", size / rows) if traits else size / rows,
            "stability": None if stability is None else stability[position],
            "traits": traits,
            "colour": colour(number),
        }


def _scores(card: ModelCard) -> Iterator[dict[str, Any]]:
    for name, (title, meaning) in _SCORES.items():
        if name in card.scores:
            show = partial(_as_score, name, card.scores[name])
            yield {
                "title": title,
                "meaning": meaning,
                "value": show(card.scores[name]),
                "margin": show(card.scores.get(name + MARGIN)),
                "spread": show(card.scores.get(name + SPREAD)),
                "baselines": [show(scores.get(name)) for scores in card.baselines.values()],
            }


def _as_score(name: str, size: float, value: float | None) -> str:
    if value is None:
        return ""
    return readable(value, size / 1000) if name in ("rmse", "mae") else f"{value:z.3f}"


def _importances(encoder: Encoder, card: ModelCard) -> dict[str, list[tuple[str, float]]]:
    if not any(card.importances.values()):
        return {"columns": [], "views": []}
    used = (frame := encoder.importances())[frame["ignored"] == ""]
    views = used.groupby("view")["importance"].sum().sort_values(ascending=False)
    return {"columns": list(used["importance"].items()), "views": list(views.items())}
