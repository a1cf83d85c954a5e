"""A comparison recipe, and the data sets that it names."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from lightning_rbm.data.groups import find_groups
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.errors import InputError, notices, require, require_choice
from lightning_rbm.io.formats import DATASET_PREFIXES
from lightning_rbm.io.reader import relocated
from lightning_rbm.io.table import Table
from lightning_rbm.reporting.metrics import rarer_class
from lightning_rbm.schema.targets import UNLABELLED

Task = Literal["clustering", "classification"]

SCORES = {
    "clustering": ("nmi", "ari", "acc", "jaccard", "fmi"),
    "classification": ("accuracy", "macro_f1", "log_loss", "roc_auc", "average_precision", "brier"),
}
# An extra key in a cell's scores: the title and bins of its calibration curve, as JSON.
CALIBRATION = "calibration"
_FIT_OPTIONS = (
    "ordered",
    "multi_select",
    "categorical",
    "numeric",
    "dates",
    "text",
    "day_first",
    "na_is_missing",
    "column_types",
    "column_weights",
    "scaling",
    "rules",
    "batch_size",
)
_SPLIT_OPTIONS = ("val_fraction", "test_fraction", "seed", "folds", "time")


class Method(BaseModel, extra="forbid"):
    """One of this package's recipes, or any scikit-learn estimator. See docs/comparing.md."""

    recipe: str | None = None
    class_path: str | None = None
    init_args: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    scoring: str = "accuracy"
    scaling: str | None = None
    clusters_argument: str = "n_clusters"
    each_view: bool = False


_POWERS = [10.0**power for power in range(-3, 4)]
BUILT_IN: dict[str, dict[str, Method]] = {
    "clustering": {
        "one_cluster": Method(class_path="sklearn.cluster.KMeans", init_args={"n_clusters": 1}),
        "kmeans": Method(class_path="sklearn.cluster.KMeans", init_args={"n_init": 10}),
        "spectral": Method(
            class_path="sklearn.cluster.SpectralClustering",
            init_args={"affinity": "nearest_neighbors", "n_neighbors": 10},
        ),
        "dae": Method(recipe="mcae-paper", init_args={"blocks": "none", "eta": 1.0}),
    },
    "classification": {
        "majority": Method(class_path="sklearn.dummy.DummyClassifier"),
        "logistic_regression": Method(
            class_path="sklearn.linear_model.LogisticRegression",
            init_args={"max_iter": 1000},
            grid={"C": _POWERS},
            scoring="neg_log_loss",
        ),
        "svm": Method(class_path="sklearn.svm.SVC", grid={"C": _POWERS[2:6]}),
        "random_forest": Method(
            class_path="sklearn.ensemble.RandomForestClassifier",
            init_args={"n_estimators": 200},
            grid={"min_samples_leaf": [1, 3]},
        ),
        "exp_rbm": Method(recipe="pcrbm-paper", each_view=True),
    },
}


class Plan(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """A validated comparison recipe. docs/comparing.md describes its keys."""

    task: Task
    data: dict[str, dict[str, Any]]
    methods: dict[str, Method]
    folder: str = "."
    seeds: list[int] = [0]
    folds: int = 5
    test_folds: int = 1
    score: str | None = None

    @classmethod
    def read(cls, recipe: Mapping[str, Any]) -> "Plan":
        """Validate a parsed `recipe`, or raise an `InputError` that says what is wrong."""
        built_in = BUILT_IN.get(str(recipe.get("task")))
        if built_in and isinstance(methods := recipe.get("methods"), Mapping):
            for name, method in methods.items():
                if isinstance(method, str):
                    require_choice(f"The method {name!r}", method, list(built_in))
            named = {name: built_in[m] for name, m in methods.items() if isinstance(m, str)}
            recipe = {**recipe, "methods": {**methods, **named}}
        try:
            plan = cls.model_validate(recipe)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"Invalid comparison recipe at {where!r}: {first['msg']}.") from None
        plan._check()
        return plan

    @property
    def ranked_score(self) -> str:
        """The score that the methods are ranked by."""
        return self.score or SCORES[self.task][0]

    def _check(self) -> None:
        for key in ("data", "methods", "seeds"):
            require(getattr(self, key), f"The comparison recipe's {key!r} is empty.")
        require(0 < self.test_folds < self.folds, "`test_folds` must be from 1 to `folds` - 1.")
        require_choice("The score", self.ranked_score, SCORES[self.task])
        for name, method in self.methods.items():
            one_kind = (method.recipe is None) != (method.class_path is None)
            require(one_kind, f"The method {name!r} needs either a `recipe` or a `class_path`.")
            require(
                self.task == "classification" or not method.grid,
                f"Remove `grid` from the method {name!r}: clustering has no labels to tune on.",
            )


