import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import lightning_rbm
from lightning_rbm import MCAE, DensityRBM, InputError, McrGRBM, RBMDataModule

RNG = np.random.default_rng(0)
WEALTH, HABIT = RNG.integers(2, size=(2, 600))
# Two groupings that have nothing to do with each other. That by habit is the clearer.
ROWS = pd.DataFrame(
    {
        "income": RNG.normal(5 * WEALTH),
        "savings": RNG.normal(5 * WEALTH),
        **{f"use_{index}": RNG.normal(7 * HABIT) for index in range(3)},
    }
)
VIEWS = {"money": "income..savings", "use": "use_*"}


@pytest.mark.parametrize(
    ("weights", "views", "truth"),
    [
        (None, None, HABIT),
        ({"*": 2}, VIEWS, HABIT),
        ({"income": 2, "savings": 2}, VIEWS, WEALTH),
        ({"use_*": 0.5}, None, WEALTH),
        ({"income": 3}, VIEWS, WEALTH),
        ({"*": 3, "income": 1, "savings": 1}, None, HABIT),
    ],
)
def test_the_weights_decide_between_groupings(clusterer, weights, truth, views):
    labels = clusterer(2, column_weights=weights, views=views).fit_predict(ROWS)
    assert adjusted_rand_score(truth, labels) > 0.9


@pytest.mark.filterwarnings("ignore:The table shows no cluster structure")
def test_a_weight_makes_a_category_count_that_depends_on_nothing(clusterer):
    rows = ROWS.filter(like="use").assign(plan=np.array(["basic", "gold"])[WEALTH])
    labels = clusterer(2, column_weights={"plan": 10}).fit_predict(rows)
    assert adjusted_rand_score(WEALTH, labels) == 1


def test_the_flag_is_stored_with_the_model(lightning):
    ROWS.to_csv("rows.csv", index=False)
    flags = "--data.path=rows.csv", "--model.n_clusters=2", "--model.epochs=1", "--registry.name=m"
    flags += ("--run.pictures=false",)
    lightning("fit", "--config=cluster", *flags, '--data.column_weights={income: 2, "use_*": 0.5}')
    encoder = lightning_rbm.load("models:/m/1")
    assert adjusted_rand_score(WEALTH, encoder.predict(ROWS)) > 0.9
    halved = dict.fromkeys(["use_0", "use_1", "use_2"], 0.5)
    assert encoder.schema.views[0].column_weights == {"income": 2, **halved}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"incme": 2}, "no column 'incme'. Did you mean 'income'"),
        ({"z*": 2}, "matches no column"),
        ({"savings": 2}, "does not read 'savings'"),
        ({"income": 0}, "name it in `ignore`"),
        ({"income": -1}, "from 0.01 to 100"),
        ({"income": float("nan")}, "from 0.01 to 100"),
        ({"income": "2"}, "must be a number"),
        ([2, 1], "maps columns to numbers"),
    ],
)
def test_bad_weights_are_refused(fit, weights, message):
    with pytest.raises(InputError, match=message):
        fit(MCAE(2), ROWS, column_weights=weights, ignore="savings")


@pytest.mark.parametrize("model", [DensityRBM, McrGRBM])
def test_a_model_that_would_ignore_the_weights_refuses_them(fit, model):
    with pytest.raises(InputError, match="`column_weights` would change nothing"):
        fit(model(), ROWS, column_weights={"income": 2})


def test_a_resume_with_other_weights_is_refused(trainer, tmp_path):
    run, quick = trainer(max_epochs=1), {"steps_per_epoch": 2, "seed": 0}
    run.fit(MCAE(2, **quick), RBMDataModule(ROWS))
    run.save_checkpoint(path := tmp_path / "last.ckpt")
    data = RBMDataModule(ROWS, column_weights={"income": 2})
    with pytest.raises(InputError, match="cannot resume"):
        trainer().fit(MCAE(2, **quick), data, ckpt_path=path)
