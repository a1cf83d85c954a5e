import json
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import InputError
from lightning_rbm.io.table import as_table
from lightning_rbm.schema import Category, Column, Number
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.detection import (
    COLUMN_TYPES,
    Empty,
    Id,
    Nested,
    Private,
    Unused,
    UnusedDate,
    UnusedText,
    detect_type,
)
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.top_coded import TopCoded
from tests.schema.helpers import schema_of

# A column of each type. A type that is listed without one fails the tests below.
EXAMPLES = {
    Empty: [None] * 40,
    Nested: [None, ["a"], [], ["a", "b"]] * 10,
    UnusedDate: ["2024-01-31", "2024-02-01", None, "2023-12-24"] * 10,
    UnusedText: [f"note {n}" for n in range(39)] + [None],
    Private: [f"user{n % 4}@example.org" for n in range(40)],
    Ticks: ["a;b", "a", "b", "b;c", "a;c", "c", None, "a"] * 5,
    TopCoded: ["1", "3", None, ">3"] * 10,
    Ordered: ["Never", "Often", None, "Rarely"] * 10,
    Amount: ["$1.50", "($2)", None, "$40"] * 10,
    Id: [*range(39), None],
    Category: ["red", "green", None, "blue"] * 10,
    Number: [1.5, -2.0, None, 40.0] * 10,
}
DECODED = EXAMPLES | {Amount: EXAMPLES[Number]}


def column_of(name, cells):
    return Column(as_table(pd.DataFrame({name: cells})), name)


@pytest.mark.parametrize("kind", COLUMN_TYPES)
def test_every_type_is_detected_and_then_used_or_reported(kind, warned):
    rows = pd.DataFrame({"x": EXAMPLES[kind], "other": np.linspace(0, 1, 40)})
    assert detect_type(column_of("x", rows["x"])) is kind
    schema = schema_of(rows)
    if issubclass(kind, Unused):
        assert schema.columns == ["other"]
        assert f"Left out as {kind.description}: 'x'. {kind.advice}".strip() in warned()
    else:
        (features,) = schema.encode(as_table(rows)).values()
        expected = rows.assign(x=DECODED[kind])
        pd.testing.assert_frame_equal(schema.decode(features), expected, check_dtype=False)


@pytest.mark.parametrize("kind", [kind for kind in COLUMN_TYPES if not issubclass(kind, Unused)])
def test_every_used_type_encodes_row_by_row_and_survives_json(kind):
    cells, fitted = pd.Series(EXAMPLES[kind]), kind("x")
    fitted.fit(column_of("x", cells))
    features = fitted.encode(column_of("x", cells))
    assert features.shape == (len(cells), len(fitted.features))
    assert np.isnan(features).all(1).tolist() == cells.isna().tolist()
    assert list(fitted.decode(features)[cells.notna()]) == list(pd.Series(DECODED[kind]).dropna())

    restored = kind.restore("x", json.loads(json.dumps(fitted.state_dict())))
    assert restored == fitted
    alone = [restored.encode(column_of("x", [cell])) for cell in cells]
    np.testing.assert_array_equal(np.vstack(alone), features)


def test_a_cached_property_is_not_stored():
    class Cached(Number):
        @cached_property
        def seen(self):
            return set()

    kind = Cached("x")
    kind.limit = len(kind.seen)
    assert kind.state_dict() == {"limit": 0}


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ([7, 12], ["7", "12"]),
        ([7, 0.5, None], ["7", "0.5", "-"]),
        ([" a", "?"], ["a", "-"]),
        ([np.nan], ["-"]),
    ],
)
def test_a_column_reads_as_text_whatever_its_dtype(cells, text):
    assert column_of("x", cells).text.fillna("-").tolist() == text


def type_of(name, cells):
    return detect_type(column_of(name, cells))


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("n", range(1, 101), Id),
        ("patient_id", [n * 977 % 1009 for n in range(30)] * 2, Id),
        ("salary", [n * 7919 % 90001 for n in range(100)], Number),
        ("humid", [n % 40 for n in range(100)], Number),
        ("OrderNo", [n * 7919 % 90001 for n in range(100)], Id),
        ("room_number", [n % 40 for n in range(100)], Number),
        ("zip", [f"0{1000 + 37 * (n % 30)}" for n in range(100)], Id),
        ("joined", [20240101 + n % 28 for n in range(100)], UnusedDate),
        ("created_at", [1_700_000_000 + 9973 * n for n in range(100)], UnusedDate),
        ("Order Date", [45292 + n % 28 for n in range(100)], UnusedDate),
        ("revenue", [1_700_000_000 + 9973 * n for n in range(100)], Number),
        ("x", ["1.5", "None", "2", "3"] * 20, Number),
        ("code", [f"A-{n}" for n in range(100)], UnusedText),
        ("day", ["2024-01-31", "2024-02-01"] * 20, UnusedDate),
        ("day", ["3 Jan 2024", "12/31/2023"] * 20, UnusedDate),
        ("day", pd.to_datetime(["2024-01-31", "2024-02-01"] * 20), UnusedDate),
        ("doors", ["2", "3", "4", "5more"] * 20, Category),
        ("x", ["1.5", "?", "NA", "2"] * 20, Number),
        ("level", pd.Categorical(range(100)), Category),
        ("shop_id", [f"s{n % 15}" for n in range(100)], Id),
        ("x", [None, "", "n/a"], Empty),
        ("smoker", [1, None] * 20, Category),
        ("smoker", ["TRUE", ""] * 20, Category),
        ("always", [1] * 20, Number),
        ("account", [10**17 + n % 3 for n in range(100)], Category),
        ("account", [10**17 + 7919 * n for n in range(100)], Private),
        ("ref", [10**17 + 7919 * n for n in range(100)], Id),
        ("mass", [1e17 * (n + 1) for n in range(100)], Number),
        ("snp", ["rs1234", "rs99", "rs5"] * 20, Category),
        ("price", ["60,96 TL", "7 TL"] * 20, Amount),
        ("band", ["$0-$10", "$10-$20", "$20+"] * 20, Category),
        ("choices", ["1,2", "2,3", "1"] * 20, Category),
        ("sales", [f"{1000 + 37 * n:,}" for n in range(40)], Amount),
        ("phone", [f"555 123 {100 + n}" for n in range(40)], Private),
    ],
)
def test_detection(name, cells, kind):
    assert type_of(name, cells) is kind


@pytest.mark.parametrize("cells", [[*map(str, range(50)), "oops"], [*["$5", "$7.50"] * 9, "oops"]])
def test_malformed_numbers_never_become_categories(cells):
    with pytest.raises(InputError, match="'oops'"):
        schema_of(pd.DataFrame({"price": cells}))


def test_a_few_measurements_beside_a_marker_warn(warned):
    assert type_of("x", ["1.5", "2.5", "-", "4"] * 10) is Category
    assert "also '-', and so is read as categories" in warned()


def test_a_bare_array_keeps_a_column_that_counts_its_rows(warned):
    rows = np.column_stack([np.arange(100), 20240101 + np.arange(100) % 28, np.arange(100) % 7])
    assert schema_of(rows).columns == ["1", "2", "3"]
    assert schema_of({"a": rows, "b": rows * 1.0}).width == 6
    assert not warned()
    assert schema_of(pd.DataFrame(rows, columns=["a", "b", "c"])).columns == ["c"]
