import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import clone

import lightning_rbm
from lightning_rbm import MCAE, PCRBM, InputError
from lightning_rbm.encoder.onnx_export import to_onnx

NAMES = {0: "Low", 1: "Middle", 2: "High"}


def numbers_by_kind(model, kinds):
    return pd.Series(model.labels_).groupby(kinds).agg(lambda own: own.mode()[0]).to_dict()


def changes(model):
    frame = model.encoder_.changes()[["change", "earlier", "cluster"]]
    return {tuple(row) for row in frame.astype(object).where(frame.notna(), None).to_numpy()}


def test_names_go_with_a_copy(segments, loans, tmp_path):
    rows, kinds = loans(1)
    segments.with_names({0: "=Low", np.int64(2): " 東京 "}).with_names({1: ""}).save(tmp_path)
    named = lightning_rbm.load(tmp_path)
    assert (segments.names, named.names) == ({}, {0: "=Low", 2: "東京"})
    encoded = named.encode(rows)
    assert list(encoded)[:4] == ["loan_id", "prediction", "name", "code_1"]
    expected = {"low": "=Low", "middle": "Cluster 1", "high": "東京"}
    assert encoded["name"].tolist() == [expected[kind] for kind in kinds]
    pd.testing.assert_frame_equal(encoded.drop(columns="name"), segments.encode(rows))
    assert set(named.profiles()["name"]) == set(expected.values())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({7: "a"}, "no cluster 7"),
        ({"0": "a"}, "no cluster '0'"),
        ({0: "Same", 1: "same"}, "Two clusters"),
        ({0: "Cluster 1"}, "Two clusters"),
        ({0: 5}, "must be text"),
        (["a", "b", "c"], "by number"),
    ],
)
def test_bad_names_are_refused(segments, names, message):
    with pytest.raises(InputError, match=message):
        segments.with_names(names)


def test_an_id_called_name_keeps_its_column(loans, segment):
    rows = loans(0)[0].rename(columns={"loan_id": "name"})
    encoded = segment(rows, data={"id": "name"}).encoder_.with_names(NAMES).encode(rows)
    assert list(encoded)[:3] == ["name", "prediction", "cluster_name"]


def test_the_command_registers_the_next_version(segments, loans, lightning, refused, store):
    lightning_rbm.register(segments, "segments", "champion")
    assert (
        lightning("name", "models:/segments@champion", "0=Loyal", "1=a=b") == "models:/segments/2\n"
    )
    assert lightning_rbm.load("models:/segments@champion").names == {}
    lightning("name", "models:/segments/2", "--registry.alias=champion", "2=<b>")
    assert lightning_rbm.load("models:/segments@champion").names == {0: "Loyal", 1: "a=b", 2: "<b>"}
    (run_id,) = {version.run_id for version in store.client.search_model_versions()}
    assert "Loyal" in Path(store.client.download_artifacts(run_id, "report.html")).read_text()

    assert "in quotes" in refused("name", "models:/segments/1", "0=Big", "spenders")
    assert "two names" in refused("name", "models:/segments/1", "0=a", "0=b")
    assert "no cluster 3" in refused("name", "models:/segments/1", "3=a")
    segments.save("folder")
    assert "--registry.name" in refused("name", "folder", "0=a")
    assert len(store.client.search_model_versions()) == 3


@pytest.mark.filterwarnings("ignore:The table shows no cluster structure")
def test_an_old_model_can_be_named_and_aligned_to(old_encoder, old_table, lightning, segment):
    lightning("name", old_encoder, "0=First", "--registry.name=old")
    old, rows = lightning_rbm.load("models:/old/1"), pd.read_csv(old_table)
    assert set(old.encode(rows)["name"]) == {"First", "Cluster 1"}
    model = segment(rows, 2, {"ignore": "label"}, align_to="models:/old/1")
    assert model.encoder_.names == {0: "First"}
    assert (model.labels_ == old.predict(rows)).mean() > 0.7


