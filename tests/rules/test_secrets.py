import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from sklearn.datasets import make_moons

import lightning_rbm
from lightning_rbm import DataWarning, MCAEClusterer, RBMDataModule, RBMImputer
from lightning_rbm.io.table import as_table
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.identifiers import identifies_people
from lightning_rbm.schema.rarity import blurred

pytestmark = pytest.mark.filterwarnings("ignore::lightning_rbm.DataWarning")

NUMBERS = [987654.32, 1234.56, 55555.55, 31415.92, 27182.81, 76543.21]
WORDS = ["kuru", "zanzibar", "xylophone", "example.org", "fibrodysplasia"]


def visits(seed=0, n_people=150):
    """Four rows for each person, with planted `NUMBERS` and `WORDS`."""
    rng, who = np.random.default_rng(seed), np.arange(4 * n_people) // 4
    who[:12] = 0
    salaries = rng.lognormal(10.8, 0.3, n_people).round(2)
    salaries[[0, 5, 6]] = NUMBERS[:3]
    n_rows = len(who)
    rows = pd.DataFrame(
        {
            "who": [f"p{n}.{seed}@example.org" for n in who],
            "ref": rng.integers(10**8, 10**9, n_people)[who],
            "salary": salaries[who],
            "illness": rng.choice(["flu", "gout", "asthma"], n_rows),
            "town": np.where(who == 0, "zanzibar", rng.choice(["Aix", "Bath"], n_rows)),
            "bonus": np.where(np.arange(n_rows) == 99, NUMBERS[3], 0),
            "award": np.where(who == 9, NUMBERS[4], np.nan),
            "paid": [f"${n:,.2f}" for n in rng.lognormal(5, 1, n_rows - 1)] + [f"${NUMBERS[5]:,}"],
            "hobbies": rng.choice(["golf;chess", "chess;darts", "golf"], n_rows),
            "note": rng.choice(["feels well today", "feels tired", "sleeps well"], n_rows),
            "pulse": rng.normal(70, 8, n_rows).round(),
        }
    ).astype({"illness": object, "hobbies": object, "note": object})
    rows.loc[[50, 90], ["illness", "hobbies", "note"]] = "kuru", "golf;xylophone", "fibrodysplasia"
    return rows


def numbers_in(value):
    if isinstance(value, dict):
        return [number for own in value.values() for number in numbers_in(own)]
    return np.ravel(value).tolist() if isinstance(value, torch.Tensor | np.ndarray) else []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "recipe",
    [
        ["density"],
        ["cluster", "--model.n_clusters", 6],
        ["classify", "--data.label", "town"],
        ["regress", "--data.label", "salary"],
    ],
    ids=lambda recipe: recipe[0],
)
def test_nothing_that_a_fit_stores_has_a_planted_value(lightning, recipe, tmp_path_factory):
    rows, path = visits(), tmp_path_factory.mktemp("data") / "visits.csv"
    rows.assign(
        town=rows["town"].replace("zanzibar", "Aix") if "town" in recipe else rows["town"]
    ).to_csv(path, index=False)
    options = "--data.path", path, "--data.text", "note", "--model.epochs", 2
    lightning("fit", "-c", *recipe, *options, "--registry.name", "m", "--run.pictures", "false")
    lightning("sample", "models:/m/1", "--rows", 3000, "--output", "samples.csv")

    files = [file for file in Path().rglob("*") if file.is_file() and file.suffix != ".py"]
    names = {"encoder.json", "weights.safetensors", "report.html", "last.ckpt", "mlflow.db"}
    assert names <= {file.name for file in files}
    planted = np.array([*NUMBERS, *rows["ref"].unique()])
    for file in files:
        text = file.read_bytes().decode("latin-1").lower()
        assert [word for word in WORDS if word in text] == [], file
        found = [float(n.replace(",", "")) for n in re.findall(r"\d[\d,]{3,20}\.?\d{0,20}", text)]
        found += [float(n) for n in re.findall(r"\d{4,20}\.?\d{0,20}", text)]
        if file.suffix == ".safetensors":
            found += numbers_in(safetensors.numpy.load_file(file))
        if file.suffix == ".ckpt":
            found += numbers_in(torch.load(file))
        found = np.unique(found)
        near = (
            found[found.searchsorted(planted - 0.004).clip(max=len(found) - 1)] if len(found) else 0
        )
        assert planted[abs(near - planted) < 0.004].tolist() == [], file


@pytest.fixture(scope="module")
def encoder():
    rows = visits().drop(columns="note")
    with pytest.warns(DataWarning) as caught:
        imputer = RBMImputer(max_epochs=3, random_state=0).fit(rows)
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "Left out as personal identifiers: 'who', 'ref'" in messages
    assert "Left out as too rare to store: 'award'" in messages
    return imputer.encoder_


