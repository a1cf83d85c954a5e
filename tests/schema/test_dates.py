from datetime import date

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import InputError
from lightning_rbm.io.table import as_table
from tests.schema.helpers import schema_of

APRIL_3 = (date(2024, 4, 3) - date(1970, 1, 1)).days


def fitted(cells, **options):
    return schema_of(pd.DataFrame({"x": cells}), dates="x", **options)


def days(schema, cells):
    (view,) = schema.views
    features = schema.encode(as_table(pd.DataFrame({"x": cells})))["all"]
    return features[:, view.features.index("x:days")].tolist()


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-04-03", "2024/4/3", "2024.04.03", "2024-04-03T00:00:00Z", "2024-04-03 02:00+02:00"),
        *("03.04.2024", "3/4/24", "03/04/2024 12:00 AM", "3 Apr 2024", "03-APR-24", "03apr2024"),
        *("April 3rd, 2024", "Wed, 03 Apr 2024 00:00:00 GMT", "3 April 2024 02:00 CEST"),
        *("3. 4. 2024", "2024年4月3日", "Tue Apr 02 2024 19:00:00 GMT-0500 (CDT)"),
        *(20240403000000, 202404030000, 2024040300),
        *(20240403, 45385, 1712102400, 1712102400_000, 1712102400_000_000_000),
        *(
            date(2024, 4, 3),
            pd.Timestamp("2024-04-03"),
            pd.Timestamp("2024-04-03 09:00", tz="Asia/Tokyo"),
        ),
    ],
    ids=str,
)
def test_a_date_is_the_same_in_any_spelling(cell, warned):
    assert days(fitted(["31/01/2024", "01/02/2025", "04/06/2024"]), [cell]) == [
        pytest.approx(APRIL_3)
    ]
    assert not warned()


def test_months_years_and_far_dates():
    schema = fitted(pd.date_range("2024-01-31", "2025-02-01").strftime("%Y-%m-%d"))
    given = [
        "2024-04",
        "Apr 2024",
        "04/2024",
        "04.2024",
        "202404",
        "2024Q2",
        "2024-q2",
        "Q2 2024",
        "2024",
        "9999-12-31",
        "1 Jan 65",
    ]
    expected = ["2024-04-01"] * 8 + ["2024-01-01", "9999-12-31", "1965-01-01"]
    assert days(schema, given) == np.array(expected, "datetime64[D]").astype(int).tolist()


def test_a_short_year_that_seems_to_come_first_warns(warned):
    dates = pd.date_range("2023-01-01", periods=300)
    fitted(dates.strftime("%d-%m-%y"))
    assert not warned()
    fitted(dates[dates.day < 29].strftime("%y-%m-%d"))
    assert "seems to have it first" in warned()


def test_the_order_of_day_and_month_is_learnt_once(warned):
    american = fitted(["01/31/2024", "02/01/2025", "06/04/2024"])
    assert days(american, ["04/03/2024"]) == [APRIL_3]
    assert not warned()
    assert days(american, ["03/04/2024", "13/04/2024"]) == [APRIL_3, APRIL_3 + 10]
    assert "has the day first, unlike the training table" in warned()
    assert days(fitted(["03.04.2024", "04.04.2024"]), ["03.04.2024"]) == [APRIL_3]
    assert days(fitted(["03/04/2024", "05/06/2024"], day_first=False), ["04/03/2024"]) == [APRIL_3]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["03/04/2024", "05/06/2024"], {}, "`day_first=True`"),
        (["13/04/2024", "04/13/2024"], {}, "all its dates in one way"),
        (["04/03/2024", "13/04/2024"], {"day_first": False}, "row 2 has '13/04/2024'"),
        *(
            (["2024-04-03", cell], {}, f"should hold dates .* row 2 has '{cell}'")
            for cell in ("today", "2024-02-30", "2024-13-01", "May", "12", "3 Apr 2024 9:00 XYZ")
        ),
    ],
)
def test_an_unclear_date_is_refused(cells, options, message):
    with pytest.raises(InputError, match=message):
        fitted(cells, **options)


@pytest.mark.parametrize(
    ("periods", "step", "cycles"),
    [
        (4, "D", []),
        (60, "D", ["week"]),
        (60, "7D", ["year"]),
        (400, "D", ["week", "year"]),
        (60, "h", ["day"]),
        (20, "YS", ["week"]),
    ],
)
def test_only_the_cycles_that_the_data_spans_are_features(periods, step, cycles):
    dates = pd.date_range("2024-01-01", periods=periods, freq=step)
    schema = fitted(dates)
    assert schema.features == [
        "x:days",
        *(f"x:{c}_{wave}" for c in cycles for wave in ("sin", "cos")),
    ]
    decoded = schema.decode(schema.encode(as_table(pd.DataFrame({"x": dates})))["all"])
    assert pd.to_datetime(decoded.x).tolist() == dates.tolist()
