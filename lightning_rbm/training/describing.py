"""The last step of a fit: giving the encoder its reference and its model card."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder import drift
from lightning_rbm.encoder.attribution import attributions
from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.reference import Reference
from lightning_rbm.errors import InputError
from lightning_rbm.io.matrices import CHUNK_VALUES
from lightning_rbm.readouts import Clustering
from lightning_rbm.training.result import FitResult, faults

# A supervised model is slow to ask, and a few of its predictions say enough.
_PREDICTED_ROWS = 2000
_EXPLAINED_ROWS, _LEAST_EXPLAINED_ROWS, _EXPLAINED_VALUES = 256, 32, 2**15
_EXPLAINED_STEPS = (6,)


def describe_fit(
    result: FitResult, data: PreparedData, model: str, supervised: bool, max_rows: int
) -> None:
    """Give a `result`'s encoder its reference and its card.

    Args:
        result: What the fit found.
        data: The table of the fit.
        model: The name of the model's class.
        supervised: Whether it learnt from labels.
        max_rows: The most rows for the reference.
    """
    encoder = result.encoder
    both = data.features_to_store(data.split.train, min(max_rows, drift.sample_size(data.schema)))
    order = np.random.default_rng(0).permutation(len(both[0]))
    inputs, blurred = (rows[order] for rows in both)
    predicted = inputs[: _PREDICTED_ROWS if supervised else None]
    outputs = encoder.outputs(predicted) if encoder.predicts else torch.empty(0)
    encoder.reference = _reference(encoder, data, inputs, blurred, outputs, supervised)
    findings = dict(result.findings)
    if isinstance(readout := encoder.readout, Clustering):
        findings |= {"candidate": readout.candidate, "lacks_structure": readout.lacks_structure}
        findings["explained"] = _explained(encoder, inputs, outputs.argmax(1))
    encoder.card = ModelCard(
        model=model,
        data=Path(data.source.name).name,
        n_rows=len(data.split.train),
        label=next(iter(data.source.label_columns), None) if supervised else None,
        scores={name: float(value) for name, value in result.scores.items()},
        importances=_importances(encoder, inputs),
        sizes=result.sizes,
        profiles=[] if result.profiles is None else result.profiles.to_dict("records"),
        warnings=list(map(str, faults(result))),
        n_examples=int((data.examples.clusters >= 0).sum()) if data.examples else 0,
        split=list(data.split_notes.values()),
        **findings,
    )


def _reference(
    encoder: Encoder,
    data: PreparedData,
    inputs: Tensor,
    blurred: Tensor,
    outputs: Tensor,
    supervised: bool,
) -> Reference:
    """`outputs` are the predictions for the first `inputs`."""
    deciles = drift.deciles_of(encoder, blurred)
    counts, nothing = drift.Events(encoder, deciles).count(inputs), torch.empty(0)
    if not encoder.predicts:
        return Reference(deciles, counts, nothing, nothing, nothing)

    typical = _typical_rows(encoder, blurred[: len(outputs)], outputs)
    centres = torch.cat(encoder.scalers.visible(typical).values, 1)
    # A model is more confident on rows whose labels it has learnt than on new ones.
    held_out = np.concatenate([data.split.val, data.split.test])
    if supervised and len(data.source.held(held_out)):
        outputs = encoder.outputs(data.features(np.sort(held_out), len(outputs)))
    edges = nothing
    if encoder.readout is None:
        edges = outputs.quantile(outputs.new_tensor([0.2, 0.4, 0.6, 0.8])).unique()
    predicted = drift.count_predictions(encoder, outputs, edges)
    return Reference(deciles, counts, centres, edges, predicted)


def _typical_rows(encoder: Encoder, inputs: Tensor, outputs: Tensor) -> Tensor:
    """A typical row for each predicted class, or else one for the whole table."""
    if encoder.readout is None:
        return encoder.scalers.typical(inputs)[None]
    chosen = encoder.readout.decision_rule.choose(outputs.numpy())
    parts = (inputs[chosen == own] for own in range(len(encoder.classes)))
    return torch.stack([encoder.scalers.typical(own if len(own) else inputs) for own in parts])


def _explained(encoder: Encoder, inputs: Tensor, clusters: Tensor) -> float:
    """The share of the variance of the visible values that lies between the clusters."""
    inputs = inputs[: max(_LEAST_EXPLAINED_ROWS, CHUNK_VALUES // encoder.schema.width)]
    values = torch.cat(encoder.scalers.visible(inputs).values, 1).double()
    members, values = F.one_hot(clusters[: len(inputs)]).double(), values - values.mean(0)
    between = ((members.T @ values).square().sum(1) / members.sum(0).clamp(min=1)).sum()
    return float(between / values.square().sum().clamp(min=1e-12))


def _importances(encoder: Encoder, inputs: Tensor) -> dict[str, float]:
    affordable = _EXPLAINED_VALUES // encoder.schema.width
    inputs = inputs[: np.clip(affordable, _LEAST_EXPLAINED_ROWS, _EXPLAINED_ROWS)]
    if encoder.predicts:
        with suppress(InputError):  # A user's read-out may have no gradient.
            sizes = attributions(encoder, inputs, _EXPLAINED_STEPS).abs().mean()
            return (sizes / (sizes.sum() or 1)).to_dict()
    return {}
