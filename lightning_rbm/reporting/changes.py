"""What an aligned refit says of each pair of clusters: their sizes and traits, before and now."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.reporting.features import readable_features

_SHOWN_TRAITS, _SHOWN_MOVES = 3, 5
# A number has moved if its median has by this share of the range of the middle rows.
_LEAST_MOVE = 0.15
# The commonest of two even values flips by chance. The earlier one must now be this rare.
_UNUSUAL = 0.25


def with_sizes_and_traits(
    changes: list[dict[str, Any]],
    earlier: Encoder,
    encoder: Encoder,
    profiles: pd.DataFrame,
    inputs: Tensor,
) -> list[dict[str, Any]]:
    """Add each cluster's size and main traits, before and after the refit, to the changes.

    `inputs` are some of the encoder's training rows.
    """
    before = _summaries(pd.DataFrame(earlier.card.profiles if earlier.card else []))
    now, clusters = _summaries(profiles), encoder.classes[encoder.outputs(inputs).argmax(1)]

    def described(change: dict[str, Any]) -> dict[str, Any]:
        old, new, moved = change["earlier"], change["cluster"], ""
        if old is not None and earlier.reference is not None and (clusters == new).any():
            moved = _moves(earlier, old, encoder, inputs, clusters == new)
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


def _moves(earlier: Encoder, old: int, encoder: Encoder, inputs: Tensor, is_own: np.ndarray) -> str:
    """The columns in which the `old` cluster's typical value is now unusual in its rows."""
    centre = earlier.require_reference().centres[earlier.classes == old]
    before = earlier.scalers.unscale(centre, earlier.scalers.nothing(1))[0].tolist()
    known = {feature.name: feature for feature in readable_features(earlier.schema)}
    typical, moves = encoder.scalers.typical(inputs[is_own]).tolist(), {}
    for name, position, show, is_choice in readable_features(encoder.schema):
        if name not in known or known[name].is_choice != is_choice:
            continue
        was, value = before[known[name].position], typical[position]
        everyone = pd.Series(inputs[:, position].numpy())
        own, spread = everyone[is_own], everyone.quantile(0.9) - everyone.quantile(0.1)
        if is_choice:
            words, shares = known[name].show(was, 0), own.value_counts(True, dropna=False)
            left = sum(share for level, share in shares.items() if show(level, 0) == words)
            if left < _UNUSUAL and shares.iloc[0] > 0.5:
                moves[f"{name} from {words} to {show(shares.index[0], 0)}"] = 1.0
        elif min((own <= was).sum(), (own >= was).sum()) < _UNUSUAL * own.count() and spread:
            words = f"{known[name].show(was, spread / 100)} to {show(value, spread / 100)}"
            moves[f"{name} from {words}"] = abs(value - was) / spread
    largest = sorted(moves, key=moves.__getitem__, reverse=True)[:_SHOWN_MOVES]
    return "; ".join(text for text in largest if moves[text] >= _LEAST_MOVE)
