"""The commands that apply a stored model to rows, or draw rows from it."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pandas import DataFrame

from lightning_rbm.cli.commands import READ_OPTIONS
from lightning_rbm.encoder.encoder import SEED_STRIDE, Encoder
from lightning_rbm.errors import InputError, listing, notices, require
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.reader import TableReader, named_views
from lightning_rbm.io.selectors import id_name
from lightning_rbm.io.table import Table
from lightning_rbm.io.writers import check_output, is_delimited, is_round_trip, write_frames
from lightning_rbm.reporting.drift_text import describe_drift, warn_of_drift
from lightning_rbm.tracking.loading import load
from lightning_rbm.tracking.serving import numbered

Answer = TypeVar("Answer")

_SAMPLED_CELLS = 2**22


def encode(options: Namespace) -> None:
    """Write each row's prediction, class probabilities and embedding, a chunk at a time."""
    asked = {name: getattr(options, name) for name in ("outliers", "problems", "coverage")}
    model, reader = _open(options)
    monitor = None if model.reference is None else model.monitor()

    def encoded(table: Table) -> DataFrame:
        use_id(model, table, options.id)
        return model.encode(table, monitor=monitor, **asked)

    write_frames(_each_chunk(reader, encoded), options.output)
    if monitor is None:
        notices.info("This model holds no reference to its training rows, so drift is not checked.")
    else:
        warn_of_drift(monitor)


def impute(options: Namespace) -> None:
    """Write a table with its missing values filled, a chunk at a time."""
    require(options.draws is None or options.draws > 0, "`draws` must be 1 or more.")
    seed, (model, reader) = _checked_seed(options), _open(options)

    def filled(table: Table) -> DataFrame:
        use_id(model, table, options.id)
        table = replace(table, written=next(texts, None))
        if options.draws is None:
            frame = model.impute(table)
        else:
            frame = numbered(model.impute_draws(table, options.draws, seed))
        unfilled = frame.columns[frame.isna().any()]
        is_read = unfilled.isin(model.schema.columns)
        if not is_read.all():
            notices.info(
                "Not filled, since the model leaves them out: %s.", listing(unfilled[~is_read])
            )
        if is_read.any():
            notices.info(
                "Blanks remain in %s, as they do in tick boxes, in free text, and by a rule.",
                listing(unfilled[is_read]),
            )
        return frame

    # In a text file, a code such as 01234 can stay as it is. Other formats need its type.
    if is_delimited(options.output):
        others = set(model.schema.inputs).difference(model.schema.columns)
        reader = replace(reader, verbatim=[*reader.verbatim, *others])
    is_one_file = options.path is not None and not options.views
    is_kept = is_one_file and is_round_trip(options.path, options.output)
    texts = reader.texts() if is_kept else iter(())
    write_frames(_each_chunk(reader, filled), options.output)


def sample(options: Namespace) -> None:
    """Write synthetic rows."""
    require(options.rows > 0, "`rows` must be 1 or more.")
    is_compared = bool(options.path or options.views)
    require(is_compared or not options.held_out, "--held_out needs --compare.")
    seed, (model, reader) = _checked_seed(options), _open(options, options.held_out)
    sample = partial(model.sample, given=options.given, complete=options.complete)
    size = max(1, _SAMPLED_CELLS // model.schema.width)

    def drawn() -> Iterator[DataFrame]:
        for chunk, start in enumerate(range(0, options.rows, size)):
            rows = sample(min(size, options.rows - start), seed + chunk * SEED_STRIDE)
            if start == 0 and is_compared:
                _report_nearness(model, rows, reader, options.held_out)
            yield rows

    write_frames(drawn(), options.output)


def similar(options: Namespace) -> None:
    """Write the rows that are most similar to each row of a table."""
    require(options.n > 0, "-n must be 1 or more.")
    model, reader = _open(options, options.among)
    table = _whole(reader)
    among = None if options.among is None else _whole(replace(reader, path=options.among, views={}))
    use_id(model, table, options.id)
    write_frames([model.similar(table, among, options.n)], options.output)


def drift(options: Namespace) -> None:
    """Print how a table's columns and predictions differ from the training rows'."""
    model, reader = _open(options)
    monitor = model.monitor()
    for inputs in _each_chunk(reader, partial(model.cells, allow_empty=True)):
        monitor.update(inputs)
    columns = monitor.columns()
    print(describe_drift(monitor, columns))
    if options.output:
        write_frames([columns.reset_index()], options.output)
    if options.fail and columns["drifted"].any():
        sys.exit(3)


def use_id(model: Encoder, table: Table, given: str | int | None) -> None:
    """Have the model pass through the column of --data.id, if that is given."""
    if given is not None:
        model.schema = replace(model.schema, id_column=id_name(table, given))


def _report_nearness(
    model: Encoder, samples: DataFrame, reader: TableReader, held_out: str | None
) -> None:
    others = _whole(replace(reader, path=held_out, views={})) if held_out else None
    found = model.nearness(samples, _whole(reader), others)
    notices.info(
        "The mean distance to the nearest row of %s is %.3g for samples and %.3g for real rows. "
        "%.1f%% of the samples are copies of a row, and %.1f%% have one of its rare values.",
        reader.name,
        found["sample_distance"],
        found["row_distance"],
        100 * found["copied_share"],
        100 * found["copied_value_share"],
    )
    if held_out:
        notices.info(
            "For held-out rows it is %.3g. The samples tell training rows from held-out rows with "
            "an AUC of %.2f, where 0.5 is chance.",
            found["held_out_distance"],
            found["membership_auc"],
        )


def _checked_seed(options: Namespace) -> int:
    require(0 <= options.seed < 2**32, "`seed` must be from 0 to 2**32 - 1.")
    return options.seed


def _open(options: Namespace, second_file: str | None = None) -> tuple[Encoder, TableReader]:
    """Check the output, load the model, and set up a reader that parses as in training."""
    how = ReadOptions(**{name: getattr(options, name) for name in READ_OPTIONS})
    reader = TableReader(options.path, None, named_views(options.views), how, options.id)
    check_output(options.output, *reader.files.values(), *filter(None, [second_file]))
    model = load(options.model)
    return model, model.schema.reading(reader)


def _whole(reader: TableReader) -> Table:
    (chunk,) = reader.chunks(whole=True)
    return chunk.table


def _each_chunk(reader: TableReader, answer: Callable[[Table], Answer]) -> Iterator[Answer]:
    """Apply a function to each chunk of the table. An error names the table."""
    for chunk in reader.chunks():
        try:
            yield answer(chunk.table)
        except InputError as error:
            raise InputError(f"{reader.name}: {error}") from None
