import json

import numpy as np
import onnxruntime
import pytest

from lightning_rbm import MCAE, PCRBM, DensityRBM, ExpPCRBM, RegressionRBM

pytestmark = pytest.mark.system

SHORT = {"epochs": 1, "steps_per_epoch": 5, "seed": 0}


def run(path, rows):
    session = onnxruntime.InferenceSession(path)
    columns = {
        name: json.loads(value)
        for name, value in session.get_modelmeta().custom_metadata_map.items()
    }
    inputs = {
        "numbers": rows[columns["numbers"]].to_numpy(float),
        "categories": rows[columns["categories"]].fillna("").to_numpy(object),
    }
    return session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})


@pytest.mark.filterwarnings("ignore:Column 'region' has categories.*Atlantis")
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (
            lambda: MCAE(3, **SHORT),
            {"scaling": {"money": "tfidf"}},
        ),
        (lambda: MCAE(3, readout="graph", **SHORT), {"views": None}),
        (lambda: ExpPCRBM(**SHORT), {}),
        (
            lambda: ExpPCRBM(**SHORT),
            {"views": {"words": "region", "rest": "spend..member"}, "ignore": "country"},
        ),
        (
            lambda: PCRBM(**SHORT, hidden_units="softplus"),
            {"views": {"a": "spend", "b": "age"}, "ignore": ["visits", "member..country"]},
        ),
    ],
    ids=["clusters", "one view", "label", "a view of categories", "view heads"],
)
def test_onnxruntime_alone_gives_the_encoders_answers(
    model, options, fit, lightning, shop, shop_views, tmp_path
):
    shop.loc[::9, "label"] = None
    encoder = fit(model(), shop, label="label", **{"views": shop_views} | options).encoder
    encoder.save("saved")
    lightning("export", "saved", "--output", "model.onnx")
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()

    shop.loc[0, ["spend", "visits"]] = None
    shop.loc[1, "age":"country"] = None
    shop.loc[2:3, "region"] = ["NORTH", "Atlantis"]
    for rows in (shop, shop[:1], shop[1:3]):
        codes, probabilities, prediction = run("model.onnx", rows)
        np.testing.assert_allclose(codes, encoder.transform(rows), atol=1e-4)
        np.testing.assert_allclose(probabilities, encoder.predict_proba(rows), atol=1e-4)
        assert list(prediction) == list(encoder.predict(rows))
    assert np.isnan(run("model.onnx", shop[:1].assign(**dict.fromkeys(shop)))[1]).all()


@pytest.mark.filterwarnings("ignore::lightning_rbm.NoStructureWarning")
def test_ordered_answers_are_text_and_codes_for_no_answer_are_missing(fit, lightning, shop):
    shop["buys"] = np.array(["Never", "Often", "Rarely"])[np.arange(150) % 3]
    shop.loc[::7, "visits"], shop.loc[::9, "buys"] = 999, "Refused"
    options = {"ignore": "label", "missing_values": [999, 2, "Refused"]}
    encoder = fit(MCAE(3, **SHORT), shop, **options).encoder
    encoder.save("saved")
    lightning("export", "saved", "--output", "model.onnx")
    codes, _, prediction = run("model.onnx", shop)
    np.testing.assert_allclose(codes, encoder.transform(shop), atol=1e-4)
    np.testing.assert_array_equal(prediction, encoder.predict(shop))


def test_a_regression_gives_its_codes_and_intervals(fit, lightning, shop, shop_views):
    views = shop_views | {"money": "visits"}
    encoder = fit(
        RegressionRBM(**SHORT),
        shop,
        label="spend",
        views=views,
        ignore="label",
    ).encoder
    encoder.save("saved")
    lightning("export", "saved", "--output", "model.onnx")

    shop.loc[0, "visits"], shop.loc[1, ["age", "region"]] = None, None
    shop.loc[2, "visits"] = 500
    for rows in (shop, shop[:1], shop[2:4]):
        codes, *estimates = run("model.onnx", rows)
        expected = encoder.encode(rows).filter(["prediction", "lower", "upper"])
        np.testing.assert_allclose(codes, encoder.transform(rows), atol=1e-4)
        np.testing.assert_allclose(np.reshape(estimates, (-1, len(rows))).T, expected, rtol=1e-5)


def test_a_density_gives_its_codes(fit, lightning, shop):
    shop["ticked"] = np.where(shop["member"], "x", None)
    encoder = fit(DensityRBM(**SHORT), shop, ignore="label").encoder
    encoder.save("saved")
    lightning("export", "saved", "--output", "model.onnx")
    for rows in (shop, shop[4:5]):
        np.testing.assert_allclose(*run("model.onnx", rows), encoder.transform(rows), atol=1e-4)
