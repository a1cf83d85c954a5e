"""Files read side by side, a piece at a time, and lined up row by row."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError
from lightning_rbm.schema.table import Rows

Streams = Mapping[str, Iterator[Rows]]


def in_step(
    open_files: Callable[[], Streams], in_pieces: bool, any_text: bool
) -> Iterator[dict[str, Rows]]:
    """The same rows of every file, without the empty ones.

    A row that is empty in only some files is a gap, unless the files' lengths show it to be a
    stray blank line. To know that, several files that come in pieces are read twice if
    any is text.
    """
    files = open_files()
    if not in_pieces:
        whole = {name: list(pieces) for name, pieces in files.items()}
        files = {name: iter(pieces) for name, pieces in whole.items()}
    if any_text and len(files) > 1 and not _line_up(open_files() if in_pieces else whole):
        files = {name: map(_without_blank_lines, pieces) for name, pieces in files.items()}
    return map(_without_empty_rows, _side_by_side(files))


def _line_up(files: Mapping[str, Iterable[Rows]]) -> bool:
    """Whether every file reaches the last row that any of them fills."""
    lengths, last_filled = [], -1
    for pieces in files.values():
        lengths.append(0)
        for piece in pieces:
            if not isinstance(piece, pd.DataFrame):
                return True
            if len(filled := _filled(piece)):
                last_filled = max(last_filled, lengths[-1] + filled[-1])
            lengths[-1] += len(piece)
    return min(lengths) > last_filled


def _side_by_side(files: Streams) -> Iterator[dict[str, Rows]]:
    held = {name: next(pieces) for name, pieces in files.items()}
    while held:
        shortest = min(held, key=lambda name: held[name].shape[0])
        following = next(files[shortest], None)
        if following is None:
            break
        count = held[shortest].shape[0]
        yield {name: rows[:count] for name, rows in held.items()}
        held = {name: rows[count:] for name, rows in held.items()} | {shortest: following}

    for name, pieces in files.items():
        rest = list(islice(pieces, 2))
        if len(rest) > 1:
            raise InputError(
                f"Every file needs the same rows, but {shortest!r} ends long before {name!r}."
            )
        if rest:
            join = pd.concat if isinstance(rest[0], pd.DataFrame) else np.concatenate
            held[name] = join([held[name], *rest])
    yield held


def _without_empty_rows(files: dict[str, Rows]) -> dict[str, Rows]:
    if not all(isinstance(rows, pd.DataFrame) for rows in files.values()):
        return files
    rows = np.unique(np.concatenate([np.empty(0, int), *map(_filled, files.values())]))
    return {name: _kept(frame, rows[rows < len(frame)]) for name, frame in files.items()}


def _without_blank_lines(frame: pd.DataFrame) -> pd.DataFrame:
    return _kept(frame, _filled(frame))


def _filled(frame: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(frame.notna().any(axis=1))


def _kept(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    return frame if len(rows) == len(frame) else frame.iloc[rows]
