"""Giving a refit's clusters the numbers and names of an earlier model's."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Generator

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder import drift
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import DataWarning, InputError, listing, require
from lightning_rbm.io.table import Rows, Table, as_table
from lightning_rbm.readouts import Clustering

# Two clusters match if each holds this share of the other, and one holds half of the other.
_MATCHED_SHARE = 0.25
# A cluster has split or merged if two parts each have this share.
_PART_SHARE = 0.2
_SAMPLES = 3000
# A column with this score of drift would put all rows in one cluster.
_REPLACED_SCORE = 0.9


class Overlap(NamedTuple):
    """How earlier and new clusters share rows. The shares are (earlier, new).

    Attributes:
        of_earlier: The share of an earlier cluster's kind of rows that a new cluster takes.
        of_new: The share of a new cluster's rows that the earlier model puts in each of its own.
        remains: Whether each earlier cluster still has a fair part of its share of the table.
        shared: How many real rows each pair has in common. `of_earlier` is of synthetic ones.
    """

    of_earlier: np.ndarray
    of_new: np.ndarray
    remains: np.ndarray
    shared: np.ndarray


def check_alignable(earlier: Encoder, data: PreparedData) -> None:
    """Refuse an `earlier` model that is no clustering, or cannot read the `data`."""
    require(isinstance(earlier.readout, Clustering), "`align_to` must be a clustering model.")
    try:
        _clusters(earlier, data.sample_table(data.split.train, drift.sample_size(earlier.schema)))
    except InputError as error:
        raise InputError(f"The model in `align_to` cannot read this table. {error}") from None


def align(
    encoder: Encoder, earlier: Encoder, data: PreparedData
) -> tuple[list[dict[str, Any]], str | None]:
    """Renumber an `encoder` of the `data` after an `earlier` one.

    Returns:
        The rows of `Encoder.changes`, and why they are in doubt, if they are.
    """
    old, new = earlier.readout, encoder.readout
    require(isinstance(new, Clustering), "`align_to` cannot renumber a read-out of your own.")
    assert isinstance(old, Clustering)
    assert isinstance(new, Clustering)
    limit = min(drift.sample_size(model.schema) for model in (encoder, earlier))
    table = data.sample_table(data.split.train, limit)
    replaced = _replaced_columns(earlier, table)
    overlap = _overlap(encoder, earlier, table, replaced)
    numbers = {position: old.classes[match] for match, position in _matches(overlap)}
    unmatched = [position for position in range(len(new.classes)) if position not in numbers]
    numbers |= {position: old.next_number + i for i, position in enumerate(unmatched)}
    in_order = [numbers[position] for position in range(len(new.classes))]
    given = {in_order[position]: name for position, name in new.names.items()}  # By examples.
    taken = {name.casefold() for name in given.values()}
    kept = {n: name for n, name in old.names.items() if name.casefold() not in taken}
    new.renumber(in_order)
    new.names = {n: name for n, name in sorted((kept | given).items()) if n in in_order}
    new.next_number = old.next_number + len(unmatched)
    caveat = (
        f"Nearly all values of {listing(replaced)} differ from those that the earlier model saw, "
        "as after a change of units. The clusters were matched by the other columns, if any."
    )
    return _changes(overlap, old, in_order), caveat if replaced else None


def _replaced_columns(earlier: Encoder, table: Table) -> list[str]:
    if earlier.reference is None:
        return []
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        found = earlier.drift(table)
    return found.index[found["drifted"] & (found["score"] >= _REPLACED_SCORE)].tolist()


def _overlap(encoder: Encoder, earlier: Encoder, table: Table, ignored: list[str]) -> Overlap:
    """Compare on old and new rows, since a model assigns even a group it never saw to a cluster."""

    def counts(rows: Rows, by_earlier: list[str], by_new: list[str]) -> np.ndarray:
        old, has_old = _clusters(earlier, rows, by_earlier)
        new, has_new = _clusters(encoder, rows, by_new)
        shared = np.zeros((len(earlier.classes), len(encoder.classes)))
        np.add.at(shared, (old, new), has_old & has_new)
        return shared

    # A model is not shown a column in the units of the other's time.
    now = then = counts(table, ignored, [])
    if not any(earlier.schema.is_text):  # Text is not sampled.
        n_samples = min(drift.sample_size(earlier.schema), _SAMPLES)
        samples = earlier.sample(n_samples, seed=0, complete=True)
        known = as_table(samples)
        added = [name for name in encoder.schema.columns if not known.find(name)]
        with suppress(InputError):  # A column may now have another type.
            then = counts(samples.reindex(columns=[*samples, *added]), [], ignored)
    remains = now.sum(1) * then.sum() > _PART_SHARE * then.sum(1) * now.sum()
    then = np.where(then.any(1, keepdims=True), then, now)
    of_earlier = then / then.sum(1, keepdims=True).clip(min=1)
    return Overlap(of_earlier, now / now.sum(0).clip(min=1), remains, now)


def _clusters(
    encoder: Encoder, rows: Rows, ignored: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The position of each row's cluster, and whether the row has anything to go by."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        inputs = encoder.cells(rows, allow_empty=True)
    inputs[:, [name in ignored for name in encoder.schema.feature_columns]] = np.nan
    has_a_view = encoder.scalers.visible(inputs).present.any(0)
    if ignored and encoder.model.has_conditionals:
        # Drawn, since no real row has a flag's or a category's mean.
        with torch.no_grad():
            generator = Generator(encoder.device).manual_seed(0)
            inputs = encoder.model.draw(inputs, encoder.scalers.known(inputs), generator)
    return encoder.outputs(inputs).argmax(1).numpy(), has_a_view.numpy()


def _matches(overlap: Overlap) -> list[tuple[int, int]]:
    less, more = np.sort([overlap.of_earlier, overlap.of_new], 0)
    fit = less * more * ((less >= _MATCHED_SHARE) & (more >= 0.5))
    pairs = zip(*linear_sum_assignment(fit, maximize=True), strict=True)
    return [(int(old), int(new)) for old, new in pairs if fit[old, new]]


def _changes(overlap: Overlap, old: Clustering, numbers: list[int]) -> list[dict[str, Any]]:
    """A record for each pair of clusters that share rows, and for each cluster in no pair."""
    is_kept = np.equal.outer(old.classes, numbers)
    takes, draws_on = overlap.of_earlier >= _PART_SHARE, overlap.of_new >= _PART_SHARE
    linked = is_kept | (takes & draws_on)
    # A small cluster that joins a large one is all in it, and still has rows in the table.
    is_absorbed = (overlap.of_earlier >= 0.5) & overlap.remains[:, None]
    linked |= ~linked.any(1, keepdims=True) & is_absorbed
    records = []

    def record(change: str, before: int | None, after: int | None) -> None:
        is_pair = before is not None and after is not None and overlap.shared[before].any()
        shares = overlap.shared / overlap.shared.sum(1, keepdims=True).clip(min=1)
        records.append(
            {
                "change": change,
                "earlier": None if before is None else old.classes[before],
                "earlier_name": "" if before is None else old.names.get(old.classes[before], ""),
                "cluster": None if after is None else numbers[after],
                "share_of_earlier": float(shares[before, after]) if is_pair else None,
                "share_of_cluster": float(overlap.of_new[before, after]) if is_pair else None,
            }
        )

    for before, parts in enumerate(linked):
        for after in np.flatnonzero(parts).tolist():
            merged = linked[:, after].sum() > 1
            change = "kept" if is_kept[before, after] else "merged" if merged else "split"
            record(change, before, after)
        if not parts.any():
            record("vanished", before, None)
    for after in np.flatnonzero(~linked.any(0)).tolist():
        record("new", None, after)
    return records
