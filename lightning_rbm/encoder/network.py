"""The torch side of an encoder: a stack of RBMs for each view, a decoder and a read-out."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from lightning_rbm.core.rbm import Stack
from lightning_rbm.core.units import Categorical, Mixed, Units
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.unit_types import UnitLookup, import_units, stored_units
from lightning_rbm.errors import require
from lightning_rbm.readouts import READOUTS, Decoder, Readout
from lightning_rbm.schema.scaler import Scaler
from lightning_rbm.schema.schema import Schema, View

# A layer's width: a number, or that of the view's visible layer.
Width = int | Literal["input"]

MAX_WEIGHTS = 500_000_000


class Network(nn.Module):
    decoder: Decoder | None
    readout: Readout | None

    def __init__(
        self,
        schema: Schema,
        hidden_sizes: Sequence[Width],
        hidden_units: str,
        units: UnitLookup = import_units,
    ) -> None:
        super().__init__()
        self.schema = schema
        self.hidden_sizes = list(hidden_sizes)
        self.hidden_units = hidden_units
        self.scalers = {view.name: Scaler(view) for view in schema.views}
        self.widths = [
            [view.width, *(view.width if size == "input" else int(size) for size in hidden_sizes)]
            for view in schema.views
        ]
        _check_widths(self.widths)
        self.stacks = nn.ModuleList(
            Stack.build(_visible_units(view, units), units(hidden_units), sizes[1:])
            for view, sizes in zip(schema.views, self.widths, strict=True)
        )
        self.decoder = self.readout = None

    @property
    def views(self) -> dict[str, Stack]:
        return dict(zip(self.scalers, self.stacks, strict=True))  # type: ignore[arg-type]

    @property
    def n_codes(self) -> int:
        return self.widths[0][-1]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, cells: Tensor) -> Tensor:
        """The codes, with gradients, of rows as `Encoder.cells` gives them."""
        return self.activity(*self.scale(cells)).codes

    def by_view(self, cells: Tensor) -> Sequence[Tensor]:
        return cells.split(
            [len(view.numbers) + len(view.categories) for view in self.schema.views], 1
        )

    def scale(self, cells: Tensor, *, clip: bool = True) -> tuple[dict[str, Tensor], Tensor]:
        """Each view's visible values, and which views each row has."""
        scaled = {
            name: scaler(part.double(), clip=clip)
            for (name, scaler), part in zip(self.scalers.items(), self.by_view(cells), strict=True)
        }
        present = torch.stack([has for _, has in scaled.values()])
        return {name: values for name, (values, _) in scaled.items()}, present

    def activity(self, visible: Mapping[str, Tensor], present: Tensor) -> Activity:
        levels = []
        for name, stack in self.views.items():
            levels.append([visible[name].to(stack.layers[0].weight)])
            for layer in stack.layers:
                levels[-1].append(layer(levels[-1][-1]))
        return Activity(levels, present.to(self.device))

    def completed(self, activity: Activity) -> Activity:
        """The same, with the levels of absent views made from the decoder's guess at them."""
        if self.decoder is None or len(self.stacks) == 1:
            return activity
        if not torch.compiler.is_exporting() and activity.present.all():
            return activity
        visible = dict(zip(self.views, self.decoder.fill_views(activity), strict=True))
        return self.activity(visible, activity.present)

    fill_views = completed

    def probabilities(self, activity: Activity) -> Tensor:
        assert self.readout is not None
        return self.readout(self.completed(activity) if self.readout.needs_all_views else activity)

    def describe(self) -> dict[str, Any]:
        """All but the tensors, as plain values."""
        return {
            "hidden_sizes": self.hidden_sizes,
            "hidden_units": self.hidden_units,
            "decoder": self.decoder is not None,
            "readout": self.readout
            and {"kind": self.readout.kind, "classes": self.readout.classes},
            "schema": self.schema.to_dict(),
        }

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """The inverse of `describe` and `state_dict`."""
        schema = Schema.from_dict(description["schema"])
        network = cls(
            schema, description["hidden_sizes"], description["hidden_units"], stored_units
        )
        if description["decoder"]:
            network.decoder = Decoder(network.widths)
        if readout := description["readout"]:
            state = with_prefix(tensors, "readout.")
            network.readout = READOUTS[readout["kind"]](readout["classes"], **state)
        network.load_state_dict(tensors)
        return network.float()  # The read-out has the type that it was saved in.


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The part of a state dict that belongs to one submodule."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _check_widths(views: Sequence[Sequence[int]]) -> None:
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


def _visible_units(view: View, units: UnitLookup) -> Units:
    parts: list[Units] = [
        units(unit)(len(list(columns)))
        for unit, columns in groupby(view.numbers, key=lambda column: column.unit)
    ]
    if view.categories:
        parts.append(Categorical([len(column.categories) for column in view.categories]))
    return parts[0] if len(parts) == 1 else Mixed(parts)
