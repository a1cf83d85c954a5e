"""Plain models, whose scores on the test rows say whether a supervised model's are good."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.io.matrices import Matrix, subsample
from lightning_rbm.schema.targets import Numbers

_MAX_ROWS, _MAX_VALUES = 50_000, 2**24


def baseline_outputs(data: PreparedData, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Fit a constant and a linear model, and predict numbers or probabilities for some rows."""
    train = data.counted(data.labelled(data.split.train))
    limit = _MAX_ROWS if data.rows.is_sparse else min(_MAX_ROWS, _MAX_VALUES // data.schema.width)
    sample = subsample(train, max(100, limit), data.provenance["seed"])
    labels, weights = data.rows.labels.numpy(), data.rows.weights_of(sample)
    models = {"The commonest class": DummyClassifier(), "Logistic regression": LogisticRegression()}
    if isinstance(data.target, Numbers):
        models = {"The mean": DummyRegressor(), "Ridge regression": Ridge()}
    elif len(np.unique(labels[sample])) < 2:
        return {}

    outputs, values = {}, _visible(data, torch.from_numpy(sample))
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(values, labels[sample], None if weights is None else weights.numpy())
        note = f" on {len(sample):,} training rows" * (len(sample) < len(train))
        outputs[name + note] = _predict(model, data, rows)
    return outputs


def _visible(data: PreparedData, rows: torch.Tensor) -> Matrix:
    if data.rows.is_sparse:
        return data.rows.as_sparse(rows.numpy())
    return torch.cat(list(data.rows.batch(rows).views.values()), 1).numpy()


def _predict(model: Any, data: PreparedData, rows: np.ndarray) -> np.ndarray:
    chunks = (_visible(data, chunk) for chunk in data.rows.chunks(rows))
    if isinstance(data.target, Numbers):
        return np.concatenate(list(map(model.predict, chunks)))
    chances = np.zeros((len(rows), len(data.classes.classes)))
    chances[:, model.classes_] = np.concatenate(list(map(model.predict_proba, chunks)))
    return chances
