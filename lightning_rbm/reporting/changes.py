"""What an aligned refit says of each pair of clusters: their sizes and traits, before and now."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.reference import typical_rows
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.formatting import as_date, readable
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.text import Text

_SHOWN_TRAITS, _SHOWN_MOVES = 3, 5
# A number has moved if its median has by this share of the range of the middle rows.
_LEAST_MOVE = 0.15


def with_sizes_and_traits(
    changes: list[dict[str, Any]],
    earlier: Encoder,
    encoder: Encoder,
    profiles: pd.DataFrame,
    inputs: Tensor,
) -> list[dict[str, Any]]:
    """Add to the `changes` between an `earlier` model and an `encoder` with these `profiles`.

    `inputs` are some of the encoder's training rows.
    """
    before = _summaries(pd.DataFrame(earlier.card.profiles if earlier.card else []))
    now, was_typical = _summaries(profiles), pd.DataFrame()
    if earlier.reference is not None:
        centres = earlier.reference.centres
        was_typical = _by_cluster(
            earlier, earlier.scalers.unscale(centres, _ones(earlier, centres))
        )
    is_typical = _by_cluster(encoder, typical_rows(encoder, inputs))
    spreads = pd.DataFrame(inputs.numpy(), columns=encoder.schema.encoded_features)
    spreads = spreads.quantile(0.9) - spreads.quantile(0.1)

    def described(change: dict[str, Any]) -> dict[str, Any]:
        old, new, moved = change["earlier"], change["cluster"], ""
        if old in was_typical.index and new in is_typical.index:
            moved = _moves(encoder, was_typical.loc[old], is_typical.loc[new], spreads)
        sides = (*before.get(old, (None, "")), *now.get(new, (None, "")), moved)
        names = "size_before", "traits_before", "size_now", "traits_now", "moved"
        return change | dict(zip(names, sides, strict=True))

    return list(map(described, changes))


def _summaries(profiles: pd.DataFrame) -> dict[int, tuple[float, str]]:
    """Each cluster's share of the rows, and its first traits."""
    if profiles.empty:
        return {}
    first = profiles.groupby("cluster").first()
    shares = first.get("weighted_share", first["rows"] / first["rows"].sum())
    shown = profiles.groupby("cluster").head(_SHOWN_TRAITS)
    traits = (shown["column"] + ": " + shown["typical"]).groupby(shown["cluster"]).agg("; ".join)
    return {number: (float(shares[number]), traits[number]) for number in first.index}


def _ones(encoder: Encoder, rows: Tensor) -> Tensor:
    return rows.new_ones(len(rows), len(encoder.schema.features)).double()


def _by_cluster(encoder: Encoder, features: Tensor) -> pd.DataFrame:
    """Each cluster's typical numbers, and the words of its categories and ordered answers."""
    schema = encoder.schema
    frame = pd.DataFrame(features.numpy(), encoder.classes, schema.encoded_features)
    for name, kind in schema.types.items():
        if kind.feature_names == [name] and (isinstance(kind, Ordered) or hasattr(kind, "shares")):
            frame[name] = pd.Series(kind.decode(frame[[name]].to_numpy()), frame.index).fillna(
                "empty"
            )
        elif isinstance(kind, Text | Date):
            frame = frame.drop(columns=kind.feature_names[isinstance(kind, Date) :])
    return frame


def _moves(encoder: Encoder, before: pd.Series, now: pd.Series, spreads: pd.Series) -> str:
    """The columns whose typical value has changed most."""
    moves = {}
    for name in now.index.intersection(before.index):
        old, new, spread = before[name], now[name], spreads[name] or 1
        if isinstance(old, str) or isinstance(new, str):
            moves[f"{name} from {old} to {new}"] = float(old != new)
        elif np.isfinite(new - old):
            column = name.removesuffix(":days")
            is_date = isinstance(encoder.schema.types.get(column), Date)
            old_text, new_text = (
                (as_date if is_date else readable)(v, spread / 100) for v in (old, new)
            )
            moves[f"{column if is_date else name} from {old_text} to {new_text}"] = (
                abs(new - old) / spread
            )
    largest = sorted(moves, key=moves.__getitem__, reverse=True)[:_SHOWN_MOVES]
    return "; ".join(text for text in largest if moves[text] >= _LEAST_MOVE)
