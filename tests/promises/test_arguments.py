"""A released argument must still have an effect, and not merely be accepted."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import (
    MCAE,
    PCRBM,
    DensityRBM,
    ExpPCRBM,
    InputError,
    RBMDataModule,
    RegressionRBM,
)

pytestmark = pytest.mark.filterwarnings("ignore::lightning_rbm.CollapseWarning")

SHORT = {"hidden_sizes": [8, 4], "epochs": 1, "steps_per_epoch": 4, "seed": 0}
MODELS = {
    "cluster": (MCAE, {"n_clusters": 3, "readout": "kmeans"}),
    "density": (DensityRBM, {}),
    "density with blocks": (DensityRBM, {"blocks": "neighbours"}),
    "classify": (ExpPCRBM, {}),
    "few labels": (ExpPCRBM, {}),
    "regress": (RegressionRBM, {}),
    "sgd": (MCAE, {"n_clusters": 3, "readout": "kmeans", "optimizer": "sgd"}),
    "plain": (MCAE, {"n_clusters": 3, "readout": "kmeans", "cd_steps": 2}),
    # Column groups apply only to a layer that is as wide as its input.
    "partitions": (MCAE, {"n_clusters": 3, "blocks": "partitions", "hidden_sizes": ["input", 4]}),
    "views": (ExpPCRBM, {"heads": "views"}),
}
OF_MACHINES = {
    "epochs": 2,
    "eta": 0.5,
    "gradient_clip_val": 1e-6,
    "hidden_units": "bernoulli",
    "learning_rate": 0.1,
    "members": 3,
    "momentum": 0.5,
    "optimizer": "sgd",
    "schedule": "constant",
    "seed": 1,
    "steps_per_epoch": 5,
    "weight_decay": 0.5,
}
OF_BLOCKS = {
    "block_rows": 60,
    "block_size": 3,
    "block_weight": 1.0,
    "metric_rounds": 0,
    "neighbours": 4,
    "push": 0.1,
    "view_block_weight": 20.0,
}
OF_LABELS = {"consistency": 50.0, "pair_consistency": {"money": {"person": 50.0}}}
OF_DIVERGENCE = {"cd_steps": 3, "persistent": True, "sampling": "all", "visible_units": "bernoulli"}
# What all machines share is tried in full on one without a label and on one with.
FEW = {"eta": 0.5, "members": 3, "steps_per_epoch": 5}
CHANGES = {
    "cluster": OF_MACHINES | OF_BLOCKS | {"blocks": "none", "layerwise": True},
    "density": FEW | {"blocks": "neighbours", "eta": 0.0},
    "density with blocks": {"block_weight": 1.0},
    "classify": FEW | OF_LABELS | {"label_weight": 1.0, "weight_decay": 0.5},
    "few labels": OF_BLOCKS,
    "regress": FEW | OF_LABELS | {"label_weight": 1.0},
    "sgd": {"learning_rate": 0.1, "momentum": 0.5, "weight_decay": 0.5},
    "plain": OF_DIVERGENCE | {"eta": 0.5, "hidden_units": "gaussian", "weight_decay": 0.5},
    "partitions": {"centres": "unit", "column_groups": 1, "eta": 0.9, "row_groups": 3},
    "views": OF_LABELS | {"head_steps": 1},
}


@pytest.fixture(scope="module")
def outputs(fit, shop_file, shop_views):
    """The codes and probabilities of a model with one argument changed, or none."""
    rows = pd.read_csv(shop_file).assign(price=lambda rows: 2 * rows.spend)
    rows["some"] = rows.label.where(rows.index % 4 == 0)

    @cache
    def outputs(name, argument=None):
        model_class, arguments = MODELS[name]
        change = {argument: CHANGES[name][argument]} if argument else {}
        model = model_class(**SHORT | arguments | change)
        model.reference_rows = 0  # The model card is slow, and changes none of these outputs.
        label = {"regress": "price", "few labels": "some"}.get(name, "label")
        ignore = [*{"country", "price", "some", "label"} - {label}]
        encoder = fit(model, rows, label=label, views=shop_views, ignore=ignore).encoder
        chances = [encoder.predict_proba(rows)] if encoder.readout else []
        return np.hstack([encoder.transform(rows), *chances])

    return outputs


@pytest.mark.parametrize("name", MODELS)
def test_the_same_arguments_give_the_same_outputs(outputs, name):
    """Otherwise any two fits would differ, and the test below could not fail."""
    np.testing.assert_array_equal(outputs(name), outputs.__wrapped__(name))


@pytest.mark.parametrize(("name", "argument"), [(n, a) for n in CHANGES for a in CHANGES[n]])
def test_an_argument_changes_the_outputs(outputs, name, argument):
    assert np.abs(outputs(name, argument) - outputs(name)).max() > 1e-5


@pytest.mark.parametrize(
    ("model", "argument"),
    [
        *product([DensityRBM, RegressionRBM], OF_DIVERGENCE),
        *product([ExpPCRBM], ["head_steps", "head_shares"]),
        *product([PCRBM], ["members", "label_weight"]),
    ],
)
def test_an_argument_of_the_other_way_to_train_is_refused(model, argument, fit, shop):
    value = (OF_DIVERGENCE | {"head_shares": {"all": 1}}).get(argument, 3)
    with pytest.raises(InputError, match=f"`{argument}`"):
        fit(model(**{argument: value}), shop, label="spend" if model.numeric_label else "label")


@pytest.mark.parametrize("model", [DensityRBM, ExpPCRBM])
def test_a_fit_without_blocks_says_that_their_arguments_are_idle(model, shop, notices):
    model().prepare_to_fit(RBMDataModule(shop, "label"))
    assert "no use for" not in notices.text
    model(**OF_BLOCKS).prepare_to_fit(RBMDataModule(shop, "label"))
    assert all(f"`{name}`" in notices.text for name in OF_BLOCKS)


@pytest.mark.parametrize(
    ("model", "argument", "value"),
    [
        (MCAE, "row_groups", 3),
        (MCAE, "view_block_weight", 3),
        (ExpPCRBM, "consistency", 3),
        (DensityRBM, "gradient_clip_algorithm", "value"),
    ],
)
def test_a_fit_names_an_argument_that_it_has_no_use_for(model, argument, value, shop, notices):
    model(**{argument: value}).prepare_to_fit(RBMDataModule(shop, "label"))
    assert f"no use for `{argument}`." in notices.text