def test_a_sample_has_fresh_ids_and_no_real_salary(encoder):
    rows, samples = visits(), pd.concat(encoder.sample(1000, seed) for seed in (0, 1))
    for name in ("who", "ref", "salary"):
        assert not samples[name].isin(rows[name]).any()
    assert samples["who"].is_unique
    assert samples["ref"].is_unique
    assert samples["ref"].dtype == np.int64
    assert NUMBERS[1] < samples["salary"].min() < samples["salary"].max() < NUMBERS[0]
    assert abs(samples["salary"].median() / rows["salary"].median() - 1) < 0.05
    assert samples["town"].notna().all()  # A rare category is no gap.


@pytest.mark.parametrize("column", ["who", "ref", "salary", "illness"])
def test_nearness_counts_copied_values(encoder, column):
    rows, samples = visits(), encoder.sample(200, seed=0)
    assert encoder.nearness(samples, rows)["copied_value_share"] < 0.02
    samples.loc[:99, column] = rows.loc[0 if column == "salary" else 50, column]
    found = encoder.nearness(samples, rows)
    assert 0.5 <= found["copied_value_share"] < 0.52
    assert found["copied_share"] == 0


def test_nearness_shows_memorising(encoder):
    rows, held_out = visits(), visits(1)
    honest = encoder.nearness(encoder.sample(600, seed=0), rows, held_out)
    copies = encoder.nearness(rows.assign(pulse=rows["pulse"] + 0.1), rows, held_out)
    assert honest["membership_auc"] < 0.55
    assert copies["membership_auc"] > 0.95
    assert copies["sample_distance"] < copies["held_out_distance"] / 5 < honest["sample_distance"]


PEOPLE = np.arange(300) % 50
LONG = np.random.default_rng(0).integers(10**8, 10**9, 50)[PEOPLE]


def left_out(name, cells, **options):
    data = RBMDataModule(pd.DataFrame({name: cells, "x": np.arange(300) / 7}), **options)
    return name in fit_schema(data.source, data.columns, np.arange(300), "auto").identifiers


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a", [f"Ann <a{n % 3}@b.org>" for n in PEOPLE]),
        ("a", [f"+44 20 7946 0{n:03}" for n in PEOPLE]),
        ("a", [f"123-45-67{n:02}" for n in PEOPLE]),
        ("a", [f"DE89 3704 0044 0532 0130 {n:02}" for n in PEOPLE]),
        ("a", [f"07290 1316{n:02}" for n in PEOPLE]),
        ("a", LONG),
        ("a", np.where(PEOPLE, LONG, np.nan)),
        ("Last name", [f"Name{n}" for n in PEOPLE]),
        ("Nachname", [f"Name{n}" for n in PEOPLE]),
        ("prénom", [f"Name{n}" for n in PEOPLE]),
        ("Forename", [f"Name{n}" for n in PEOPLE]),
        ("Customer No", PEOPLE + 100),
    ],
)
def test_an_identifier_is_recognised_though_it_repeats(name, cells):
    assert left_out(name, cells)
    assert not left_out(name, cells, categorical=name)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("store", [f"store {n}" for n in PEOPLE]),
        ("band", [f"{n}0000-{n}9999" for n in PEOPLE]),
        ("price", LONG // 1000 * 1000),
        ("offset", 4_000_000_000 + PEOPLE),
        ("household", PEOPLE % 6),
        ("nombre", PEOPLE),
    ],
)
def test_other_columns_that_repeat_are_kept(name, cells):
    assert not left_out(name, cells)


