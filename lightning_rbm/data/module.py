"""The DataModule: one table, prepared as the model that trains on it asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Generator, Tensor
from torch.utils.data import DataLoader

from lightning_rbm.core.penalties import ColumnGroups
from lightning_rbm.data.blocks import block_sample, find_partitions, sample_of
from lightning_rbm.data.bursts import Burst, Bursts
from lightning_rbm.data.dataset import Batch, Draw, RowSet
from lightning_rbm.data.geometry import Embedding, balanced, gather, search_points, visible_values
from lightning_rbm.data.graph import neighbour_graph
from lightning_rbm.data.labels import Labels
from lightning_rbm.data.layout import Layout
from lightning_rbm.data.origin import Origin
from lightning_rbm.data.samplers import NeighbourBlocks, Neighbourhoods, Partitions, ShuffledRows
from lightning_rbm.data.selectors import Selector
from lightning_rbm.data.source import Source, read_source
from lightning_rbm.data.splits import Split, stratified_split
from lightning_rbm.data.views import Columns, fit_schema, named_views
from lightning_rbm.errors import notices, require, whole_number
from lightning_rbm.schema.fitting import Scaling
from lightning_rbm.schema.matrices import PIECE_VALUES
from lightning_rbm.schema.schema import Schema, require_a_view

# What is learnt from a sample reads no more visible values than this.
_SAMPLE_VALUES = 2**28


@dataclass(frozen=True)
class Needs:
    """What a model asks of its data."""

    visible_units: str
    supervised: bool
    blocks: Neighbourhoods | Partitions | None
    seed: int


class Provenance(TypedDict):
    """Enough to tell the rows of a fit again."""

    fingerprint: str
    val_fraction: float
    test_fraction: float
    seed: int
    batch_size: int | None


class RBMDataModule(LightningDataModule):
    """A table for any model of this package.

    Args:
        path: A CSV, Parquet, Excel, ARFF, .npy, .npz or .mat file, sklearn:NAME or openml:ID. In
            Python, also a data frame or a matrix.
        label: The label column, a MATLAB variable, or {file: PATH}. In Python, also the labels
            themselves. A clustering is scored against it, and never trained on it.
        views: For each view's name, its columns (names, globs and first..last ranges) or
            {file: PATH}. By default all columns make one view.
        id: A column that is not trained on, and that encode passes through.
        ignore: Columns to leave out.
        categorical: Columns to read as categories, whatever they hold.
        numeric: Columns to read as numbers, though they look like ids.
        scaling: How numbers are scaled, for all views or by view name.
        batch_size: Rows in a batch. By default 256 with neighbourhood blocks, and otherwise 100.
        val_fraction: The share of labelled rows that a classifier holds out for validation. By
            default 0.1, or 0 if test_fraction is 0.
        test_fraction: The share of labelled rows that a classifier holds out for its scores.
        seed: Seeds the split. By default it is the model's seed.
        separator: A text file's separator: one character, tab or space.
        encoding: A text file's encoding.
        header: Whether the first row names the columns.
        skip_lines: Numbers of lines to leave out of a text file, counted from 1.
        decimal: A text file's decimal mark.
        sheet: An Excel file's sheet, if several have rows.
    """

    schema: Schema
    rows: RowSet
    split: Split
    provenance: Provenance
    # For each view, the group of each visible unit, once partitions are hashed.
    column_groups: list[ColumnGroups]
    # Training steps to a turn of the Trainer's loop. Only the estimators raise it.
    burst = 1

    def __init__(
        self,
        path: Any = None,
        label: str | int | dict[str, str] | Sequence[Any] | None = None,
        views: dict[str, Any] | None = None,
        *,
        id: str | int | None = None,
        ignore: Selector | None = None,
        categorical: Selector | None = None,
        numeric: Selector | None = None,
        scaling: Scaling | dict[str, Scaling] = "auto",
        batch_size: int | None = None,
        val_fraction: float | None = None,
        test_fraction: float = 0.2,
        seed: int | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        skip_lines: int | list[int] | None = None,
        decimal: Literal[".", ","] | None = None,
        sheet: str | None = None,
    ) -> None:
        super().__init__()
        if val_fraction is None:
            val_fraction = 0.1 if test_fraction else 0.0
        require(
            min(val_fraction, test_fraction) >= 0 and val_fraction + test_fraction < 1,
            "--data.val_fraction and --data.test_fraction must be 0 or more, and sum to under 1.",
        )
        self.path = path
        self.label = label
        self.columns = Columns(named_views(views), id, ignore, numeric, categorical, scaling)
        self.layout = Layout.of(separator, encoding, header, skip_lines, decimal, sheet)
        self.batch_size = (
            None if batch_size is None else whole_number("--data.batch_size", batch_size)
        )
        self.val_fraction = float(val_fraction)
        self.test_fraction = float(test_fraction)
        self.seed = None if seed is None else whole_number("--data.seed", seed, least=0)
        self._prepared_for: Needs | None = None

    @property
    def origin(self) -> Origin:
        return Origin(self.path, self.label, self.columns.views, self.layout, self.columns.id)

    @cached_property
    def source(self) -> Source:
        return read_source(self.origin)

    def prepare_to_fit(self, needs: Needs, schema: Schema | None = None) -> None:
        """Split the rows, and fit a schema to the training rows unless the model has one."""
        if self._prepared_for == needs and schema in (None, self.schema):
            return
        self.provenance = Provenance(
            fingerprint=self.source.fingerprint,
            val_fraction=self.val_fraction if needs.supervised else 0.0,
            test_fraction=self.test_fraction if needs.supervised else 0.0,
            seed=needs.seed if self.seed is None else self.seed,
            batch_size=self.batch_size,
        )
        split = self._split(self.provenance)
        # Labels can tell which columns matter, so each gets the same variance. Without them, a
        # column whose rows fall far apart within its range is the likelier to show clusters.
        usual: Scaling = "clipped" if needs.supervised else "range"
        self._bind(
            schema
            or fit_schema(self.source, self.columns, split.train, needs.visible_units, usual),
            split,
            self.source.labels,
        )
        rows, plan = self.split.train, needs.blocks
        require(
            len(rows) > (schema is None),
            f"A fit needs 2 rows or more, but {self.source.name} has {len(rows)}.",
        )
        self._block_rows = rows
        if plan is not None:
            self._block_rows = block_sample(rows, plan, self.schema.width, self.provenance["seed"])
        self._sampler: NeighbourBlocks | ShuffledRows
        if isinstance(plan, Neighbourhoods):
            sample, n_views = torch.from_numpy(self._block_rows), len(self.schema.views)
            self._sampler = NeighbourBlocks(
                sample, self.batch_size or 256, needs.seed, plan, n_views
            )
        else:
            self._sampler = ShuffledRows(torch.from_numpy(rows), self.batch_size or 100, needs.seed)
        self._prepared_for = needs

    def prepare_to_score(
        self, schema: Schema, trained_on: Provenance, classes: tuple[Any, ...] | None
    ) -> None:
        """The table that the model trained on is split as it was. Any other is scored whole."""
        everyone = np.arange(self.source.n_rows)
        same = self.source.fingerprint == trained_on["fingerprint"]
        split = self._split(trained_on) if same else Split(everyone[:0], everyone, everyone)
        labels = self.source.labels
        if labels and classes and not same:
            notices.info("This is not the table of the fit, so all its labelled rows are scored.")
        self.provenance = trained_on
        self._bind(schema, split, labels.as_classes(classes) if labels and classes else labels)
        self._prepared_for = None

    def hash_blocks(self, device: torch.device, encode: Embedding | None = None) -> None:
        """Find the blocks in the visible values, or in what `encode` makes of each view."""
        needs, sampler, sample = (
            self._prepared_for,
            self._sampler,
            torch.from_numpy(self._block_rows),
        )
        assert needs is not None
        if isinstance(sampler, NeighbourBlocks):
            if encode:
                views = gather(self.rows, sample, encode)
            else:
                # At a number's full range, flags would break the graph into islands.
                views = self._points(sample, softened=True, clustering=not needs.supervised)
            views, present = [v.to(device) for v in views], self.rows.present[:, sample].to(device)
            k, rounds = sampler.plan.neighbours, sampler.plan.metric_rounds
            sampler.graph = neighbour_graph(views, present, k, rounds, needs.seed).to(
                sampler.rows.device
            )
        elif isinstance(needs.blocks, Partitions):
            rows, embed = torch.from_numpy(self.split.train), encode or visible_values
            groups, by_unit = find_partitions(
                self.rows, rows, sample, embed, needs.blocks, needs.seed
            )
            sampler.groups = groups.to(sampler.rows.device)
            self.column_groups = [ColumnGroups.of(units.to(device)) for units in by_unit]

    def scaled_columns(self, rows: np.ndarray) -> Tensor:
        """The views side by side, all counting alike, and every column with the same range."""
        chosen = torch.from_numpy(rows)
        views = self._points(chosen, softened=False, clustering=True)
        return torch.cat(balanced(views, self.rows.present[:, chosen]), 1)

    def islands(self, rows: np.ndarray) -> np.ndarray | None:
        """These rows' parts of the neighbour graph, if a fit has built one of them."""
        graph = getattr(self._sampler, "graph", None) if self._prepared_for else None
        return graph.islands() if graph and np.array_equal(rows, self._block_rows) else None

    def sample_rows(self, most: int) -> np.ndarray:
        """Training rows, drawn at random if there are more than `most`."""
        return sample_of(self.split.train, most, self.provenance["seed"])

    def bounded_sample(self, most: int) -> np.ndarray:
        """The same, but fewer of a very wide table."""
        return self.sample_rows(min(most, 1 + _SAMPLE_VALUES // self.schema.width))

    @property
    def training_batch_size(self) -> int:
        return self._sampler.batch_size

    @property
    def blocks_per_batch(self) -> int:
        assert isinstance(self._sampler, NeighbourBlocks)
        return self._sampler.n_blocks

    def train_dataloader(self) -> DataLoader[Batch] | Bursts:
        rows, sampler = self.rows, self._sampler
        if self.trainer is not None:
            sampler.rank, sampler.num_replicas = self.trainer.global_rank, self.trainer.world_size
            strategy, device = self.trainer.strategy, self.trainer.strategy.root_device
            # All processes or none, as each kind of device shuffles in its own way.
            if device.type == "cuda" and strategy.reduce_boolean_decision(rows.fit_on(device)):
                rows = rows.to(device)
        sampler.rows = sampler.rows.to(rows.labels.device)
        if isinstance(sampler, ShuffledRows):
            sampler.stretch = rows.stretch
        if self.burst == 1 or self.trainer is None:
            return _loader(rows, sampler)
        convert = self.trainer.precision_plugin.convert_input
        return Bursts(lambda draw: convert(rows[draw]), sampler, self.burst)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._in_order(self.scored_rows("val"))

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._in_order(self.scored_rows("test"))

    def predict_dataloader(self) -> DataLoader[Batch]:
        self._require_model()
        require_a_view(self.rows.present.any(0).numpy())
        return self._in_order(np.arange(len(self.rows)))

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """Lightning's walk through a batch is slow beside a small step."""
        if isinstance(batch, Burst) or (isinstance(batch, Batch) and batch.labels.device == device):
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def scored_rows(self, part: Literal["val", "test"]) -> np.ndarray:
        """The held-out rows; all the rows if none were held out, as in clustering."""
        self._require_model()
        rows = getattr(self.split, part)
        return rows if len(rows) else self.split.train

    def _points(self, rows: Tensor, **options: bool) -> list[Tensor]:
        some = self.sample_rows(min(2000, 2 + PIECE_VALUES // self.schema.width))
        sample = self.rows.batch(torch.from_numpy(some))
        return search_points(self.rows, rows, sample, self.provenance["seed"], **options)

    def _require_model(self) -> None:
        require(hasattr(self, "rows"), "There is no trained model. Fit one, or give --ckpt_path.")

    def _split(self, plan: Provenance) -> Split:
        everyone = np.arange(self.source.n_rows)
        if self.source.labels is None:
            return Split(everyone, everyone[:0], everyone[:0])
        fractions = plan["val_fraction"], plan["test_fraction"]
        return stratified_split(everyone, self.source.labels.codes, *fractions, plan["seed"])

    def _bind(self, schema: Schema, split: Split, labels: Labels | None) -> None:
        source, codes = self.source, labels.codes if labels else None
        self.schema, self.split = schema, split
        if source.is_large:
            self.rows = RowSet.on_disk(schema, source.tables(), source.n_rows, codes)
        else:
            self.rows = RowSet.in_memory(schema, source.table, codes)
        usable = self.rows.present.any(0).numpy()
        if not usable.all():
            notices.info("Left out, having no value in any view: %d rows.", (~usable).sum())
            self.split = Split(*(rows[usable[rows]] for rows in split))

    def _in_order(self, rows: np.ndarray) -> DataLoader[Batch]:
        pieces = self.rows.pieces(torch.from_numpy(rows))
        blocks = torch.zeros_like(pieces[0])
        return _loader(self.rows, [Draw(piece, blocks[: len(piece)]) for piece in pieces])


def _loader(rows: RowSet, sampler: Any) -> DataLoader[Batch]:
    # With a generator of its own, the loader leaves the global one alone.
    return DataLoader(
        rows, sampler=sampler, batch_size=None, collate_fn=_as_is, generator=Generator()
    )


def _as_is(batch: Any) -> Any:
    return batch
