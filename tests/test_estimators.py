import logging
import pickle
import signal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from lightning_rbm import (
    MCAE,
    InputError,
    MCAEClusterer,
    PCRBMClassifier,
    PCRBMRegressor,
    RBMImputer,
    RBMModule,
    RBMOutlierDetector,
    RBMTransformer,
    Views,
    load,
)

SHORT = {"hidden_sizes": [8], "max_epochs": 1}
# The checks fit each estimator about a hundred times, so all that is optional is left out.
BARE_STACK = {"steps_per_epoch": 1, "metric_rounds": 0}
BARE_MACHINE = {"steps_per_epoch": 1, "members": 1, "hidden_sizes": [8]}
QUICK_CLASSIFIER = SHORT | {"model_options": {"steps_per_epoch": 10, "learning_rate": 0.1}}
ASK_FOR_A_GOOD_SCORE = (
    "check_regressors_train",
    "check_classifiers_train",
    "check_classifiers_classes",
)
REPEATS_DIFFER = pytest.mark.xfail(
    reason="Repeating a row changes the random batches, the neighbours and the folds, which "
    "weighting it does not."
)


def scikit_learns_checks():
    """All but those that another repeats on read-only rows, or on a sparse array."""
    for estimator in [
        MCAEClusterer(3, readout="kmeans", **SHORT, model_options=BARE_STACK),
        PCRBMClassifier(max_epochs=1, model_options=BARE_MACHINE),
        RBMTransformer(4, max_epochs=1),
        RBMImputer(max_epochs=1, model_options=BARE_MACHINE),
        RBMOutlierDetector(max_epochs=1, model_options=BARE_MACHINE),
        PCRBMRegressor(max_epochs=1, model_options=BARE_MACHINE),
    ]:
        # Of the checks with one name, the last is the most demanding.
        checks = {check.func.__name__: check for _, check in estimator_checks_generator(estimator)}
        del checks["check_estimator_sparse_matrix"]
        for name, check in checks.items():
            marks = [REPEATS_DIFFER] * name.startswith("check_sample_weight_equivalence")
            yield pytest.param(
                estimator, check, id=f"{type(estimator).__name__}-{name}", marks=marks
            )


@pytest.mark.filterwarnings("ignore::lightning_rbm.CollapseWarning")
@pytest.mark.filterwarnings("ignore:Most training rows repeat others")
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast:RuntimeWarning:sklearn")
@pytest.mark.parametrize(("estimator", "check"), [*scikit_learns_checks()])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(RBMModule, "reference_rows", 0)  # No check asks for drift or importances.
    if check.func.__name__ in ASK_FOR_A_GOOD_SCORE:
        longer = BARE_MACHINE | {"steps_per_epoch": 15, "learning_rate": 0.1}
        estimator = clone(estimator).set_params(model_options=longer)
    check(estimator)


def test_a_scaler_and_views_in_a_grid_search():
    rng = np.random.default_rng(0)
    labels = np.arange(100) % 2
    rows = rng.normal(size=(100, 110)) + labels[:, None]
    classifier = PCRBMClassifier(
        {"narrow": "1..10", "wide": "11..110"}, **QUICK_CLASSIFIER, random_state=0
    )
    grid = {"pcrbmclassifier__hidden_sizes": [[4], [8]]}
    assert (
        GridSearchCV(make_pipeline(StandardScaler(), classifier), grid, cv=2)
        .fit(rows, labels)
        .best_score_
        > 0.95
    )


def test_missing_labels_point_to_unlabelled(shop):
    with pytest.raises(ValueError, match="unlabelled="):
        PCRBMClassifier().fit(shop[["spend"]], shop["region"])


def test_frames_go_in_and_come_out(shop):
    rows = shop.drop(columns="label").set_axis(range(7, 157))
    pipeline = make_pipeline(RBMTransformer(5, random_state=0), LogisticRegression(C=100))
    pipeline.set_output(transform="pandas").fit(rows, shop["label"])
    codes = pipeline[0].transform(rows.iloc[:, ::-1])
    assert (list(codes), codes.index[0]) == ([f"code_{n}" for n in range(1, 6)], 7)
    assert (codes.dtypes == np.float32).all()
    untrained = RBMTransformer(5, learning_rate=0, random_state=0).fit(rows)
    assert pipeline[0].score_samples(rows).mean() > untrained.score_samples(rows).mean() + 0.1
    assert pickle.loads(pickle.dumps(pipeline)).score(rows, shop["label"]) > 0.95


