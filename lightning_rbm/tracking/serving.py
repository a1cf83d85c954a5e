"""What a served model answers, by the parameters of the request.

The entry points of models that were registered with version 0.5 import `answer` from here.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import require, require_choice
from lightning_rbm.inference.intervals import COVERAGE
from lightning_rbm.io.table import Rows

MAX_REQUEST_CELLS = 200_000_000
_MAX_PAIRS = 10**9
METHODS = ("encode", "outliers", "impute", "sample", "similar")
# Each parameter's default. `n` is the number of samples, draws or similar rows, and a `seed` of -1
# is none. The first `queries` rows are looked up among the rest, or with 0 each among all others.
PARAMS: dict[str, Any] = {
    "method": "encode",
    "coverage": COVERAGE,
    "n": 0,
    "seed": -1,
    "queries": 0,
    "problems": False,
    "complete": False,
}


def answer(encoder: Encoder, rows: Rows, params: Mapping[str, Any]) -> pd.DataFrame:
    """Return what the `encoder` gives for the `rows`, with these `params` in place of `PARAMS`."""
    frame = _answer(encoder, rows, params)
    # MLflow's server would send a missing time as the text NaT.
    times = frame.select_dtypes(["datetime", "datetimetz"])
    gapped = {n: c.astype(object).where(c.notna(), None) for n, c in times.items() if c.hasnans}
    return frame.assign(**gapped) if gapped else frame


def _answer(encoder: Encoder, rows: Rows, params: Mapping[str, Any]) -> pd.DataFrame:
    values = ({**PARAMS, **params}[name] for name in PARAMS)
    method, coverage, n, seed, queries, problems, complete = values
    require_choice("`method`", method, METHODS)
    require(
        not problems or method in ("encode", "outliers"),
        "`problems` is for the methods encode and outliers.",
    )
    seed = None if seed < 0 else int(seed)
    size = len(encoder.schema.columns) if method == "sample" else getattr(rows, "size", 0)
    require(
        size * max(1, n) <= MAX_REQUEST_CELLS,
        f"A request or its answer may have {MAX_REQUEST_CELLS:,} cells. Send the rows in chunks.",
    )
    if method == "sample":
        frame = pd.DataFrame([rows] if isinstance(rows, Mapping) else rows)
        require(len(frame) <= 1, "Samples take one row of given cells, or none.")
        unread = [encoder.schema.id_column, *encoder.schema.left_out]
        frame = frame.drop(columns=unread, errors="ignore")
        given = {str(name): cells.iloc[0] for name, cells in frame.items() if cells.notna().any()}
        return encoder.sample(n or 1, seed, given=given or None, complete=complete)
    if method == "similar":
        return _similar(encoder, pd.DataFrame(rows), queries, n or 10)
    if method == "impute":
        return numbered(encoder.impute_draws(rows, n, seed)) if n else encoder.impute(rows)
    return encoder.encode(rows, outliers=method == "outliers", problems=problems, coverage=coverage)


def _similar(encoder: Encoder, rows: pd.DataFrame, queries: int, n: int) -> pd.DataFrame:
    require(
        0 <= queries < len(rows),
        "`queries` counts the first rows of the request, and the rows to search must follow them.",
    )
    require(
        (queries or len(rows)) * (len(rows) - queries) <= _MAX_PAIRS,
        f"A request may compare {_MAX_PAIRS:,} pairs of rows. Send fewer `queries`.",
    )
    if queries:
        return encoder.similar(rows.iloc[:queries], rows.iloc[queries:], n)
    return encoder.similar(rows, n=n)


def numbered(draws: list[pd.DataFrame]) -> pd.DataFrame:
    """Put several `draws` of a table below each other, with their numbers in a column `draw`."""
    require(
        "draw" not in draws[0], "The draws are numbered in a column 'draw'. Rename the table's."
    )
    return pd.concat([frame.assign(draw=number) for number, frame in enumerate(draws, 1)])
