"""An encoder's model card as data frames, and the names of its clusters."""

from collections.abc import Mapping
from numbers import Integral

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


def clustering_of(network: Network, subject: str) -> Clustering:
    """Return the clustering read-out, or raise an error if the model is not a clustering."""
    if not isinstance(network.readout, Clustering):
        raise InputError(f"Only clusters have {subject}, and this model is not a clustering.")
    return network.readout


def require_prediction(network: Network) -> None:
    """Refuse to explain a model that predicts nothing."""
    require(
        network.predicts,
        "This model makes no prediction to explain. To see why a row is unusual, use cell_scores.",
    )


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


def profiles(network: Network) -> pd.DataFrame:
    """Return what `Encoder.profiles` does."""
    frame = pd.DataFrame(card_of(network).profiles)
    require(not frame.empty, "Only clusters have profiles. For this model, use importances.")
    return with_names(frame, network)


def with_names(frame: pd.DataFrame, network: Network) -> pd.DataFrame:
    """Insert a column `name` after `cluster`, if the clusters have names."""
    if isinstance(readout := network.readout, Clustering) and readout.names:
        names = frame["cluster"].map(dict(zip(readout.classes, readout.all_names, strict=True)))
        frame.insert(frame.columns.get_loc("cluster") + 1, "name", names.fillna(""))
    return frame


def changes(network: Network) -> pd.DataFrame:
    """Return what `Encoder.changes` does."""
    frame = pd.DataFrame(card_of(network).changes)
    require(not frame.empty, "This model was fitted without `align_to`, so it has no changes.")
    return with_names(frame.astype({"earlier": "Int64", "cluster": "Int64"}), network)


def importances(network: Network) -> pd.DataFrame:
    """Return what `Encoder.importances` does."""
    require_prediction(network)
    shares = card_of(network).importances
    require(bool(shares), "This model's read-out has no gradient to explain it by.")
    schema, ignored = network.schema, ignored_columns(network)
    views = {name: view.name for view in schema.views for name in view.columns}
    rows = [(shares.get(n, 0.0), views.get(n, ""), ignored.get(n, "")) for n in schema.inputs]
    index = pd.Index(schema.inputs, name="column")
    frame = pd.DataFrame(rows, index, ["importance", "view", "ignored"])
    return frame.sort_values("importance", ascending=False, kind="stable")


def ignored_columns(network: Network) -> dict[str, str]:
    """The training columns that do not affect the model's output, and the reason for each."""
    schema, varied = network.schema, set()
    for view in schema.views:
        numbers = zip(view.feature_columns, view.numbers, strict=False)
        varied |= {name for name, feature in numbers if feature.gain}
        varied |= {c.name for c in view.categories if len(c.categories) > 1 or c.is_tick_box}
    constant = (name for name in schema.columns if name not in varied)
    return {**schema.left_out, **dict.fromkeys(constant, "the same in every training row")}
