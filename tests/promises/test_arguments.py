"""A released argument must still have an effect, and not merely be accepted."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import MCAE, ExpPCRBM

pytestmark = pytest.mark.filterwarnings("ignore::lightning_rbm.CollapseWarning")

SHORT = {"hidden_sizes": [8, 4], "epochs": 1, "steps_per_epoch": 4, "density_epochs": 0, "seed": 0}
MODELS = {
    "adam": (MCAE, {"n_clusters": 3, "readout": "kmeans"}),
    "sgd": (MCAE, {"n_clusters": 3, "readout": "kmeans", "optimizer": "sgd"}),
    # Column groups apply only to a layer that is as wide as its input.
    "partitions": (MCAE, {"n_clusters": 3, "blocks": "partitions", "hidden_sizes": ["input", 4]}),
    "classifier": (ExpPCRBM, {"heads": "linear"}),
}
CHANGES = {
    "adam": {
        "block_rows": 60,
        "block_size": 3,
        "block_weight": 1.0,
        "blocks": "none",
        "cd_steps": 3,
        "epochs": 2,
        "eta": 0.5,
        "hidden_units": "gaussian",
        "layerwise": True,
        "learning_rate": 0.1,
        "metric_rounds": 0,
        "momentum": 0.5,
        "neighbours": 4,
        "optimizer": "sgd",
        "persistent": True,
        "push": 0.1,
        "sampling": "all",
        "schedule": "constant",
        "seed": 1,
        "steps_per_epoch": 5,
        "view_block_weight": 20.0,
        "visible_units": "bernoulli",
        "weight_decay": 0.5,
    },
    "sgd": {"learning_rate": 0.1, "momentum": 0.5, "weight_decay": 0.5},
    "partitions": {"centres": "unit", "column_groups": 1, "eta": 0.9, "row_groups": 3},
    "classifier": {
        "consistency": 50.0,
        "head_steps": 1,
        "heads": "code",
        "pair_consistency": {"money": {"person": 50.0}},
    },
}


@pytest.fixture(scope="module")
def outputs(fit, shop_file, shop_views):
    """The codes and probabilities of a model with one argument changed, or none."""
    rows = pd.read_csv(shop_file)

    @cache
    def outputs(name, argument=None):
        model_class, arguments = MODELS[name]
        change = {argument: CHANGES[name][argument]} if argument else {}
        model = model_class(**SHORT | arguments | change)
        model.reference_rows = 0  # The model card is slow, and changes none of these outputs.
        encoder = fit(model, rows, label="label", views=shop_views, ignore="country").encoder
        return np.hstack([encoder.transform(rows), encoder.predict_proba(rows)])

    return outputs


@pytest.mark.parametrize("name", MODELS)
def test_the_same_arguments_give_the_same_outputs(outputs, name):
    """Otherwise any two fits would differ, and the test below could not fail."""
    np.testing.assert_array_equal(outputs(name), outputs.__wrapped__(name))


@pytest.mark.parametrize(("name", "argument"), [(n, a) for n in CHANGES for a in CHANGES[n]])
def test_an_argument_changes_the_outputs(outputs, name, argument):
    assert np.abs(outputs(name, argument) - outputs(name)).max() > 1e-5