@pytest.mark.parametrize("readout", ["mixture", "graph"])
def test_a_refit_keeps_numbers_and_names(segments, loans, segment, readout, tmp_path):
    rows, kinds = loans(1, low=100, middle=150, high=300)
    plain = segment(rows, readout=readout)
    assert numbers_by_kind(plain, kinds) == {"high": 0, "middle": 1, "low": 2}
    model = clone(plain.set_params(align_to=segments.with_names(NAMES))).fit(rows)
    assert numbers_by_kind(model, kinds) == {"low": 0, "middle": 1, "high": 2}
    assert changes(model) == {("kept", number, number) for number in NAMES}

    model.encoder_.save(tmp_path)
    encoder = lightning_rbm.load(tmp_path)
    assert encoder.names == NAMES
    np.testing.assert_array_equal(encoder.predict(rows), model.labels_)
    np.testing.assert_allclose(
        encoder.predict_proba(rows), plain.encoder_.predict_proba(rows)[:, ::-1]
    )
    sizes = encoder.profiles().groupby("name")["rows"].first()
    assert sizes.to_dict() == {"Low": 100, "Middle": 150, "High": 300}


def test_a_large_new_group_does_not_take_its_neighbours_name(segments, loans, segment):
    rows, kinds = loans(1, low=100, middle=100, high=100, indebted=400)
    model = segment(rows, 4, align_to=segments.with_names(NAMES))
    assert numbers_by_kind(model, kinds) == {"low": 0, "middle": 1, "high": 2, "indebted": 3}
    assert ("new", None, 3) in changes(model)


def test_a_number_that_has_vanished_is_not_used_again(segments, loans, segment):
    rows, kinds = loans(1, low=200, middle=200)
    second = segment(rows, 2, align_to=segments.with_names(NAMES))
    assert changes(second) == {("kept", 0, 0), ("kept", 1, 1), ("vanished", 2, None)}
    assert second.encoder_.names == {0: "Low", 1: "Middle"}

    rows, kinds = loans(2, low=200, middle=200, indebted=300)
    third = segment(rows, 3, align_to=second.encoder_)
    assert numbers_by_kind(third, kinds) == {"low": 0, "middle": 1, "indebted": 3}
    assert third.encoder_.classes.tolist() == [0, 1, 3]
    assert set(third.profiles_["cluster"]) == {0, 1, 3}

    session = onnxruntime.InferenceSession(to_onnx(third.encoder_).SerializeToString())
    columns = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    inputs = {
        "numbers": rows[columns["numbers"]].to_numpy(float),
        "categories": rows[columns["categories"]].to_numpy(object),
    }
    np.testing.assert_array_equal(session.run(["prediction"], inputs)[0], third.labels_)
    assert columns["names"] == {"0": "Low", "1": "Middle"}


def test_a_change_of_units_is_left_out_of_the_match(segments, loans, segment, warned):
    rows, kinds = loans(1, low=100, middle=150, high=300)
    # The machine draws the column that cannot be compared.
    model = segment(
        rows.assign(income=1000 * rows["income"]), align_to=segments, model_options=None
    )
    assert numbers_by_kind(model, kinds) == {"low": 0, "middle": 1, "high": 2}
    assert "Nearly all values of 'income' differ" in warned()
    assert "'income'" in model.encoder_.card.warnings[0]

    numbers = rows[["loan_id", "income", "debt"]]
    earlier = segment(numbers).encoder_
    model = segment(
        numbers.assign(income=-rows["income"], debt=rows["debt"] + 99), align_to=earlier
    )
    assert {change for change, *_ in changes(model)} == {"new", "vanished"}


def test_splits_and_merges(segments, loans, segment):
    rows = loans(1)[0]
    two = segment(rows, 2, align_to=segments)
    ((_, gone, into),) = merges = {row for row in changes(two) if row[0] == "merged"}
    kept = {("kept", number, number) for number in {0, 1, 2} - {gone}}
    assert changes(two) == merges | kept
    assert changes(segment(rows, 3, align_to=two.encoder_)) == kept | {("split", into, 3)}


