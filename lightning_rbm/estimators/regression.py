"""The scikit-learn regressor."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d

from lightning_rbm.errors import require
from lightning_rbm.estimators.base import EncoderEstimator, Options, labels_like
from lightning_rbm.inference.intervals import COVERAGE
from lightning_rbm.io.table import Rows
from lightning_rbm.models import RegressionRBM


@dataclass(repr=False, eq=False)
class PCRBMRegressor(RegressorMixin, EncoderEstimator):
    """Predicts a number with `RegressionRBM`, as the `regress` recipe does, but keeps no test rows.

    Attributes:
        encoder_: The trained `Encoder`.

    Args:
        views: For each view's name, its columns: names, globs and first..last ranges. An array's
            columns are 1..n. By default all columns make one view.
        unlabelled: A value of `y` that means no label, such as NaN. Such rows train the model of
            the other columns.
        max_epochs: The epochs of training. By default 20.
        model_options: Other arguments of `RegressionRBM`, such as `members`.
        data_options: Other arguments of `RBMDataModule`, such as `categorical` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    views: Options = None
    _: KW_ONLY
    unlabelled: float | None = None

    def fit(self, X: Rows, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on `X` and the targets `y`, optionally with a `sample_weight` for each row.

        Rows with the same value in `groups` are always held out together.
        """
        rows = self._rows(X, reset=True, at_least=2)
        require(y is not None, "The regressor requires y to be passed, but the target y is None.")
        labels = labels_like(y, column_or_1d(y, warn=True))
        require(
            not labels.hasnans or (self.unlabelled is not None and pd.isna(self.unlabelled)),
            "Input y contains NaN. If that means that a row has no label, set `unlabelled=np.nan`.",
        )
        label = labels.mask(labels == self.unlabelled)
        data = {"label": label, "sample_weight": sample_weight, "group": groups}
        with self._own_argument_names():
            model = RegressionRBM(**self._arguments(RegressionRBM))
            self._train(model, rows, views=self.views, test_fraction=0, **data)
        return self

    def predict(self, X: Rows) -> np.ndarray:
        """Return the expected number for each row of `X`."""
        rows = self._rows(X)
        return self.encoder_.predict(rows)

    def predict_interval(self, X: Rows, coverage: float = COVERAGE) -> np.ndarray:
        """Return a lower and an upper bound for each row of `X`, as (rows, 2).

        Args:
            X: The rows.
            coverage: The share of true values that the intervals should contain.
        """
        rows = self._rows(X)
        return self.encoder_.predict_interval(rows, coverage)
