"""Numbers as people type them: with either decimal mark, grouped digits, and a unit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lightning_rbm.io.values import normalize_text

_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
# For each decimal mark, the patterns of a thousands separator and of a number.
THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_LAKHS = {".": r"|[1-9]\d?(?:,\d\d)+,\d{3}", ",": ""}
NUMBER = {
    mark: "[-+\N{MINUS SIGN}]?"
    rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+{_LAKHS[mark]}|\d+)(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?"
    for mark, thousands in THOUSANDS.items()
}
OTHER_MARK = {".": ",", ",": "."}

_CURRENCY_CODES = (
    "usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|hkd|sgd|inr|krw|brl|mxn|ars|clp|cop|sek|nok|dkk|pln|"
    "czk|huf|ron|rub|uah|try|zar|aed|sar|ils|thb|idr|myr|php|vnd|twd|ngn|kes|egp"
)
_UNIT = (
    rf"(?:us|au|ca|nz|hk|nt|[acrs])?\$|[%‰¢-¥฿₠-⃀円元]|{_CURRENCY_CODES}"
    r"|(?:kr|s?fr|rs|rp|руб|грн)\.?|zł|kč|lei|tl|ft|rm|s/"  # noqa: RUF001
)
_DASH = "[-\N{EN DASH}\N{EM DASH}]"
# Matched against normalised text, which has no capitals and only plain spaces.
_AMOUNT = re.compile(
    rf"(?P<before>(?:[-+( ]|\N{{EN DASH}}|{_UNIT})*?)"
    rf"(?:(?P<digits>[.,]?\d(?:[\d.,{_SPACES}]*\d)?)(?:[.,]{_DASH}+)?|{_DASH})"
    rf"(?P<after>(?:[-) ]|{_UNIT})*)"
)
_DIGITS = re.compile(rf"(?:(?<![^\W\d])[.,])?\d(?:[\d.,{_SPACES}]*\d)?")
# A number with up to this many significant digits is taken to be rounded already.
_ROUNDED_DIGITS = 12
_PUNCTUATION = re.compile("[-+() \N{EN DASH}]")


class Evidence(NamedTuple):
    """Cells that parse only with a decimal point, only with a decimal comma, or with either."""

    points: list[str]
    commas: list[str]
    unclear: list[str]

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        """Sort the `cells` that have a point or a comma."""
        text = pd.Series(list(cells), dtype="string")
        text = text[text.str.contains("[.,]")]
        point, comma = is_number(text, "."), is_number(text, ",")
        return cls(*(text[c].tolist() for c in (point & ~comma, comma & ~point, point & comma)))

    @property
    def mark(self) -> str | None:
        """The decimal mark that more of the cells need."""
        lead = len(self.points) - len(self.commas)
        return "." if lead > 0 else "," if lead < 0 else None


class TypedAmount(NamedTuple):
    """A cell such as "($1,200.50)", parsed into its digits (with marks), unit and sign."""

    digits: str
    unit: str
    sign: int

    @classmethod
    def parse(cls, cell: str) -> Self | None:
        """Parse a cell, or return None if it is not an amount."""
        text = normalize_text(re.sub("[\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}]", "", cell))
        if len(text) > 64 or not (found := _AMOUNT.fullmatch(text)):
            return None
        around = (found["before"] + found["after"]).replace("\N{EN DASH}", "-")
        unit, n_minuses = _PUNCTUATION.sub("", around), around.count("-") + around.count("(")
        is_balanced = around.count("(") == around.count(")")
        # Accountants write zero as a dash beside the currency.
        if n_minuses > 1 or not is_balanced or not (found["digits"] or unit):
            return None
        digits = re.sub("^(?=[.,])", "0", found["digits"] or "0")
        if not any(re.fullmatch(number, digits) for number in NUMBER.values()):
            return None
        return cls(digits, unit.rstrip(".").upper(), -1 if n_minuses else 1)

    def value(self, mark: str) -> float:
        """The number under this decimal `mark`, or under the other if only that one fits."""
        mark = mark if re.fullmatch(NUMBER[mark], self.digits) else OTHER_MARK[mark]
        return self.sign * float(re.sub(THOUSANDS[mark], "", self.digits).replace(",", "."))


class Notation(NamedTuple):
    """How a column writes its numbers, as in -$1,200.50 or 14,4 %.

    Attributes:
        positive: What most often stands before and after the digits of a positive number.
        negative: The same for a negative one.
        marks: The thousands separator, which may be empty, and the decimal mark.
        decimals: The fewest and the most decimals of a cell.
    """

    positive: tuple[str, str]
    negative: tuple[str, str]
    marks: tuple[str, str]
    decimals: tuple[int, int]

    @classmethod
    def of(cls, cells: Iterable[str], mark: str) -> Self | None:
        """Learn the notation of the numeric cells, if any. Where they leave it open, use `mark`."""
        amounts = {cell: amount for cell in cells if (amount := TypedAmount.parse(cell))}
        mark = Evidence.of(amount.digits for amount in amounts.values()).mark or mark
        by_sign: defaultdict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
        thousands, decimals = "", []
        for cell, amount in amounts.items():
            if (found := _DIGITS.search(cell)) and found[0][0].isascii():  # Not full-width digits.
                by_sign[amount.sign][cell[: found.start()], cell[found.end() :]] += 1
                whole, _, fraction = found[0].partition(mark)
                thousands = thousands or re.sub(r"\d", "", whole)[:1]
                decimals.append(len(fraction))
        affixes = {sign: counts.most_common(1)[0][0] for sign, counts in by_sign.items()}
        if not affixes:
            return None
        before, after = (
            re.sub("[-+()\N{EN DASH}\N{MINUS SIGN}]", "", a) for a in affixes[max(affixes)]
        )
        signed = affixes.get(1, (before, after)), affixes.get(-1, (f"-{before}", after))
        return cls(*signed, (thousands, mark), (min(decimals), max(decimals)))

    def write(self, number: float, is_exact: bool = False) -> str:
        """Format a number. Unless it is exact or already rounded, it gets the most decimals."""
        fewest, count = self.decimals
        if is_exact or float(f"{number:.{_ROUNDED_DIGITS}g}") == number:
            count = max(fewest, len(np.format_float_positional(number).partition(".")[2]))
        before, after = self.negative if round(number, count) < 0 else self.positive
        marks = dict(zip(b",.", self.marks, strict=True))
        return before + f"{abs(number):,.{count}f}".translate(marks) + after


def is_number(cells: pd.Series, mark: str) -> pd.Series:
    """Whether each of the `cells` is a number with this decimal `mark`."""
    return cells.str.fullmatch(NUMBER[mark], na=False).astype(bool)


def with_points(numbers: pd.Series, mark: str) -> pd.Series:
    """Respell `numbers` that have this decimal `mark` as Python spells them."""
    return numbers.str.replace(THOUSANDS[mark], "", regex=True).str.replace(",", ".")


def reading(cell: str, mark: str) -> str:
    """A phrase that says how an unclear `cell` is read under a decimal `mark`."""
    amount = TypedAmount.parse(cell)
    return f"{cell!r} is read as {amount.value(mark):.15g}" if amount else f"{cell!r} is a number"
