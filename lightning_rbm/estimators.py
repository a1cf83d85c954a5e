"""scikit-learn estimators over the same modules. They write no file and open no run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.network import Width
from lightning_rbm.errors import InputError, TrainingError, rename_arguments, require
from lightning_rbm.io.joins import is_views
from lightning_rbm.io.table import Rows, is_frame, to_pandas
from lightning_rbm.models import MCAE, ExpPCRBM
from lightning_rbm.schema.fitting import keep_constant_columns
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.trainer import fit_quietly

Options = Mapping[str, Any] | None
RandomState = int | np.random.RandomState | None


class _EncoderEstimator(TransformerMixin, BaseEstimator):
    # What the estimator calls the arguments that the model's messages name.
    _names: ClassVar[dict[str, str]] = {
        "epochs": "max_epochs",
        "model.seed": "random_state",
        "label": "y",
    }
    encoder_: Encoder
    n_features_in_: int
    max_epochs: int | None
    model_options: Options
    data_options: Options
    random_state: RandomState
    verbose: bool

    def transform(self, X: Rows) -> np.ndarray:
        """Return the float32 codes of the rows `X`."""
        rows = self._rows(X)
        return self.encoder_.transform(rows)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the codes' names. `input_features`, if given, must be the training columns."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return np.array([f"code_{n + 1}" for n in range(self.encoder_.n_codes)], dtype=object)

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

    def _arguments(self, **given: Any) -> dict[str, Any]:
        """The model's arguments. One that is None keeps the recipe's default."""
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
        module = RBMDataModule(rows, **data | dict(self.data_options or {}))
        fit_quietly(model, module, precision=precision, enable_progress_bar=self.verbose)
        self.encoder_ = model.encoder


class MCAEClusterer(ClusterMixin, _EncoderEstimator):
    """Clusters rows with `MCAE`, as the `cluster` recipe does.

    Attributes:
        labels_: Each training row's cluster, or -1 if it has no value at all.
        n_clusters_: The number of clusters.
        profiles_: Each cluster's size, and the columns that set it apart.
        encoder_: The trained `Encoder`.

    Args:
        n_clusters: How many clusters, or "auto" to choose from the data.
        views: For each view's name, its columns: names, globs and first..last ranges. An array's
            columns are 1..n. By default all columns make one view.
        hidden_sizes: Each layer's width, from the bottom up. By default (128, 32).
        readout: How the codes are clustered: "graph" (the default), "kmeans" or "spectral".
        max_epochs: The epochs of training. By default 20.
        model_options: Other arguments of `MCAE`, such as `cd_steps` or `optimizer`.
        data_options: Other arguments of `RBMDataModule`, such as `scaling` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        views: Options = None,
        hidden_sizes: Sequence[Width] | None = None,
        readout: str | None = None,
        max_epochs: int | None = None,
        model_options: Options = None,
        data_options: Options = None,
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.views = views
        self.hidden_sizes = hidden_sizes
        self.readout = readout
        self.max_epochs = max_epochs
        self.model_options = model_options
        self.data_options = data_options
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Rows, y: object = None) -> Self:
        """Train on the rows `X` and cluster them. `y` is ignored."""
        rows = self._rows(X, reset=True, at_least=2)
        arguments = self._arguments(hidden_sizes=self.hidden_sizes, readout=self.readout)
        with self._own_argument_names():
            model = MCAE(self.n_clusters, **arguments)
            self._train(model, rows, views=self.views)
        self.labels_ = np.full(model.data.source.n_rows, -1)
        self.labels_[model.data.usable_rows] = model.clusters(model.data.usable_rows)
        self.n_clusters_ = len(self.encoder_.classes)
        self.profiles_ = model.profiles()
        return self

    def predict(self, X: Rows) -> np.ndarray:
        """Return the cluster of each row of `X`."""
        rows = self._rows(X)
        return self.encoder_.predict(rows)


class PCRBMClassifier(ClassifierMixin, _EncoderEstimator):
    """Classifies rows with `ExpPCRBM`, as the `classify` recipe does, but holds no rows out.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        encoder_: The trained `Encoder`.

    Args:
        views: For each view's name, its columns: names, globs and first..last ranges. An array's
            columns are 1..n. By default all columns make one view.
        unlabelled: A value of `y` that means no label. Such rows train the RBMs, not the heads.
        hidden_sizes: Each layer's width, from the bottom up. By default (128, 32).
        max_epochs: The epochs for which the RBMs train. By default 8.
        model_options: Other arguments of `ExpPCRBM`, such as `cd_steps` or `optimizer`.
        data_options: Other arguments of `RBMDataModule`, such as `scaling` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    def __init__(
        self,
        views: Options = None,
        *,
        unlabelled: object = None,
        hidden_sizes: Sequence[Width] | None = None,
        max_epochs: int | None = None,
        model_options: Options = None,
        data_options: Options = None,
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.views = views
        self.unlabelled = unlabelled
        self.hidden_sizes = hidden_sizes
        self.max_epochs = max_epochs
        self.model_options = model_options
        self.data_options = data_options
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Rows, y: Any) -> Self:
        """Train on the rows `X` and their classes `y`."""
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
        # Positions, so that `y` alone says which labels are equal and which are missing.
        codes = np.full(len(labels), np.nan)
        codes[known] = positions
        label = pd.Series(codes, y.index if isinstance(y, pd.Series) else None)
        with self._own_argument_names():
            model = ExpPCRBM(**self._arguments(hidden_sizes=self.hidden_sizes))
            self._train(model, rows, views=self.views, label=label, test_fraction=0)
        assert self.encoder_.readout is not None
        self.encoder_.readout.classes = tuple(self.classes_.tolist())
        return self

    def predict(self, X: Rows) -> np.ndarray:
        """Return the most probable class of each row of `X`."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Return each class's probability for each row of `X`."""
        rows = self._rows(X)
        return self.encoder_.predict_proba(rows)


