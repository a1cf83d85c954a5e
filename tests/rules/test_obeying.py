import io

import numpy as np
import pandas as pd
import pytest

import lightning_rbm
from lightning_rbm import (
    MCAE,
    DataWarning,
    InputError,
    MCAEClusterer,
    PCRBMClassifier,
    PCRBMRegressor,
    RBMDataModule,
    RBMImputer,
)
from lightning_rbm.reporting.page import render_report

SHORT = {"max_epochs": 2, "random_state": 0}


def assert_obeyed(rows):
    opened, last_paid, due = (pd.to_datetime(rows[n]) for n in ("opened", "last_paid", "due"))
    parts = rows[["principal", "interest", "fees"]].sum(axis=1)
    np.testing.assert_allclose(rows["total"], parts, atol=1e-6, rtol=0)
    np.testing.assert_allclose(rows["balance"] + rows["principal"], rows["amount"], 0, 1e-6)
    assert ((rows["balance"] == 0) == (rows["status"] == "paid")).all()
    assert (rows["sub_grade"].str[0] == rows["grade"]).all()
    assert ((rows["age"] < 30) == (rows["generation"] == "young")).all()
    assert (rows["joint_income"].isna() == (rows["kind"] == "single")).all()
    assert (opened <= last_paid).all()
    assert ((due - opened).dt.days == rows["term"]).all()


def test_samples_obey_every_rule(encoder, loans):
    samples = encoder.sample(1000, seed=0)
    assert_obeyed(samples)
    assert (samples.select_dtypes("number").min() >= 0).all()
    assert (samples["amount"] % 1 == 0).all()
    assert (samples["opened"] == samples["last_paid"]).mean() < 0.06
    assert abs((samples["status"] == "paid").mean() - (loans["status"] == "paid").mean()) < 0.06


@pytest.mark.parametrize(
    "given", [{"grade": "B"}, {"total": 9000.25}, {"joint_income": 70000}, {"balance": 0}]
)
def test_samples_obey_the_rules_around_given_cells(encoder, given):
    samples = encoder.sample(200, seed=0, given=given)
    assert_obeyed(samples)
    assert samples[list(given)].drop_duplicates().to_dict("records") == [given]


def test_given_cells_that_break_a_rule_are_refused(encoder):
    with pytest.raises(InputError, match="breaks the rule 'grade follows from sub_grade'"):
        encoder.sample(1, given={"grade": "B", "sub_grade": "A1"})


@pytest.fixture(scope="module")
def with_gaps(new_loans):
    return new_loans.mask(np.random.default_rng(0).random(new_loans.shape) < 0.15)


def test_fills_and_draws_obey_every_rule(encoder, with_gaps):
    for filled in (encoder.impute(with_gaps), *encoder.impute_draws(with_gaps, 2, seed=0)):
        assert_obeyed(filled)
        assert ((filled == with_gaps) | with_gaps.isna()).all(axis=None)


def test_what_follows_from_the_known_cells_is_filled_exactly(encoder, new_loans):
    gaps = dict.fromkeys(["interest", "balance", "grade", "due"])
    filled = encoder.impute(new_loans.assign(**gaps))
    pd.testing.assert_frame_equal(filled.astype(new_loans.dtypes), new_loans)


def test_a_blank_by_rule_tells_the_missing_cell_that_it_depends_on(encoder, new_loans):
    assert (encoder.impute(new_loans.assign(kind=None))["kind"] == new_loans["kind"]).all()


