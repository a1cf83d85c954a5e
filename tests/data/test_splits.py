"""Rows that belong together, the latest rows, and folds."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lightning_rbm import MCAE, DataWarning, ExpPCRBM, InputError, RBMDataModule
from lightning_rbm.data.samplers import DataRequirements
from lightning_rbm.data.splits import Splitter

PEOPLE = np.random.default_rng(0).permutation(np.arange(300) // 5)
SHORT = {"epochs": 1, "steps_per_epoch": 2, "seed": 0}


@pytest.fixture
def visits():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=[*"abc"])
    return rows.assign(ill=PEOPLE % 2)


def prepared(rows, supervised=True, label="ill", **options):
    data = RBMDataModule(rows, label, **options)
    return data.prepare_to_fit(DataRequirements("auto", supervised, None, 0))


def assert_undivided(data, groups):
    sides = data.folds.astype(int)
    sides[data.split.val], sides[data.split.test] = -2, -3
    assert (pd.Series(sides).groupby(np.asarray(groups)).nunique() == 1).all()
    assert {-3, -2, 0, 1} <= set(sides)


@pytest.mark.filterwarnings("ignore:Left out as")
@pytest.mark.parametrize(
    ("column", "cells", "options"),
    [
        ("who", PEOPLE, {"group": "who"}),
        ("who", PEOPLE, {"group": "WHO"}),
        ("who", PEOPLE, {"id": "who"}),
        ("patient_id", PEOPLE, {}),
        ("patient_id", PEOPLE, {"ignore": "patient_id"}),
        ("PatientID", [f"P{n}" if i % 2 else f" p{n}" for i, n in enumerate(PEOPLE)], {}),
    ],
)
def test_a_persons_rows_stay_on_one_side(visits, column, cells, options):
    data = prepared(visits.assign(**{column: cells}), **options)
    assert_undivided(data, PEOPLE)
    assert data.groups.describe() == f"60 groups, by {column!r}"
    assert data.schema.columns == [*"abc"]
    assert visits["ill"][data.split.test].value_counts().tolist() == [30, 30]


def test_groups_may_be_given_as_values(visits):
    assert_undivided(prepared(visits, group=PEOPLE), PEOPLE)
    assert_undivided(prepared(visits, group=pd.Series(PEOPLE).map("P{}".format)), PEOPLE)


@pytest.mark.parametrize(("option", "kind"), [("group", "groups"), ("sample_weight", "weights")])
def test_a_series_that_matches_no_row_is_named(visits, option, kind):
    views, values = {"v": visits.set_axis(visits.index + 1)}, pd.Series(PEOPLE, visits.index + 1000)
    with pytest.raises(InputError, match=f"The {kind}' index matches no row"):
        prepared(views, **{option: values})


def test_a_held_out_groups_unlabelled_rows_do_not_train(visits):
    data = prepared(visits.assign(ill=visits["ill"].where(visits.index % 3 > 0)), group=PEOPLE)
    assert_undivided(data, PEOPLE)


def test_blanks_and_placeholders_tie_no_rows(visits):
    ids = np.where(PEOPLE < 20, 0, np.where(PEOPLE < 30, np.nan, PEOPLE))
    with pytest.warns(DataWarning, match="Left out as an id"):
        data = prepared(visits.assign(customer_id=ids))
    assert data.groups.count == 150 + 30


def test_ids_that_would_chain_all_rows_are_passed_over(visits):
    rows = visits.assign(customer_id=PEOPLE, product_id=np.arange(300) % 20)
    with pytest.warns(DataWarning, match="not grouped by 'product_id'"):
        assert_undivided(prepared(rows, ignore="*_id"), PEOPLE)


def test_grouping_can_be_turned_off(visits):
    assert prepared(visits.assign(who=PEOPLE), id="who", group=False).groups.count == 300


@pytest.mark.parametrize("form", ["frame", "with a counter", "sparse"])
def test_copies_stay_on_one_side(visits, form):
    rows, label, options = pd.concat([visits, visits], ignore_index=True), "ill", {}
    if form == "with a counter":
        rows, options = rows.reset_index(names="row_id"), {"ignore": "row_id"}
    if form == "sparse":
        rows, label = sparse.csr_array(rows[[*"abc"]]), rows["ill"]
    with pytest.warns(DataWarning, match="300 of the 600 rows repeat"):
        assert_undivided(prepared(rows, label=label, **options), np.arange(600) % 300)


def test_rows_that_agree_by_chance_are_no_copies():
    rows = pd.DataFrame(
        np.random.default_rng(0).integers(3, size=(300, 5)), columns=[*"abcd", "ill"]
    )
    assert prepared(rows).groups.count == 300


def test_a_clusterings_groups_do_not_depend_on_its_label(visits):
    rows = pd.concat([visits, visits[:9].assign(ill=2)], ignore_index=True)
    assert prepared(rows, supervised=False).groups.count == 300
    assert prepared(rows).groups.count == 309


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%d", "%d %b %Y", "%Y%m%d", None])
def test_the_latest_rows_are_tested_however_dates_are_written(visits, form, tmp_path):
    days = pd.Timestamp("2025-12-01") + pd.to_timedelta(PEOPLE, "D")
    visits.assign(day=days.strftime(form) if form else PEOPLE).to_csv(
        tmp_path / "t.csv", index=False
    )
    data = prepared(tmp_path / "t.csv", time="day")
    assert data.split.test.tolist() == np.flatnonzero(PEOPLE >= 48).tolist()
    assert data.schema.columns == [*"abc"]


def test_with_a_group_the_latest_groups_are_tested(visits):
    rows = visits.assign(who=PEOPLE, day=PEOPLE + 100 * (np.arange(300) >= 240))
    assert prepared(rows, time="day", id="who").split.test.tolist() == [*range(240, 300)]
    data = prepared(rows, time="day", group="who")
    assert_undivided(data, PEOPLE)
    assert data.split.test.tolist() == np.flatnonzero(PEOPLE >= 48).tolist()


def test_folds_test_every_group_once_and_with_times_train_on_the_past():
    folds = Splitter(PEOPLE % 2, PEOPLE).folds(4)
    assert sorted(np.concatenate([fold.test for fold in folds])) == [*range(300)]
    assert all({*PEOPLE[fold.train]}.isdisjoint(PEOPLE[fold.test]) for fold in folds)
    folds = Splitter(PEOPLE % 2, np.arange(300), PEOPLE).folds(3)
    ends = [(PEOPLE[f.train].max(), PEOPLE[f.test].min(), PEOPLE[f.test].max()) for f in folds]
    assert ends == [(14, 15, 29), (29, 30, 44), (44, 45, 59)]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (ExpPCRBM, {"group": "half"}, "only 2 different values"),
        (ExpPCRBM, {"group": "nobody"}, "`group`: there is no column"),
        (ExpPCRBM, {"group": [1, 2, 3]}, "one value for each of 300 rows"),
        (ExpPCRBM, {"time": "gappy"}, "row 2 has no value"),
        (ExpPCRBM, {"time": "same"}, "no later rows"),
        (ExpPCRBM, {"folds": 1}, "`folds` must be 2 or more"),
        (ExpPCRBM, {"folds": 70, "group": PEOPLE}, "too few labelled rows, groups"),
        (MCAE, {"folds": 3}, "this model has none"),
        (MCAE, {"time": "same"}, "this model has none"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(fit, visits, model, options, message):
    rows = visits.assign(half=PEOPLE % 2, same=3, gappy=visits["a"].mask(visits.index == 1))
    with pytest.raises(InputError, match=message):
        fit(model(**SHORT), rows, label="ill", **options)


def test_a_checkpoint_finds_its_test_rows_again_or_says_why_not(visits, trainer, tmp_path):
    model, fitter = ExpPCRBM(**SHORT), trainer()
    fitter.fit(model, RBMDataModule(visits, "ill", group=PEOPLE))
    fitter.save_checkpoint(path := tmp_path / "last.ckpt")
    loaded = ExpPCRBM.load_from_checkpoint(path)
    (scores,) = trainer().test(loaded, RBMDataModule(visits, "ill", group=PEOPLE), verbose=False)
    assert scores == pytest.approx({name: model.scores[name] for name in scores})
    with pytest.raises(InputError, match="Give that fit's `group`"):
        trainer().test(loaded, RBMDataModule(visits, "ill"))
    with pytest.raises(InputError, match="other groups"):
        trainer().fit(ExpPCRBM(**SHORT), RBMDataModule(visits, "ill"), ckpt_path=path)


def test_a_giant_group_trains_and_a_lopsided_test_is_a_warning(visits):
    with pytest.warns(DataWarning, match="The test has .* and not 20%"):
        data = prepared(visits, group=np.where(PEOPLE < 50, 0, PEOPLE))
    assert set(np.flatnonzero(PEOPLE < 50)) <= set(data.split.train)
    assert len(data.split.test) >= 20
    with pytest.warns(DataWarning, match="The test has 90.0%"):
        data = prepared(visits.assign(year=2020 + (PEOPLE >= 6)), time="year")
    assert len(data.split.train) > 20


def test_the_summary_says_what_a_test_by_time_holds(visits):
    rows = visits.assign(who=PEOPLE, day=pd.Timestamp("2026-01-01") + pd.to_timedelta(PEOPLE, "D"))
    notes = prepared(rows, time="day", id="who").split_notes
    assert notes["Time"] == "the test rows are those from 2026-02-18 on, by 'day'"
    assert "need not be new" in notes["Groups"]
    assert "groups that begin from" in prepared(rows, time="day", group="who").split_notes["Time"]


@pytest.mark.parametrize("form", ["%m.%Y", "%d%m%Y", "%m%Y"])
def test_numbers_that_end_with_a_year_are_no_times(visits, form):
    days = pd.Timestamp("2019-12-01") + pd.to_timedelta(10 * PEOPLE, "D")
    with pytest.raises(InputError, match="end with a year"):
        prepared(visits.assign(day=days.strftime(form).astype(float)), time="day")


def test_a_column_that_is_named_like_a_subject_makes_groups(visits):
    with pytest.warns(DataWarning, match="personal identifiers: 'Patient'"):
        assert_undivided(prepared(visits.assign(Patient=[f"P{n}" for n in PEOPLE])), PEOPLE)


@pytest.mark.filterwarnings("ignore:Joined on")
def test_each_views_copy_of_the_group_counts(visits):
    rows = visits.assign(who=PEOPLE, key=[f"K{n}" for n in range(300)])
    views = {"x": rows[["key", "who", "a"]], "y": rows[["key", "who", "b"]][:200]}
    data = prepared(views, label=rows["ill"].to_numpy(), id="key", group="y/who")
    assert_undivided(data, PEOPLE)
    assert data.schema.columns == ["x/a", "y/b"]
