"""The scikit-learn clusterer."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from lightning_rbm.clustering.counts import Count
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.estimators.base import EncoderEstimator, Options
from lightning_rbm.inference.base import Width
from lightning_rbm.io.table import Rows
from lightning_rbm.models import MCAE


@dataclass(repr=False, eq=False)
class MCAEClusterer(ClusterMixin, EncoderEstimator):
    """Clusters rows with `MCAE`, as the `cluster` recipe does.

    Attributes:
        labels_: Each training row's cluster, or -1 if it has no value at all.
        n_clusters_: The number of clusters.
        count_scores_: The score of each number of clusters that was tried, if the fit chose it.
        stability_: Each cluster's stability under resampling, from 0 to 1. Do not rely on a cluster
            below 0.6. It is None unless `readout` is the default.
        profiles_: Each cluster's size, and the columns that set it apart.
        encoder_: The trained `Encoder`.

    Args:
        n_clusters: How many clusters, a range such as (3, 8) to choose from, or "auto".
        views: For each view's name, its columns: names, globs and first..last ranges. An array's
            columns are 1..n. By default all columns make one view.
        hidden_sizes: Each layer's width, from the bottom up. By default (128, 32).
        readout: What finds the clusters: "mixture" (the default), "graph", "kmeans" or "spectral".
        column_weights: How much each column counts towards similarity, by name or pattern.
        align_to: An earlier model (URI or `encoder_`) whose cluster numbers and names are kept.
        max_epochs: The epochs of training. By default 10.
        model_options: Other arguments of `MCAE`, such as `cd_steps` or `optimizer`.
        data_options: Other arguments of `RBMDataModule`, such as `examples` or `describe`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    n_clusters: Count = "auto"
    _: KW_ONLY
    views: Options = None
    hidden_sizes: Sequence[Width] | None = None
    readout: str | None = None
    column_weights: Options = None
    align_to: str | Encoder | None = None

    def fit(self, X: Rows, y: object = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Cluster `X`, optionally with a `sample_weight` for each row. `y` is ignored.

        Rows with the same value in `groups` are always held out together.
        """
        rows = self._rows(X, reset=True, at_least=2)
        arguments = self._arguments(
            MCAE, hidden_sizes=self.hidden_sizes, readout=self.readout, align_to=self.align_to
        )
        arguments.setdefault("n_clusters", self.n_clusters)
        with self._own_argument_names():
            model = MCAE(**arguments)
            data = {"views": self.views, "column_weights": self.column_weights}
            self._train(model, rows, sample_weight=sample_weight, group=groups, **data)
        self.labels_ = np.append(self.encoder_.classes, -1)[model.assignments()]
        self.n_clusters_, self.count_scores_ = len(self.encoder_.classes), dict(model.count_curve)
        self.profiles_, self.stability_ = model.profiles(), self.encoder_.stability
        return self

    def predict(self, X: Rows) -> np.ndarray:
        """Return the cluster of each row of `X`."""
        rows = self._rows(X)
        return self.encoder_.predict(rows)