@dataclass(frozen=True)
class LabelledData:
    """One data set of a comparison: its labelled rows, in memory.

    `labels` are positions in `classes`, and `options` are the `RBMDataModule` arguments that affect
    a fit. There are `groups` if some rows belong together.
    """

    fingerprint: str
    table: Table
    labels: np.ndarray
    views: dict[str, list[str]]
    options: dict[str, Any]
    classes: tuple[Any, ...]
    groups: np.ndarray | None = None

    @classmethod
    def read(
        cls, name: str, options: Mapping[str, Any], folder: Path, task: Task = "clustering"
    ) -> "LabelledData":
        """Read and check one data set. Its relative paths start from the given folder."""
        options, subject = _resolve_paths(dict(options), folder), f"The data set {name!r}"
        complete_rows = options.pop("complete_rows", False)
        known = list(inspect.signature(RBMDataModule).parameters)
        for option in options:
            require_choice(f"An option of the data set {name!r}", option, known)
            require(
                option not in _SPLIT_OPTIONS,
                f"{subject} cannot have `{option}`. A comparison makes its own splits: set "
                "`folds`, `test_folds` or `seeds` instead.",
            )
        for option in ("sample_weight", "examples", "describe"):
            require(
                options.get(option) is None,
                f"{subject} cannot have `{option}`: a comparison counts every row the same, and "
                "gives every method the same columns. Name that column in `ignore`.",
            )
        module = RBMDataModule(**options)
        source = module.source
        if source.labels is None or source.target is None:
            raise InputError(f"{subject} needs a `label` to score the methods against.")
        require(not source.is_large, f"{subject} does not fit in memory. Compare on a sample.")
        views = source.view_columns(list(module.columns.set_aside(source)), module.columns.text)
        source.target.require_exact()
        kept = source.labels != UNLABELLED
        is_empty = kept.copy()
        for column in (column for columns in views.values() for column in columns):
            if not (complete_rows or is_empty.any()):
                break
            is_known = source.table.column(column).codes >= 0
            is_empty &= ~is_known
            kept &= is_known | (not complete_rows)
        kept &= ~is_empty  # No model answers for a row without any value.
        require(kept.sum() > 1, f"{subject} has fewer than 2 usable labelled rows.")
        codes, labels = np.unique(source.labels[kept], return_inverse=True)
        options = {key: options[key] for key in _FIT_OPTIONS if key in options}
        table = source.table.take(np.flatnonzero(kept))
        classes, groups = tuple(source.target.decode(codes)), None
        if task == "classification":  # A clustering is scored on the rows that it was fitted to.
            found = find_groups(source, module.columns, module.column_types, module.group, True)
            if found.causes:
                notices.info("%s has %s. No split divides one.", subject, found.describe())
                groups = found.numbers[kept]
        return cls(source.fingerprint, table, labels, views, options, classes, groups)

    @property
    def n_classes(self) -> int:
        """The number of distinct labels."""
        return int(self.labels.max()) + 1

    @property
    def positive(self) -> int | None:
        """The index of the rarer class, if there are two classes."""
        return rarer_class(self.labels) if self.n_classes == 2 else None

    def variants(self, name: str, method: Method) -> dict[str, "LabelledData"]:
        """Return the data for a method by run name: once, or once per view with `each_view`."""
        options = self.options | ({"scaling": method.scaling} if method.scaling else {})
        if not method.each_view:
            return {name: replace(self, options=options)}
        scaling, variants = options.get("scaling"), {}
        for number, (view, columns) in enumerate(self.views.items(), 1):
            if isinstance(scaling, Mapping):
                options = options | {"scaling": scaling.get(view, "auto")}
            variants[f"{name} {number}"] = replace(self, views={view: columns}, options=options)
        return variants

    def datamodule(self, rows: np.ndarray, *, labelled: bool, **defaults: Any) -> RBMDataModule:
        """Return a DataModule that trains on all the given rows, with or without labels.

        `defaults` are DataModule arguments, which the data set's own options override.
        """
        label: Any = self.labels[rows] if labelled else None
        # Named, or the label's column and the other views would be reported as left out.
        ignore = sorted(set(self.table.names).difference(*self.views.values()))
        options: dict[str, Any] = defaults | self.options | {"test_fraction": 0, "ignore": ignore}
        if labelled:
            options["group"] = False if self.groups is None else self.groups[rows]
        return RBMDataModule(self.table.take(rows), label, dict(self.views), **options)

    def n_groups(self, rows: np.ndarray) -> int:
        """The number of groups among the `rows`."""
        return len(rows if self.groups is None else np.unique(self.groups[rows]))

    def folds(self, rows: np.ndarray, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Split the rows into stratified folds that keep groups whole. Positions are relative."""
        labels = self.labels[rows]
        if self.groups is None:
            return [*StratifiedKFold(count, shuffle=True, random_state=seed).split(rows, labels)]
        n_groups = self.n_groups(rows)
        require(n_groups >= count, f"{count} folds need as many groups, but there are {n_groups}.")
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        return [*splitter.split(rows, labels, self.groups[rows])]

    def splits(self, plan: Plan, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and test rows of each split. Clustering uses all rows for both."""
        if plan.task == "clustering":
            yield np.arange(len(self.labels)), np.arange(len(self.labels))
            return
        fold_of = np.empty(len(self.labels), dtype=int)
        for fold, (_, rows) in enumerate(self.folds(np.arange(len(fold_of)), plan.folds, seed)):
            fold_of[rows] = fold
        for first in range(plan.folds):
            is_test = (fold_of - first) % plan.folds < plan.test_folds
            yield np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _resolve_paths(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    resolve = partial(relocated, place=folder.joinpath)
    if "path" in options and not str(options["path"]).startswith(DATASET_PREFIXES):
        options["path"] = folder / str(options["path"])
    if isinstance(options.get("views"), Mapping):
        options["views"] = {view: resolve(option) for view, option in options["views"].items()}
    return options | {"label": resolve(options.get("label"))}
