"""Plain models, whose scores on the test rows say whether a supervised model's are good."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from lightning_rbm.data.prepared import PreparedData, subsample
from lightning_rbm.io.matrices import Matrix
from lightning_rbm.reporting import metrics
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.schema.targets import Numbers

_MAX_ROWS, _MAX_VALUES = 50_000, 2**24


def baseline_scores(data: PreparedData, positive: int | None) -> dict[str, Scores]:
    """Fit a constant and a linear model to the `data`, and score them if it has test rows.

    `positive` is the position of the positive class, as in `metrics.classification_scores`.
    """
    train, test = data.counted(data.labelled(data.split.train)), data.labelled(data.split.test)
    if not len(test):
        return {}
    limit = _MAX_ROWS if data.rows.is_sparse else min(_MAX_ROWS, _MAX_VALUES // data.schema.width)
    sample = subsample(train, max(100, limit), data.provenance["seed"])
    labels, weights = data.rows.labels.numpy(), data.rows.weights_of(sample)
    models = {"The commonest class": DummyClassifier(), "Logistic regression": LogisticRegression()}
    if isinstance(data.target, Numbers):
        models = {"The mean": DummyRegressor(), "Ridge regression": Ridge()}
    elif len(np.unique(labels[sample])) < 2:
        return {}

    scores, values = {}, _visible(data, torch.from_numpy(sample))
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(values, labels[sample], None if weights is None else weights.numpy())
        note = f" on {len(sample):,} training rows" * (len(sample) < len(train))
        scores[name + note] = _score(model, data, test, positive)
    return scores


def _visible(data: PreparedData, rows: torch.Tensor) -> Matrix:
    if data.rows.is_sparse:
        return data.rows.as_sparse(rows.numpy())
    return torch.cat(list(data.rows.batch(rows).views.values()), 1).numpy()


def _score(model: Any, data: PreparedData, rows: np.ndarray, positive: int | None) -> Scores:
    chunks = (_visible(data, chunk) for chunk in data.rows.chunks(rows))
    labels = data.rows.labels[rows].numpy()
    if isinstance(data.target, Numbers):
        return metrics.error_scores(np.concatenate(list(map(model.predict, chunks))), labels)
    chances = np.zeros((len(rows), len(data.classes.classes)))
    chances[:, model.classes_] = np.concatenate(list(map(model.predict_proba, chunks)))
    return metrics.classification_scores(chances, labels, positive=positive)
