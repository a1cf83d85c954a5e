"""What the MLflow UI shows of a logged model: its signature, its description and its tags."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.verdict import describe_threshold, verdict_of
from lightning_rbm.errors import listing
from lightning_rbm.reporting.markdown import escape
from lightning_rbm.tracking.serving import PARAMS

_PARAM_TYPES = {str: "string", float: "double", int: "long", bool: "boolean"}
_COLUMN_TYPES = {"bool": "boolean", "int64": "long", "float32": "float", "float64": "double"}
# The most characters that MLflow stores of a description.
_MAX_LENGTH = 5000
_MAIN_SCORES = (
    *("nmi", "ari", "clusters", "silhouette", "accuracy", "macro_f1", "roc_auc", "log_loss"),
    *("r2", "rmse", "mae", "coverage", "log_likelihood"),
)


def signature(encoder: Encoder, with_inputs: bool = False) -> ModelSignature:
    """The types of the outputs and the parameters.

    Unity Catalog demands the inputs too. MLflow then drops every other column from a request, such
    as one in another letter case, and refuses arrays.
    """
    row = torch.zeros(1, len(encoder.schema.features), dtype=torch.float64)
    with torch.no_grad():
        types: pd.Series = encoder.to_frame(encoder.read(row)).dtypes
    outputs = [
        ColSpec(_COLUMN_TYPES.get(str(kind), "string"), name) for name, kind in types.items()
    ]
    params = [ParamSpec(name, _PARAM_TYPES[type(value)], value) for name, value in PARAMS.items()]
    # The encoder checks the cells. As "double", MLflow would refuse whole numbers and amounts.
    names = dict.fromkeys(filter(None, [encoder.schema.id_column, *encoder.schema.inputs]))
    inputs = Schema([ColSpec(AnyType(), name, required=False) for name in names])
    return ModelSignature(
        inputs if with_inputs else None, Schema(list(outputs)), ParamSchema(params)
    )


def tags(encoder: Encoder, params: Mapping[str, str]) -> dict[str, str]:
    """The recipe, the data and the main scores, from the `encoder` and its run's `params`."""
    if (card := encoder.card) is None:
        return {name: params[name] for name in ("recipe", "data") if name in params}
    found = {"recipe": params.get("recipe", card.model), "data": card.data} | clustering_tags(card)
    found |= {"label": card.label} if card.label else {}
    scores = {name: card.scores[name] for name in _MAIN_SCORES if name in card.scores}
    return found | {name: _plain(value) for name, value in scores.items()}


def clustering_tags(card: ModelCard | None) -> dict[str, str]:
    """Which candidate gave the clusters on a `card`, and whether examples guided them."""
    if card is None or card.candidate is None:
        return {}
    return {"candidate": card.candidate, "guided": str(card.n_examples > 0).lower()}


def description(encoder: Encoder) -> str:
    """The model's verdict, what it gives and the columns that it reads, in Markdown."""
    card, verdict = encoder.card, verdict_of(encoder)
    lines = [f"{'Warning: ' * verdict.is_poor}{verdict.text}"] if verdict else []
    lines += [f"Warning: {warning}" for warning in (card.warnings if card else ())]
    lines.append(_answers(encoder, card.label if card else None))
    if encoder.names:
        lines.append(f"The clusters are named {listing(encoder.names.values(), limit=30)}.")
    text = "\n\n".join(escape(line)[: _MAX_LENGTH // 2 // len(lines)] for line in lines)

    by_kind: dict[str, list[str]] = {}
    for name in encoder.schema.columns:
        kind = encoder.schema.types.get(name)
        by_kind.setdefault(type(kind).__name__ if kind else "Number", []).append(name)
    # The shortest list first, so that the room it leaves goes to the longer ones.
    for done, (title, names) in enumerate(sorted(by_kind.items(), key=lambda own: len(own[1]))):
        room = (_MAX_LENGTH - len(text)) // (len(by_kind) - done) - len(title) - 40
        lengths = np.cumsum([len(escape(repr(name))) + 2 for name in names])
        text += f"\n\n{title} columns: {escape(listing(names, int((lengths <= room).sum())))}."
    return text


def _answers(encoder: Encoder, label: str | None) -> str:
    gives, subject = f"Gives {encoder.n_codes}-d embeddings", f" of {label!r}" if label else ""
    if encoder.readout is not None:
        gives += f", and a prediction{subject}: one of {listing(encoder.readout.classes, limit=10)}"
        if encoder.positive_class is not None:
            gives += f". The positive class is {describe_threshold(encoder)}"
    elif encoder.predicts_numbers:
        gives += f", and a prediction{subject}: a number, with a lower and an upper bound"
    if encoder.model.has_conditionals:
        gives += ". It also fills missing values, scores outliers and draws samples"
    return f"{gives}."


def _plain(score: float) -> str:
    """Four digits or all before the point, with no exponent or separator, so that it sorts."""
    if abs(score) < 1000:
        return np.format_float_positional(score, 4, fractional=False, trim="-")
    return f"{score:.0f}"
