"""`Amount`, the column type of numbers as people type them: $1,200.50, 14,4 % or (300)."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from lightning_rbm.errors import listing, warn
from lightning_rbm.io.notation import OTHER_MARK, Evidence, TypedAmount, reading
from lightning_rbm.io.values import MAX_MAGNITUDE, as_number, is_missing
from lightning_rbm.schema.column import FEW, Column
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.vocabulary import truth

# The countries that use these currencies write a decimal point.
_POINT_UNITS = frozenset({"$", "£", "¥", "₹", "US$", "USD", "GBP", "JPY", "CNY", "INR"})


class Amount(ColumnType):
    """Numbers with a currency or percent sign, grouped digits or brackets. 14.4% is 14.4.

    Attributes:
        units: The currencies, or the percent sign, that the training cells had.
        decimal: Their decimal mark, if any cell depended on it.
        largest: Their largest magnitude, rounded up and capped at 3, to spot flags and fractions.
    """

    units: Collection[str] = ()
    decimal: str | None = None
    largest = 0.0

    @classmethod
    def detect(cls, column: Column) -> bool:
        if not column.has_words or column.has_id_name:
            return False
        counts = column.counts
        words = counts[[np.isnan(as_number(word)) for word in counts.index]]
        # Letters run into digits, as in rs1234 or COP26, are a code.
        amounts = [None if word.isalnum() else TypedAmount.parse(word) for word in words.index]
        is_signed = [bool(amount and (amount.unit or amount.sign < 0)) for amount in amounts]
        if words[is_signed].sum() > words.sum() / 2:
            return True
        # A few values such as "1,2" are multiple-choice answers. A file's reader has decided.
        is_varied = len(counts) > FEW and not column.is_declared_categorical
        return is_varied and column.table.marks is None and all(amounts)

    def fit(self, column: Column) -> None:
        self.decimal = self._decimal_mark(column, self.fit_units(column))
        self.largest = float(np.ceil(min(3, np.nanmax(abs(self.encode(column))))))

    def fit_units(self, column: Column) -> dict[str, TypedAmount]:
        """Learn the column's currencies or percent sign, and return its parsed amounts."""
        amounts = _amounts(column)
        self.units = sorted({amount.unit for amount in amounts.values()} - {""})
        if len(self.units) > 1:
            message = f"Column {self.name!r} mixes the units {listing(self.units)}."
            warn(f"{message} None is converted.", column=self.name)
        return amounts

    def encode(self, column: Column) -> np.ndarray:
        amounts = _amounts(column)
        mark = self._decimal_mark(column, amounts) or "."
        values = {word: amount.value(mark) for word, amount in amounts.items()}
        if self.largest == 1 and not self.units:
            words = column.table.as_text(column.name).categories
            values |= {word: float(flag) for word in words if (flag := truth(word)) is not None}
        numbers, text = column.numbers, column.text
        is_typed = text.isin(list(values)).to_numpy() & _is_spelled_out(column)
        numbers[is_typed] = text[is_typed].map(values).to_numpy(float)
        unread = np.isnan(numbers) & text.notna().to_numpy()
        unread[unread] = [not is_missing(word, among_numbers=True) for word in text[unread]]
        if (unread := unread | (abs(numbers) > MAX_MAGNITUDE)).any():
            raise column.unreadable(unread, "numbers")
        self._check_units({amount.unit for amount in amounts.values()} - {""}, numbers)
        return numbers[:, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    def _decimal_mark(self, column: Column, amounts: Mapping[str, TypedAmount]) -> str | None:
        if given := column.table.options.decimal:
            return given
        evidence = Evidence.of(amount.digits for amount in amounts.values())
        mark = evidence.mark or self.decimal
        if not evidence.unclear:
            return mark
        cell = next(word for word, a in amounts.items() if a.digits == evidence.unclear[0])
        if mark is None:
            mark, is_sure = _usual_mark(amounts[cell], set((column.table.marks or {}).values()))
        else:
            is_sure = self.decimal in (None, mark) and not (evidence.points and evidence.commas)
        if not is_sure:
            warn(
                f"The decimal mark of column {self.name!r} is not clear. If {mark!r} is wrong, set "
                "`decimal`.",
                reading(cell, mark),
                self.name,
            )
        return mark

    def _check_units(self, units: set[str], numbers: np.ndarray) -> None:
        if new := sorted(units.difference(self.units)):
            trained = listing(self.units) or "plain numbers"
            warn(
                f"Column {self.name!r} has amounts in {listing(new)}, but the model was trained on "
                f"{trained}. They are read as they stand, and not converted.",
                column=self.name,
            )
        are_small = 0 < np.fmax.reduce(abs(numbers), initial=0) <= 1
        if "%" in self.units and not units and are_small and self.largest > 2:
            warn(
                f"Column {self.name!r} seems to hold fractions, but the model was trained on "
                "percentages. Write 14% as 14, and not as 0.14.",
                column=self.name,
            )


def _amounts(column: Column) -> dict[str, TypedAmount]:
    """Each distinct cell that is typed as an amount, taken apart."""
    words = column.text[_is_spelled_out(column)].dropna().unique()
    return {word: amount for word in words if (amount := TypedAmount.parse(word))}


def _is_spelled_out(column: Column) -> np.ndarray:
    """Which cells are text as it was typed, and not numbers that a file's reader has parsed."""
    given, marks = column.table.as_given(column.name), column.table.marks
    if is_numeric_dtype(given) or (marks is not None and not column.has_text):
        return np.full(len(given), False)
    if marks and "," in marks.values():
        return np.isnan(column.numbers)
    return np.array([isinstance(cell, str) for cell in pd.Series(given, dtype=object)], bool)


def _usual_mark(amount: TypedAmount, marks_of_file: set[str]) -> tuple[str, bool]:
    """Guess the decimal mark of an amount such as 1.200 €, and say whether the guess is safe."""
    written = "," if "," in amount.digits else "."
    if marks_of_file == {","}:
        return ",", True
    if amount.unit in _POINT_UNITS and (written == "," or marks_of_file == {"."}):
        return ".", True
    if amount.unit == "%":
        return written, written == "."
    # Money seldom has three decimals.
    mark = OTHER_MARK[written] if amount.unit else "."
    return mark, marks_of_file == {mark}
