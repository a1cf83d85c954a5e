"""Writing dates as a column's other cells write them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from lightning_rbm.schema.dates import EXCEL_EPOCH, SECONDS_IN_DAY, UNIX_TIMES

# Turns days since 1970 into text.
Writer = Callable[[np.ndarray], pd.Index]

# The orders in which the fields may come, in the codes of `pandas.Period.strftime`.
_DATES = ("mdY", "dmY", "Ymd", "Ym", "mY", "Y")
_TIMES = ("", "HM", "HMS", "HMSl", "HMSu", "IMp", "IMSp")
_DIGITS = ("%Y%m", "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
# The leading zeros that may be left out: none, the hour's, or also the day's and the month's.
_ZEROS = ("^$", r"(?<= )0(?=\d:)", r"(?<![\d:])0(?=\d)")
_FIELD = re.compile(r"\d+|[a-z]{3,}|[ap]m", re.IGNORECASE)
_ZONE = re.compile(r"(.*:\d\d(?:\.\d+)?)( ?(?:[-+]\d\d:?\d\d|UTC|GMT))")
# Under half, since summer time gives many of a column's cells another offset.
_LEAST_SHARE = 1 / 3


def writer_like(examples: pd.Series, day_first: bool) -> Writer | None:
    """Find the format that best reproduces the `examples`, which map cells to their days."""
    words = examples.index.str.lower().to_numpy()

    def share(write: Writer) -> float:
        return np.mean(write(examples.to_numpy()).str.lower().to_numpy() == words)

    best = max(_writers(examples.index[0], day_first), key=share)
    return best if share(best) > _LEAST_SHARE else None


def _writers(example: str, day_first: bool) -> Iterator[Writer]:
    """The formats that have as many fields as an `example`, and its punctuation between them."""
    yield partial(_counted, EXCEL_EPOCH, 1)
    yield from (partial(_counted, 0, ticks * SECONDS_IN_DAY) for ticks in UNIX_TIMES)
    text, zone = found.groups() if (found := _ZONE.fullmatch(example)) else (example, "")
    slots = re.sub("(?i)(?<=q)%{}", "%q", _FIELD.sub("%{}", text))
    dates = ("dmY", *_DATES) if day_first else _DATES
    forms = list(_DIGITS)
    for weekday, date, month, year, time in product(("", "a", "A"), dates, "mbB", "Yy", _TIMES):
        fields = weekday + date.replace("m", month).replace("Y", year) + time
        forms += [slots.format(*fields)] if len(fields) == slots.count("{}") else []
    for form, zeros in product(dict.fromkeys(forms), _ZEROS):
        yield partial(_formatted, form, zeros, zone, example.isupper())


def _counted(epoch: int, per_day: float, days: np.ndarray) -> pd.Index:
    """Excel's days, or Unix time."""
    ticks = ((days + epoch) * SECONDS_IN_DAY * 1000).round() * (per_day / SECONDS_IN_DAY / 1000)
    return pd.Index([f"{count:.0f}" for count in ticks])


def _formatted(form: str, zeros: str, zone: str, is_upper: bool, days: np.ndarray) -> pd.Index:
    times = pd.DatetimeIndex((days * SECONDS_IN_DAY * 1e6).round().astype("datetime64[us]"))
    times += pd.Timestamp(f"2000-01-01 00:00{zone}").utcoffset() or pd.Timedelta(0)
    text = times.to_period("us").strftime(form).str.replace(zeros, "", regex=True) + zone
    return text.str.upper() if is_upper else text
