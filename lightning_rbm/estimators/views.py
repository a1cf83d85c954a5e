"""A mapping of views that scikit-learn can split."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing  # It is public and documented, despite its name.

from lightning_rbm.errors import require
from lightning_rbm.io.joins import is_views
from lightning_rbm.io.table import Rows, is_frame, to_pandas


class Views(dict[str, Rows]):
    """A dict of views that scikit-learn's searches can split by row, unlike a plain dict.

    Args:
        views: For each view's name, a frame or a matrix. All have the same rows in the same order.
    """

    def __init__(self, views: Mapping[str, Rows]) -> None:
        require(is_views(views), "Views takes a mapping from names to data frames or matrices.")
        super().__init__({name: _with_rows(view) for name, view in views.items()})
        indexes = [view.index for view in self.values() if isinstance(view, pd.DataFrame)]
        require(
            len({view.shape[0] for view in self.values()}) == 1
            and all(index.equals(indexes[0]) for index in indexes),
            "All Views need the same rows in the same order, and data frames the same index.",
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and the total number of columns in all views."""
        shapes = [view.shape for view in self.values()]
        return shapes[0][0], sum(width for _, width in shapes)

    def __getitem__(self, key: Any) -> Any:
        """A view by its name, or some rows of every view."""
        if isinstance(key, str):
            return super().__getitem__(key)
        rows = key[0] if isinstance(key, tuple) else key
        return Views({name: _safe_indexing(view, rows) for name, view in self.items()})


def _with_rows(view: Rows) -> Rows:
    if sparse.issparse(view):
        return sparse.csr_array(view)
    return to_pandas(view) if is_frame(view) else np.asarray(view)
