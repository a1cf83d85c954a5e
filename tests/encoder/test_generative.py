import pkgutil
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import InputError, McrGRBM, RBMTransformer
from lightning_rbm.storage.recipes import RECIPES, read_config

COLUMNS = ["spend", "visits", "age", "member", "region"]
NUMBERS = COLUMNS[:3]
# The papers' recipes learn too slowly to beat the column means in these short fits.
UNTRAINED = 1.25


@pytest.fixture(scope="module", params=[name for name in RECIPES if not name.startswith("compare")])
def encoder(request, fit, shop_file):
    """Each recipe, with few epochs and narrow layers."""
    table, written = pd.read_csv(shop_file), read_config(request.param)["model"]
    model_class = pkgutil.resolve_name(written["class_path"])
    arguments = written["init_args"] | {"epochs": 3, "steps_per_epoch": 15, "seed": 0}
    views = {"money": COLUMNS[:2], "person": COLUMNS[2:]}
    if "input" in arguments.get("hidden_sizes", ()):
        arguments, views = arguments | {"epochs": 15, "n_clusters": 3}, None
    elif "hidden_sizes" in arguments:
        arguments["hidden_sizes"] = [12] * len(arguments["hidden_sizes"])
    label = np.arange(150) % 3 if model_class.numeric_label else table["label"]
    return fit(model_class(**arguments), table[COLUMNS], label=label, views=views).encoder


def error(guess, truth):
    """1 is the error of the column means."""
    return ((guess - truth) ** 2 / truth.var()).mean(axis=None)


def test_reconstructions_are_in_the_original_units(encoder, shop):
    back = encoder.reconstruct(shop[5:])
    assert (list(back), back.index[0]) == (COLUMNS, 5)
    assert error(back[NUMBERS], shop[NUMBERS][5:]) < (
        0.3 if encoder.model.has_conditionals else UNTRAINED
    )
    assert (back["region"] == shop["region"][5:]).mean() > 0.9 * encoder.model.has_conditionals


@pytest.mark.filterwarnings("ignore:No row has a usable value")
def test_a_trained_plain_rbm_reconstructs_and_fills(shop):
    rows = shop[COLUMNS].dropna()
    encoder = RBMTransformer(32, max_epochs=100, random_state=0).fit(rows).encoder_
    back, filled = encoder.reconstruct(rows), encoder.impute(rows.assign(spend=None))
    assert error(back[NUMBERS], rows[NUMBERS]) < 0.3
    assert (back["region"] == rows["region"]).mean() > 0.9
    assert error(filled[["spend"]], rows[["spend"]]) < 0.7


@pytest.mark.filterwarnings("ignore:No row has a usable value")
@pytest.mark.parametrize("blanked", [["spend"], ["spend", "visits"], ["age", "region"]], ids=str)
def test_impute_fills_missing_values_and_whole_views_and_keeps_the_rest(encoder, shop, blanked):
    shop = shop.dropna().rename(columns={"label": "other"})
    filled = encoder.impute(shop.assign(**dict.fromkeys(blanked)))
    kept = [name for name in shop if name not in blanked]
    assert list(filled) == list(shop)
    pd.testing.assert_frame_equal(filled[kept], shop[kept])
    assert not filled.isna().any(axis=None)
    assert error(filled[blanked[:1]], shop[blanked[:1]]) < (
        0.7 if encoder.model.has_conditionals else UNTRAINED
    )


