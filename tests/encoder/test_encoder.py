import copy
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import lightning_rbm
from lightning_rbm import MCAE, PCRBM, ExpPCRBM, InputError, McrGRBM

SHORT = {"epochs": 1, "steps_per_epoch": 5, "seed": 0}


@pytest.fixture(scope="module", params=["clusters", "classes"])
def encoder(request, fit, shop_file, shop_views):
    model = MCAE(3, **SHORT) if request.param == "clusters" else ExpPCRBM(**SHORT)
    return fit(model, shop_file, label="label", views=shop_views).encoder


def test_the_outputs_agree(encoder, shop):
    frame, probabilities = encoder.encode(shop), encoder.predict_proba(shop)
    codes = encoder.transform(shop)
    assert codes.dtype == np.float32
    np.testing.assert_array_equal(frame.filter(like="code_"), codes)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert list(frame["prediction"]) == list(encoder.predict(shop))
    assert list(encoder.predict(shop)) == list(encoder.classes[probabilities.argmax(1)])


def test_columns_are_matched_by_name(encoder, shop):
    reordered = shop.iloc[:, ::-1].rename(columns=str.upper).drop(columns="LABEL")
    np.testing.assert_array_equal(encoder.transform(reordered), encoder.transform(shop))
    with pytest.raises(InputError, match="lack the column 'visits'"):
        encoder.transform(shop.drop(columns="visits"))


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows.drop(columns="label").to_numpy(),
        lambda rows: rows.drop(columns="label").to_numpy().tolist(),
        lambda rows: rows.to_dict("records"),
        lambda rows: rows.astype("string"),
        lambda rows: {"money": rows[["spend", "visits"]], "person": rows.loc[:, "age":"country"]},
    ],
    ids=["array", "lists", "records", "text", "by view"],
)
def test_rows_may_come_in_any_form(encoder, shop, form):
    np.testing.assert_array_equal(encoder.transform(form(shop)), encoder.transform(shop))


def test_a_row_does_not_depend_on_the_others(encoder, shop):
    np.testing.assert_allclose(
        encoder.transform(shop.iloc[9]), encoder.transform(shop)[9:10], atol=1e-5
    )
    assert encoder.encode(shop[:0]).shape == (0, encoder.encode(shop).shape[1])


def test_a_code_is_the_mean_over_the_views_that_the_row_has(encoder, shop):
    shop.loc[0, ["spend", "visits"]] = np.nan
    by_view = [encoder.transform(shop, view=view) for view in ("money", "person")]
    assert np.isnan(by_view[0][0]).all()
    np.testing.assert_allclose(encoder.transform(shop), np.nanmean(by_view, 0), atol=1e-6)
    assert encoder.predict_proba(shop)[0].sum() == pytest.approx(1)


def test_bad_rows_are_named(encoder, shop):
    with pytest.raises(InputError, match="'spend' should hold numbers, but row 1 has 'lots'"):
        encoder.predict(shop.assign(spend="lots"))
    shop.loc[2, "spend":"country"] = None
    with pytest.raises(InputError, match="Row 3 has no value"):
        encoder.predict(shop)


def test_an_extreme_new_value_gives_finite_outputs(encoder, shop):
    assert np.isfinite(encoder.predict_proba(shop.assign(spend=1e306, visits=-1e306))).all()


def test_a_saved_encoder_is_json_and_safetensors_and_loads_whole(encoder, shop, tmp_path):
    encoder.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "encoder.json",
        "weights.safetensors",
    ]
    pd.testing.assert_frame_equal(lightning_rbm.load(tmp_path).encode(shop), encoder.encode(shop))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-9], "cut short or altered"),
        ("encoder.json", lambda data: data[:-9], "cut short or altered"),
        ("encoder.json", lambda data: data.replace(b'"gain": 1.0', b'"gain": 2.0'), "altered"),
        ("encoder.json", lambda data: json.dumps({"format": 99}).encode(), "format 99.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_encoder_is_refused(encoder, tmp_path, file, damage, message):
    encoder.save(tmp_path)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        lightning_rbm.load(tmp_path)


@pytest.mark.parametrize("kind", [partial(MCAE, 3), partial(McrGRBM, 3), ExpPCRBM, PCRBM])
def test_an_encoder_in_double_precision_answers_alike_and_can_be_saved(kind, fit, shop, tmp_path):
    shop = shop.assign(spend=shop["spend"] / 3)  # A value that is rounded to cents may tip over.
    single = fit(kind(hidden_sizes=[8], **SHORT), shop, label="label").encoder
    double = copy.deepcopy(single).double()
    double.save(tmp_path)
    for method in ("predict_proba", "score_samples", "reconstruct", "impute", "log_likelihood"):
        for other in (double, lightning_rbm.load(tmp_path)):
            found, wanted = (pd.DataFrame(getattr(e, method)(shop)) for e in (other, single))
            pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=0.001)
    assert len(double.sample(3)) == 3