@pytest.mark.parametrize(
    ("labels", "unlabelled"),
    [(["NA", "na", -1], -1), (["a", "b", "?"], "?"), ([0.0, 1.0, np.nan], np.nan), ([5, -1, 0], 0)],
)
def test_y_alone_says_what_is_a_label(shop, labels, unlabelled):
    rows = shop.drop(columns="label")
    model = PCRBMClassifier(unlabelled=unlabelled, **QUICK_CLASSIFIER, random_state=0).fit(
        rows, labels * 50
    )
    assert sorted(model.classes_) == sorted(labels[:2])
    assert list(model.predict(rows[:2])) == list(model.encoder_.predict(rows[:2])) == labels[:2]


@pytest.fixture
def rows():
    """Mostly ones or mostly zeros: -5.8 nats a row at best, and -8.3 for independent columns."""
    rng = np.random.default_rng(0)
    return (rng.random((400, 12)) < rng.choice([0.15, 0.85], (400, 1))).astype(float)


def test_partial_fit_continues_the_fit(rows):
    model, scores = RBMTransformer(6, learning_rate=0.02, batch_size=20, random_state=0), []
    for chunk in np.split(rows, 4) * 3:
        scores.append(model.partial_fit(chunk).score_samples(rows).mean())
    assert scores[-1] > scores[5] > scores[0]
    assert scores[-1] > -7.6
    assert model.partial_fit(rows[:1]).n_iter_ == 13


def test_a_wide_table_that_is_nearly_all_zeros():
    rng, group = np.random.default_rng(0), np.arange(600) % 2
    columns = rng.integers(3000, size=(600, 50)) + 3000 * group[:, None]
    rows = sparse.csr_array((np.ones(30_000), (np.arange(600).repeat(50), columns.ravel()))) > 0
    codes = RBMTransformer(32, random_state=0).fit_transform(rows)
    assert max(roc_auc_score(group, code) for code in codes.T) > 0.99


def test_a_fit_leaves_no_trace(shop, tmp_path, monkeypatch, capfd, caplog, recwarn):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "lightning.pytorch")
    settings = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
    model = MCAEClusterer(3, **SHORT, model_options={"steps_per_epoch": 5}, random_state=0).fit(
        shop.drop(columns="label")
    )
    assert isinstance(model.profiles_, pd.DataFrame)
    assert (list(tmp_path.iterdir()), *capfd.readouterr(), caplog.text) == ([], "", "", "")
    assert not recwarn.list
    assert settings == (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled())


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true", "auto"])
def test_any_precision_learns_and_gives_float32_codes(precision, rows):
    model = RBMTransformer(
        6, learning_rate=0.02, batch_size=50, precision=precision, random_state=0
    )
    assert model.fit_transform(rows).dtype == np.float32
    assert model.score_samples(rows).mean() > -6.8


def test_an_estimator_takes_the_same_steps_as_a_plain_trainer(fit, shop):
    rows, options = shop.drop(columns="label"), {"steps_per_epoch": 10}
    estimator = MCAEClusterer(3, max_epochs=2, model_options=options, random_state=0).fit(rows)
    model = fit(MCAE(3, epochs=2, seed=0, **options), rows)
    np.testing.assert_array_equal(estimator.transform(rows), model.encoder.transform(rows))


@pytest.mark.parametrize("others", ["binary", "numbers"])
def test_partial_fit_keeps_a_column_that_starts_constant(others):
    rng = np.random.default_rng(0)
    rows = rng.random((100, 6)).round(0 if others == "binary" else 3)
    rows[:50, 0], rows[50:, 0] = 0, np.arange(50) % 2
    transformer = RBMTransformer(4, random_state=0).partial_fit(rows[:50]).partial_fit(rows[50:])
    flipped = np.column_stack([1 - rows[:, 0], rows[:, 1:]])
    assert abs(transformer.transform(flipped) - transformer.transform(rows)).max() > 0.01


def test_a_grid_of_numpys_numbers(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 4))
    grid = {"n_components": np.arange(2, 4), "max_epochs": np.linspace(1, 2, 2)}
    search = GridSearchCV(
        RBMTransformer(), grid, cv=2, error_score="raise", scoring=lambda rbm, _: rbm.n_components
    )
    search.fit(rows).best_estimator_.encoder_.save(tmp_path)
    assert load(tmp_path).n_codes == 3
    with pytest.raises(ValueError, match=r"`max_epochs` must be whole, not 1\.5"):
        RBMTransformer(max_epochs=1.5).fit(rows)


