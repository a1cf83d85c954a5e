import numpy as np
import pytest

from lightning_rbm import DataWarning, InputError, RBMDataModule
from lightning_rbm.data.samplers import DataRequirements
from lightning_rbm.data.splits import Splitter
from lightning_rbm.schema.targets import UNLABELLED


def prepared(rows, supervised=False, seed=0, **options):
    data = RBMDataModule(rows, **options)
    return data.prepare_to_fit(DataRequirements("auto", supervised, None, seed))


def test_a_split_is_stratified_and_seeded():
    codes = np.repeat([0, 1, 2, UNLABELLED], [700, 299, 1, 50])
    train, val, test = Splitter(codes, np.arange(1050)).split(0.1, 0.2)
    assert sorted([*train, *val, *test]) == list(range(1050))
    assert np.bincount(codes[test]).tolist() == [140, 60]
    assert np.bincount(codes[val]).tolist() == [70, 30]
    assert (test == Splitter(codes, np.arange(1050)).split(0.1, 0.2).test).all()
    assert (test != Splitter(codes, np.arange(1050), seed=1).split(0.1, 0.2).test).any()


def test_clustering_and_a_test_fraction_of_zero_train_on_every_row(shop):
    assert len(prepared(shop, label="label").split.train) == len(shop)
    assert len(prepared(shop, True, label="label", test_fraction=0).split.train) == len(shop)


def test_held_out_rows_never_reach_the_schema(shop):
    data = prepared(shop, True, label="label")
    held_out = [*data.split.val, *data.split.test]
    shop.loc[held_out, ["spend", "region"]] = 1e9, "Mars"
    with pytest.warns(DataWarning, match="has not learnt.*'Mars'"):
        assert prepared(shop, True, label="label").schema == data.schema


def test_what_is_left_out_is_reported(shop_with_ids, warned):
    shop = shop_with_ids.assign(joined="2020-01-31", empty=None)
    data = prepared(shop, label="label", ignore="country")
    assert data.schema.columns == ["spend", "visits", "age", "member", "region"]
    warnings = warned()
    for part in (
        "an id: 'customer_id'",
        "dates: 'joined'. Name a column in `dates`",
        "empty: 'empty'",
    ):
        assert part in warnings
    assert "customer_id" in prepared(shop, numeric="customer_id").schema.columns
    assert "trains on 'label'" in warned()


def test_views_and_their_scaling(shop, shop_views, warned):
    shop["stray"] = shop["spend"]
    data = prepared(shop, label="label", views=shop_views, scaling={"money": "standard"})
    assert [(view.name, view.scaling, set(view.columns)) for view in data.schema.views] == [
        ("money", "standard", {"spend", "visits"}),
        ("person", "unskewed", {"age", "member", "region", "country"}),
    ]
    assert "in no view: 'stray'" in warned()


def test_a_row_with_no_view_does_not_train(shop, shop_views, warned):
    shop.loc[3, "spend":"country"] = None
    shop.loc[5, "spend":"visits"] = None
    data = prepared(shop, label="label", views=shop_views)
    assert 3 not in data.split.train
    assert data.rows.present[:, 5].tolist() == [False, True]
    assert "no value in any view: row 4." in warned()


def test_an_infinity_is_named_by_its_row_in_the_file(shop):
    shop.loc[99, "spend"] = np.inf
    with pytest.raises(InputError, match="'spend' is infinite in row 100"):
        prepared(shop, True, label="label")