class PlainRBM(RBMModule):
    """What `RBMTransformer` trains: it has no decoder, and can continue an earlier fit.

    Args:
        more_to_come: Whether the rows are only the first of many.
    """

    def __init__(self, *, more_to_come: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.more_to_come = more_to_come
        self.optimizer_state: Any = defaultdict(dict)

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        if self.more_to_come and not hasattr(self, "encoder"):
            schema = data.prepare_to_fit(self.requirements).schema
            data.prepare_to_fit(self.requirements, keep_constant_columns(schema))
        super().prepare_to_fit(data)

    def on_fit_start(self) -> None:
        self.trainer.optimizers[0].state = self.optimizer_state

    def readout_rows(self) -> np.ndarray:
        return self.data.sample_rows(1000)  # Only the check for collapse reads them.

    def _fit_decoder_and_readout(self) -> None:
        """A single RBM decodes by its own weights."""


class RBMTransformer(_EncoderEstimator):
    """Learns features with one plain RBM, whose visible units suit the columns.

    Attributes:
        n_iter_: The passes over the rows so far.
        encoder_: The trained `Encoder`.

    Args:
        n_components: The number of hidden units.
        batch_size: Rows in a batch.
        max_epochs: Passes over the rows in `fit`; `partial_fit` makes one.
        learning_rate: Adam's mean rate. In `fit` it falls from twice this to 0.
        precision: One of Lightning's names, or "auto" for bfloat16 on a CPU that has it.
        model_options: Other arguments of `RBMModule`, such as `cd_steps` or `optimizer`.
        data_options: Other arguments of `RBMDataModule`, such as `scaling` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    _names = _EncoderEstimator._names | {"hidden_sizes": "n_components"}

    def __init__(
        self,
        n_components: int = 100,
        *,
        batch_size: int = 100,
        max_epochs: int = 20,
        learning_rate: float = 0.003,
        precision: str | int = "auto",
        model_options: Options = None,
        data_options: Options = None,
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.learning_rate = learning_rate
        self.precision = precision
        self.model_options = model_options
        self.data_options = data_options
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Rows, y: object = None) -> Self:
        """Train a new RBM on the rows `X`. `y` is ignored."""
        return self._fit(self._rows(X, reset=True, at_least=2), self._model())

    def partial_fit(self, X: Rows, y: object = None) -> Self:
        """Make one more pass, over the rows `X`. `y` is ignored.

        The first call fixes the scaling and the categories.
        """
        model = self._model(
            more_to_come=True, epochs=1, schedule="constant", learning_rate=self.learning_rate
        )
        if not hasattr(self, "encoder_"):
            return self._fit(self._rows(X, reset=True, at_least=2), model)
        model.encoder, model.optimizer_state = self.encoder_, self._optimizer_state
        model.seed = (model.seed + self.n_iter_) % 2**32
        return self._fit(self._rows(X), model, self.n_iter_)

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the log-likelihood of each row of `X`; see `Encoder.score_samples`."""
        rows = self._rows(X)
        return self.encoder_.score_samples(rows)

    def _model(self, **overrides: Any) -> PlainRBM:
        arguments = self._arguments(
            hidden_sizes=[self.n_components],
            learning_rate=2 * self.learning_rate,
            eta=1.0,
            sampling="discrete",
        )
        with self._own_argument_names():
            return PlainRBM(**arguments | overrides)

    def _fit(self, rows: Rows, model: PlainRBM, epochs_before: int = 0) -> Self:
        precision = fastest_precision() if self.precision == "auto" else self.precision
        with self._own_argument_names():
            self._train(model, rows, precision, batch_size=self.batch_size)
        self._optimizer_state = model.optimizer_state
        self.n_iter_: int = epochs_before + model.epochs
        return self


def fastest_precision() -> str:
    """Without the instructions for it, bfloat16 is several times slower than float32."""
    cpu: Any = torch.cpu
    native = cpu._is_avx512_bf16_supported() or cpu._is_amx_tile_supported()
    return "bf16-mixed" if native else "32-true"
