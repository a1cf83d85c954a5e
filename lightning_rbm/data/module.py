"""The DataModule: one table, prepared for the model that trains on it."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Generator
from torch.utils.data import DataLoader, Dataset

from lightning_rbm.data.dataset import Batch, BatchIndices, ScaledRows
from lightning_rbm.data.examples import read_examples
from lightning_rbm.data.groups import Groups, find_groups
from lightning_rbm.data.loaders import read_loader
from lightning_rbm.data.prepared import PreparedData, Provenance
from lightning_rbm.data.samplers import DataRequirements, EpochSampler, sampler_type
from lightning_rbm.data.splits import Split, Splitter, deal_folds, read_times, written_time
from lightning_rbm.data.weights import read_weights
from lightning_rbm.errors import (
    DataWarning,
    InputError,
    listing,
    merged_warnings,
    notices,
    require,
    warn,
    whole_number,
)
from lightning_rbm.io.matrices import digest
from lightning_rbm.io.missing import Codes
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.reader import TableReader, named_views
from lightning_rbm.io.selectors import Selector, one_column
from lightning_rbm.schema.fitting import fit_described, fit_schema
from lightning_rbm.schema.options import Columns
from lightning_rbm.schema.scaling import Scaling
from lightning_rbm.schema.schema import Schema, require_a_view
from lightning_rbm.schema.source import Source, read_source
from lightning_rbm.schema.targets import UNLABELLED, Classes, Numbers
from lightning_rbm.schema.vocabulary import DOUBTFUL_MARKERS

_VAL_FRACTION = 0.1
# The number of folds of the training rows. Each member of a machine holds one out.
_MEMBER_FOLDS = 10
_MAX_FOLDS = 100


class RBMDataModule(LightningDataModule):
    """Reads, splits and scales a table for any model of this package.

    Args:
        path: A CSV, Parquet, Excel or other file, a Parquet folder, sklearn:NAME or openml:ID. In
            Python, also a data frame, a matrix, a mapping of these by view, or a torch Dataset.
        label: The label column, a MATLAB variable, or {file: PATH, column: NAME}. In Python, also
            the labels themselves. A clustering is scored against it, and never trained on it.
        views: For each view's name, its columns (names, globs and first..last ranges) or
            {file: PATH}. By default all columns make one view.
        id: The column that joins the files. It is not trained on, and encode passes it through.
        ignore: Columns to leave out.
        private: Columns that identify people, besides those that are detected. They are left out,
            and a sample gets fresh ids in their place.
        rules: Whether to find the rules between columns, which fills and samples then obey, or a
            list of your own, such as ["total = net + tax", "opened <= closed"].
        group: The column whose equal values mark rows that belong together, such as a patient's.
            No split separates them. Rows with the same id and exact copies also stay together,
            unless this is false. In Python, also the groups themselves.
        time: A column of dates or numbers. A supervised model is then tested on the latest rows.
        folds: Score a supervised model by cross-validation with this many folds, and then fit it to
            all rows.
        sample_weight: The column that says how much each row counts, for a model that takes
            weights. It is not a feature. In Python, also the weights themselves.
        examples: For a clustering, a column that names the cluster of a few rows. The clusters
            follow those rows and take those names.
        describe: For a clustering, columns to show in the profiles, but not to cluster on.
        missing_values: Codes that stand for a missing value, such as [999, Refused], or a mapping
            from a column's name or pattern to its codes.
        ordered: For a column's name or pattern, its answers from lowest to highest.
        multi_select: Columns whose cells list several ticked options, if that is not detected.
        categorical: Columns to read as categories, whatever they hold.
        numeric: Columns to read as numbers, even if they look like ids.
        dates: Columns of dates, to use as elapsed time and as cycles.
        text: Columns of free text, each to use as a view of word and character n-grams.
        column_types: For a column's name or pattern, your own ColumnType subclass or its path.
        column_weights: For a column's name or pattern, how much it counts towards the similarity
            of rows. 1 is full weight. The model weighs the columns that you do not name.
        scaling: How numbers are scaled, for all views or by view name.
        batch_size: Rows in a batch. By default 256 with neighbourhood blocks, 128 for another
            default model, and 100 for plain RBMs.
        val_fraction: The share of rows held out for validation. A supervised model takes only
            labelled ones. By default 0.1 if there are test rows or a callback monitors a validation
            metric, and otherwise 0.
        test_fraction: The share of labelled rows that a supervised model holds out for its scores.
        seed: Seeds the split. By default it is the model's seed.
        separator: A text file's separator: one character, tab or space.
        encoding: A text file's encoding.
        header: Whether the first row names the columns.
        skip_lines: Numbers of lines to leave out of a text file, counted from 1.
        decimal: A text file's decimal mark.
        sheet: An Excel file's sheet, if several have rows.
        transpose: Whether the files have a row for each feature, and a column for each sample.
        day_first: Whether 03/04/2024 is in April, where the dates do not show it.
        na_is_missing: Whether NA is a missing value, and not a category or a class.
    """

    def __init__(
        self,
        path: Any = None,
        label: str | int | dict[str, Any] | Sequence[Any] | None = None,
        views: dict[str, Any] | None = None,
        *,
        id: str | int | None = None,
        ignore: Selector | None = None,
        private: Selector | None = None,
        rules: bool | list[str] = True,
        group: str | int | bool | Sequence[Any] | None = None,
        time: str | int | None = None,
        folds: int | None = None,
        sample_weight: str | int | Sequence[float] | None = None,
        examples: str | int | None = None,
        describe: Selector | None = None,
        missing_values: Codes | dict[str, Codes] | None = None,
        ordered: dict[str, list[Any]] | None = None,
        multi_select: Selector | None = None,
        categorical: Selector | None = None,
        numeric: Selector | None = None,
        dates: Selector | None = None,
        text: Selector | None = None,
        column_types: dict[str, Any] | None = None,
        column_weights: dict[str, float] | None = None,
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
        transpose: bool | None = None,
        day_first: bool | None = None,
        na_is_missing: bool | None = None,
    ) -> None:
        super().__init__()
        held_out = _VAL_FRACTION if val_fraction is None else val_fraction, test_fraction
        require(
            min(held_out) >= 0 and sum(held_out) < 1,
            "`val_fraction` and `test_fraction` must be 0 or more, and sum to under 1.",
        )
        require(group is not True, "`group` names a column, or is false to group no rows.")
        if isinstance(path, Dataset):
            path, labels = read_loader(DataLoader(path, batch_size=256))
            label = labels if label is None else label  # type: ignore[assignment]
        self.path = path
        self.label = label
        self.columns = Columns(
            named_views(views),
            id,
            ignore,
            numeric,
            categorical,
            scaling,
            dates,
            text,
            column_weights,
            multi_select,
            ordered,
            describe,
            examples,
            sample_weight if isinstance(sample_weight, str | int) else None,
            group if isinstance(group, str | int) and group is not False else None,
            time,
            private,
        )
        require(
            isinstance(rules, bool)
            or (isinstance(rules, list | tuple) and all(isinstance(own, str) for own in rules)),
            '`rules` is true, false or a list, as in ["total = net + tax", "opened <= closed"].',
        )
        self.rules = rules
        self.column_types = column_types
        self.sample_weight, self.group = sample_weight, group
        self.folds = None if folds is None else whole_number("folds", folds, least=2)
        require((self.folds or 0) <= _MAX_FOLDS, f"`folds` can be {_MAX_FOLDS} at most.")
        self.read_options = ReadOptions(
            separator,
            encoding,
            header,
            skip_lines,
            decimal,
            sheet,
            transpose,
            day_first,
            na_is_missing,
            missing_values,
        )
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        self.val_fraction = None if val_fraction is None else float(val_fraction)
        self.test_fraction = float(test_fraction)
        self.seed = None if seed is None else whole_number("data.seed", seed, least=0)
        self._prepared: PreparedData | None = None
        self._needs: DataRequirements | None = None
        # In a copy for one fold of a cross-validation: its rows, and the table's groups.
        self._fold: tuple[Split, Groups] | None = None
        # During a fit: the sampler of the training rows, and of the validation rows if any.
        self.samplers: dict[str, EpochSampler] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the scaled rows, which may be in an open file. ddp_spawn rescales them."""
        return vars(self) | {"_prepared": None, "_needs": None, "samplers": {}}

    @property
    def reader(self) -> TableReader:
        """Reads the table, whole or in chunks."""
        columns = self.columns
        return TableReader(
            self.path, self.label, columns.views, self.read_options, columns.id, columns.verbatim
        )

    @cached_property
    def source(self) -> Source:
        """The table, which is read on first use."""
        return read_source(self.reader)

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The rows' sample weights, if there are any."""
        return None if self.sample_weight is None else read_weights(self.source, self.sample_weight)

    @property
    def prepared(self) -> PreparedData:
        """The table as it was last prepared for a model."""
        if self._prepared is None:
            raise InputError("There is no trained model. Fit one, or give `ckpt_path`.")
        return self._prepared

    def prepare_to_fit(self, needs: DataRequirements, schema: Schema | None = None) -> PreparedData:
        """Split the rows as a model `needs`, and scale them by its `schema` or a new one."""
        if self._needs != needs or schema not in (None, self.prepared.schema):
            self._prepared, self._needs = self._prepare_to_fit(needs, schema), needs
        data, sampler = self.prepared, sampler_type(needs)
        self.samplers = {"train": sampler(data, data.split.train, needs)}
        if len(data.split.val):
            self.samplers["val"] = sampler(data, data.split.val, needs, for_validation=True)
        return data

    def prepare_to_score(
        self,
        schema: Schema,
        trained_on: Provenance,
        supervised: bool,
        target: Classes | Numbers | None,
    ) -> PreparedData:
        """Scale the rows by a trained model's `schema`.

        The `target` of a `supervised` model is its classes or `Numbers`.
        The table that it was `trained_on` is split as it was then. Any other is scored whole.
        """
        source = self._read_for(schema, trained_on, target)
        everyone, weights = np.arange(source.n_rows), None
        if source.fingerprint == trained_on["fingerprint"]:
            groups = self._groups_of_fit(trained_on, supervised)
            splitter = self._splitter(groups, trained_on, supervised, isinstance(target, Numbers))
            split = splitter.split(trained_on["val_fraction"], trained_on["test_fraction"])
            if self.weights is not None and digest(self.weights) == trained_on.get("sample_weight"):
                weights = self.weights  # A checkpoint may still have to fit its read-out.
        else:
            split = Split(everyone[:0], everyone, everyone)
            groups = Groups.of_single_rows(source.n_rows)
            if target and source.labels is not None:
                groups = self._groups_if_any(source, self.group)
                notices.info(
                    "This is not the table of the fit, so all its labelled rows are scored."
                )
        data = _scale(source, schema, split, groups, trained_on, target, weights, supervised)
        data = replace(data, people=groups.people)
        self._prepared = self._steered(data) if len(split.train) else data
        self._needs, self.samplers = None, {}
        return self._prepared

    def each_fold(self) -> Iterator[Self]:
        """Yield a copy for each of `folds`, which tests on that fold. The models call this."""
        data = self.prepared
        splitter = self._splitter(
            data.groups, data.provenance, True, isinstance(data.target, Numbers)
        )
        for split in splitter.folds(self.folds) if self.folds else ():
            fold = copy.copy(self)
            fold.folds, fold._fold = None, (split, data.groups)
            yield fold

    def train_dataloader(self) -> DataLoader[Batch]:
        """Batches of training rows, with the blocks that the model asked for."""
        sampler = self.samplers["train"]
        if self.trainer is not None:
            sampler.rank, sampler.num_replicas = self.trainer.global_rank, self.trainer.world_size
        return self._loader(sampler)

    def val_dataloader(self) -> Iterable[Batch]:
        """The validation rows. A fit that holds none out gets no batches."""
        if not self.samplers:
            return self._in_order(self.prepared.scored_rows("val"))
        return self._loader(self.samplers["val"]) if "val" in self.samplers else iter(())

    def test_dataloader(self) -> DataLoader[Batch]:
        """The test rows, or all rows if none were held out."""
        return self._in_order(self.prepared.scored_rows("test"))

    def predict_dataloader(self) -> DataLoader[Batch]:
        """All rows, in order."""
        require_a_view(self.prepared.rows.present.any(0).numpy())
        return self._in_order(np.arange(len(self.prepared.rows)))

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """Move a batch to the device, unless it is there already. `dataloader_idx` is unused."""
        if isinstance(batch, Batch) and batch.labels.device == device:
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    @merged_warnings()
    def _prepare_to_fit(self, needs: DataRequirements, schema: Schema | None) -> PreparedData:
        require(
            needs.supervised or (self.folds is None and self.columns.time is None),
            "`folds` and `time` choose the test rows of classify and regress, and this model has "
            "none. To leave a column out, name it in `ignore`.",
        )
        test_fraction = self.test_fraction if needs.supervised and not self.folds else 0.0
        val_fraction = 0.0 if needs.validation is False else self.val_fraction
        if val_fraction is None:
            val_fraction = _VAL_FRACTION if needs.validation or test_fraction else 0.0
        group, time = self.group, self.columns.time
        if group is None and not needs.finds_groups:
            group = False
        split, groups = self._fold or (None, self._groups(self.source, group, needs.supervised))
        provenance = Provenance(
            fingerprint=self.source.fingerprint,
            val_fraction=val_fraction,
            test_fraction=test_fraction,
            seed=needs.seed if self.seed is None else self.seed,
            batch_size=self.batch_size,
            group=groups.digest,
            time=None if time is None else one_column(self.source.table, time, "`time`"),
        )
        if self.weights is not None:
            provenance["sample_weight"] = digest(self.weights)
        splitter = self._splitter(groups, provenance, needs.supervised, needs.numeric_label)
        split = split or splitter.split(val_fraction, test_fraction)
        min_rows, target = 2 if schema is None else 1, Numbers() if needs.numeric_label else None
        # What is private does not depend on how the rows are split.
        people = (self._groups_if_any(self.source, None) if self.group is False else groups).people
        if schema is None:
            # A clustering describes every row, also those that it validates on.
            rows = split.train if needs.supervised else np.arange(self.source.n_rows)
            schema = fit_schema(
                self.source,
                self.columns,
                rows,
                needs.visible_units,
                column_types=self.column_types,
                people=people,
            )
        data = _scale(
            self.source, schema, split, groups, provenance, target, self.weights, needs.supervised
        )
        n_rows = len(data.split.train)
        require(
            n_rows >= min_rows, f"A fit needs 2 rows or more, but {self.source.name} has {n_rows}."
        )
        data = replace(data, people=people, rules=self.rules)
        return replace(self._steered(data), split_notes=self._split_notes(data, splitter.times))

    def _split_notes(self, data: PreparedData, times: np.ndarray | None) -> dict[str, str]:
        """Notes on the groups and the tested period, for the summary and the report."""
        groups, time = data.groups.describe(), data.provenance["time"]
        notes = {"Groups": f"{groups}; the rows of a group are held out together"} if groups else {}
        if time is None or times is None:
            return notes
        if not (self.folds or len(data.split.test)):
            notices.info("Without test rows or `folds`, `time` only leaves its column out.")
            return notes
        is_grouped = self.group is not None and self.group is not False
        if groups and not is_grouped:
            notes["Groups"] = f"{groups}; a group's later rows are tested, so it need not be new"
        when = "in later periods"
        if not self.folds:
            when = f"from {written_time(data.source, time, times[data.split.test].min())} on"
        subject = "the groups that begin" if is_grouped else "those"
        return notes | {"Time": f"the test rows are {subject} {when}, by {time!r}"}

    def _steered(self, data: PreparedData) -> PreparedData:
        """Add the `examples` and the `describe` columns to the prepared data."""
        examples, given = None, self.columns.examples
        if given is not None:
            column = one_column(self.source.table, given, "`examples`")
            examples = read_examples(self.source, column, data.rows.present.any(0).numpy())
        described = fit_described(self.source, self.columns, self.column_types, data.people)
        return replace(data, examples=examples, described=described)

    def _groups(self, source: Source, given: Any, supervised: bool) -> Groups:
        return find_groups(source, self.columns, self.column_types, given, supervised)

    def _groups_of_fit(self, trained_on: Provenance, supervised: bool) -> Groups:
        given = self.group if trained_on["group"] else False
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit has warned.
            groups = self._groups(self.source, given, supervised)
        is_split = trained_on["val_fraction"] or trained_on["test_fraction"]
        require(
            groups.digest == trained_on["group"] or not is_split,
            "The fit kept some rows together, so its held-out rows cannot be found again. Give "
            "that fit's `group`, `id` and `ignore`.",
        )
        return groups

    def _groups_if_any(self, source: Source, given: Any) -> Groups:
        """Groups that no split depends on. Another table may lack the columns of the fit."""
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
            return self._groups(source, given, True)
        return Groups.of_single_rows(source.n_rows)

    def _splitter(
        self, groups: Groups, plan: Provenance, supervised: bool, numeric_label: bool
    ) -> Splitter:
        labels = self.source.labels if supervised else None
        if labels is not None and numeric_label:
            labels = np.where(labels == UNLABELLED, UNLABELLED, 0)
        codes = np.zeros(self.source.n_rows, np.int8) if labels is None else labels
        times = None if plan["time"] is None else read_times(self.source, plan["time"])
        # Rows of one id may be tested after earlier ones, as they will be in use.
        if times is not None and self.group is not None:
            times = groups.least(times)
        return Splitter(codes, groups.numbers, times, plan["seed"])

    def _read_for(
        self, schema: Schema, trained_on: Provenance, target: Classes | Numbers | None
    ) -> Source:
        """Read the training table as the fit did, and any other by the model's schema."""
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
            if self.source.fingerprint == trained_on["fingerprint"]:
                return self.source
        reader = schema.reading(self.reader)
        if reader.options.na_is_missing is None:
            classes = target.classes if isinstance(target, Classes) else ()
            is_missing = {*DOUBTFUL_MARKERS}.isdisjoint(classes)
            reader = replace(reader, options=replace(reader.options, na_is_missing=is_missing))
        return read_source(reader)

    def _in_order(self, rows: np.ndarray) -> DataLoader[Batch]:
        chunks = self.prepared.rows.chunks(rows)
        blocks = torch.zeros_like(chunks[0])
        return self._loader([BatchIndices(chunk, blocks[: len(chunk)]) for chunk in chunks])

    def _loader(self, sampler: Any) -> DataLoader[Batch]:
        # With a generator of its own, the loader leaves the global one alone.
        return DataLoader(
            self.prepared.rows,
            sampler=sampler,
            batch_size=None,
            collate_fn=_unchanged,
            generator=Generator(),
        )


