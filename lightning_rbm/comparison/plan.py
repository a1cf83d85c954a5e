"""What a comparison recipe says."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lightning_rbm.errors import InputError, require, require_choice

Task = Literal["clustering", "classification"]

SCORES = {
    "clustering": ("nmi", "ari", "acc", "jaccard", "fmi"),
    "classification": ("accuracy", "macro_f1", "log_loss"),
}


class Method(BaseModel, extra="forbid"):
    """One of this package's recipes, or any scikit-learn estimator.

    Args:
        recipe: A bundled recipe, or a YAML file.
        class_path: An estimator's class. It gets the scaled columns, with categories one-hot.
        init_args: Arguments of the estimator, or of the recipe's model.
        grid: Values to try for some arguments. Cross-validation on the training rows chooses.
        scoring: What that cross-validation measures for an estimator, in scikit-learn's words.
        scaling: As --data.scaling.
        clusters_argument: The estimator's argument for the number of clusters.
        each_view: Run once for each view alone, under the names "NAME 1", "NAME 2" and so on.
    """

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
    """A comparison.

    Args:
        task: What the methods do. A clustering is told the number of classes, and nothing else.
        data: For each set's name, its options as under --data, and complete_rows: true to keep
            only the rows without gaps.
        methods: For each method's name, a built-in's name or a description.
        folder: Where the sets' relative paths start.
        seeds: Every cell runs once for each.
        folds: For classification: each seed deals the rows to this many stratified folds.
        test_folds: How many of them are tested on in each turn. The others train.
        score: The score that is ranked. By default nmi or accuracy.
    """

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
            raise InputError(
                f"This is no recipe for compare. At {where}: {first['msg']}."
            ) from None
        plan._check()
        return plan

    @property
    def ranked_score(self) -> str:
        return self.score or SCORES[self.task][0]

    def _check(self) -> None:
        require(all([self.data, self.methods, self.seeds]), "Give data, methods and seeds.")
        require(0 < self.test_folds < self.folds, "test_folds must be 1 or more, and under folds.")
        require_choice("The score", self.ranked_score, SCORES[self.task])
        for name, method in self.methods.items():
            one_kind = (method.recipe is None) != (method.class_path is None)
            require(one_kind, f"The method {name!r} needs a recipe or a class_path, not both.")
            labelled = self.task == "classification" or not method.grid
            require(labelled, f"The method {name!r} has a grid, but a clustering sees no labels.")
