"""The scikit-learn imputer and outlier detector, both on a `DensityRBM`."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, OutlierMixin
from sklearn.utils import Tags

from lightning_rbm.errors import InputError, listing, require, warn
from lightning_rbm.estimators.base import EncoderEstimator, Options
from lightning_rbm.io.joins import is_views, joined
from lightning_rbm.io.table import Rows, as_table, is_frame
from lightning_rbm.io.values import as_number
from lightning_rbm.models import DensityRBM
from lightning_rbm.schema.detection import Empty


@dataclass(repr=False, eq=False)
class RBMImputer(OneToOneFeatureMixin, EncoderEstimator):
    """Fills missing values from a model of the whole table, as the `density` recipe does.

    A frame comes back as a frame with its index, and an array as an array, always with the columns
    of `fit` in the same order. A column that was empty in `fit` is filled with 0, as scikit-learn
    does with `keep_empty_features`. So is a tick box: a mostly empty column of 1s.

    Attributes:
        encoder_: The trained `Encoder`, which also draws synthetic rows and scores outliers.

    Args:
        views: For each view's name, its columns. By default all columns make one view.
        max_epochs: The epochs of training. By default 24.
        model_options: Other arguments of `DensityRBM`, such as `members`.
        data_options: Other arguments of `RBMDataModule`, such as `categorical` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    views: Options = None

    def fit(self, X: Rows, y: object = None, groups: Any = None) -> Self:
        """Train on the observed values of `X`. `y` is ignored.

        Rows with the same value in `groups` are always held out together.
        """
        rows = self._rows(X, reset=True, at_least=2)
        with self._own_argument_names():
            model = DensityRBM(**self._arguments(DensityRBM))
            self._train(model, rows, group=groups, views=self.views)
        schema = self.encoder_.schema
        empty = [name for name, why in schema.left_out.items() if why.endswith(Empty.description)]
        # One number among empty cells is read as a tick box, which a pipeline needs filled too.
        ticks = (c for view in schema.views for c in view.categories if c.is_tick_box)
        constants = {column.name: as_number(column.categories[0]) for column in ticks}
        if ones := [name for name, value in constants.items() if value == 1]:
            # If most cells are empty, empty means 0. Otherwise the column is a constant 1.
            table = joined(rows, schema.id_column)
            constants |= {name: float(table.as_given(name).notna().mean() > 0.5) for name in ones}
        self._constants = pd.Series(constants | dict.fromkeys(empty, 0.0)).dropna().to_dict()
        if empty:
            warn(f"{listing(empty)} had no value to learn from, and will be filled with 0.")
        return self

    def transform(self, X: Rows) -> Any:
        """Fill `X`: numbers by their conditional mean, and categories by the most likely one."""
        rows = self._rows(X)
        return self._like(rows, self.encoder_.impute(rows))

    def draw(self, X: Rows, n: int = 5, random_state: int | None = None) -> list[Any]:
        """Return `n` copies of `X`, each filled with other plausible values (multiple imputation).

        Args:
            X: The rows.
            n: The number of copies.
            random_state: Makes the draws repeatable.
        """
        rows = self._rows(X)
        return [self._like(rows, one) for one in self.encoder_.impute_draws(rows, n, random_state)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def _like(self, rows: Any, filled: pd.DataFrame) -> Any:
        found = as_table(filled.head(0))  # The encoder has matched the columns by name.
        for name, value in self._constants.items():
            if (own := found.find(name)) is not None:
                cells = filled[own].to_numpy(object, na_value=value)
                filled[own] = pd.Series(cells, filled.index).infer_objects()
        if is_views(rows):
            return filled
        columns = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        # A custom type may have added features.
        names = [found.find(name) for name in self.encoder_.schema.inputs]
        if lacking := [str(c) for c, name in zip(columns, names, strict=True) if name is None]:
            raise InputError(f"The rows lack {listing(lacking)}, which `fit` was given.")
        filled = filled[names].set_axis(columns, axis=1)
        if len(unfilled := filled.columns[filled.isna().any()]):
            warn(
                f"Missing values remain in {listing(unfilled)}. Ids, free text, tick boxes and "
                "ignored columns are never filled. To fill the cells that are blank by rule, "
                "give `data_options={'rules': False}`."
            )
        return filled if is_frame(rows) else filled.to_numpy()


@dataclass(repr=False, eq=False)
class RBMOutlierDetector(OutlierMixin, EncoderEstimator):
    """Finds rows that are unlikely under a model of the table, and the cells responsible.

    It needs no labels, and the training rows may hold outliers.

    Attributes:
        offset_: The `score_samples` below which a row is an outlier.
        encoder_: The trained `Encoder`.

    Args:
        contamination: The share of the training rows to call outliers, up to 0.5.
        views: For each view's name, its columns. By default all columns make one view.
        max_epochs: The epochs of training. By default 24.
        model_options: Other arguments of `DensityRBM`, such as `members`.
        data_options: Other arguments of `RBMDataModule`, such as `categorical` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    contamination: float = 0.1
    _: KW_ONLY
    views: Options = None

    def fit(self, X: Rows, y: object = None, groups: Any = None) -> Self:
        """Train on the rows `X`, and set the threshold by their scores. `y` is ignored.

        Rows with the same value in `groups` are always held out together.
        """
        require(
            isinstance(self.contamination, Real) and 0 < self.contamination <= 0.5,
            f"`contamination` must be above 0 and at most 0.5, not {self.contamination!r}.",
        )
        rows = self._rows(X, reset=True, at_least=2)
        with self._own_argument_names():
            model = DensityRBM(**self._arguments(DensityRBM))
            self._train(model, rows, group=groups, views=self.views)
        self.offset_ = float(np.quantile(self.encoder_.score_samples(rows), self.contamination))
        return self

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return a score for each row of `X` that is lower the more unusual the row is."""
        rows = self._rows(X)
        return self.encoder_.score_samples(rows)

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return `score_samples(X)` minus `offset_`. The result is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Rows) -> np.ndarray:
        """Return -1 for each row of `X` that is an outlier, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def cell_scores(self, X: Rows) -> pd.DataFrame:
        """Return how unusual each cell of `X` is, as a z-score; see `Encoder.cell_scores`."""
        rows = self._rows(X)
        return self.encoder_.cell_scores(rows)