def _scale(
    source: Source,
    schema: Schema,
    split: Split,
    groups: Groups,
    provenance: Provenance,
    target: Classes | Numbers | None,
    weights: np.ndarray | None,
    supervised: bool,
) -> PreparedData:
    codes = source.labels
    if isinstance(target, Numbers):
        target = Numbers.beside(source.table)
    # A source has the labels as classes of its own. A model takes their values, or its positions.
    if target and source.target:
        codes = np.append(target.encode(source.target.classes), target.unlabelled)[codes]
    elif source.target:
        source.target.require_exact()
    if source.is_large:
        rows = ScaledRows.on_disk(schema, source.tables(), source.n_rows, codes)
    else:
        rows = ScaledRows.in_memory(schema, source.table, codes)
    if weights is not None:
        rows = replace(rows, weights=torch.from_numpy(weights))
    usable = rows.present.any(0).numpy()
    if not usable.all():
        empty = (np.flatnonzero(~usable) + 1).tolist()
        warn(
            f"Left out, having no value in any view: row{'s' * (len(empty) > 1)} {listing(empty)}."
        )
        split = Split(*(part[usable[part]] for part in split))
    counted = split.train if weights is None else split.train[weights[split.train] > 0]
    labels = codes if supervised else None
    folds = deal_folds(counted, groups.numbers, labels, _MEMBER_FOLDS, provenance["seed"])
    rows = replace(rows, folds=torch.from_numpy(folds))
    return PreparedData(source, rows, target or source.target, split, groups, provenance)


def _unchanged(batch: Any) -> Any:
    return batch
