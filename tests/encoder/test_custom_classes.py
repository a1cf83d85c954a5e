"""A user's own read-out and unit type, from the fit to a served model."""

import copy
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch

import lightning_rbm
from lightning_rbm import MCAE, Encoder, InputError, SmoothUnits
from lightning_rbm.inference.plain import PlainModel
from lightning_rbm.nn.units import Independent
from lightning_rbm.readouts import Mixture, Readout


class NearestMean(Readout):
    """Predicts the class whose mean code is nearest."""

    @classmethod
    def fit(cls, activations, labels, classes):
        codes = activations.codes  # A row without a label has -1, so it is in no mean.
        means = torch.stack([codes[labels == c].mean(0) for c in range(len(classes))])
        return cls(classes, means=means)  # Each named tensor is stored with the encoder.

    def forward(self, activations):
        distances = (activations.codes[:, None] - self.means).square().sum(2)
        return (-distances).softmax(1)


class Spin(Independent):
    """Units that are -1 or 1, as in an Ising model."""

    def mean(self, x):
        return x.tanh()

    def draw(self, mean, generator):
        return 2 * torch.bernoulli((1 + mean) / 2, generator=generator) - 1

    def log_partition(self, x):
        return torch.logaddexp(x, -x).sum(1)

    def input_for(self, mean):
        return mean.clamp(-0.999, 0.999).atanh()


class Tanh(SmoothUnits):
    def activation(self, x):
        return x.tanh()


class NoiselessTanh(Tanh):
    def draw(self, mean, generator):
        return mean


class ClustersWithConfidence(Mixture):
    def columns(self, probabilities):
        return super().columns(probabilities) | {"confidence": probabilities.max(1)}


class WithASetting(NearestMean):
    def __init__(self, classes, setting, **tensors):
        super().__init__(classes, **tensors)


@pytest.fixture(scope="module")
def trained(fit, shop_file):
    return fit(MCAE(3, epochs=1, steps_per_epoch=15, seed=0), shop_file, label="label").encoder


@pytest.fixture
def encoder(trained):
    return copy.deepcopy(trained)


@pytest.fixture
def nearest_mean(encoder, shop):
    classes, labels = np.unique(shop["label"], return_inverse=True)
    activations = encoder.read(encoder.cells(shop))
    encoder.readout = NearestMean.fit(activations, torch.from_numpy(labels), classes)
    return encoder


def test_a_custom_readout_predicts_and_is_saved(nearest_mean, shop, tmp_path):
    assert (nearest_mean.predict(shop) == shop["label"]).mean() > 0.95
    assert nearest_mean.custom_classes == [f"{__name__}.NearestMean"]
    nearest_mean.save(tmp_path)
    frame = lightning_rbm.load(tmp_path).encode(shop)
    assert "probability_loyal" in frame
    pd.testing.assert_frame_equal(frame, nearest_mean.encode(shop))


def test_a_custom_readout_is_served(nearest_mean, shop, store):
    served = mlflow.pyfunc.load_model(lightning_rbm.register(nearest_mean, "custom"))
    pd.testing.assert_frame_equal(served.predict(shop), nearest_mean.encode(shop))


def test_loading_never_imports_a_custom_class(nearest_mean, tmp_path, monkeypatch):
    nearest_mean.save(tmp_path)
    monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(InputError, match=r"NearestMean.*not imported"):
        lightning_rbm.load(tmp_path)


def test_a_subclass_of_a_bundled_readout_keeps_its_class(encoder, shop, tmp_path):
    assert encoder.custom_classes == []
    encoder.readout = ClustersWithConfidence(np.arange(3), **encoder.readout.state_dict())
    encoder.save(tmp_path)
    assert list(lightning_rbm.load(tmp_path).encode(shop))[:2] == ["prediction", "confidence"]


def test_a_readout_that_could_not_be_loaded_is_not_saved(encoder, tmp_path):
    encoder.readout = WithASetting("ab", 0.5, means=torch.zeros(2, encoder.n_codes))
    with pytest.raises(InputError, match=r"WithASetting.*cannot be rebuilt"):
        encoder.save(tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("side", ["hidden_units", "visible_units"])
def test_a_custom_unit_type_trains_and_is_saved(side, fit, shop, tmp_path):
    model = MCAE(3, epochs=1, steps_per_epoch=15, seed=0, **{side: f"{__name__}.Spin"})
    encoder = fit(model, shop, label="label").encoder
    assert pd.crosstab(encoder.predict(shop), shop["label"]).max().sum() > 0.95 * len(shop)
    encoder.save(tmp_path)
    loaded = lightning_rbm.load(tmp_path)
    assert loaded.custom_classes == [f"{__name__}.Spin"]
    pd.testing.assert_frame_equal(loaded.encode(shop), encoder.encode(shop))
    np.testing.assert_array_equal(loaded.log_likelihood(shop), encoder.log_likelihood(shop))


@pytest.mark.parametrize(
    ("units", "needed", "loaded"),
    [(Tanh, [], SmoothUnits), (NoiselessTanh, [f"{__name__}.NoiselessTanh"], NoiselessTanh)],
)
def test_smooth_units_need_their_code_only_if_they_override_more_than_the_activation(
    trained, units, needed, loaded, tmp_path
):
    encoder = Encoder(PlainModel(trained.schema, [4], f"{__name__}:{units.__name__}"))
    assert encoder.custom_classes == needed
    encoder.save(tmp_path)
    assert type(lightning_rbm.load(tmp_path).model.stacks[0].layers[0].hidden) is loaded


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{__name__}.NearestMean", "not a subclass"),
        (f"{__name__}.Independent", "does not define draw, input_for"),
    ],
)
def test_an_unusable_unit_type_is_refused(trained, name, message):
    with pytest.raises(InputError, match=message):
        PlainModel(trained.schema, [4], name)