@pytest.fixture(scope="module")
def invoices():
    """Sums of sums, a rounded tax, a part that is blank by rule, and bands of a sum."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"goods": rng.lognormal(4, 0.6, 600).round(2)})
    rows["way"] = rng.choice(["post", "pickup"], 600, p=[0.7, 0.3])
    rows["postage"] = np.where(rows["way"] == "post", rng.uniform(2, 15, 600).round(2), np.nan)
    rows["days"] = rows["postage"] * 0 + rng.integers(1, 9, 600)
    rows["net"] = (rows["goods"] + rows["postage"].fillna(0)).round(2)
    rows["tax"] = (0.2 * rows["net"]).round(2)
    rows["total"] = (rows["net"] + rows["tax"]).round(2)
    rows["size"] = np.where(rows["net"] < 60, "small", "large")
    return rows, RBMImputer(max_epochs=4, random_state=0).fit(rows).encoder_


def test_an_invoice_keeps_its_exact_sums(invoices):
    rows, encoder = invoices
    assert {"net = goods + postage", "total = net + tax", "tax = 0.2 * net"} <= {*encoder.rules}
    gaps = rows.assign(goods=np.nan, net=np.nan, tax=np.nan)
    for found in (encoder.sample(500, seed=0), encoder.impute(gaps)):
        np.testing.assert_allclose(found["goods"] + found["postage"].fillna(0), found["net"])
        np.testing.assert_allclose(found["net"] + found["tax"], found["total"])
        np.testing.assert_allclose(0.2 * found["net"], found["tax"], atol=0.011)


def test_a_sums_parts_give_way_to_its_known_band(invoices):
    rows, encoder = invoices
    filled = encoder.impute(rows.assign(**dict.fromkeys(["goods", "net", "tax", "total"])))
    assert (encoder.outliers(filled)["broken_rules"] == "").all()


def test_a_value_tells_more_than_a_blank(invoices):
    rows, encoder = invoices
    for gap in ("postage", "days"):
        posted = rows[rows["way"] == "post"].assign(**dict.fromkeys(["way", gap]))
        filled = encoder.impute(posted)
        assert set(filled["way"]) == {"post"}
        assert filled[gap].notna().all()


def test_samples_keep_a_chain_of_skipped_questions():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.normal(40, 9, 800), "job": rng.choice(["a", "b", "c"], 800)})
    rows["hours"] = np.where(rows["job"] == "a", np.nan, rng.normal(30, 5, 800))
    rows.loc[:239, ["job", "hours"]] = np.nan
    samples = RBMImputer(**SHORT).fit(rows).encoder_.sample(3000, seed=0)
    assert samples["hours"].isna().equals(samples["job"].isna() | (samples["job"] == "a"))
    assert samples["job"].isna().mean() == pytest.approx(0.3, abs=0.03)


def test_a_rows_fill_does_not_depend_on_the_others(encoder, with_gaps):
    alone = pd.concat(encoder.impute(with_gaps[row : row + 1]) for row in range(20))
    numbers = ["amount", "principal", "total", "balance", "term"]
    np.testing.assert_allclose(alone[numbers], encoder.impute(with_gaps)[numbers][:20], atol=0.05)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda rows: {"total": rows["total"] + 0.05}, "total = principal + interest + fees"),
        (lambda rows: {"last_paid": rows["opened"] - pd.Timedelta(days=1)}, "opened <= last_paid"),
        (lambda rows: {"kind": "single", "joint_income": 6e4}, "joint_income is blank exactly"),
        (lambda rows: {"sub_grade": "A1", "grade": "B"}, "grade follows from sub_grade"),
    ],
)
def test_a_row_that_breaks_a_rule_is_an_outlier_that_names_it(encoder, new_loans, change, rule):
    rows = new_loans.assign(**change(new_loans))
    found = encoder.outliers(rows)
    assert (found["outlier_percentile"] == 100).all()
    assert found["broken_rules"].str.startswith(rule).all()
    assert (
        found["outlier_columns"]
        .str.contains("|".join(rule.split()[::2][:3]).replace("+", ""))
        .all()
    )
    assert encoder.encode(rows, problems=True)["problems"].str.contains(rule, regex=False).all()


def test_a_gap_breaks_no_rule(encoder, with_gaps):
    assert (encoder.outliers(with_gaps)["broken_rules"] == "").all()


def test_rules_are_stored_and_reported(encoder, tmp_path):
    encoder.save(tmp_path)
    loaded = lightning_rbm.load(tmp_path)
    assert loaded.rules == encoder.rules
    pd.testing.assert_frame_equal(loaded.sample(50, seed=0), encoder.sample(50, seed=0))
    assert "opened &lt;= last_paid" in render_report(loaded)


def test_every_recipe_has_rules_and_those_of_its_label(loans):
    rows = loans[["principal", "interest", "fees", "total", "sub_grade", "grade"]]
    models = [
        MCAEClusterer(2, **SHORT).fit(rows),
        PCRBMClassifier(**SHORT).fit(rows.drop(columns="grade"), rows["grade"]),
        PCRBMRegressor(**SHORT).fit(rows.drop(columns="total"), rows["total"]),
    ]
    for model in models:
        samples = model.encoder_.sample(100, seed=0)
        np.testing.assert_allclose(samples.iloc[:, :3].sum(axis=1), samples["total"])
        assert (samples["sub_grade"].str[0] == samples["grade"]).all()
    broken = rows.drop(columns="grade").assign(total=rows["total"] + 1)
    assert models[1].score(broken, rows["grade"]) > 0.9


def test_rules_can_be_turned_off(loans):
    rows = loans[["kind", "joint_income", "age"]]
    with pytest.warns(DataWarning, match="blank by rule.*data_options={'rules': False}"):
        assert RBMImputer(**SHORT).fit_transform(rows).isna().equals(rows.isna())
    filled = RBMImputer(data_options={"rules": False}, **SHORT).fit_transform(rows)
    assert filled.notna().all(axis=None)


def test_rules_that_cannot_be_used_are_refused(fit, loans):
    with pytest.raises(InputError, match="true, false or a list"):
        RBMDataModule(loans, rules="a <= b")
    with pytest.raises(InputError, match="`rules` are for the default recipes"):
        fit(MCAE(cd_steps=2), loans[["age", "term"]], rules=["age <= term"])


@pytest.fixture(scope="module")
def survey():
    """Two questions are skipped together, and mostly by the young. A third is skipped at random."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(1000, 4)).round(2), columns=["age", "a", "b", "c"])
    rows.loc[rng.random(1000) < np.where(rows["age"] < 0, 0.5, 0.05), ["a", "b"]] = np.nan
    rows.loc[rng.random(1000) < 0.1, "c"] = np.nan
    return rows, RBMImputer(**SHORT).fit(rows).encoder_


