import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, InputError, RBMTransformer, load
from lightning_rbm.io.selectors import select
from lightning_rbm.io.table import Table
from lightning_rbm.neighbors.partitions import row_groups

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
words = st.text("ab1 *.?[],", min_size=1, max_size=5).map(str.strip).filter(bool)
names = st.lists(words, min_size=1, max_size=6, unique=True)


def table_of(names):
    return Table(tuple(names), np.empty((0, len(names))))


@quick
@given(names, words)
def test_any_selector_gives_columns_in_order_or_a_message(names, selector):
    table = table_of(names)
    assert [select(table, name, "") for name in names] == [[name] for name in names]
    try:
        chosen = select(table, selector, "`ignore`")
    except InputError as error:
        chosen, message = None, str(error)
    if chosen is None:
        assert message.startswith("`ignore`")
    else:
        assert chosen == [name for name in names if name in chosen] != []


@quick
@given(st.integers(1, 9), st.integers(0, 9))
def test_a_range_of_positions_includes_both_ends(first, more):
    names = [f"c{n}" for n in range(1, 20)]
    assert (
        select(table_of(names), f"{first}..{first + more}", "") == names[first - 1 : first + more]
    )


@pytest.mark.filterwarnings("ignore::lightning_rbm.CollapseWarning")
@settings(quick, max_examples=20)
@given(
    st.lists(
        st.tuples(st.floats(-1e300, 1e300) | st.none(), st.sampled_from(["é", "x y", '"', None])),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(["range", "unskewed", "minmax", "standard"]),
)
def test_any_column_gives_finite_codes_and_a_schema_that_survives_json(
    tmp_path_factory, rows, scaling
):
    frame = pd.DataFrame([(0.5, "é"), *rows], columns=["number", "word"]).assign(always=1.0)
    # Gaussian codes are linear in the scaled values, so they are finite only if those are.
    options = {"model_options": {"hidden_units": "gaussian"}, "data_options": {"scaling": scaling}}
    encoder = RBMTransformer(2, max_epochs=1, random_state=0, **options).fit(frame).encoder_
    assert np.isfinite(encoder.transform(frame)).all()
    encoder.save(folder := tmp_path_factory.mktemp("encoder"))
    json.loads((folder / "encoder.json").read_text(), parse_constant=pytest.fail)  # No NaN.
    assert load(folder).schema == encoder.schema


@quick
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=25), elements=st.integers(-3, 3)),
    st.integers(1, 30),
)
def test_every_row_is_in_exactly_one_group(values, n_groups):
    groups = row_groups(values, n_groups, seed=0)
    sizes = np.bincount(groups)
    assert groups.shape == (len(values),)
    assert len(sizes) <= n_groups
    assert sizes.min() >= min(2, len(values))
    assert len(np.unique(np.column_stack([values, groups]), axis=0)) == len(
        np.unique(values, axis=0)
    )


@pytest.fixture(scope="module", params=[MCAE, ExpPCRBM, DensityRBM])
def fitted(request, fit, shop_file, shop_views):
    rows = pd.read_csv(shop_file)
    rows.loc[::7, ["spend", "visits"]] = None
    encoder = fit(request.param(epochs=1, seed=0), rows, label="label", views=shop_views).encoder
    return encoder, rows, encoder.encode(rows)


@settings(quick, max_examples=12)
@given(st.lists(st.integers(0, 149), min_size=1, max_size=9), st.permutations(range(7)))
def test_a_row_depends_on_neither_its_batch_nor_the_order_of_columns(fitted, chosen, order):
    encoder, rows, expected = fitted
    pd.testing.assert_frame_equal(
        encoder.encode(rows.iloc[chosen, order]), expected.iloc[chosen], atol=1e-5
    )