def test_what_cannot_be_aligned_to_is_refused_before_training(segments, loans, fit, monkeypatch):
    rows = loans(1)[0]
    classifier = fit(PCRBM(epochs=1), rows[["income"]], label=rows["home"]).encoder
    monkeypatch.setattr(MCAE, "loss_terms", None)
    for earlier, table, message in (
        (classifier, rows, "must be a clustering"),
        (segments, rows.drop(columns="debt"), "`align_to` cannot read.*'debt'"),
        ("nowhere", rows, "`align_to`: There is no folder"),
        (3, rows, "`align_to` must be"),
    ):
        with pytest.raises(InputError, match=message):
            fit(MCAE(3, align_to=earlier), table, id="loan_id")


def test_an_aligned_fit_resumes_and_shows_its_changes(segments, loans, lightning, store):
    lightning_rbm.register(segments.with_names(NAMES), "m", "champion")
    loans(1, low=100, high=300)[0].to_csv("rows.csv", index=False)
    data = "--data.path=rows.csv", "--data.id=loan_id", "--run.pictures=false"
    model = "--model.n_clusters=2", "--model.epochs=2", "--model.align_to=models:/m@champion"
    model += ("--model.steps_per_epoch=10",)
    lightning("fit", "-c", "cluster", *data, *model, "--trainer.max_epochs=1", "--registry.name=m")
    printed = lightning("fit", "--ckpt_path=last")
    assert re.search(r"Aligned +to models:/m/1, which learnt from .*\n +kept 0, 2\n", printed)
    assert "             1 'Middle' has vanished" in printed
    assert "Stability    0 (1.00)  2 (1.00)" in printed
    run = Path(store.client.download_artifacts(store.client.get_model_version("m", 3).run_id, ""))
    assert "vanished" in (run / "report.html").read_text()
    assert pd.read_csv(run / "changes.csv")["change"].tolist() == ["kept", "vanished", "kept"]
    members = pd.read_csv(run / "members.csv")
    encoded = lightning_rbm.load("models:/m/3").encode(pd.read_csv("rows.csv")).iloc[:, :3]
    assert members.to_numpy().tolist() == encoded.to_numpy().tolist()


def test_a_refit_shows_sizes_and_traits_before_and_now(segments, loans, segment):
    rows, kinds = loans(1, low=90, middle=310, high=200)
    rows.loc[kinds == "high", "income"] *= 2
    rows.loc[kinds == "high", "home"] = "BOAT"
    encoder = segment(rows, align_to=segments).encoder_
    changes = encoder.changes()
    assert changes["change"].tolist() == ["kept"] * 3
    assert changes["size_before"].tolist() == pytest.approx([1 / 2, 1 / 3, 1 / 6])
    assert changes["size_now"].tolist() == pytest.approx([90 / 600, 310 / 600, 200 / 600])
    assert re.search(r"home from OWN to BOAT.*income from 1[12]\d to 2[34]\d", changes["moved"][2])
    assert changes["moved"][:2].tolist() == ["", ""]
    assert "home = OWN" in changes["traits_before"][2]
    assert "home = BOAT" in changes["traits_now"][2]
    with pytest.warns(lightning_rbm.DataWarning, match="BOAT"):
        real = pd.crosstab(segments.predict(rows), encoder.predict(rows), normalize="index")
    assert changes["share_of_earlier"].tolist() == pytest.approx(np.diag(real))


def test_names_reach_the_runs_files(loans, lightning, store):
    loans(0)[0].to_csv("rows.csv", index=False)
    fit = "fit", "-c", "cluster", "--data.path=rows.csv", "--data.id=loan_id", "--registry.name=m"
    fit += "--model.n_clusters=3", "--model.epochs=1", "--run.pictures=false"
    lightning(*fit)
    lightning(*fit, "--model.align_to=models:/m/1")
    lightning("name", "models:/m/2", "0=Low, steady", "2=Rich")
    run = Path(store.client.download_artifacts(store.client.get_model_version("m", 3).run_id, ""))
    members, names = pd.read_csv(run / "members.csv"), ["Low, steady", "Cluster 1", "Rich"]
    assert members["loan_id"].tolist() == loans(0)[0]["loan_id"].tolist()
    assert members["name"].tolist() == [names[cluster] for cluster in members["cluster"]]
    assert pd.read_csv(run / "changes.csv")["name"].tolist() == names
    assert "## Cluster 2, Rich" in (run / "cluster_profiles.md").read_text()
