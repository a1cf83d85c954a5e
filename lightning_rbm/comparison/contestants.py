"""Running one method on one set, be it a recipe or a scikit-learn estimator."""

import pkgutil
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold

from lightning_rbm.comparison.cases import Case
from lightning_rbm.comparison.plan import Method, Task
from lightning_rbm.data.dataset import RowSet
from lightning_rbm.data.geometry import gather, visible_values
from lightning_rbm.data.views import fit_schema
from lightning_rbm.errors import InputError, listing, notices, require
from lightning_rbm.models.base import RBMModule
from lightning_rbm.models.checkpoints import class_path, settings
from lightning_rbm.models.quiet import fit_quietly
from lightning_rbm.neighbors.distance import balanced
from lightning_rbm.recipe_files import read_config
from lightning_rbm.reporting.metrics import Scores, agreement, classification_scores, label_scores
from lightning_rbm.schema.schema import Schema

_INNER_FOLDS = 5
_FROM_A_RECIPE = ("batch_size", "scaling")


def contestant(name: str, method: Method, task: Task) -> "RecipeMethod | EstimatorMethod":
    """Whatever can be found wrong with a method before it runs is refused here."""
    try:
        return RecipeMethod(method, task) if method.recipe else EstimatorMethod(method)
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The method {name!r} cannot be used: {error}") from error


class RecipeMethod:
    def __init__(self, method: Method, task: Task) -> None:
        recipe = read_config(str(method.recipe))
        named = recipe["model"]
        if isinstance(named, str):
            named = {"class_path": named}
        path = named["class_path"]
        self._class = pkgutil.resolve_name(path if "." in path else f"lightning_rbm.{path}")
        self._arguments = named.get("init_args", {}) | method.init_args
        self._told_the_count = "n_clusters" not in method.init_args
        self._grid = list(ParameterGrid(method.grid))
        given = recipe.get("data", {})
        self._data = {name: given[name] for name in _FROM_A_RECIPE if name in given}
        _tell_what_is_left_out(recipe, str(method.recipe))
        model = self._class(**self._arguments | self._grid[0])
        require(model.supervised == (task == "classification"), f"it is not for {task}.")
        self.description = [class_path(model), settings(model), method.model_dump(), self._data]

    def cluster(self, case: Case, seed: int) -> Scores:
        count = {"n_clusters": case.n_classes} if self._told_the_count else {}
        model = self._fit(case, np.arange(len(case.labels)), count | {"seed": seed})
        return _clustering_scores(model.encoder.predict(case.table), case)

    def classify(self, case: Case, train: np.ndarray, test: np.ndarray, seed: int) -> Scores:
        models = (self._fit(case, train, point | {"seed": seed}) for point in self._grid)
        best = max(models, key=_inner_scores) if len(self._grid) > 1 else next(models)
        probabilities = best.encoder.predict_proba(case.table.take(test))
        return _class_scores(probabilities, best.encoder.classes, case, test)

    def _fit(self, case: Case, rows: np.ndarray, arguments: dict[str, Any]) -> RBMModule:
        model = self._class(**self._arguments | arguments)
        fit_quietly(model, case.data(rows, labelled=model.supervised, **self._data))
        return model


class EstimatorMethod:
    def __init__(self, method: Method) -> None:
        self._method = method
        self._class = pkgutil.resolve_name(str(method.class_path))
        self._parameters = self._class(**method.init_args).get_params()
        self.description = [method.model_dump()]

    def cluster(self, case: Case, seed: int) -> Scores:
        views, present = self._scaled(case, np.arange(len(case.labels)), "minmax")
        # Side by side, and balanced as ours are, so that a wide view does not drown the rest.
        points = views[0] if len(views) == 1 else torch.cat(balanced(views, present), 1)
        estimator = self._estimator(
            {"random_state": seed, self._method.clusters_argument: case.n_classes}
        )
        return _clustering_scores(estimator.fit_predict(points.double().numpy()), case)

    def classify(self, case: Case, train: np.ndarray, test: np.ndarray, seed: int) -> Scores:
        points = torch.cat(self._scaled(case, train, "standard")[0], 1).double().numpy()
        estimator = self._estimator({"random_state": seed})
        if self._method.grid:
            inner = StratifiedKFold(_INNER_FOLDS, shuffle=True, random_state=seed)
            estimator = GridSearchCV(
                estimator,
                self._method.grid,
                scoring=self._method.scoring,
                cv=inner,
                error_score="raise",
            )
        estimator.fit(points[train], case.labels[train])
        scores = label_scores(estimator.predict(points[test]), case.labels[test], case.n_classes)
        if not hasattr(estimator, "predict_proba"):
            return scores
        probabilities = estimator.predict_proba(points[test])
        return _class_scores(probabilities, estimator.classes_, case, test) | scores

    def _estimator(self, offered: dict[str, Any]) -> Any:
        taken = {name: value for name, value in offered.items() if name in self._parameters}
        return self._class(**taken | self._method.init_args)

    def _scaled(
        self, case: Case, train: np.ndarray, usual: str
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Every row, scaled as the training rows suggest. Term counts get tf-idf, as ours do."""

        def schema(**options: Any) -> Schema:
            data = case.data(train, labelled=False, **options)
            return fit_schema(data.source, data.columns, np.arange(len(train)), "auto", "range")

        scaling = case.fit_options.get("scaling") or {
            view.name: "tfidf" if view.scaling == "tfidf" else usual for view in schema().views
        }
        rows = RowSet.in_memory(schema(scaling=scaling), case.table, case.labels)
        return gather(rows, torch.arange(len(rows)), visible_values), rows.present


def _tell_what_is_left_out(recipe: dict[str, Any], name: str) -> None:
    unused = [
        f"{section}.{option}"
        for section in ("data", "trainer")
        for option, value in recipe.get(section, {}).items()
        if value is not None and option not in _FROM_A_RECIPE
    ]
    if unused:
        notices.info("Of the recipe %s, a comparison leaves out %s.", name, listing(unused))


def _inner_scores(model: RBMModule) -> tuple[float, float]:
    require("cv_accuracy" in model.scores, "A grid needs two training rows or more for each class.")
    return model.scores["cv_accuracy"], -model.scores["cv_log_loss"]


def _clustering_scores(clusters: np.ndarray, case: Case) -> Scores:
    found, numbered = np.unique(clusters, return_inverse=True)
    return agreement(numbered, case.labels) | {"clusters": float(len(found))}


def _class_scores(
    probabilities: np.ndarray, classes: np.ndarray, case: Case, test: np.ndarray
) -> Scores:
    """A rare class may be missing from the training rows, and so from `classes`."""
    of_all = np.zeros((len(test), case.n_classes))
    of_all[:, classes] = probabilities
    return classification_scores(of_all, case.labels[test])
