"""Files read side by side, a piece at a time, and lined up row by row."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError
from lightning_rbm.schema.table import Rows


def in_step(files: Mapping[str, Iterator[Rows]]) -> Iterator[dict[str, Rows]]:
    """The same rows of every file, without those that are empty in all."""
    held = {name: next(pieces) for name, pieces in files.items()}
    while held:
        shortest = min(held, key=lambda name: held[name].shape[0])
        following = next(files[shortest], None)
        if following is None:
            break
        count = held[shortest].shape[0]
        yield _without_empty_rows({name: rows[:count] for name, rows in held.items()})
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
    yield _without_empty_rows(held)


def _without_empty_rows(files: dict[str, Rows]) -> dict[str, Rows]:
    """A row goes only if it is empty in every file: in one of several, it is a gap."""
    if not all(isinstance(rows, pd.DataFrame) for rows in files.values()):
        return files
    filled = {name: np.flatnonzero(frame.notna().any(axis=1)) for name, frame in files.items()}
    rows = np.unique(np.concatenate([np.empty(0, int), *filled.values()]))
    aligned = all(len(frame) > rows.max(initial=-1) for frame in files.values())
    kept = {name: rows if aligned else filled[name] for name in files}
    return {
        name: frame if len(kept[name]) == len(frame) else frame.iloc[kept[name]]
        for name, frame in files.items()
    }
