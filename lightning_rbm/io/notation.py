"""Numbers as people type them: with either decimal mark, grouped digits, and a unit."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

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
_PUNCTUATION = re.compile("[-+() \N{EN DASH}]")


class Evidence(NamedTuple):
    """Cells that are numbers only with decimal `points`, only with `commas`, or `unclear`."""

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
    """A cell such as "($1,200.50)": its `digits` with their marks, its `unit` and its `sign`."""

    digits: str
    unit: str
    sign: int

    @classmethod
    def parse(cls, cell: str) -> Self | None:
        """Take a `cell` apart, or return None if it is no amount."""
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


def is_number(cells: pd.Series, mark: str) -> pd.Series:
    """Whether each of the `cells` is a number with this decimal `mark`."""
    return cells.str.fullmatch(NUMBER[mark]).fillna(False).astype(bool)


def with_points(numbers: pd.Series, mark: str) -> pd.Series:
    """Respell `numbers` that have this decimal `mark` as Python spells them."""
    return numbers.str.replace(THOUSANDS[mark], "", regex=True).str.replace(",", ".")


def reading(cell: str, mark: str) -> str:
    """A phrase that says how an unclear `cell` is read under a decimal `mark`."""
    amount = TypedAmount.parse(cell)
    return f"{cell!r} is read as {amount.value(mark):.15g}" if amount else f"{cell!r} is a number"
