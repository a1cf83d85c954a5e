"""Numbers, shares and dates as a person reads them."""

import math

import numpy as np

from lightning_rbm.schema.dates import SECONDS_IN_DAY


def readable(number: float, resolution: float = 0) -> str:
    """Format a number with enough digits to show the given resolution, or else with six."""
    magnitude = math.floor(math.log10(abs(number))) if number else 0
    last = math.floor(math.log10(resolution)) if 0 < resolution < math.inf else magnitude - 5
    digits = min(15, max(1, magnitude - last + 1))
    if not -6 <= magnitude < 15:
        return f"{number:.{digits}g}"
    # Four digits take no separator, as they may be a year.
    text = f"{number:{',' * (magnitude > 3)}.{max(0, digits - magnitude - 1)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def as_percent(share: float) -> str:
    """Format a share as a percentage, without rounding it to 0% or 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.{int(0 < share < 0.0095 or 0.9905 < share < 1)}%}"


def as_date(days: float, resolution: float = 1) -> str:
    """Format `days` since 1970, with the time if the `resolution` is less than a day."""
    moment = np.datetime64(round(days * SECONDS_IN_DAY), "s")
    return str(moment.astype("datetime64[D]") if resolution >= 1 else moment).replace("T", " ")
