"""Choosing a text file's decimal mark, and reading its numbers with it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from lightning_rbm.errors import InputError, require, warn
from lightning_rbm.io import notation
from lightning_rbm.io.header import HEAD_LINES, Cells
from lightning_rbm.io.notation import NUMBER, OTHER_MARK, THOUSANDS, Evidence, TypedAmount
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.ticks import tick_separator
from lightning_rbm.io.values import EXACT_BELOW, MISSING_MARKERS, PADDED_CODE

# Three digits after a point are ambiguous: 4.500 may be 4.5 or 4500.
_THREE_DIGITS = re.compile(rb"\.\d{3}(?!\d)")
# The ends of 1.1 and of 1.10. A quick search for both spares most files a second reading.
_TWIN_ENDS = re.compile(rb"\.[1-9](?!\d)"), re.compile(rb"\.[1-9]0(?!\d)")


class NumberReader:
    """Reads one file's chunks with one decimal mark.

    The user's option decides the mark, then the file's own numbers, then the model's training file.
    If none of them does, an ambiguous number gives a warning or an error.

    Attributes:
        mark: The decimal mark, once a number has depended on it.
    """

    def __init__(
        self, options: ReadOptions, separator: str, verbatim: set[int], head: Sequence[Cells]
    ) -> None:
        self.mark = self._given = options.decimal
        self._fitted = options.fitted_marks.get(separator)
        self._expects_commas = options.expects_commas
        self._is_for_fit = options.fitted_numbers is None
        # The positions of the columns that stay text, and the first rows of data.
        self._separator, self._verbatim, self._head = separator, verbatim, head

    def read(
        self, parse: Callable[[object], pd.DataFrame], body: bytes, start: int
    ) -> pd.DataFrame:
        """Read one chunk. `parse` parses it with given dtypes, and `start` is its first row."""
        frame, strings = parse(dict.fromkeys(self._verbatim, str)), cache(lambda: parse(str))
        for position in self._padded_codes(frame, strings, body):
            frame.isetitem(position, strings()[position])
            self._verbatim.add(position)
        floats = list(frame.columns[list(map(is_float_dtype, frame.dtypes))])
        typed, dotted = self._numbers_in_text(frame)
        dotted += floats
        if typed or self._given or self.mark == "," or self._may_group_by_points(body, dotted):
            if not self._given:
                earlier, self.mark = self.mark, self._choose(typed, strings(), dotted) or self.mark
                require(
                    earlier in (None, self.mark),
                    f"the decimal mark changes after row {start:,}. Set `decimal`.",
                )
            return self._normalized(strings(), self.mark or ".")
        values = frame[floats].to_numpy(float)
        if (values > np.floor(values)).any():
            self.mark = "."
        # A blank makes pandas read whole numbers as floats, which would round long ids and codes.
        is_lossy = (abs(values) >= EXACT_BELOW).any(0)
        if self._is_for_fit and floats and all(end.search(body) for end in _TWIN_ENDS):
            # More spellings than numbers: 1.1 and 1.10 may be two codes.
            is_lossy |= (strings()[floats].nunique() > frame[floats].nunique()).to_numpy()
        if lossy := np.compress(is_lossy, floats).tolist():
            return parse(dict.fromkeys([*self._verbatim, *lossy], str))
        return frame

    def _padded_codes(
        self, frame: pd.DataFrame, strings: Callable[[], pd.DataFrame], body: bytes
    ) -> list[int]:
        """The columns whose numbers had leading zeros, which marks them as codes."""
        if not re.search(rb'(?:^|[\n%b])[" ]*0\d\d' % re.escape(self._separator.encode()), body):
            return []
        numbers = frame.select_dtypes("number")
        whole = strings()[numbers.columns[~(numbers % 1 > 0).any()]]
        return [i for i, cells in whole.items() if cells.str.fullmatch(PADDED_CODE).any()]

    def _text_columns(self, frame: pd.DataFrame) -> Iterator[tuple[int, pd.Series]]:
        for position, column in frame.items():
            if position not in self._verbatim and not is_numeric_dtype(column):
                yield position, column.astype("string").str.strip()

    def _numbers_in_text(self, frame: pd.DataFrame) -> tuple[list[str], list[int]]:
        """Find the numeric columns that pandas read as text.

        Returns the cells with commas or grouped digits, and the columns that only have NA markers.
        """
        typed, marked = [], []
        for position, cells in self._text_columns(frame):
            if self._given != "," and tick_separator(cells.value_counts()) == ",":
                self._verbatim.add(position)  # Here 2,5 lists two options.
                continue
            numbers = cells[cells.str.fullmatch("|".join(NUMBER.values()), na=False)]
            if numbers.empty:
                continue
            n_known = cells.count() - cells.str.lower().isin([*MISSING_MARKERS, "none"]).sum()
            if len(numbers) > n_known / 2 and numbers.str.contains(THOUSANDS["."]).any():
                typed += numbers.tolist()
            elif len(numbers) == n_known:
                marked.append(position)
        return typed, marked

    def _normalized(self, strings: pd.DataFrame, mark: str) -> pd.DataFrame:
        """Rewrite the numbers in a frame of text as Python spells them."""
        frame, other = strings.copy(), OTHER_MARK[mark]
        for position, cells in self._text_columns(strings):
            is_number = notation.is_number(cells, mark)
            # In a column that also holds 0.167, the point in 3.261 does not separate thousands.
            if notation.is_number(cells[~is_number], other).any():
                is_number &= ~notation.is_number(cells, other)
            frame.isetitem(position, cells.mask(is_number, notation.with_points(cells, mark)))
        return frame

    @property
    def _trusts_points(self) -> bool:
        """A comma-separated file is unlikely to group thousands with points."""
        return self._separator == "," and self._fitted != ","

    def _may_group_by_points(self, body: bytes, floats: list[int]) -> bool:
        """A quick test that spares most files a second reading."""
        if self.mark or self._trusts_points or not floats or not _THREE_DIGITS.search(body):
            return False
        head = (row[i].strip() for row in self._head for i in floats[:HEAD_LINES] if i < len(row))
        return self._fitted == "," or not Evidence.of(head).points

    def _choose(self, typed: list[str], strings: pd.DataFrame, floats: list[int]) -> str | None:
        own = Evidence.of(typed)
        if self._expects_commas and not own.points and any("," in cell for cell in typed):
            return ","
        cells = pd.Series(strings[floats].to_numpy().ravel(), dtype="string").dropna().str.strip()
        dotted = cells[cells.str.contains(".", regex=False)]
        may_group = notation.is_number(dotted, ",") & (not self._trusts_points)
        points, unclear = dotted[~may_group].tolist(), own.unclear + dotted[may_group].tolist()
        if own.mark == "," and points:
            raise InputError(
                f"some columns seem to have decimal commas, but {points[0]!r} has a point. "
                "Give `decimal='.'` to read the cells with commas as text, or `decimal=','` to "
                "read them as numbers."
            )
        if own.commas and not own.mark:
            raise _unclear(own.commas[0])
        needed, known = own.mark or ("." if points else None), self.mark or self._fitted
        if not unclear:
            return needed
        if needed and self._fitted not in (None, needed):
            warn(
                "The decimal mark is not the training file's. If that is wrong, set `decimal`.",
                notation.reading(unclear[0], needed),
            )
        return needed or known or self._mark_of_amounts(strings) or self._guess(unclear[0])

    def _mark_of_amounts(self, strings: pd.DataFrame) -> str | None:
        cells = (cell for _, column in strings[:HEAD_LINES].items() for cell in column.dropna())
        amounts = filter(None, map(TypedAmount.parse, cells))
        return Evidence.of(amount.digits for amount in amounts if amount.unit).mark

    def _guess(self, cell: str) -> str:
        if "," in cell and self._separator != ",":
            raise _unclear(cell)
        warn(f"{notation.reading(cell, '.')}. If the file has decimal commas, give `decimal=','`.")
        return "."


def _unclear(cell: str) -> InputError:
    return InputError(
        f"{cell!r} may have a decimal comma or a comma between thousands. Give "
        "`decimal=','` for the first, or `decimal='.'` for the second."
    )
