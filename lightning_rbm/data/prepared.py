"""The immutable description of a table through which a model sees its data."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar, Literal, NotRequired, TypedDict

import numpy as np
import torch
from torch import Generator, Tensor

from lightning_rbm.data.dataset import ScaledRows
from lightning_rbm.data.examples import Examples
from lightning_rbm.data.groups import Groups
from lightning_rbm.data.splits import Split
from lightning_rbm.data.storage import RawValues, less_baseline
from lightning_rbm.errors import DataWarning, require
from lightning_rbm.io.matrices import CHUNK_VALUES, subsample
from lightning_rbm.io.table import Table
from lightning_rbm.neighbors import distance
from lightning_rbm.neighbors.relevance import example_relevance
from lightning_rbm.schema.rarity import blurred
from lightning_rbm.schema.recodes import find_recodes
from lightning_rbm.schema.scaler import input_tensor
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.source import Source
from lightning_rbm.schema.targets import Classes, Numbers, has_label

Part = Literal["val", "test"]

# The most visible values that are read from a sample to estimate statistics.
_MAX_SAMPLE_VALUES = 2**28
# Fewer sparse rows share too few columns to show how those go together.
MAX_SVD_ROWS = 100_000


class Provenance(TypedDict):
    """What a checkpoint stores to recognise the table of its fit, and to split it again."""

    fingerprint: str
    val_fraction: float
    test_fraction: float
    seed: int
    batch_size: int | None
    # A hash of the groups, if any rows belong together.
    group: str | None
    # The column by which the latest rows were tested.
    time: str | None
    # A hash of the sample weights, if there are any.
    sample_weight: NotRequired[str]


@dataclass(frozen=True, eq=False)
class PreparedData:
    """A table that is read, split and scaled for one model.

    Attributes:
        source: The table as it was read.
        rows: Its scaled rows and label codes.
        target: What its label means, if it has one: classes, or numbers.
        split: Which rows train, validate and test. Rows without any value are in none.
        groups: The rows that belong together, which no split divides.
        provenance: How the split was made.
        split_notes: What to say of its groups and its times, if it has any.
        examples: The rows whose cluster the user has named, if any.
        described: The types of the columns that only describe clusters, if any.
        people: Each row's person, if some have several.
        rules: Whether to find the rules between columns, or the user's own.
    """

    MAX_SAMPLE_ROWS: ClassVar[int] = 5000

    source: Source
    rows: ScaledRows
    target: Classes | Numbers | None
    split: Split
    groups: Groups
    provenance: Provenance
    split_notes: dict[str, str] = field(default_factory=dict)
    examples: Examples | None = None
    described: Schema | None = None
    people: np.ndarray | None = None
    rules: bool | Sequence[str] = False
    _weights: dict[bool, list[distance.Weights]] = field(default_factory=dict, init=False)
    _directions: dict[tuple[str, bool], Tensor] = field(default_factory=dict, init=False)

    @property
    def schema(self) -> Schema:
        """The columns, views and scaling."""
        return self.rows.schema

    @property
    def n_values(self) -> int:
        """The number of visible values in all rows."""
        return len(self.rows) * self.schema.width

    @property
    def classes(self) -> Classes:
        """The `target` of a model that has checked that it has classes."""
        assert isinstance(self.target, Classes)
        return self.target

    @property
    def usable_rows(self) -> np.ndarray:
        """The rows that have a value in some view."""
        return np.flatnonzero(self.rows.present.any(0).numpy())

    def scored_rows(self, part: Part) -> np.ndarray:
        """The rows held out for this `part`, or all rows if none were, as in clustering."""
        rows = getattr(self.split, part)
        return rows if len(rows) else self.usable_rows

    def rows_to_score(self, part: Part) -> np.ndarray:
        """The labelled rows that are held out for this `part`. It is an error if there are none."""
        rows = self.labelled(getattr(self.split, part))
        require(
            len(rows) > 0,
            f"There are no rows to score: the fit had `folds` or `{part}_fraction=0`, or `label` "
            "names no labels. To score other rows, give `path`, and `label` too if that is a file.",
        )
        return rows

    def labelled(self, rows: np.ndarray) -> np.ndarray:
        """Those of the `rows` that have a label."""
        return rows[has_label(self.rows.labels.numpy()[rows])]

    def counted(self, rows: np.ndarray) -> np.ndarray:
        """Those of the `rows` that do not have a sample weight of 0."""
        weights = self.rows.weights_of(rows)
        return rows if weights is None else rows[weights.numpy() > 0]

    def sample_rows(self, limit: int) -> np.ndarray:
        """The training rows, or a seeded sample of them if there are more than `limit`."""
        return subsample(self.split.train, limit, self.provenance["seed"])

    def bounded_sample(self, limit: int) -> np.ndarray:
        """As `sample_rows`, with fewer than `limit` rows if the table is very wide."""
        return self.sample_rows(min(limit, 1 + _MAX_SAMPLE_VALUES // self.schema.width))

    def sample_table(self, rows: np.ndarray, limit: int) -> Table:
        """The raw cells of at most `limit` of the `rows`. A large table holds only some."""
        return self.source.table.take(subsample(self.source.held(rows), limit, 0))

    def sampled(self, rows: np.ndarray, limit: int) -> np.ndarray:
        """Those of the `rows` that `sample_table` takes for this `limit`."""
        return subsample(self.source.sampled(rows), limit, 0)

    def people_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The person of each of these `rows`, if some have several."""
        return None if self.people is None else self.people[rows]

    def features(self, rows: np.ndarray, limit: int, unseen: float = np.nan) -> Tensor:
        """The unscaled features of at most `limit` of the `rows`. A rare category is `unseen`."""
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit has warned.
            views = self.schema.encode(self.sample_table(rows, limit), unseen)
        return torch.cat([input_tensor(view) for view in views.values()], 1)

    def features_to_store(self, rows: np.ndarray, limit: int) -> tuple[Tensor, Tensor]:
        """Return a sample's features twice: exact, and with rare numbers blurred.

        Any quantile, median or extreme that a model stores must come from the blurred ones.
        """
        exact, people = self.features(rows, limit), self.people_of(self.sampled(rows, limit))
        safe, start = exact.clone(), 0
        for view in self.schema.views:
            numbers = safe[:, start : start + len(view.numbers) * (view.row_length is None)]
            numbers[:] = torch.from_numpy(blurred(numbers.numpy(), people))
            start += len(view.features)
        return exact, safe

    @property
    def sample_size(self) -> int:
        """How many rows the columns' statistics are taken from. A wide table has fewer."""
        return int(np.clip(CHUNK_VALUES // self.schema.width, 32, self.MAX_SAMPLE_ROWS))

    def training_features(self) -> tuple[Tensor, Tensor]:
        """`features_to_store` for a sample of the training rows."""
        return self.features_to_store(self.counted(self.split.train), self.sample_size)

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold; see `deal_folds`."""
        assert self.rows.folds is not None
        return self.rows.folds.numpy()

    @property
    def has_column_weights(self) -> bool:
        """Whether the user said how much some column counts."""
        return any(view.column_weights for view in self.schema.views)

    @cached_property
    def recoded_columns(self) -> dict[str, str]:
        """For each column that another determines, that other one."""
        return find_recodes(self.schema, partial(self.features, self.split.train))

    def distance_weights(self, clustering: bool) -> list[distance.Weights]:
        """Each view's weights in the distance between rows. A clustering gets its own."""
        if clustering not in self._weights:
            rows = self.sample_rows(min(2000, 2 + CHUNK_VALUES // self.schema.width))
            samples = list(self.rows.batch(torch.from_numpy(rows)).views.values())
            sources = self.recoded_columns if clustering else None
            self._weights[clustering] = distance.distance_weights(
                self.schema.views, samples, sources, self._relevance_to_examples()
            )
        return self._weights[clustering]

    def _relevance_to_examples(self) -> list[Tensor] | None:
        if self.examples is None:
            return None
        rows = subsample(self.examples.rows(0), self.sample_size, 0)
        names = torch.from_numpy(self.examples.clusters[rows]).long()
        views = self.rows.batch(torch.from_numpy(rows)).views.values()
        return [example_relevance(values, names) for values in views]

    def points(self, rows: np.ndarray, *, clustering: bool) -> list[Tensor]:
        """Each view's values of `rows`, `balanced` and weighted by their `distance_weights`."""
        seed, points = self.provenance["seed"], []
        generator, weights = Generator().manual_seed(seed), self.distance_weights(clustering)
        for view, (units, *_, limits) in zip(self.schema.views, weights, strict=True):
            values = self.rows.views[view.name]
            if view.width > distance.SEARCH_WIDTH and isinstance(values, RawValues):
                if (key := (view.name, clustering)) not in self._directions:
                    most = values.sparse_rows(self.sample_rows(MAX_SVD_ROWS)) * units
                    self._directions[key] = distance.sparse_directions(less_baseline(most), seed)
                own = less_baseline(values.sparse_rows(rows) * units)
                points.append(distance.sparse_points(own, self._directions[key]))
            else:
                weighted = (
                    values.take(chunk).clamp(*limits) * units for chunk in self.rows.chunks(rows)
                )
                points.append(distance.dense_points(weighted, len(rows), view.width, generator))
        points = distance.balanced(points, self.rows.present[:, rows])
        return [view * weight.view for view, weight in zip(points, weights, strict=True)]
