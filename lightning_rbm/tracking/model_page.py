"""What the MLflow UI shows of a logged model: its signature, its description and its tags."""

from collections.abc import Mapping

import pandas as pd
import torch
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import listing
from lightning_rbm.reporting.markdown import escape
from lightning_rbm.tracking.serving import PARAMS

_PARAM_TYPES = {str: "string", float: "double", int: "long"}
_COLUMN_TYPES = {"bool": "boolean", "int64": "long", "float32": "float", "float64": "double"}
_MAIN_SCORES = (
    *("nmi", "ari", "clusters", "silhouette", "accuracy", "macro_f1", "roc_auc", "log_loss"),
    *("r2", "rmse", "mae", "coverage", "log_likelihood"),
)


def signature(encoder: Encoder, with_inputs: bool = False) -> ModelSignature:
    """The types of the outputs and the parameters.

    Args:
        encoder: The model.
        with_inputs: Name the input columns too, as Unity Catalog demands. MLflow then drops every
            other column from a request, such as one in another letter case, and refuses arrays.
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
    return found | {
        name: f"{card.scores[name]:.4g}" for name in _MAIN_SCORES if name in card.scores
    }


def clustering_tags(card: ModelCard | None) -> dict[str, str]:
    """Which candidate gave the clusters on a `card`, and whether examples guided them."""
    if card is None or card.candidate is None:
        return {}
    return {"candidate": card.candidate, "guided": str(card.n_examples > 0).lower()}


def description(encoder: Encoder) -> str:
    """The columns that the model reads and what it gives, in Markdown."""
    by_kind: dict[str, list[str]] = {}
    for name in encoder.schema.columns:
        kind = (
            type(encoder.schema.types[name]).__name__ if name in encoder.schema.types else "Number"
        )
        by_kind.setdefault(kind, []).append(name)
    lines = [f"{kind} columns: {listing(names, limit=30)}." for kind, names in by_kind.items()]
    gives = f"Gives {encoder.n_codes} codes"
    if encoder.readout is not None:
        gives += f", and a prediction: one of {listing(encoder.readout.classes, limit=10)}"
    elif encoder.predicts_numbers:
        gives += ", and a prediction: a number, with a lower and an upper bound"
    if encoder.model.has_conditionals:
        gives += ". It also fills gaps, scores outliers and draws samples"
    lines.append(f"{gives}.")
    if encoder.names:
        lines.append(f"The clusters are named {listing(encoder.names.values(), limit=30)}.")
    # MLflow stores 5,000 characters.
    return "\n\n".join(escape(line)[: 4500 // len(lines)] for line in lines)
