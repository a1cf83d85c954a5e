"""Whether new rows differ from the training rows: a two-sample test for each column."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy.special import rel_entr
from torch import Tensor

from lightning_rbm.encoder.findings import names_of
from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import require
from lightning_rbm.io import matrices
from lightning_rbm.nn.sparse import is_sparse
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.formatting import as_date, as_percent, readable
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.ticks import Ticks

# The chance of any false alarm in a table is below this.
_ALPHA = 0.05
# A smaller change in a share of rows is never reported as drift, even if it is significant.
LEAST_SCORE = 0.05
_DAYS_WITHOUT_TIME = 100
# The sample is held dense, so a wide table gets fewer rows.
_MAX_ROWS, _LEAST_ROWS = 20_000, 20
# Tolerances, so that a value rounded to float32 still equals its decile.
_TOLERANCE, _RANGE_TOLERANCE = 1e-6, 1e-4


def sample_size(schema: Schema) -> int:
    """The maximum number of rows that the drift test compares."""
    return int(np.clip(matrices.CHUNK_VALUES // len(schema.features), _LEAST_ROWS, _MAX_ROWS))


def deciles_of(network: Network, inputs: Tensor) -> Tensor:
    """The distinct deciles of each numeric feature, in ascending order.

    A feature with fewer distinct deciles than the others repeats its largest one.
    """
    numbers = inputs.numpy()[:, network.scalers.number_positions[1].numpy()]
    numbers.sort(0)
    last = ((~np.isnan(numbers)).sum(0) - 1).clip(min=0)
    ranks = (np.linspace(0, 1, 11)[:, None] * last).round().astype(int)
    deciles = np.nan_to_num(np.take_along_axis(numbers, ranks, 0))
    is_new = np.diff(deciles, axis=0, prepend=np.nan) != 0
    distinct = np.sort(np.where(is_new, deciles, deciles[-1]), 0)
    return torch.from_numpy(distinct[: is_new.sum(0).max(initial=1)].copy())


class Events:
    """What is counted in a table: missing cells, numbers below and above a decile, and categories.

    Attributes:
        features: The position of each event's feature.
        numbers: The positions of the numeric features.
    """

    def __init__(self, network: Network, deciles: Tensor) -> None:
        self._schema, self._deciles = network.schema, deciles.numpy()
        self.numbers = network.scalers.number_positions[1].numpy()
        every = np.arange(len(self._schema.features))
        kinds = [kind for view in self._schema.views for kind in view.categories]
        self._categories = dict(zip(np.setdiff1d(every, self.numbers), kinds, strict=True))
        of_words = [[feature] * len(kind.categories) for feature, kind in self._categories.items()]
        self.features = np.concatenate([every, *[self.numbers] * 2 * len(deciles), *of_words])

    def count(self, inputs: Tensor) -> Tensor:
        """Count the rows that have each event, and the rows that could have, as (2, events)."""
        values = inputs.numpy()
        numbers, missing = values[:, self.numbers], np.isnan(values).sum(0)
        ranges = np.ptp(self._deciles, axis=0)
        most = np.where(ranges > 0, _RANGE_TOLERANCE * ranges, np.inf)
        slack = np.minimum(_TOLERANCE * abs(self._deciles), most)
        hits = [missing]
        hits += [(numbers < edges).sum(0) for edges in self._deciles - slack]
        hits += [(numbers > edges).sum(0) for edges in self._deciles + slack]
        for feature, kind in self._categories.items():
            known = values[~np.isnan(values[:, feature]), feature].astype(int)
            hits.append(np.bincount(known, minlength=len(kind.categories)))
        trials = len(values) - missing[self.features]
        trials[: len(missing)] = len(values)
        return torch.from_numpy(np.stack([np.concatenate(hits), trials])).int()

    def describe(self, event: int, before: float, now: float) -> str:
        """Put into words how the share of rows with an event has changed since training."""
        schema, feature = self._schema, self.features[event]
        name, column = schema.encoded_features[feature], schema.feature_columns[feature]
        shares = f"in {as_percent(now)} of the rows, against {as_percent(before)} in training"
        position, kind = event - len(schema.features), self._categories.get(feature)
        if position < 0:
            words = "missing or unknown" if kind else "missing"
            return f"{'empty' if kind and kind.is_tick_box else words} {shares}"
        if kind is not None:
            return f"{kind.categories[(self.features[:event] == feature).sum() - 1]!r} {shares}"

        side, decile, number = np.unravel_index(position, (2, *self._deciles.shape))
        edge, span = self._deciles[decile, number], np.ptp(self._deciles[:, number])
        part, owner = name.removeprefix(f"{column}:"), schema.types.get(column)
        differs = f"differs in {as_percent(abs(now - before))} of the rows"
        if isinstance(owner, Text):
            return f"the use of {part.strip('[]')!r} {differs}"
        if isinstance(owner, Date):
            if part != "days":
                return f"the time of the {part.partition('_')[0]} {differs}"
            is_whole = edge.is_integer() or span > _DAYS_WITHOUT_TIME
            return f"{('before', 'after')[side]} {as_date(edge, is_whole)} {shares}"
        if isinstance(owner, Ticks):
            return f"{part!r} {('not ticked', 'ticked')[side]} {shares}"
        if isinstance(owner, Ordered):
            return f"{('below', 'above')[side]} {owner.show(edge)!r} {shares}"
        subject = "" if name == column else f"{part!r} "
        return f"{subject}{('below', 'above')[side]} {readable(edge, span / 1000)} {shares}"


class DriftMonitor:
    """Keeps a uniform sample of the rows that pass by, and compares it with the training rows.

    Every chunk of a sorted file differs from the training rows, so only the whole file is tested.

    Attributes:
        n_rows: The number of rows seen so far.
    """

    def __init__(self, network: Network) -> None:
        self._network, self._reference = network, network.require_reference()
        self._rng, self._keys, self.n_rows = np.random.default_rng(0), np.empty(0), 0
        self._sample = torch.empty(0, len(network.schema.features), dtype=torch.float64)

    def update(self, inputs: Tensor) -> None:
        """Add unscaled features to the reservoir sample, which keeps the smallest random keys."""
        if not is_sparse(inputs):  # Sparse rows have no missing values.
            inputs = inputs[~inputs.isnan().all(1) | self._network.schema.has_checklist]
        size, keys = sample_size(self._network.schema), self._rng.random(len(inputs))
        self.n_rows += len(inputs)
        enters = np.flatnonzero(keys < (self._keys.max() if len(self._keys) == size else 1))
        if len(enters):
            keys = np.concatenate([self._keys, keys[enters]])
            kept = np.argsort(keys)[:size]
            entering = inputs.index_select(0, torch.from_numpy(enters))
            self._keys, self._sample = keys[kept], torch.cat([self._sample, entering])[kept]

    def columns(self) -> pd.DataFrame:
        """Return the table of `Encoder.drift`."""
        require(self.n_rows > 0, "There is no row with a value, so there is nothing to compare.")
        schema, events = self._network.schema, Events(self._network, self._reference.deciles)
        before, now = self._reference.counts.numpy(), events.count(self._sample).numpy()
        shares = [hits / trials.clip(min=1) for hits, trials in (before, now)]
        change = abs(shares[1] - shares[0]) * (before[1] > 0) * (now[1] > 0)
        columns = pd.Index(schema.columns).get_indexer(schema.feature_columns)[events.features]
        # Bonferroni's correction, over the columns and over each one's events.
        tests = len(schema.columns) * np.bincount(columns)[columns]
        drifted = (_surprise(before, now) > np.log(tests / _ALPHA)) & (change >= LEAST_SCORE)
        # Of two changes that are about equal, "above this in 100%" says more than "below in 0%".
        has_risen = np.isin(events.features, events.numbers) & (shares[1] > shares[0])
        priority = pd.Series(change + drifted * (1 + LEAST_SCORE * has_risen))
        worst = priority.groupby(columns).idxmax().to_numpy()
        changes = [
            events.describe(event, shares[0][event], shares[1][event]) if drifted[event] else ""
            for event in worst
        ]
        found = {"score": change[worst], "drifted": drifted[worst], "change": changes}
        return pd.DataFrame(found, pd.Index(schema.columns, name="column"))

    @property
    def has_predictions(self) -> bool:
        """Whether the reference says what the model predicted in training."""
        return len(self._reference.prediction_counts) > 0

    def predictions(self) -> pd.DataFrame:
        """Return the table of `Encoder.prediction_shift`."""
        network, (*_, edges, before) = self._network, self._reference
        require(
            self.has_predictions,
            "This model holds no reference for its predictions: it makes none, or its threshold "
            "was changed after the fit.",
        )
        require(self.n_rows > 0, "There is no row with a value, so there is nothing to compare.")
        now = count_predictions(network, network.outputs(self._sample), edges)
        shares = {"training": before / before.sum(), "now": now / now.sum()}
        names = _ranges(edges.tolist()) if network.readout is None else network.readout.classes
        index = pd.Index(names, name="prediction")
        frame = pd.DataFrame({name: part.double().numpy() for name, part in shares.items()}, index)
        counts = (np.stack(np.broadcast_arrays(part, part.sum())) for part in (before, now))
        frame["significant"] = _surprise(*counts) > np.log(len(before) / _ALPHA)
        return frame.assign(name=names_of(index, network)) if network.names else frame


def count_predictions(network: Network, outputs: Tensor, edges: Tensor) -> Tensor:
    """Count the predictions in each cluster or class, or in each of a regression's ranges."""
    if network.readout is None:
        return torch.bucketize(outputs[:, 0].contiguous(), edges).bincount(minlength=len(edges) + 1)
    chosen = network.readout.decision_rule.choose(outputs.numpy())
    return torch.from_numpy(np.bincount(chosen, minlength=outputs.shape[1]))


def _surprise(*samples: np.ndarray) -> np.ndarray:
    """Half the G statistic of each event. The p-value is at most about exp(-surprise)."""
    hits, trials = np.sum(samples, 0)
    pooled = hits / trials.clip(min=1)
    parts = [rel_entr(k, n * pooled) + rel_entr(n - k, n * (1 - pooled)) for k, n in samples]
    return np.sum(parts, 0)


def _ranges(edges: list[float]) -> list[str]:
    words = [readable(edge, np.diff(edges).min(initial=abs(edge) or 1) / 10) for edge in edges]
    between = [f"{low} to {high}" for low, high in pairwise(words)]
    return [f"up to {words[0]}", *between, f"above {words[-1]}"]