@pytest.mark.parametrize(
    ("cells", "is_identifier"),
    [
        ([f"Ola Brown{n}" for n in PEOPLE], True),
        ([f"CT-{n:04}" for n in PEOPLE], True),
        (PEOPLE * 7 + 400_001, True),
        ([f"Town{n}" for n in PEOPLE], False),
    ],
)
def test_a_code_with_an_exact_number_of_its_own_is_an_identifier(cells, is_identifier):
    def identifiers(numbers):
        data = RBMDataModule(pd.DataFrame({"a": cells, "b": numbers, "x": np.arange(300) / 7}))
        return list(fit_schema(data.source, data.columns, np.arange(300), "auto").identifiers)

    assert identifiers((LONG / 7e3).round(2)) == ["a"] * is_identifier
    assert identifiers(LONG // 10**5 + 0.99) == []


def test_names_under_any_header_are_recognised_by_the_facts_that_their_rows_share():
    rng = np.random.default_rng(0)
    surnames = np.array([f"Surname{min(n, 44)}" if n % 2 else f"Other{n}" for n in range(50)])
    rows = pd.DataFrame({"sukunimi": surnames[PEOPLE], "x": rng.normal(size=300).round(1)})
    rows["sairaus"] = rng.choice(["flu", "gout", "asthma"], 50)[PEOPLE]
    rows["kaupunki"] = rng.choice(["Aix", "Bath"], 50)[PEOPLE]
    with pytest.warns(DataWarning, match="personal identifiers: 'sukunimi'"):
        imputer = RBMImputer(max_epochs=1, random_state=0).fit(rows)
    assert not imputer.encoder_.sample(100, seed=0)["sukunimi"].isin(surnames).any()


def test_a_town_with_its_region_and_country_is_no_person():
    places = {"town": PEOPLE, "region": PEOPLE % 10, "country": PEOPLE % 2}
    rows = pd.DataFrame({name: [f"{name}{n}" for n in own] for name, own in places.items()})
    data = RBMDataModule(rows.assign(x=np.arange(300) / 7))
    assert not fit_schema(data.source, data.columns, np.arange(300), "auto").identifiers


def test_a_private_column_is_left_out_and_shows_whose_the_values_are():
    rows = pd.DataFrame({"badge": [f"b{n}" for n in PEOPLE], "pay": (LONG / 7).round(2)})
    for group in (None, False):
        options = {"private": "badge", "group": group}
        imputer = RBMImputer(max_epochs=1, data_options=options, random_state=0)
        samples = imputer.fit(rows.assign(x=np.arange(300) / 7)).encoder_.sample(300, seed=0)
        assert not any(samples[name].isin(rows[name]).any() for name in rows)


def test_blurring_moves_only_rare_numbers_and_keeps_their_order():
    rng = np.random.default_rng(0)
    spike = np.where(np.arange(200) % 2, 0, rng.lognormal(9, 0.3, 200))
    gaps = np.where(np.arange(200) % 9, rng.normal(size=200), np.nan)
    numbers = np.c_[spike, gaps, [36] * 99 + [47] + [60] * 99 + [1e9], np.arange(200) < 2]
    found = blurred(numbers)
    assert np.array_equal(np.isnan(found), np.isnan(numbers))
    assert np.intersect1d(found[:, :2], numbers[:, :2]).tolist() == [0]
    assert (np.diff(found[spike.argsort(), 0]) >= 0).all()
    assert found[spike > 0, 0].min() > spike[spike > 0].min()
    np.testing.assert_allclose(np.nanstd(found, 0)[:2], np.nanstd(numbers, 0)[:2], rtol=0.05)
    assert set(found[:, 2]) == {36, 48, 60}
    assert np.array_equal(found[:, 3], numbers[:, 3])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cluster_of_a_few_rows_shows_no_quartiles():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=[*"ab"])
    rows.iloc[:3] += 50
    options = {"examples": "kind"}
    rows["kind"] = ["few"] * 3 + ["many"] * 5 + [None] * 192
    model = MCAEClusterer(2, max_epochs=2, data_options=options, random_state=0).fit(rows)
    few = model.encoder_.profiles().query("rows == 3")
    assert set(few["typical"]) == {"higher"}
    assert few["mean"].isna().all()


def test_the_command_compares_with_held_out_rows(lightning, encoder, notices):
    encoder.save("model")
    for name, seed in {"train.csv": 0, "new.csv": 1}.items():
        visits(seed).to_csv(name, index=False)
    lightning("sample", "model", "-n", 100, "--compare", "train.csv", "--held_out", "new.csv")
    assert re.search(r" [01]\.0% have one of its rare(?s:.*)an AUC of 0\.[45]", notices.text)
    assert lightning_rbm.load("model").schema.identifiers == {"who": False, "ref": True}


def test_the_prototypes_of_curved_clusters_are_no_training_rows():
    rows, moons = make_moons(300, noise=0.05, random_state=0)
    model = MCAEClusterer(2, readout="graph", random_state=0).fit(rows)
    assert (model.labels_ == moons).mean() in (0, 1)
    prototypes = model.encoder_.readout.prototypes
    assert len(prototypes) <= 300 / 5
    assert (
        torch.cdist(prototypes.double(), torch.tensor(model.transform(rows)).double()).min() > 1e-3
    )


@pytest.mark.parametrize(
    ("name", "form", "is_private"),
    [("change", "{:+.1f}%", False), ("acct", "${:.1f}", False), ("change", "RM-{:.1f}", True)],
)
def test_an_amount_identifies_nobody(name, form, is_private):
    rng = np.random.default_rng(0)
    people = rng.integers(60, size=200)
    facts = {fact: rng.integers(5, size=60)[people] for fact in ("town", "illness")}
    rows = pd.DataFrame(facts | {name: [form.format(person / 10) for person in people]})
    assert identifies_people(Column(as_table(rows), name)) == is_private
