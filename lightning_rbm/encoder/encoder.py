"""The one path from raw rows to codes and predictions."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from lightning_rbm.encoder import storage
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.generative import Generative
from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import InputError, require, require_choice
from lightning_rbm.readouts import Clusters
from lightning_rbm.schema.matrices import chunks
from lightning_rbm.schema.scaler import cell_tensor
from lightning_rbm.schema.schema import require_a_view
from lightning_rbm.schema.table import Rows, Table, as_table

# Read-outs compare each row with up to this many stored points.
_READOUT_WIDTH = 2048


class Encoder(Network):
    """A trained model with its preprocessing.

    Its methods take raw rows, as in the training file: a data frame, an array, a sparse matrix, a
    list of rows, or a mapping from view names to these. Columns are matched by name.
    """

    @property
    def classes(self) -> np.ndarray:
        """The clusters or classes, in the order of `predict_proba`'s columns."""
        if self.readout is None:
            raise InputError("This encoder has no clusters or heads, so it gives only codes.")
        classes = self.readout.classes
        return np.array(classes, dtype=object if isinstance(classes[0], str) else None)

    def transform(self, rows: Rows, view: str | None = None) -> np.ndarray:
        """The codes: the mean over the views that a row has, or one view's (NaN if it lacks it)."""
        if view is None:
            return self._collect(rows, lambda activity: activity.codes)
        require_choice("view", view, list(self.views))
        index = list(self.views).index(view)
        return self._collect(
            rows, lambda a: a.levels[index][-1].where(a.present[index, :, None], torch.nan)
        )

    def predict(self, rows: Rows) -> np.ndarray:
        """Each row's cluster, or its class as spelled in training."""
        return self.classes[self.predict_proba(rows).argmax(1)]

    def predict_proba(self, rows: Rows) -> np.ndarray:
        _ = self.classes
        return self._collect(rows, self.probabilities)

    @torch.no_grad()
    def encode(self, rows: Rows) -> pd.DataFrame:
        """The id if there is one, the prediction, a classifier's probabilities, and the codes."""
        table = as_table(rows)
        reports = [self.report(self.activity(*self.scale(cells))) for cells in self._pieces(table)]
        return _indexed_like(rows, self.with_ids(pd.concat(reports, ignore_index=True), table))

    def reconstruct(self, rows: Rows) -> pd.DataFrame:
        """What the model makes of each row, in the original units. Absent views are decoded too."""
        return _indexed_like(rows, self.schema.frame(self._map(rows, self._generative.reconstruct)))

    def impute(self, rows: Rows) -> pd.DataFrame:
        """The model's columns with every gap filled, whole views included. Known cells stay."""
        return _indexed_like(rows, self.schema.frame(self._map(rows, self._generative.impute)))

    @torch.no_grad()
    def sample(self, n: int, seed: int | None = None) -> pd.DataFrame:
        """New rows: by Gibbs sampling from a single RBM, and otherwise around the typical rows."""
        require(n > 0, "The number of samples must be 1 or more.")
        generator = Generator(self.device)
        generator.manual_seed(generator.seed() if seed is None else seed)
        return self.schema.frame(self._generative.sample(n, generator).numpy())

    def score_samples(self, rows: Rows) -> np.ndarray:
        """Low for odd rows: a single RBM's log-likelihood, or else the fit to the typical rows."""
        return self._map(rows, self._generative.score)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """Of the scaled values under the first layers, summed over the views that a row has.

        Unless the hidden units are Bernoulli, it lacks the model's constant.
        """
        return self._map(rows, self._generative.log_likelihood)

    def cells(self, rows: Rows) -> Tensor:
        """Rows as the tensor that the module itself takes, for use inside another model."""
        return torch.cat(list(self._pieces(rows)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `lightning_rbm.load` opens."""
        storage.write(Path(folder), self.describe(), self.state_dict())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        return cls.restore(*storage.read(Path(folder)))

    @torch.no_grad()
    def report(self, activity: Activity) -> pd.DataFrame:
        """What `encode` gives for these rows, without the id."""
        columns: dict[str, np.ndarray] = {}
        if self.readout is not None:
            probabilities = self.probabilities(activity).cpu().numpy()
            columns["prediction"] = self.classes[probabilities.argmax(1)]
            if not isinstance(self.readout, Clusters):
                names = (f"probability_{name}" for name in self.readout.classes)
                columns |= zip(names, probabilities.T, strict=True)
        codes = activity.codes.float().cpu().numpy()
        return pd.DataFrame(columns | {f"code_{n}": code for n, code in enumerate(codes.T, 1)})

    def with_ids(self, report: pd.DataFrame, table: Table) -> pd.DataFrame:
        if found := self.schema.id_column and table.find(self.schema.id_column):
            report.insert(0, self.schema.id_column, table.as_given(found), allow_duplicates=True)
        return report

    @cached_property
    def _generative(self) -> Generative:
        return Generative(self)

    @torch.no_grad()
    def _map(self, rows: Rows, output: Callable[[Tensor], Tensor]) -> np.ndarray:
        return torch.cat([output(cells).cpu() for cells in self._pieces(rows)]).numpy()

    def _collect(self, rows: Rows, output: Callable[[Activity], Tensor]) -> np.ndarray:
        return self._map(rows, lambda cells: output(self.activity(*self.scale(cells))))

    def _pieces(self, rows: Rows) -> Iterator[Tensor]:
        width = max(_READOUT_WIDTH, self.schema.width)
        for table in _tables(rows):
            views = self.schema.cells(table).values()
            for piece in chunks(len(table), width):
                cells = torch.cat([cell_tensor(view[piece]) for view in views], 1)
                if not any(view.is_checklist for view in self.schema.views):
                    require_a_view(~cells.isnan().all(1).numpy(), table, piece.start)
                yield cells


def _tables(rows: Rows) -> Iterator[Table]:
    """An array may be mapped from a file that is larger than memory."""
    if not isinstance(rows, np.ndarray) or rows.ndim != 2:
        yield as_table(rows)
        return
    for piece in chunks(*rows.shape):
        yield replace(as_table(rows[piece]), row_numbers=range(len(rows))[piece])


def _indexed_like(rows: Rows, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame
