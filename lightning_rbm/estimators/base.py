"""What the estimators share: checking rows, seeding, and a quiet fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import (
    InputError,
    TrainingError,
    rename_arguments,
    require,
    require_choice,
)
from lightning_rbm.io.joins import is_views
from lightning_rbm.io.table import Rows, is_frame, to_pandas
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.resuming import defaults_of
from lightning_rbm.training.trainer import fit_quietly

Options = Mapping[str, Any] | None

# The arguments of the DataModule that `fit` can give, and its names for them.
_OF_FIT = {"path": "X", "label": "y", "group": "groups", "sample_weight": "sample_weight"}


def labels_like(y: Any, values: np.ndarray) -> pd.Series:
    """Wrap label values in a Series, with the index and name of `y` if it has them."""
    index, name = (y.index, y.name) if isinstance(y, pd.Series) else (None, None)
    return pd.Series(values, index, name=name)


# scikit-learn has its own repr, and needs an estimator to be hashable.
@dataclass(repr=False, eq=False, kw_only=True)
class EncoderEstimator(TransformerMixin, BaseEstimator):
    # The estimator's names for the arguments that the model's error messages mention.
    _names: ClassVar[dict[str, str]] = {
        "epochs": "max_epochs",
        "model.seed": "random_state",
        "label": "y",
    }
    max_epochs: int | None = None
    model_options: Options = None
    data_options: Options = None
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False
    encoder_: Encoder = field(init=False)
    n_features_in_: int = field(init=False)

    def transform(self, X: Rows) -> np.ndarray:
        """Return the embeddings of `X`, as float32."""
        rows = self._rows(X)
        return self.encoder_.transform(rows)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return code_1, code_2 and so on. Any `input_features` must be the training columns."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # For its errors.
        return np.array([f"code_{n + 1}" for n in range(self.encoder_.n_codes)], dtype=object)

    def set_params(self, **params: Any) -> Self:
        """Set `params` as in scikit-learn. Use `model_options__learning_rate` for one option."""
        nested = [key for key in params if key.startswith(("model_options__", "data_options__"))]
        super().set_params(**{key: params[key] for key in params if key not in nested})
        for key in nested:
            name, _, option = key.partition("__")
            setattr(self, name, {**(getattr(self, name) or {}), option: params[key]})
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "encoder_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _rows(self, X: Rows, *, reset: bool = False, at_least: int = 1) -> Rows:
        if not reset:
            check_is_fitted(self)
        if is_views(X):
            if reset:
                for name in vars(self).keys() & {"feature_names_in_", "n_features_in_"}:
                    delattr(self, name)
            return X  # It has no columns of its own to check.
        if not is_frame(X):
            X = check_array(
                X,
                accept_sparse="csr",
                dtype=None,
                ensure_all_finite=False,
                ensure_min_samples=at_least,
                estimator=self,
            )
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = to_pandas(X)
        if not reset:
            has_names = hasattr(self, "feature_names_in_") or not self.encoder_.schema.is_positional
            if has_names or set(X) == set(range(self.n_features_in_)):
                return X  # The encoder matches columns by name, in any order.
            X = X.set_axis(range(X.shape[1]), axis=1)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _arguments(self, model: type[RBMModule], **given: Any) -> dict[str, Any]:
        """Check the options, and return the model's arguments. None keeps the recipe's default."""
        for argument, cls in (("model_options", model), ("data_options", RBMDataModule)):
            for key in getattr(self, argument) or ():
                require_choice(f"A key of `{argument}`", key, sorted(defaults_of(cls)))
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        given |= {"epochs": self.max_epochs, "seed": int(seed)}
        set_here = {name: value for name, value in given.items() if value is not None}
        return set_here | dict(self.model_options or {})

    @contextmanager
    def _own_argument_names(self) -> Iterator[None]:
        try:
            yield
        except (InputError, TrainingError) as error:
            error.args = (rename_arguments(str(error), self._names),)
            raise

    def _train(self, model: RBMModule, rows: Rows, precision: Any = None, **data: Any) -> None:
        """Fit the model. The `data` are arguments of the DataModule, which checks them."""
        data["path"] = rows
        options = {k: v for k, v in (self.data_options or {}).items() if v is not None}
        for key, argument in _OF_FIT.items():
            require(
                data.get(key) is None or key not in options,
                f"`data_options` cannot have {key!r}, since `fit` was given `{argument}`.",
            )
        # As in scikit-learn, one number weighs all rows alike. It is not a column's position.
        if isinstance(data.get("sample_weight"), Real):
            require(data.pop("sample_weight") > 0, "`sample_weight` must be above zero.")
        module = RBMDataModule(**data | options)
        fit_quietly(model, module, precision=precision, enable_progress_bar=self.verbose)
        self.encoder_ = model.encoder
