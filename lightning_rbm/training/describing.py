"""The last step of a fit: giving the encoder its reference and its model card."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder import drift
from lightning_rbm.encoder.attribution import attributions
from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.reference import Reference
from lightning_rbm.errors import InputError
from lightning_rbm.readouts import Clustering
from lightning_rbm.reporting.baselines import baseline_scores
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
    inputs = data.features(data.split.train, min(max_rows, drift.sample_size(data.schema)))
    inputs = inputs[np.random.default_rng(0).permutation(len(inputs))]
    encoder.reference = _reference(encoder, data, inputs, supervised)
    positive = None if encoder.readout is None else encoder.readout.decision_rule.positive
    encoder.card = ModelCard(
        model=model,
        data=Path(data.source.name).name,
        n_rows=len(data.split.train),
        label=next(iter(data.source.label_columns), None) if supervised else None,
        scores={name: float(value) for name, value in result.scores.items()},
        baselines=baseline_scores(data, positive) if supervised and encoder.predicts else {},
        importances=_importances(encoder, inputs),
        sizes=result.sizes,
        profiles=[] if result.profiles is None else result.profiles.to_dict("records"),
        changes=result.changes,
        warnings=list(map(str, faults(result))),
        candidate=encoder.readout.candidate if isinstance(encoder.readout, Clustering) else None,
        n_examples=int((data.examples.clusters >= 0).sum()) if data.examples else 0,
    )


def _reference(
    encoder: Encoder, data: PreparedData, inputs: torch.Tensor, supervised: bool
) -> Reference:
    deciles = drift.deciles_of(encoder, inputs)
    counts, nothing = drift.Events(encoder, deciles).count(inputs), torch.empty(0)
    if not encoder.predicts:
        return Reference(deciles, counts, nothing, nothing, nothing)

    inputs = inputs[: _PREDICTED_ROWS if supervised else None]
    outputs = encoder.outputs(inputs)
    visible = torch.cat(encoder.scalers.visible(inputs).values, 1).double()
    shares = torch.ones_like(outputs) if encoder.readout is None else outputs.nan_to_num() + 1e-12
    centres = (shares / shares.sum(0)).T @ visible
    # A model is surer of the rows that it has learnt the labels of than it will be of new ones.
    held_out = np.concatenate([data.split.val, data.split.test])
    if supervised and len(data.source.held(held_out)):
        outputs = encoder.outputs(data.features(np.sort(held_out), len(inputs)))
    edges = nothing
    if encoder.readout is None:
        edges = outputs.quantile(outputs.new_tensor([0.2, 0.4, 0.6, 0.8])).unique()
    predicted = drift.count_predictions(encoder, outputs, edges)
    return Reference(deciles, counts, centres.float(), edges, predicted)


def _importances(encoder: Encoder, inputs: torch.Tensor) -> dict[str, float]:
    affordable = _EXPLAINED_VALUES // encoder.schema.width
    inputs = inputs[: np.clip(affordable, _LEAST_EXPLAINED_ROWS, _EXPLAINED_ROWS)]
    if encoder.predicts:
        with suppress(InputError):  # A user's read-out may have no gradient.
            sizes = attributions(encoder, inputs, _EXPLAINED_STEPS).abs().mean()
            return (sizes / (sizes.sum() or 1)).to_dict()
    return {}
