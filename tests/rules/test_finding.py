import numpy as np
import pandas as pd
import pytest

from lightning_rbm import DataWarning, InputError

RULES = {
    "grade follows from sub_grade",
    "generation follows from age",
    "joint_income is blank exactly when kind is single",
    "balance is 0 exactly when status is paid",
    "total = principal + interest + fees",
    "amount = principal + balance",
    "due = opened + term",
    "opened <= last_paid",
}


def test_each_kind_of_rule_is_found(found, loans, dates):
    assert set(found(loans, dates=dates)) == RULES


def test_rules_survive_gaps(found, loans, dates):
    rows = loans.mask(np.random.default_rng(0).random(loans.shape) < 0.15)
    expected = {rule.replace("blank exactly", "blank") for rule in RULES}
    assert set(found(rows, dates=dates)) == expected


def test_rules_survive_a_few_mistyped_rows(found, loans, dates):
    rng, rows = np.random.default_rng(0), loans.copy()
    for name, cells in loans.items():
        wrong = cells.sample(3, random_state=rng).to_numpy()
        rows.loc[rng.choice(700, 3), name] = wrong * 10 if cells.dtype == float else wrong
    assert set(found(rows, dates=dates)) == RULES


RNG = np.random.default_rng(0)
A, B, C = RNG.lognormal(4, 0.5, (3, 400))
START = pd.Timestamp("2026-01-01") + pd.to_timedelta(RNG.integers(10**7, size=400), "s")
DAYS = RNG.geometric(0.3, 400)


@pytest.mark.parametrize(
    ("columns", "rule"),
    [
        ({"a": A.round(1), "b": B.round(1), "c": (A + B).round(1)}, "c = a + b"),
        ({"a": A, "b": B, "c": np.float32(A + B)}, "c = a + b"),
        ({"a": A.round(2), "b": (0.17 * A.round(2)).round(2)}, "b = 0.17 * a"),
        ({"a": A.round(1), "b": (1.8 * A.round(1) + 32).round(1)}, "b = 1.8 * a + 32"),
        (
            {"net price": A.round(), "2": B.round(), "c": A.round() + B.round()},
            'c = "net price" + "2"',
        ),
        (
            {"a": B.round(), "b": np.where(B.round() < 40, np.nan, C)},
            "b is blank exactly when a < 40",
        ),
        ({"a": DAYS - 1, "b": (DAYS - 1 > 0) * C / 20}, "b is 0 exactly when a < 1"),
        ({"a": DAYS[::-1] * 2, "b": DAYS[::-1] * 2 + DAYS}, "a < b"),
        (
            {"shop": A.round() % 40, "area": np.array([*"NESW"])[A.round().astype(int) % 4]},
            "area follows from shop",
        ),
    ],
)
def test_a_rule_in_other_units_and_spellings(found, columns, rule):
    rows = pd.DataFrame(columns)
    assert found(rows) == [rule]
    assert found(rows, [rule]) == [rule]


def test_a_duration_in_minutes(found):
    minutes = A.round()
    rows = pd.DataFrame({"a": START, "b": START + pd.to_timedelta(minutes, "m"), "c": minutes})
    assert found(rows, dates=["a", "b"]) == ["c = 1440 * b - 1440 * a"]


def independent_column(rng, n_rows):
    cells = [
        rng.normal(rng.normal(), 1, n_rows).round(2),
        rng.poisson(rng.uniform(0.1, 5), n_rows),
        rng.choice([*"abcdefghijklmnop"[: rng.integers(2, 16)]], n_rows),
        rng.lognormal(3, 1, n_rows).round(2) * (rng.random(n_rows) < rng.random()),
        rng.integers(1, 6, n_rows),
    ][rng.integers(5)]
    return pd.Series(cells).mask(rng.random(n_rows) < rng.choice([0, 0, 0.1, 0.7]))


def test_independent_columns_have_no_rules(found):
    rng = np.random.default_rng(0)
    tables = (
        pd.DataFrame({f"c{n}": independent_column(rng, n_rows) for n in range(12)})
        for n_rows in [20, 60, 200, 1000] * 10
    )
    assert sum(bool(found(rows)) for rows in tables) <= 2


def test_a_correlation_is_no_rule(found):
    rating = RNG.integers(2, 5, 400)
    rows = {"a": A, "b": A + RNG.normal(10, 5, 400), "q1": rating}
    assert found(pd.DataFrame(rows | {"q2": rating + RNG.choice([-1, 0, 0, 1], 400)})) == []


def test_a_small_class_is_no_typing_error(found):
    kind = np.where(np.arange(400) < 7, "odd", np.where(A > 55, "high", "low"))
    assert found(pd.DataFrame({"a": A, "kind": kind})) == []


def test_what_one_person_repeats_is_no_evidence(found):
    people = np.arange(400) % 8
    rows = pd.DataFrame({"a": people * 10.0, "b": people * 10 + A[people] / 9, "c": C})
    assert found(rows)
    assert found(rows, people=people) == []


def test_a_wide_table_is_not_searched(found):
    rows = pd.DataFrame(RNG.normal(size=(100, 300))).add_prefix("x")
    assert found(rows.assign(total=rows["x0"] + rows["x1"])) == []


def test_own_rules_replace_those_that_would_be_found(found, loans, dates):
    assert set(found(loans, sorted(RULES), dates=dates)) == RULES
    assert found(loans, False, dates=dates) == []
    typed = ["Total=principal+interest  + fees", "amount >= balance"]
    assert found(loans, ["principal + balance == amount"]) == ["amount = principal + balance"]
    assert found(loans.assign(half=loans["age"] / 2), ["half = age / 2"]) == ["half = 0.5 * age"]
    assert found(loans, typed) == ["total = principal + interest + fees", "balance <= amount"]


def test_an_own_rule_that_many_rows_break_is_a_warning(found, loans):
    with pytest.warns(DataWarning, match=r"is used, though \d+% of the rows break it"):
        found(loans, ["principal <= balance"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("total = principal * interest", "cannot be read"),
        ("balance <= amout", "reads no column 'amout'"),
        ("net <= amount", "reads no column 'net'"),
        ("grade follows from town", "reads no column 'town'"),
        ("balance IS blank exactly when housing is rents", "reads no column 'housing'"),
        ("total = total", "cannot be read"),
        ("age <= age", "cannot be read"),
        ("opened <= due", "named in `dates`"),
        ("grade <= age", "'grade' holds neither numbers nor dates"),
        ("balance is 0 when status is gone", "has not learnt 'gone' in 'status'"),
        ("balance is 0 when age < young", "'young' is no value of 'age'"),
    ],
)
def test_a_rule_that_cannot_be_read_is_refused(found, loans, rule, message):
    with pytest.raises(InputError, match=message):
        found(loans, [rule])