@pytest.mark.filterwarnings("ignore:Column 'size' has categories")
def test_impute_keeps_known_cells_as_they_came_and_fills_in_their_type():
    n_rows = 40
    rows = pd.DataFrame(
        {
            "account": pd.array(10**17 + np.arange(n_rows), "Int64"),
            "colour": pd.Categorical(["red", "blue"] * 20),
            "plan": pd.array([10**17 + 1, 10**17 + 2] * 20, "Int64"),
            "member": pd.array([True, False] * 20, "boolean"),
            "price": [f"${n}.50" for n in range(n_rows)],
            "joined": pd.date_range("2024-01-01", periods=n_rows, tz="Europe/Paris"),
            "note": ["late again", "good price"] * 20,
            "size": ["S", "L"] * 20,
        }
    ).set_axis(range(100, 140))
    options = {"dates": "joined", "text": "note", "categorical": "member", "id": "account"}
    encoder = RBMTransformer(8, max_epochs=2, data_options=options).fit(rows).encoder_
    given = rows.assign(extra="kept").iloc[:, ::-1]
    given.loc[101:102, "size"] = ["XXL", " s"]
    given.loc[100, "note":"colour"] = None
    filled = encoder.impute(given)
    assert filled[1:].to_dict("split") == given[1:].to_dict("split")
    first = filled.loc[100]
    assert first.isna()[lambda missing: missing].index.tolist() == ["note"]
    assert (first["plan"] - 10**17, first["colour"]) in product([1, 2], ["red", "blue"])
    assert re.fullmatch(r"\$[1-3]?\d\.\d\d", first["price"])
    assert (filled["member"].dtype, filled["colour"].dtype) == ("boolean", "category")
    assert str(filled["joined"].dt.tz) == "Europe/Paris"


def test_samples_are_rows_that_the_model_can_read(encoder, shop):
    rows = encoder.sample(200, seed=0, complete=True)
    columns = COLUMNS + ["label"] * bool(encoder.model.label)
    assert (list(rows), len(rows), rows.isna().any(axis=None)) == (columns, 200, False)
    assert set(rows["region"]) <= {"North", "South", "Île"}
    assert abs(rows["spend"].mean() - shop["spend"].mean()) < 1.5 * shop["spend"].std()
    assert rows["spend"].nunique() > 1
    assert len(encoder.encode(rows)) == 200
    if encoder.predicts:  # The recipe density predicts nothing.
        assert len(encoder.predict(rows)) == 200
    assert rows.equals(encoder.sample(200, seed=0, complete=True))


def test_an_outlier_scores_low(encoder, shop):
    outlier = shop[:1].assign(spend=5000, member=1, age=0, visits=99, region="Île")
    if encoder.schema.views[0].scaling == "minmax":
        # Binary units are held to their range, so only an unlikely pattern is an outlier to them.
        assert encoder.score_samples(outlier)[0] < np.median(encoder.score_samples(shop))
    else:
        assert encoder.score_samples(outlier)[0] < encoder.score_samples(shop).min()
    assert np.isfinite(encoder.log_likelihood(outlier)).all()


@pytest.mark.parametrize(
    ("n_components", "tolerance"), [(8, 1e-4), (40, 0.05)], ids=["exact", "annealed"]
)
def test_scores_are_log_probabilities(n_components, tolerance):
    rng = np.random.default_rng(0)
    rows = (rng.random((400, 6)) < np.where(rng.random((400, 1)) < 0.5, 0.1, 0.9)).astype(float)
    model = RBMTransformer(
        n_components, learning_rate=0.03, precision="32-true", random_state=0
    ).fit(rows)
    every_row = np.array(list(product((0.0, 1.0), repeat=6)))
    assert np.exp(model.score_samples(every_row)).sum() == pytest.approx(1, abs=tolerance)
    assert model.score_samples(rows).mean() > -6 * np.log(2) + 1


def test_a_plain_rbm_for_each_view_is_sampled(shop, shop_views):
    model = RBMTransformer(8, max_epochs=2, data_options={"views": shop_views}, random_state=0)
    samples = model.fit(shop.drop(columns="label")).encoder_.sample(20, seed=0)
    assert list(samples) == model.encoder_.schema.columns
    assert not samples.isna().any(axis=None)
    assert (samples[NUMBERS].std() > 0).all()


def test_diverging_chains_are_refused(fit, shop):
    model = McrGRBM(3, epochs=2, hidden_sizes=[8], hidden_units="softplus", seed=0)
    encoder = fit(model, shop[NUMBERS]).encoder
    encoder.views["all"].layers[0].weight.data.fill_(2)
    with pytest.raises(InputError, match="grow without bound"):
        encoder.sample(5, seed=0)
