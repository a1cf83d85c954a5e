"""An encoder's model card, the names of its clusters, and the columns that it ignores."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.network import FIT_AGAIN, Network
from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.io.values import MAX_NAME_LENGTH
from lightning_rbm.readouts import Clustering


def card_of(network: Network) -> ModelCard:
    """Return the model card, or explain how to get a model that has one."""
    if network.card is None:
        raise InputError(f"This model holds no reference to what its fit found. {FIT_AGAIN}")
    return network.card


def merged_names(readout: Clustering, given: Mapping[int, str]) -> dict[int, str]:
    """Check new cluster names, and merge them with the existing ones."""
    require(isinstance(given, Mapping), 'Give the names by number, as in {0: "Loyal"}.')
    names = dict(readout.names)
    for number, name in given.items():
        require(
            isinstance(number, Integral) and number in readout.classes,
            f"There is no cluster {number!r}. The clusters are {listing(readout.classes, 30)}.",
        )
        require(
            isinstance(name, str) and len(name) <= MAX_NAME_LENGTH,
            f"The name of cluster {number} must be text of at most {MAX_NAME_LENGTH} characters.",
        )
        names[int(number)] = " ".join(name.split())
    shown = pd.Index([names.get(number) or f"Cluster {number}" for number in readout.classes])
    repeated = shown[shown.str.casefold().duplicated()]
    require(repeated.empty, f"Two clusters would be called {listing(repeated)}.")
    return {number: name for number, name in sorted(names.items()) if name}


def names_of(clusters: Any, network: Network) -> np.ndarray:
    """Return the name of each of these clusters' numbers, or "" for a missing number."""
    assert isinstance(network.readout, Clustering)
    names = dict(zip(network.readout.classes, network.readout.all_names, strict=True))
    return pd.Series(clusters).map(names).fillna("").to_numpy()


def with_names(frame: pd.DataFrame, network: Network) -> pd.DataFrame:
    """Insert a column `name` after `cluster`, if the clusters have names."""
    if network.names:
        names = names_of(frame["cluster"], network)
        frame.insert(frame.columns.get_loc("cluster") + 1, "name", names)
    return frame


def ignored_columns(network: Network) -> dict[str, str]:
    """The training columns that do not affect the model's output, and the reason for each."""
    schema, varied = network.schema, set()
    for view in schema.views:
        numbers = zip(view.feature_columns, view.numbers, strict=False)
        varied |= {name for name, feature in numbers if feature.gain}
        varied |= {c.name for c in view.categories if len(c.categories) > 1 or c.is_tick_box}
    constant = (name for name in schema.columns if name not in varied)
    return {**schema.left_out, **dict.fromkeys(constant, "the same in every training row")}
