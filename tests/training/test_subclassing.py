"""What a researcher adds in a subclass: a loss term, or a read-out."""

import inspect
import re
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

import lightning_rbm
from lightning_rbm import MCAE, PCRBM, ExpPCRBM, InputError, McrRBM, RBMDataModule, RBMModule
from lightning_rbm.clustering.candidates import k_means
from lightning_rbm.readouts.clusters import Clusters

SHORT = {"hidden_sizes": [8], "epochs": 2, "seed": 0}
STEPS = {"steps_per_epoch": 4}


def with_sparsity(base, weight):
    class Sparse(base):
        def loss_terms(self, batch):
            return super().loss_terms(batch) | {"sparsity": weight * self(batch).codes.mean()}

    return Sparse


def test_the_base_class_is_a_plain_stack_without_a_readout(fit, shop, separation):
    model = fit(RBMModule(hidden_sizes=[16, 8], epochs=30, seed=0), shop, label="label")
    assert model.encoder.readout is None
    assert model.encoder.transform(shop).shape == (150, 8)
    assert separation(model.result.encoder.transform(shop), shop["label"]) > 0.5


@pytest.mark.parametrize(
    ("base", "options"),
    [
        (RBMModule, {}),
        (MCAE, STEPS | {"n_clusters": 3, "readout": "kmeans"}),
        (PCRBM, {}),
        (ExpPCRBM, STEPS),
    ],
)
def test_an_added_loss_term_is_minimised(base, options, fit, shop, weights):
    options = SHORT | options | {"epochs": 6, "learning_rate": 0.1}
    plain, idle, sparse = (
        fit(kind(**options), shop, label="label")
        for kind in (base, with_sparsity(base, 0), with_sparsity(base, 1000))
    )
    assert torch.equal(weights(idle), weights(plain))
    assert sparse.encoder.transform(shop).mean() < plain.encoder.transform(shop).mean() - 0.1


@pytest.mark.filterwarnings("ignore:The loss term 'offset' has no gradient")
@pytest.mark.parametrize("val_fraction", [0, 0.2])
def test_each_term_and_their_sum_are_logged(trainer, shop, tmp_path, val_fraction):
    class Fixed(RBMModule):
        def loss_terms(self, batch):
            return super().loss_terms(batch) | {"offset": torch.tensor(7.0)}

    run = trainer(logger=CSVLogger(tmp_path))
    run.fit(Fixed(**SHORT), RBMDataModule(shop, "label", val_fraction=val_fraction))
    logged = run.callback_metrics
    assert ("val_loss" in logged) == (val_fraction > 0)
    for prefix in ("", "val_") if val_fraction else ("",):
        assert logged[f"{prefix}offset"] == 7
        divergence = float(logged[f"{prefix}contrastive_divergence"])
        assert float(logged[f"{prefix}loss"]) == pytest.approx(7 + divergence)
    assert "offset" in next(tmp_path.rglob("metrics.csv")).read_text()


def test_a_parameter_of_the_subclass_trains(fit, shop):
    class WithTarget(RBMModule):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.level = torch.nn.Parameter(torch.zeros(()))

        def loss_terms(self, batch):
            return super().loss_terms(batch) | {"level": (self.level - 0.1).square()}

    model = fit(WithTarget(**SHORT | {"epochs": 20}), shop, label="label")
    assert model.level.item() == pytest.approx(0.1, abs=0.03)


def test_a_term_that_is_not_a_scalar_is_named(fit, shop):
    class PerRow(RBMModule):
        def loss_terms(self, batch):
            return super().loss_terms(batch) | {"per_row": self(batch).codes.sum(1)}

    with pytest.raises(InputError, match="'per_row' must be a scalar"):
        fit(PerRow(**SHORT), shop, label="label")


def test_the_mask_marks_each_observed_value(shop):
    shop.loc[2, ["spend", "visits"]] = None
    views = {"money": ["spend", "visits"], "age": "age", "place": "region"}
    (model := RBMModule()).prepare_to_fit(
        RBMDataModule(shop, "label", views, ignore=["member", "country"])
    )
    batch = model.data.rows.batch(torch.arange(150))
    for index, (name, row) in enumerate([("money", [2]), ("age", [4, 11]), ("place", [7])]):
        assert batch.mask[name].shape == batch.views[name].shape
        assert (~batch.mask[name]).all(1).nonzero().flatten().tolist() == row
        assert batch.mask[name].all(1).equal(batch.present[index])


