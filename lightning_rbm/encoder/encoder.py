"""The one path from raw rows to codes and predictions."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lightning_rbm.core.rbm import Stack
from lightning_rbm.core.units import UNIT_TYPES, Categorical, Mixed, Units
from lightning_rbm.encoder import storage
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.readouts import READOUTS, Clusters, Readout
from lightning_rbm.errors import InputError, require, require_choice
from lightning_rbm.schema.scaler import Scaler, cell_tensor, chunks
from lightning_rbm.schema.schema import Schema, View, require_a_view
from lightning_rbm.schema.table import Rows, as_table

# A layer's width: a number, or that of the view's visible layer.
Width = int | Literal["input"]

MAX_WEIGHTS = 500_000_000


class Encoder(nn.Module):
    """A stack of RBMs for each view, with the schema before it and the read-out after it.

    Its methods take raw rows, as in the training file: a data frame, an array, a sparse matrix, a
    list of rows, or a mapping from view names to these. Columns are matched by name.
    """

    readout: Readout | None

    def __init__(self, schema: Schema, hidden_sizes: Sequence[Width], hidden_units: str) -> None:
        super().__init__()
        self.schema = schema
        self.hidden_sizes = list(hidden_sizes)
        self.hidden_units = hidden_units
        self._scalers = {view.name: Scaler(view) for view in schema.views}
        widths = [
            [view.width if size == "input" else size for size in ["input", *hidden_sizes]]
            for view in schema.views
        ]
        _check_widths(widths)
        self.stacks = nn.ModuleList(
            Stack.build(_visible_units(view), UNIT_TYPES[hidden_units], sizes[1:])
            for view, sizes in zip(schema.views, widths, strict=True)
        )
        self.n_codes = widths[0][-1]
        self.readout = None

    @property
    def views(self) -> dict[str, Stack]:
        return dict(zip(self._scalers, self.stacks, strict=True))  # type: ignore[arg-type]

    @property
    def classes(self) -> np.ndarray:
        """The clusters or classes, in the order of `predict_proba`'s columns."""
        classes = self._fitted_readout().classes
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
        return self._collect(rows, self._fitted_readout())

    def encode(self, rows: Rows) -> pd.DataFrame:
        """The prediction, a classifier's probabilities and the codes, as one frame."""
        frame = pd.concat(map(self.report, self._activities(rows)), ignore_index=True)
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `lightning_rbm.load` opens."""
        storage.write(Path(folder), self.describe(), self.state_dict())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Encoder":
        return cls.restore(*storage.read(Path(folder)))

    def forward(self, visible: Mapping[str, Tensor], present: Tensor) -> Activity:
        """Every layer's means for scaled values, with gradients."""
        levels = []
        for name, stack in self.views.items():
            levels.append([visible[name].to(stack.layers[0].weight)])
            for layer in stack.layers:
                levels[-1].append(layer(levels[-1][-1]))
        return Activity(levels, present.to(levels[0][0].device))

    @torch.no_grad()
    def report(self, activity: Activity) -> pd.DataFrame:
        """What `encode` gives for these rows."""
        columns: dict[str, np.ndarray] = {}
        if self.readout is not None:
            probabilities = self.readout(activity).cpu().numpy()
            columns["prediction"] = self.classes[probabilities.argmax(1)]
            if not isinstance(self.readout, Clusters):
                names = (f"probability_{name}" for name in self.readout.classes)
                columns |= zip(names, probabilities.T, strict=True)
        codes = activity.codes.float().cpu().numpy()
        return pd.DataFrame(columns | {f"code_{n}": code for n, code in enumerate(codes.T, 1)})

    def describe(self) -> dict[str, Any]:
        """All but the tensors, as plain values."""
        return {
            "hidden_sizes": self.hidden_sizes,
            "hidden_units": self.hidden_units,
            "readout": self.readout
            and {"kind": self.readout.kind, "classes": self.readout.classes},
            "schema": self.schema.to_dict(),
        }

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Encoder":
        """The inverse of `describe` and `state_dict`."""
        schema = Schema.from_dict(description["schema"])
        encoder = cls(schema, description["hidden_sizes"], description["hidden_units"])
        if readout := description["readout"]:
            state = with_prefix(tensors, "readout.")
            encoder.readout = READOUTS[readout["kind"]](readout["classes"], **state)
        encoder.load_state_dict(tensors)
        return encoder

    def _fitted_readout(self) -> Readout:
        if self.readout is None:
            raise InputError("This encoder has no clusters or heads, so it gives only codes.")
        return self.readout

    @torch.no_grad()
    def _collect(self, rows: Rows, output: Callable[[Activity], Tensor]) -> np.ndarray:
        return torch.cat([output(activity).cpu() for activity in self._activities(rows)]).numpy()

    @torch.no_grad()
    def _activities(self, rows: Rows) -> Iterator[Activity]:
        table = as_table(rows)
        cells = self.schema.cells(table)
        width = max(2048, sum(view.width for view in self.schema.views))
        for piece in chunks(len(table), width):
            scaled = {v: scale(cell_tensor(cells[v][piece])) for v, scale in self._scalers.items()}
            present = torch.stack([has for _, has in scaled.values()])
            require_a_view(present.any(0).numpy(), first_row=piece.start)
            yield self({view: values for view, (values, _) in scaled.items()}, present)


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The part of a state dict that belongs to one submodule."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _check_widths(views: Iterable[Sequence[int]]) -> None:
    views = list(views)
    require(
        len({widths[-1] for widths in views}) == 1,
        "The views' top layers must be equally wide. End --model.hidden_sizes with a number.",
    )
    weights = sum(below * above for widths in views for below, above in pairwise(widths))
    require(
        weights <= MAX_WEIGHTS,
        f"The model would have {weights:,} weights, and {MAX_WEIGHTS:,} is the limit. "
        "Lower --model.hidden_sizes.",
    )


def _visible_units(view: View) -> Units:
    parts = [
        UNIT_TYPES[unit](len(list(columns)))
        for unit, columns in groupby(view.numbers, key=lambda column: column.unit)
    ]
    if view.categories:
        parts.append(Categorical([len(column.categories) for column in view.categories]))
    return parts[0] if len(parts) == 1 else Mixed(parts)
