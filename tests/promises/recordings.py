"""Finding what the releases stored, and comparing outputs with the recorded ones."""

import io
import json
import re

import pandas as pd
import pytest
from record import HERE

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


def stored(pattern, only=bool):
    """Parametrise a test's `path` with the matching files of every release."""
    found = sorted(HERE.glob(f"release_*/{pattern}"))
    paths = [*filter(only, (p.parent if p.name == "encoder.json" else p for p in found))]
    assert paths, pattern
    return pytest.mark.parametrize("path", paths, ids=[str(p.relative_to(HERE)) for p in paths])


def recording_of(path):
    return json.loads(path.with_suffix(".json").read_text())


def assert_as_recorded(frame, recorded):
    expected = pd.read_csv(recorded)
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, atol=1e-4, rtol=1e-4)


def differences(actual, expected, where=""):
    """Where two JSON values differ. Floats may be rounded, and mappings may gain keys."""
    if isinstance(expected, dict) and isinstance(actual, dict) and set(expected) <= set(actual):
        for key in expected:
            yield from differences(actual[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif isinstance(expected, float):
        if actual != pytest.approx(expected, abs=1e-4, rel=1e-4):
            yield f"{where}: {actual!r}, recorded as {expected!r}"
    elif isinstance(expected, str) and TIME.fullmatch(expected) and TIME.fullmatch(str(actual)):
        # It is decoded from a float32 that spans years, and processors round that differently.
        if abs(pd.Timestamp(actual) - pd.Timestamp(expected)) > pd.Timedelta(seconds=30):
            yield f"{where}: {actual!r}, recorded as {expected!r}"
    elif actual != expected or type(actual) is not type(expected):
        yield f"{where}: {actual!r}, recorded as {expected!r}"


def assert_same(actual, expected):
    found = list(differences(actual, expected))
    assert not found, "\n".join([f"{len(found)} differences", *found[:10]])


def printed_frame(text):
    return pd.read_csv(io.StringIO(text))
