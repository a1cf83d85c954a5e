"""The one path from raw rows to codes and predictions."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from lightning_rbm.encoder import storage
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.generative import LogLikelihood, fill_gaps, sample_layer
from lightning_rbm.encoder.network import Network
from lightning_rbm.encoder.readouts import Clusters
from lightning_rbm.errors import InputError, require, require_choice
from lightning_rbm.schema.scaler import cell_tensor, chunks
from lightning_rbm.schema.schema import require_a_view
from lightning_rbm.schema.table import Rows, as_table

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
        frame = pd.concat(reports, ignore_index=True)
        if found := self.schema.id_column and table.find(self.schema.id_column):
            frame.insert(0, self.schema.id_column, table.as_given(found), allow_duplicates=True)
        return _indexed_like(rows, frame)

    @torch.no_grad()
    def reconstruct(self, rows: Rows) -> pd.DataFrame:
        """What the model makes of each row, in the original units. Absent views are decoded too."""

        def decoded(cells: Tensor) -> Tensor:
            return self._unscale(self._decode(self.activity(*self.scale(cells))), cells)

        return _indexed_like(rows, self._frame([decoded(cells) for cells in self._pieces(rows)]))

    @torch.no_grad()
    def impute(self, rows: Rows) -> pd.DataFrame:
        """The model's columns with every gap filled, whole views included. Known cells stay."""
        return _indexed_like(
            rows, self._frame([self._filled(cells) for cells in self._pieces(rows)])
        )

    @torch.no_grad()
    def sample(self, n: int, seed: int | None = None) -> pd.DataFrame:
        """New rows: the first view's first layer is sampled, and any other views are imputed."""
        require(n >= 0, "The number of samples cannot be negative.")
        generator = Generator(self.device)
        generator.seed() if seed is None else generator.manual_seed(seed)
        first = self.schema.views[0]
        cells = torch.full((n, len(self.schema.columns)), torch.nan, dtype=torch.float64)
        visible = sample_layer(self.views[first.name].layers[0], n, generator).cpu()
        drawn = self.scalers[first.name].invert(visible, cells[:, : len(first.columns)])
        cells[:, : len(first.columns)] = drawn
        return self._frame([self._filled(cells)])

    @torch.no_grad()
    def score_samples(self, rows: Rows) -> np.ndarray:
        """The log-likelihood under the first layers, summed over the views that a row has.

        Odd rows score low. Unless the hidden units are Bernoulli, it lacks the model's constant.
        """
        scores = []
        for cells in self._pieces(rows):
            visible, present = self.scale(cells.to(self.device), clip=False)
            by_view = [score(visible[name]) for name, score in self._log_likelihoods.items()]
            scores.append(torch.stack(by_view).where(present, 0).sum(0).cpu())
        return torch.cat(scores).numpy()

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

    @cached_property
    def _log_likelihoods(self) -> dict[str, LogLikelihood]:
        return {name: LogLikelihood(stack.layers[0]) for name, stack in self.views.items()}

    @torch.no_grad()
    def _collect(self, rows: Rows, output: Callable[[Activity], Tensor]) -> np.ndarray:
        outputs = [output(self.activity(*self.scale(cells))).cpu() for cells in self._pieces(rows)]
        return torch.cat(outputs).numpy()

    def _pieces(self, rows: Rows) -> Iterator[Tensor]:
        table = as_table(rows)
        views = self.schema.cells(table).values()
        width = max(_READOUT_WIDTH, sum(view.width for view in self.schema.views))
        for piece in chunks(len(table), width):
            cells = torch.cat([cell_tensor(view[piece]) for view in views], 1)
            if not any(view.is_checklist for view in self.schema.views):
                require_a_view(~cells.isnan().all(1).numpy(), first_row=piece.start)
            yield cells

    def _decode(self, activity: Activity) -> list[Tensor]:
        if self.decoder is not None:
            return self.decoder(activity)
        stacks = zip(self.views.values(), activity.levels, strict=True)
        return [stack.layers[0].visible_mean(levels[1]) for stack, levels in stacks]

    def _filled(self, cells: Tensor) -> Tensor:
        visible, present = self.scale(cells.to(self.device))
        by_view = zip(self.scalers.values(), self.by_view(cells), strict=True)
        gaps = [scaler.gaps(part).to(self.device) for scaler, part in by_view]

        def decode(values: list[Tensor]) -> list[Tensor]:
            return self._decode(self.activity(dict(zip(self.views, values, strict=True)), present))

        guesses = self._unscale(fill_gaps(list(visible.values()), gaps, decode), cells)
        return cells.where(~cells.isnan(), guesses)

    def _unscale(self, visible: list[Tensor], cells: Tensor) -> Tensor:
        parts = zip(self.scalers.values(), visible, self.by_view(cells), strict=True)
        return torch.cat([scaler.invert(values.cpu(), known) for scaler, values, known in parts], 1)

    def _frame(self, pieces: list[Tensor]) -> pd.DataFrame:
        return self.schema.frame(torch.cat(pieces).numpy())


def _indexed_like(rows: Rows, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame
