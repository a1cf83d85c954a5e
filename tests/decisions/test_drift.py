import numpy as np
import pandas as pd
import pytest

from lightning_rbm import InputError, PCRBMClassifier, PCRBMRegressor, RBMTransformer
from lightning_rbm.cli import main


def drifted(encoder, rows):
    found = encoder.drift(rows)
    return found["change"][found["drifted"]].to_dict()


@pytest.mark.filterwarnings("ignore:Columns that had two values in training")
@pytest.mark.filterwarnings("ignore:Column 'home' has categories that the model has not")
@pytest.mark.filterwarnings("ignore:No row has a usable value in 'debt'")
@pytest.mark.parametrize(
    ("column", "changed", "words"),
    [
        ("term", lambda term: term // 12, "below 36 in 100% of the rows, against 0% in training"),
        ("term", lambda term: term.replace(36, 40), "above 36 in 100%"),
        ("debt", lambda debt: debt * np.nan, "missing in 100% of the rows, against 0%"),
        ("income", lambda income: 1000 * income, "in 100% of the rows, against 0.3%"),
        ("noise", lambda noise: noise + 0.7, " of the rows"),
        ("noise", lambda noise: 3 * noise, " of the rows"),
        ("home", lambda home: home.mask(home.index % 8 == 0, "BOAT"), "missing or unknown in 12%"),
        ("home", lambda home: home.replace("OWN", "RENT"), "'OWN' in 0% of the rows, against 17%"),
        ("country", lambda country: country + 1, "above 1 in 100%"),
    ],
)
def test_the_changed_column_alone_has_drifted(segments, loans, column, changed, words):
    rows = loans(1)[0]
    found = drifted(segments, rows.assign(**{column: changed(rows[column])}))
    assert list(found) == [column]
    assert words in found[column]


def mixed_table(rng, n_rows, width):
    kinds = [
        lambda: rng.lognormal(size=n_rows),
        lambda: rng.poisson(0.3, n_rows),
        lambda: np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
        lambda: pd.Categorical.from_codes(rng.geometric(0.4, n_rows) % 6, list("abcdef")),
    ]
    return pd.DataFrame({f"x{i}": kinds[i % 4]() for i in range(width)})


@pytest.mark.filterwarnings("ignore:Column .* they are new, very rare")
@pytest.mark.parametrize(("n_train", "n_new", "width"), [(200, 5000, 4), (1000, 200, 40)])
def test_fresh_rows_seldom_raise_any_alarm(n_train, n_new, width):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(10):
        model = RBMTransformer(2, max_epochs=1, batch_size=1000, precision="32-true")
        encoder = model.fit(mixed_table(rng, n_train, width)).encoder_
        alarms += [bool(drifted(encoder, mixed_table(rng, n_new, width))) for _ in range(6)]
    assert np.mean(alarms) <= 0.05


def test_the_way_that_rows_are_stored_is_no_drift(segment):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"rate": rng.choice([0.1, 0.2, 0.7], 400), "size": rng.normal(size=400)})
    assert not drifted(segment(rows, 2, {"id": None}).encoder_, rows.astype("float32"))


def test_large_numbers_times_and_text_drift_in_plain_words(segment):
    rng = np.random.default_rng(0)
    when = pd.Timestamp("2024-03-01 08:00") + pd.to_timedelta(rng.integers(0, 120, 300), "m")
    sold = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 70, 300), "D")
    notes = rng.choice(["ab refund", "ab"], 300)
    rows = pd.DataFrame(
        {"big": 1e9 + rng.normal(0, 9, 300), "when": when, "sold": sold, "note": notes}
    )
    encoder = segment(rows, 2, {"dates": ["when", "sold"], "text": "note"}).encoder_
    mondays = sold - pd.to_timedelta(sold.day_of_week, "D")
    later = rows.assign(big=rows["big"] + 500, when=when + pd.Timedelta(hours=3), sold=mondays)
    found = drifted(encoder, later.assign(note="ab"))
    assert found["big"].startswith("above 1,000,000,019.66 in 100% of the rows, against 0.7%")
    assert found["when"].startswith("after 2024-03-01 09:56:00 in 100%")
    assert found["sold"].startswith("the time of the week differs in ")
    assert found["note"].startswith("the use of ")


def test_a_long_sorted_table_is_judged_as_a_whole(segments, loans):
    rows = loans(1, low=30_000, middle=20_000, high=10_000)[0].sort_values("income")
    assert drifted(segments, rows[:30_000])
    monitor = segments.monitor(*(rows[start : start + 7000] for start in range(0, 60_000, 7000)))
    assert monitor.n_rows == 60_000
    assert not monitor.columns()["drifted"].any()


def test_the_shift_in_the_predictions(segments, loans):
    rows = loans(1, low=100, middle=100, high=200)[0]
    shift = segments.with_names({2: "Rich"}).prediction_shift(rows)
    assert shift["training"].tolist() == pytest.approx([3 / 6, 2 / 6, 1 / 6])
    assert shift["now"].tolist() == pytest.approx([0.25, 0.25, 0.5])
    assert shift.loc[2, "name"] == "Rich"
    assert shift["significant"][[0, 2]].all()
    assert not segments.prediction_shift(loans(1)[0][:200])["significant"].any()

    table = loans(0)[0][["income", "debt"]]
    regression = (
        PCRBMRegressor(max_epochs=2, model_options={"members": 2}, random_state=0)
        .fit(table, table["income"])
        .encoder_
    )
    shift = regression.prediction_shift(rows)
    assert shift.index[-1].startswith("above ")
    assert shift["training"].tolist() == pytest.approx([0.2] * 5, abs=0.01)
    assert shift["now"].iloc[-1] == pytest.approx(0.525, abs=0.05)


def test_another_threshold_drops_what_no_longer_holds(loans):
    rows = loans(0)[0][["income", "debt"]]
    quick = {"steps_per_epoch": 2}
    encoder = (
        PCRBMClassifier(max_epochs=1, model_options=quick).fit(rows, rows["income"] > 48).encoder_
    )
    assert list(encoder.prediction_shift(rows).index) == [False, True]
    assert "cv_accuracy" in encoder.card.scores
    moved = encoder.with_threshold(0.01)
    assert {"cv_accuracy", "cv_roc_auc"} & set(moved.card.scores) == {"cv_roc_auc"}
    with pytest.raises(InputError, match="threshold"):
        moved.prediction_shift(rows)
    assert not drifted(moved, rows)


def test_rows_without_any_value_are_not_compared(segments, loans):
    with pytest.raises(InputError, match="nothing to compare"):
        segments.drift(loans(1)[0][:0])


@pytest.mark.filterwarnings("ignore:No row has a usable value in 'debt'")
def test_the_commands(segments, loans, lightning):
    segments.save("model")
    rows = loans(1)[0].sort_values("income")
    rows.to_csv("same.csv", index=False)
    rows.assign(debt=None).to_csv("other.csv", index=False)

    assert lightning("drift", "model", "same.csv", "--fail").startswith("0 of 6 columns drifted")
    printed = lightning("drift", "model", "other.csv", "-o", "drift.csv")
    assert "1 of 6 columns drifted in 600 rows.\n  'debt': missing in 100%" in printed
    assert "The predictions have shifted by" in printed
    assert pd.read_csv("drift.csv").query("drifted")["column"].tolist() == ["debt"]
    with pytest.raises(SystemExit, match="3"):
        lightning("drift", "model", "other.csv", "--fail")


@pytest.mark.filterwarnings("always::lightning_rbm.DataWarning")
def test_encode_warns_of_drift_once(segments, loans, store, capsys, old_encoder, old_table):
    def printed(model, rows):
        rows.to_csv("rows.csv", index=False)
        main(["encode", str(model), "rows.csv", "-o", "codes.csv"])
        return capsys.readouterr().err

    segments.save("model")
    rows = loans(1)[0].sort_values("income")
    assert printed("model", rows) == "Wrote 600 rows to codes.csv.\n"
    warning = "Warning: These rows differ from the training rows in 'term', and the predictions"
    assert printed("model", rows.assign(term=rows["term"] // 12)).count(warning) == 1
    assert "holds no reference" in printed(old_encoder, pd.read_csv(old_table))


def test_an_old_model_says_that_it_holds_no_reference(refused, old_encoder, old_table):
    assert "holds no reference" in refused("drift", old_encoder, old_table)
    assert "holds no reference" in refused("report", old_encoder)