def test_samples_have_gaps_where_real_rows_do(survey):
    rows, encoder = survey
    samples = encoder.sample(4000, seed=0)
    assert samples["a"].isna().equals(samples["b"].isna())
    rates = [own.isna().groupby(own["age"] < 0).mean() for own in (samples, rows)]
    np.testing.assert_allclose(*rates, atol=0.05)
    assert encoder.sample(100, given={"a": 0})["a"].notna().all()
    assert encoder.sample(100, complete=True).notna().all(axis=None)


def test_the_commands_list_and_obey_the_rules(lightning, loans):
    rows = loans[["kind", "age"]].assign(
        children=pd.array(loans["joint_income"] % 4, "Int64"),
        married=pd.array(loans["joint_income"] % 2, "boolean"),
        income=loans["joint_income"].map("${:,.0f}".format, "ignore"),
        since=loans["opened"].dt.strftime("%d.%m.%Y").where(loans["kind"] == "joint"),
        hobbies=loans["joint_income"].mod(3).map({0: "a;b", 1: "b;c", 2: "a"}),
    )
    rows.loc[rows.index % 10 == 0, "age"] = np.nan
    rows.to_csv("t.csv", index=False)
    options = "--data.dates", "since", "--model.epochs", 2, "--run.pictures", "false"
    printed = lightning(
        "fit", "-c", "density", "--data.path", "t.csv", *options, "--registry.name", "t"
    )
    assert "Rules        " in printed
    assert "income is blank exactly when kind is single" in printed
    for command in (["impute", "models:/t/1", "t.csv"], ["sample", "models:/t/1", "--complete"]):
        found = pd.read_csv(io.StringIO(lightning(*command)), dtype=str)
        assert found["age"].notna().all()
        assert found.iloc[:, 2:].isna().eq(found["kind"] == "single", axis=0).all(axis=None)
        assert found["children"].dropna().str.fullmatch("[0-3]").all()


def test_a_rare_value_beyond_the_common_bands_breaks_no_rule():
    rng = np.random.default_rng(0)
    days = np.r_[rng.integers(2, 9, 595), 1, 1, 11, 12, 12]
    rows = pd.DataFrame({"days": days, "cost": (450 * days + rng.normal(0, 40, 600)).round(2)})
    encoder = RBMImputer(max_epochs=1, random_state=0).fit(rows).encoder_
    assert encoder.rules == ["days follows from cost"]
    assert not encoder.outliers(rows)["broken_rules"].any()
    assert encoder.outliers(rows[:5].assign(days=55))["broken_rules"].all()
