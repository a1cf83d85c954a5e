"""Reading the files of Stata and SPSS, with their dates and value labels."""

import codecs
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, warn
from lightning_rbm.io.notation import TypedAmount
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.table import require_size
from lightning_rbm.io.values import LONG_INTEGER, normalize_text

# Both programs store a date as a number, and only its display format tells what that counts.
_STATA_EPOCH, _SPSS_EPOCH = np.datetime64("1960", "us"), np.datetime64("1582-10-14", "us")
_STATA_DATE = re.compile(r"%-?(?:t([cCdwmqh])|d)")
_STATA_CLOCK = re.compile(r"%-?t[cC](?:[Hh][Hh]|MM|mm|SS|ss|\.s+|[AaPp]\.?[Mm]\.?|[:._ ])+")
_STATA_MONTHS = {"m": 1, "q": 3, "h": 6}
_SPSS_DATE = re.compile("[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR")
_SECONDS_IN_DAY = 86_400

_DIGITS = re.compile(r"\d+(?:\.\d+)?")
# What surveys use for "refused" or "does not know": -1, 77, 88, 98, 999 and the like.
_NO_ANSWER = re.compile(r"-\d+|9+[5-9]|77+|88+")
# SPSS's "nominal" or "ordinal" is trusted for a variable with up to this many unlabelled values.
_FEW_CODES = 10


def read_statistical(file: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a .dta, .sav or .zsav file. Missing codes and user-missing values are missing."""
    import pyreadstat  # Slow to import, and most commands never need it.

    # pandas' own Stata reader refuses a variable that gives two codes the same label.
    read: Any = pyreadstat.read_dta if file.suffix.lower() == ".dta" else pyreadstat.read_sav
    # It decodes with iconv, which knows iso8859-1 but not Python's alias latin-1.
    encoding = options.encoding and codecs.lookup(options.encoding).name.replace("_", "-")
    try:
        _, stated = read(file, encoding=encoding, metadataonly=True)
        require_size(
            max(file.stat().st_size, 8 * (stated.number_rows or 0) * stated.number_columns)
        )
        frame, stated = read(file, encoding=encoding, disable_datetime_conversion=True)
    except (UnicodeError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise InputError(f"the text cannot be decoded. Set `encoding`. ({error})") from None
        raise

    fitted = {normalize_text(name): value for name, value in options.fitted_quantities.items()}
    columns = {}
    for name, cells in frame.items():
        values, labels = cells.infer_objects(), stated.variable_value_labels.get(name, {})
        if (times := _times(values, stated.original_variable_types[name] or "")) is not None:
            columns[name] = times
        elif not values.isin(list(labels)).any():
            columns[name] = _with_exact_ids(values)
        elif values.dtype.kind in "iuf" and fitted.get(
            normalize_text(name), _is_quantity(values, labels, stated.variable_measure.get(name))
        ):
            columns[name] = _quantities(values, labels)
        else:
            columns[name] = _labelled(values, labels).astype("category")
    return pd.DataFrame(columns)


def _times(values: pd.Series, display: str) -> pd.Series | None:
    """The dates or times of day that a `display` format shows. A duration stays in seconds."""
    if _STATA_CLOCK.fullmatch(display):
        return (values.astype(float) / 1000 % _SECONDS_IN_DAY).map(_clock, na_action="ignore")
    if display.startswith("TIME"):
        return values.astype(float).map(_clock, na_action="ignore")
    if _SPSS_DATE.match(display):
        return _after(_SPSS_EPOCH, values.astype(float))
    if not (found := _STATA_DATE.match(display)):
        return None
    unit, counts = found[1] or "d", values.astype(float)
    if unit in "cCd":
        return _after(_STATA_EPOCH, counts * (_SECONDS_IN_DAY if unit == "d" else 0.001))
    if unit == "w":  # Each of Stata's years has 52 weeks, of which the last is longer.
        months, days = counts // 52 * 12, counts % 52 * 7
    else:
        months, days = counts * _STATA_MONTHS[unit], 0 * counts
    starts = np.datetime64("1960", "M") + months.to_numpy().astype("timedelta64[M]")
    return _after(starts, days * _SECONDS_IN_DAY)


def _after(start: Any, seconds: pd.Series) -> pd.Series:
    # In two parts, since a float of microseconds is not exact over four centuries.
    whole, part = np.divmod(seconds.to_numpy(), 1)
    micro = (part * 1e6).round(-2).astype("timedelta64[us]")
    return pd.Series(start + whole.astype("timedelta64[s]") + micro)


def _clock(seconds: float) -> str:
    """A time as hours, minutes and seconds. The hours go on past 24."""
    hours, rest = divmod(abs(seconds), 3600)
    time = (datetime.min + timedelta(seconds=rest)).time().isoformat()
    return f"{'-' * (seconds < 0)}{hours:02.0f}{time[2:]}"


def _is_quantity(values: pd.Series, labels: Mapping[Any, str], measure: str | None) -> bool:
    """Whether a variable is numeric, with labels on only a few values, such as "89 or older"."""
    codes = values.dropna().unique()
    n_unlabelled = sum(code not in labels for code in codes)
    is_believed = measure in ("nominal", "ordinal") and n_unlabelled <= _FEW_CODES
    return not is_believed and n_unlabelled > 2 * (len(codes) - n_unlabelled)


def _quantities(values: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """The numbers, without the codes for no answer. A label that is a number itself is read."""
    numbers = {}
    for code in sorted(set(values.dropna().unique()).intersection(labels)):
        label = labels[code]
        if TypedAmount.parse(label):
            numbers[code] = label
        if code in numbers or _spelling(abs(code)) in _DIGITS.findall(label.replace(",", "")):
            continue
        is_missing = bool(_NO_ANSWER.fullmatch(_spelling(code))) and -code not in labels
        values = values.mask(values == code) if is_missing else values
        warn(
            f"Column {values.name!r} holds numbers, and its code {_spelling(code)} ({label!r}) "
            f"counts as {'missing' if is_missing else 'a number'}. If that is wrong, "
            f"{'remove its label' if is_missing else 'declare it missing'} in the file."
        )
    return _labelled(values, numbers) if numbers else values


def _labelled(values: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    codes = values.dropna().unique()
    return values.map({code: labels.get(code) or _spelling(code) for code in codes})


def _with_exact_ids(values: pd.Series) -> pd.Series:
    """Long ids are stored as doubles, which would be written as 1e+16."""
    is_long = values.dtype.kind == "f" and LONG_INTEGER <= values.abs().max() < 2**63
    return values.astype("Int64") if is_long and not (values % 1).any() else values


def _spelling(code: object) -> str:
    return str(int(code) if isinstance(code, float) and code.is_integer() else code)
