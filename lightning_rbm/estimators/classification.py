"""The scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from lightning_rbm.errors import listing, require
from lightning_rbm.estimators.base import EncoderEstimator, Options, labels_like
from lightning_rbm.inference.base import Width
from lightning_rbm.io.table import Rows
from lightning_rbm.models import ExpPCRBM
from lightning_rbm.models.imbalance import ClassWeight
from lightning_rbm.schema.targets import warn_of_numeric_classes


@dataclass(repr=False, eq=False)
class PCRBMClassifier(ClassifierMixin, EncoderEstimator):
    """Classifies rows with `ExpPCRBM`, as the `classify` recipe does, but holds no rows out.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        encoder_: The trained `Encoder`. It has the `threshold` and the `positive_class`.

    Args:
        views: For each view's name, its columns: names, globs and first..last ranges. An array's
            columns are 1..n. By default all columns make one view.
        unlabelled: A value of `y` that means no label. Such rows train only the RBMs.
        class_weight: "balanced", or a weight for some classes. Each class's probability is
            multiplied by its weight.
        threshold: For two classes, the probability at which the positive class is predicted. Or a
            score to tune that threshold for: "f1", "macro_f1", "balanced_accuracy" or "accuracy".
        positive_class: The class that `threshold` applies to. By default, the rarer of the two.
        hidden_sizes: Each layer's width, from the bottom up. By default (128, 32).
        max_epochs: The epochs of training. By default 10.
        model_options: Other arguments of `ExpPCRBM`, such as `members` or `optimizer`.
        data_options: Other arguments of `RBMDataModule`, such as `scaling` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    views: Options = None
    _: KW_ONLY
    unlabelled: object = None
    class_weight: ClassWeight = None
    threshold: float | str | None = None
    positive_class: object = None
    hidden_sizes: Sequence[Width] | None = None

    def fit(self, X: Rows, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on `X` and the classes `y`, optionally with a `sample_weight` for each row.

        Rows with the same value in `groups` are always held out together.
        """
        rows = self._rows(X, reset=True, at_least=2)
        require(y is not None, "The classifier requires y to be passed, but the target y is None.")
        # As objects, since NumPy would turn the -1 in ["cat", -1] into text.
        mixed = self.unlabelled is not None and isinstance(y, list)
        labels = pd.Series(column_or_1d(np.array(y, dtype=object) if mixed else y, warn=True))
        known = np.full(len(labels), True)
        if self.unlabelled is not None:
            known = ~(
                labels.isna() if pd.isna(self.unlabelled) else labels == self.unlabelled
            ).to_numpy()
        targets = labels[known].infer_objects().to_numpy()
        require(
            not pd.isna(targets).any(),
            "Input y contains NaN. If that means that a row has no label, set `unlabelled=np.nan`.",
        )
        check_classification_targets(targets)
        self.classes_, positions = np.unique(targets, return_inverse=True)
        warn_of_numeric_classes(self.classes_.tolist())
        # Pass class indices, so that the data module does not merge labels or read any as missing.
        codes = np.full(len(labels), np.nan)
        codes[known] = positions
        data = {"label": labels_like(y, codes), "sample_weight": sample_weight, "group": groups}
        with self._own_argument_names():
            model = ExpPCRBM(**self._model_arguments())
            self._train(model, rows, views=self.views, test_fraction=0, **data)
        assert self.encoder_.readout is not None
        self.encoder_.readout.classes = tuple(self.classes_.tolist())
        return self

    def predict(self, X: Rows) -> np.ndarray:
        """Return the class of each row of `X`: the most probable, unless there is a threshold."""
        probabilities = self.predict_proba(X)
        assert self.encoder_.readout is not None
        return self.classes_[self.encoder_.readout.decision_rule.choose(probabilities)]

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Return each class's probability for each row of `X`."""
        rows = self._rows(X)
        return self.encoder_.predict_proba(rows)

    def _model_arguments(self) -> dict[str, Any]:
        """The model's arguments, with each class replaced by its index in `classes_`."""
        classes = self.classes_.tolist()

        def position(name: object, argument: str) -> int:
            require(
                name in classes,
                f"`{argument}` names {name!r}, which is not a class. "
                f"The classes are {listing(classes, 10)}.",
            )
            return classes.index(name)

        arguments = self._arguments(
            ExpPCRBM,
            hidden_sizes=self.hidden_sizes,
            class_weight=self.class_weight,
            threshold=self.threshold,
            positive_class=self.positive_class,
        )
        if isinstance(weights := arguments.get("class_weight"), Mapping):
            arguments["class_weight"] = {position(c, "class_weight"): w for c, w in weights.items()}
        if (positive := arguments.get("positive_class")) is not None:
            arguments["positive_class"] = position(positive, "positive_class")
        return arguments
