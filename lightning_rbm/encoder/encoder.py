"""The one path from raw rows to codes and predictions."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from lightning_rbm.encoder import storage
from lightning_rbm.encoder.generative import Generative
from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import require, require_choice
from lightning_rbm.io.joins import joined
from lightning_rbm.io.matrices import chunks
from lightning_rbm.io.table import Rows, Table, as_table, require_exact
from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts import Clusters
from lightning_rbm.readouts.decision import checked_threshold, require_two_classes
from lightning_rbm.schema.scaler import input_tensor
from lightning_rbm.schema.schema import require_a_view

# Read-outs compare each row with up to this many stored points, which bounds a chunk's rows.
_READOUT_WIDTH = 2048


class Encoder(Network):
    """A trained model with its preprocessing. A fit builds one, and `lightning_rbm.load` opens one.

    Its methods take raw rows, as in the training file: a data frame, an array, a sparse matrix, a
    list of rows, or a mapping from view names to these. Columns are matched by name, values may be
    missing, and a row's result never depends on the other rows. A mapping's frames are joined on
    the model's id column, or else on their index, and it may leave views out.

    Args:
        schema: The fitted columns and views.
        hidden_sizes: Each layer's width, from the bottom up, or "input" for the view's own.
        hidden_units: The name or class path of the hidden layers' unit type.
        units: Returns the unit type of a name.
    """

    @property
    def classes(self) -> np.ndarray:
        """The clusters or classes, in the order of `predict_proba`'s columns."""
        return self._require_readout().class_array

    @property
    def positive_class(self) -> Any:
        """Of a classifier's two classes, the one that `threshold` is about. Otherwise None."""
        readout = self._require_readout()
        positive = readout.decision_rule.positive
        return None if positive is None else readout.classes[positive]

    @property
    def threshold(self) -> float | None:
        """The probability from which `positive_class` is predicted, if the model has one."""
        return self._require_readout().decision_rule.threshold

    def with_threshold(self, threshold: float | None, positive_class: Any = None) -> Self:
        """Return a copy of a classifier of two classes, with another threshold.

        Args:
            threshold: The positive class is predicted if its probability is this or more. With
                None, the more probable class is.
            positive_class: One of `classes`. By default it stays what it is.
        """
        readout = self._require_readout()
        require(not isinstance(readout, Clusters), "A clustering cannot have a `threshold`.")
        require_two_classes("threshold", len(readout.classes))
        positive = readout.decision_rule.positive
        if positive_class is not None:
            known = " or ".join(map(repr, readout.classes))
            require(positive_class in readout.classes, f"`positive_class` must be {known}.")
            positive = readout.classes.index(positive_class)
        require(positive is not None, "This model stores no positive class. Give `positive_class`.")
        threshold = None if threshold is None else checked_threshold(threshold)
        twin = copy.deepcopy(self)
        rule = replace(readout.decision_rule, positive=positive, threshold=threshold)
        twin._require_readout().decision_rule = rule
        return twin

    def transform(self, rows: Rows, view: str | None = None) -> np.ndarray:
        """Return the codes, as float32 of shape (rows, `n_codes`).

        Args:
            rows: Raw rows.
            view: Return this view's code, which is NaN for a row without the view. By default,
                a code is the mean over the views that the row has.
        """
        if view is None:
            return self._map_activations(rows, lambda activations: activations.codes)
        require_choice("`view`", view, list(self.views))
        index = list(self.views).index(view)
        return self._map_activations(
            rows, lambda a: a.layers[index][-1].where(a.present[index, :, None], torch.nan)
        )

    def predict(self, rows: Rows) -> np.ndarray:
        """Return each row's cluster number, or its class as it was spelled in training.

        Args:
            rows: Raw rows.
        """
        return self._require_readout().predict(self.predict_proba(rows))

    def predict_proba(self, rows: Rows) -> np.ndarray:
        """Return each row's probability of each cluster or class, in the order of `classes`.

        Args:
            rows: Raw rows.
        """
        self._require_readout()
        return self._map_activations(rows, self.probabilities)

    @torch.no_grad()
    def encode(self, rows: Rows) -> pd.DataFrame:
        """Return the frame that the command `encode` writes and that a served model returns.

        Its columns are the id if there is one, `prediction` if there is a read-out, a classifier's
        `probability_<class>`, and `code_1`, `code_2` and so on.

        Args:
            rows: Raw rows. The result has a data frame's index.
        """
        table = joined(rows, self.schema.id_column)
        frames = [self.to_frame(self.activations(*self.scale(x))) for x in self._inputs(table)]
        return _indexed(self.with_ids(pd.concat(frames, ignore_index=True), table), table)

    def reconstruct(self, rows: Rows) -> pd.DataFrame:
        """Encode and decode each row, and return the model's columns in their original units.

        Args:
            rows: Raw rows. A view that a row lacks is decoded from its other views.
        """
        table = joined(rows, self.schema.id_column)
        return _indexed(self.schema.decode(self._map(table, self._generative.reconstruct)), table)

    def impute(self, rows: Rows) -> pd.DataFrame:
        """Return the rows with every missing value of the model's columns filled, views included.

        Args:
            rows: Raw rows. Their known cells, and the columns that the model does not read, are
                kept. Free text is not filled.
        """
        table = joined(rows, self.schema.id_column)
        return _indexed(self.schema.fill(table, self._map(table, self._generative.impute)), table)

    @torch.no_grad()
    def sample(self, n: int, seed: int | None = None) -> pd.DataFrame:
        """Return synthetic rows, in the original units.

        A single RBM is sampled by Gibbs sampling. A model with several layers or views is sampled
        from a Gaussian mixture that was fitted to the training rows, grouped by their codes.

        Args:
            n: The number of rows.
            seed: Makes the result repeatable. By default each call gives new rows.
        """
        require(n > 0, "The number of samples must be 1 or more.")
        generator = Generator(self.device)
        generator.manual_seed(generator.seed() if seed is None else seed)
        return self.schema.decode(self._generative.sample(n, generator).numpy())

    def score_samples(self, rows: Rows) -> np.ndarray:
        """Return a score for each row that is low for outliers.

        For a single RBM it is `log_likelihood`. With several layers or views it is the log-density,
        up to a constant, under the Gaussian mixture that `sample` draws from.

        Args:
            rows: Raw rows.
        """
        return self._map(rows, self._generative.score)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """Return the log-likelihood of each row's scaled values under the first-layer RBMs.

        It is summed over the views that the row has. It is normalised only if the hidden units are
        Bernoulli: exactly for a small layer, and otherwise by annealed importance sampling.

        Args:
            rows: Raw rows.
        """
        return self._map(rows, self._generative.log_likelihood)

    def cells(self, rows: Rows) -> Tensor:
        """Return the input tensor that `forward` takes, to use the encoder inside another model.

        It holds the unscaled features in float64, with each category as its position and NaN for a
        missing value.

        Args:
            rows: Raw rows.
        """
        return torch.cat(list(self._inputs(rows)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the encoder as JSON and safetensors, for `lightning_rbm.load` to open.

        Args:
            folder: Where to write. It is created if need be, and an encoder in it is replaced.
        """
        description, tensors = self.describe(), self.state_dict()
        if self.custom_classes:
            self.restore(description, tensors)  # A class that cannot be loaded should fail now.
        storage.write(Path(folder), description, tensors)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open a saved encoder. The modules of its `custom_classes` must already be imported.

        Args:
            folder: What `save` wrote.
        """
        return cls.restore(*storage.read(Path(folder)))

    @torch.no_grad()
    def to_frame(self, activations: Activations) -> pd.DataFrame:
        """Return what `encode` gives for the rows of `activations`, without the id."""
        columns: dict[str, np.ndarray] = {}
        if self.readout is not None:
            columns = self.readout.columns(self.probabilities(activations).cpu().numpy())
        codes = activations.codes.float().cpu().numpy()
        return pd.DataFrame(columns | {f"code_{n}": code for n, code in enumerate(codes.T, 1)})

    def with_ids(self, frame: pd.DataFrame, table: Table) -> pd.DataFrame:
        """Insert the id column of `table`, if it has one, at the front of `frame`."""
        name = self.schema.id_column
        if name and (copies := table.ids or list(filter(None, [table.find(name)]))):
            require_exact(ids := table.merged(copies), f"The id {name!r}")
            frame.insert(0, name, ids, allow_duplicates=True)
        return frame

    @cached_property
    def _generative(self) -> Generative:
        return Generative(self)

    @torch.no_grad()
    def _map(self, rows: Rows, output: Callable[[Tensor], Tensor]) -> np.ndarray:
        return torch.cat([output(inputs).cpu() for inputs in self._inputs(rows)]).numpy()

    def _map_activations(self, rows: Rows, output: Callable[[Activations], Tensor]) -> np.ndarray:
        return self._map(rows, lambda inputs: output(self.activations(*self.scale(inputs))))

    def _inputs(self, rows: Rows) -> Iterator[Tensor]:
        """The input tensor, in chunks of rows."""
        width = max(_READOUT_WIDTH, self.schema.width)
        for table in _tables(rows, self.schema.id_column):
            views = self.schema.encode(table).values()
            for chunk in chunks(len(table), width):
                inputs = torch.cat([input_tensor(view[chunk]) for view in views], 1)
                if not any(view.is_checklist for view in self.schema.views):
                    require_a_view(~inputs.isnan().all(1).numpy(), table, chunk.start)
                yield inputs


def _tables(rows: Rows, id_column: str | None) -> Iterator[Table]:
    """An array comes in chunks, since it may be mapped from a file larger than memory."""
    if not isinstance(rows, np.ndarray) or rows.ndim != 2:
        yield joined(rows, id_column)
        return
    for chunk in chunks(*rows.shape):
        yield replace(as_table(rows[chunk]), row_numbers=range(len(rows))[chunk])


def _indexed(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    return frame if table.index is None else frame.set_axis(table.index)
