"""Fit and score one method, a recipe or a scikit-learn estimator, on one data set."""

import json
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV, ParameterGrid

from lightning_rbm.comparison.plan import CALIBRATION, LabelledData, Method, Task
from lightning_rbm.data.dataset import ScaledRows
from lightning_rbm.errors import InputError, listing, notices, require
from lightning_rbm.extensions import import_class
from lightning_rbm.neighbors.distance import balanced
from lightning_rbm.reporting import metrics
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.reporting.pictures import calibration_subject
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.schema import Schema
from lightning_rbm.storage.recipes import read_config
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.resuming import class_path, settings
from lightning_rbm.training.trainer import fit_quietly

_INNER_FOLDS = 5
_RECIPE_DATA_OPTIONS = ("batch_size", "scaling")


def build_method(name: str, method: Method, task: Task) -> "RecipeMethod | EstimatorMethod":
    """Import and construct a method, so that a mistake shows before anything runs."""
    try:
        return RecipeMethod(method, task) if method.recipe else EstimatorMethod(method, task)
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The method {name!r} cannot be used: {error}") from error


class RecipeMethod:
    """A method that runs one of this package's recipes."""

    def __init__(self, method: Method, task: Task) -> None:
        recipe = read_config(str(method.recipe))
        named = recipe["model"]
        if isinstance(named, str):
            named = {"class_path": named}
        self._class = import_class(named["class_path"], home="lightning_rbm")
        self._method, self._task = method, task
        self._arguments = named.get("init_args", {}) | method.init_args
        self._grid = list(ParameterGrid(method.grid))
        self._data = {k: v for k, v in recipe.get("data", {}).items() if k in _RECIPE_DATA_OPTIONS}
        model = self._class(**self._arguments | self._grid[0])
        require(model.supervised == (task == "classification"), f"its recipe is not for {task}.")
        for given in (self._arguments | point for point in self._grid):
            require(
                not isinstance(given.get("class_weight"), dict)
                and given.get("positive_class") is None,
                "a comparison numbers the classes itself, so no argument can name one. "
                "`class_weight` may be 'balanced', and the rarer class is the positive one.",
            )
        _note_ignored_settings(recipe, str(method.recipe))
        self.description = [class_path(model), settings(model), method.model_dump(), self._data]

    def score(
        self, data: LabelledData, train: np.ndarray, test: np.ndarray, seed: int
    ) -> dict[str, Any]:
        """Fit on the training rows, and return the scores on the test rows."""
        fixed = {"seed": seed}
        if self._task == "clustering" and "n_clusters" not in self._method.init_args:
            fixed["n_clusters"] = data.n_classes
        models = (self._fit(data, train, point | fixed) for point in self._grid)
        encoder = (max(models, key=_cv_scores) if len(self._grid) > 1 else next(models)).encoder
        rows = data.table.take(test)
        if self._task == "clustering":
            return _clustering_scores(encoder.predict(rows), data.labels[test])
        probabilities = encoder.predict_proba(rows)
        assert encoder.readout is not None
        predicted = encoder.readout.predict(probabilities)
        return _probability_scores(probabilities, encoder.classes, predicted, data, test)

    def _fit(self, data: LabelledData, rows: np.ndarray, arguments: dict[str, Any]) -> RBMModule:
        model = self._class(**self._arguments | arguments)
        fit_quietly(model, data.datamodule(rows, labelled=model.supervised, **self._data))
        return model


class EstimatorMethod:
    """A method that runs a scikit-learn estimator."""

    def __init__(self, method: Method, task: Task) -> None:
        self._method, self._task = method, task
        self._class = import_class(str(method.class_path))
        self._parameters = self._class(**method.init_args).get_params()
        self.description = [method.model_dump()]

    def score(
        self, data: LabelledData, train: np.ndarray, test: np.ndarray, seed: int
    ) -> dict[str, Any]:
        """Fit on the training rows, and return the scores on the test rows."""
        method, X, y = self._method, self._features(data, train), data.labels
        defaults = {"random_state": seed}
        if self._task == "clustering":
            defaults[method.clusters_argument] = data.n_classes
        accepted = {name: value for name, value in defaults.items() if name in self._parameters}
        estimator = self._class(**accepted | method.init_args)
        if self._task == "clustering":
            return _clustering_scores(estimator.fit_predict(X), y)
        if method.grid:
            folds = data.folds(train, min(_INNER_FOLDS, max(2, data.n_groups(train))), seed)
            estimator = GridSearchCV(
                estimator, method.grid, scoring=method.scoring, cv=folds, error_score="raise"
            )
        estimator.fit(X[train], y[train])
        predicted = estimator.predict(X[test])
        if hasattr(estimator, "predict_proba"):
            probabilities = estimator.predict_proba(X[test])
            return _probability_scores(probabilities, estimator.classes_, predicted, data, test)
        scores = metrics.label_scores(predicted, y[test], data.n_classes)
        return scores | _decision_scores(estimator, X[test], data, test)

    def _features(self, data: LabelledData, train: np.ndarray) -> np.ndarray:
        """All rows, with scalers fitted on `train`. Term counts get tf-idf, as in our models."""

        def schema(**options: Any) -> Schema:
            module = data.datamodule(train, labelled=False, **options)
            rows, types = np.arange(len(train)), data.options.get("column_types")
            return fit_schema(module.source, module.columns, rows, "auto", column_types=types)

        default = "minmax" if self._task == "clustering" else "standard"
        scaling = data.options.get("scaling") or {
            view.name: "tfidf" if view.scaling == "tfidf" else default for view in schema().views
        }
        rows = ScaledRows.in_memory(schema(scaling=scaling), data.table, data.labels)
        views = list(rows.batch(torch.arange(len(rows))).views.values())
        if self._task == "clustering" and len(views) > 1:
            # As in our models, so that a wide view does not dominate the distance.
            views = balanced(views, rows.present)
        return torch.cat(views, 1).double().numpy()


def _note_ignored_settings(recipe: dict[str, Any], name: str) -> None:
    ignored = [
        f"{section}.{option}"
        for section in ("data", "trainer")
        for option, value in recipe.get(section, {}).items()
        if value is not None and option not in _RECIPE_DATA_OPTIONS
    ]
    if ignored:
        notices.info(
            f"Ignoring {listing(ignored)} in the recipe {name!r}: a comparison reads and splits "
            "the data itself, and uses only the recipe's model, batch size and scaling."
        )


def _cv_scores(model: RBMModule) -> tuple[float, float]:
    require("cv_accuracy" in model.scores, "A grid search needs 2 training rows of each class.")
    return model.scores["cv_accuracy"], -model.scores["cv_log_loss"]


def _clustering_scores(clusters: np.ndarray, labels: np.ndarray) -> Scores:
    found, numbered = np.unique(clusters, return_inverse=True)
    return metrics.agreement(numbered, labels) | {"clusters": float(len(found))}


def _probability_scores(
    probabilities: np.ndarray,
    classes: np.ndarray,
    predicted: np.ndarray,
    data: LabelledData,
    test: np.ndarray,
) -> dict[str, Any]:
    # A rare class may be missing from the training rows, and so from `classes`.
    padded = np.zeros((len(test), data.n_classes))
    padded[:, classes] = probabilities
    labels, positive = data.labels[test], data.positive
    scores: dict[str, Any] = metrics.classification_scores(padded, labels, predicted, positive)
    subject = calibration_subject(None if positive is None else data.classes[positive])
    bins = metrics.calibration_bins(padded, labels, positive).tolist()
    return scores | {CALIBRATION: json.dumps([subject, bins])}


def _decision_scores(estimator: Any, X: np.ndarray, data: LabelledData, test: np.ndarray) -> Scores:
    """The ranking scores, such as ROC AUC, if the estimator has a `decision_function`."""
    if not hasattr(estimator, "decision_function"):
        return {}
    values = estimator.decision_function(X)
    values = np.c_[-values, values] if values.ndim == 1 else values
    shape = getattr(getattr(estimator, "best_estimator_", estimator), "decision_function_shape", "")
    if values.shape[1] != len(estimator.classes_) or (shape == "ovo" and values.shape[1] > 2):
        return {}
    padded = np.zeros((len(test), data.n_classes))
    padded[:, estimator.classes_] = values
    return metrics.ranking_scores(padded, data.labels[test], data.positive)