def test_sigint_and_sigterm_stop_the_program_as_usual(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    rows = np.random.default_rng(0).normal(size=(40, 4))
    monkeypatch.setattr(RBMModule, "on_train_batch_end", interrupted)
    with pytest.raises(KeyboardInterrupt):
        RBMTransformer(2).fit(rows)
    monkeypatch.setattr(
        RBMModule, "on_train_batch_end", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    with pytest.raises(SystemExit, match="143"):
        RBMTransformer(2).fit(rows)


@pytest.mark.parametrize("trained", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_every_kind_of_frame_is_read_by_name(trained, shop):
    rows = shop.drop(columns="label")
    classifier = PCRBMClassifier(**QUICK_CLASSIFIER, random_state=0).fit(
        trained(rows), shop["label"]
    )
    assert classifier.feature_names_in_.tolist() == list(rows)
    for convert in (pd.DataFrame, pl.from_pandas, pa.Table.from_pandas):
        reordered = classifier.predict_proba(convert(rows.iloc[:, ::-1]))
        np.testing.assert_array_equal(reordered, classifier.predict_proba(rows))


@pytest.mark.parametrize("names", [range(3), [400, 500, 600]], ids=str)
def test_columns_that_are_named_by_numbers_are_read_by_name(names, shop):
    rows = shop[["spend", "visits", "age"]].set_axis(names, axis=1)
    rbm = RBMTransformer(3, max_epochs=1).fit(rows)
    np.testing.assert_array_equal(rbm.transform(rows.iloc[:, ::-1]), rbm.transform(rows))


def test_a_search_takes_views_and_options_by_name():
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    first = pd.DataFrame(rng.normal(size=(120, 2)) + 3 * labels[:, None], columns=["a", "b"])
    views = Views({"first": first, "second": sparse.coo_array(rng.normal(size=(120, 3)))})
    options = {"steps_per_epoch": 10}
    model = PCRBMClassifier(max_epochs=2, model_options=options, random_state=0)
    grid = {"model_options__learning_rate": [0.0, 0.02], "data_options__scaling": ["standard"]}
    search = GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(views, labels)
    assert search.best_estimator_.model_options == {"steps_per_epoch": 10, "learning_rate": 0.02}
    assert list(search.best_estimator_.encoder_.views) == ["first", "second"]
    assert options == {"steps_per_epoch": 10}
    assert (pickle.loads(pickle.dumps(views))[:5]["first"] == first[:5]).all(axis=None)
    with pytest.raises(InputError, match="same rows in the same order"):
        Views({"first": first, "second": first[::-1]})


@pytest.mark.parametrize(
    "estimator",
    [
        MCAEClusterer,
        PCRBMClassifier,
        PCRBMRegressor,
        RBMImputer,
        RBMOutlierDetector,
        RBMTransformer,
    ],
)
@pytest.mark.parametrize(
    ("argument", "wrong", "right"),
    [("model_options", "learning_rat", "learning_rate"), ("data_options", "ignor", "ignore")],
)
def test_a_mistyped_option_gets_a_suggestion(estimator, argument, wrong, right):
    with pytest.raises(InputError, match=f"`{argument}` cannot be '{wrong}'.*mean '{right}'"):
        estimator(**{argument: {wrong: 1}}).fit(np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("estimator", "key", "argument"),
    [
        (RBMTransformer, "path", "X"),
        (RBMImputer, "path", "X"),
        (PCRBMClassifier, "label", "y"),
        (PCRBMRegressor, "label", "y"),
        (RBMOutlierDetector, "group", "groups"),
        (MCAEClusterer, "sample_weight", "sample_weight"),
    ],
)
def test_data_options_cannot_replace_an_argument_of_fit(estimator, key, argument):
    given = {"X": np.eye(4), "y": [0, 1, 0, 1]}
    given.setdefault(argument, [1, 1, 2, 2])
    with pytest.raises(InputError, match=f"have '{key}', since `fit` was given `{argument}`"):
        estimator(data_options={key: "1"}).fit(**given)


def test_groups_keep_a_regressors_intervals_honest():
    rng, who = np.random.default_rng(0), np.arange(100).repeat(6)
    rows, labels = rng.normal(size=(100, 6))[who], rng.normal(size=100)[who]
    rows, new = rows + rng.normal(0, 0.05, rows.shape), rng.normal(size=(1000, 6))
    model = PCRBMRegressor(max_epochs=8, random_state=0).fit(rows, labels, groups=who)
    lower, upper = model.predict_interval(new).T
    assert ((lower < (true := rng.normal(size=1000))) & (true < upper)).mean() > 0.8