@pytest.mark.parametrize(
    "kind",
    [RBMModule, partial(MCAE, 3, **STEPS), partial(McrRBM, 3), partial(ExpPCRBM, **STEPS), PCRBM],
)
def test_a_masked_value_changes_no_loss_gradient_or_code(kind, fit, shop, shop_views):
    shop.loc[::4, "spend"] = None
    shop.loc[::8, "visits"] = None
    model = fit(kind(**SHORT | {"epochs": 1}), shop, label="label", views=shop_views)
    batch = model.data.rows[next(iter(model.samplers["train"]))]
    assert not batch.present.all()
    assert not batch.mask["money"][batch.present[0]].all()

    def results(batch):
        model._generator.manual_seed(0)
        terms = model.loss_terms(batch)
        gradients = torch.autograd.grad(sum(terms.values()), list(model.parameters()))
        return terms, gradients, model(batch).codes

    for hidden in (0.9, torch.nan):
        altered = {name: v.where(batch.mask[name], hidden) for name, v in batch.views.items()}
        found = results(batch._replace(views=altered))
        torch.testing.assert_close(found, results(batch), rtol=0, atol=0)


def test_a_subclass_fits_its_own_readout(fit, shop):
    class KMeansRBM(RBMModule):
        def fit_readout(self, activations, labels):
            calls.append((activations.codes, labels))
            centres = k_means(activations.codes, 3, starts=10, seed=0)
            owners, temperature = torch.arange(3), torch.tensor(1.0)
            return Clusters(range(3), prototypes=centres, owners=owners, temperature=temperature)

    calls = []
    model = fit(KMeansRBM(**SHORT), shop, label="label")
    ((codes, labels),) = calls
    assert labels is None
    np.testing.assert_allclose(codes, model.encoder.transform(shop), atol=1e-6)
    assert sorted(np.bincount(model.encoder.predict(shop))) == [50, 50, 50]


def test_a_supervised_readout_gets_the_training_labels(fit, shop):
    class Watched(PCRBM):
        def fit_readout(self, activations, labels):
            calls.append((len(activations.codes), labels))
            return super().fit_readout(activations, labels)

    calls = []
    model = fit(Watched(**SHORT), shop, label="label")
    ((n_rows, labels),) = calls
    expected = shop["label"][model.data.split.train]
    assert n_rows == len(expected) == 105
    assert [model.encoder.classes[code] for code in labels] == list(expected)


def public_callables():
    """Each public function and class, and the public methods that this package gives them."""
    found = {}
    for name in lightning_rbm.__all__:
        found[name] = public = getattr(lightning_rbm, name)
        for base in getattr(public, "__mro__", ()):
            if base.__module__.startswith("lightning_rbm"):
                for member in vars(base):
                    value = inspect.getattr_static(public, member)
                    own = isinstance(value, property | classmethod | staticmethod)
                    if not member.startswith("_") and (own or inspect.isfunction(value)):
                        found[f"{base.__name__}.{member}"] = getattr(base, member)
    return found


def arguments(public):
    """The names in a signature. For a class, `**kwargs` stands for its base's arguments."""
    if not inspect.isclass(public):
        parameters = inspect.signature(public).parameters.values() if callable(public) else ()
        return {p.name for p in parameters} - {"self", "cls"}
    names = set(getattr(public, "_fields", ()))
    for base in public.__mro__:
        if base.__module__.startswith("lightning_rbm") and "__init__" in vars(base):
            own = arguments(base.__init__)
            names |= own - {"kwargs"}
            if "kwargs" not in own:
                break
    return names


def test_every_public_class_and_method_documents_its_arguments():
    assert {"n_clusters", "readout", "cd_steps"} <= arguments(McrRBM)
    faults = {}
    for name, public in public_callables().items():
        text = (public.__doc__ if inspect.isclass(public) else inspect.getdoc(public)) or ""
        missing = [word for word in arguments(public) if not re.search(rf"\b{word}\b", text)]
        if missing or not text:
            faults[name] = missing or "no docstring"
    assert faults == {}


def test_a_term_without_a_gradient_gets_a_warning(fit, shop):
    class Detached(RBMModule):
        def loss_terms(self, batch):
            return super().loss_terms(batch) | {"mean": self(batch).codes.detach().mean()}

    with pytest.warns(UserWarning, match="'mean' has no gradient"):
        fit(Detached(**SHORT), shop, label="label")
