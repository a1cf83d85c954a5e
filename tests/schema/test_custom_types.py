import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

from lightning_rbm import DataWarning, Encoder, InputError, RBMTransformer
from lightning_rbm.encoder.onnx_export import to_onnx
from lightning_rbm.extensions import class_path, resolve_class
from lightning_rbm.inference.plain import PlainModel
from lightning_rbm.io.table import as_table
from lightning_rbm.schema import Category, Column, ColumnType, Number
from lightning_rbm.schema.detection import UnusedText
from lightning_rbm.schema.schema import Schema
from tests.schema.helpers import schema_of, visible
from tests.schema.time_of_day import TimeOfDay


class Tags(ColumnType):
    """Learns its features, and does not decode."""

    def fit(self, column):
        self.features = sorted(column.text.str.get_dummies(";"))

    def encode(self, column):
        return column.text.str.get_dummies(";").reindex(columns=self.features, fill_value=0)


class Relative(Number):
    def fit(self, column):
        self.peak = np.float32(column.numbers.max())

    def encode(self, column):
        return super().encode(column) / self.peak


class Colour(Category):
    pass


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    times = [f"{minute // 60:02}:{minute % 60:02}" for minute in rng.integers(0, 1440, 60)]
    return pd.DataFrame(
        {
            "spend": rng.normal(50, 10, 60),
            "opened": [None, *times[1:]],
            "tags": ["a;b", "b", "c;a"] * 20,
            "member": rng.integers(0, 2, 60).astype(float),
        }
    )


def through_json(schema):
    return Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False)))


def test_features_are_scaled_like_the_numbers_they_join(visits):
    schema = schema_of(visits, column_types={"open*": TimeOfDay})
    angle = pd.to_timedelta(visits["opened"] + ":00").dt.total_seconds() * 2 * np.pi / 86_400
    by_hand = visits.drop(columns="opened").assign(sin=np.sin(angle), cos=np.cos(angle))
    np.testing.assert_allclose(
        visible(schema, visits), visible(schema_of(by_hand), by_hand), atol=1e-6
    )
    assert schema.columns == list(visits)
    assert schema.features == ["spend", "opened:sin", "opened:cos", "tags", "member"]
    np.testing.assert_array_equal(visible(schema, visits[:1]), visible(schema, visits)[:1])


def test_a_type_from_one_file_is_chosen_by_path_but_never_imported_on_loading(
    visits, tmp_path, monkeypatch
):
    shutil.copy(Path(__file__).with_name("time_of_day.py"), tmp_path / "my_clock.py")
    monkeypatch.syspath_prepend(tmp_path)
    schema = schema_of(visits, column_types={"opened": "my_clock.TimeOfDay"})
    assert schema.custom_classes == ["my_clock.TimeOfDay"]
    encoder = Encoder(PlainModel(schema, [3], "bernoulli"))
    encoder.save(tmp_path / "model")
    loaded = Encoder.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.transform(visits), encoder.transform(visits))
    filled = loaded.impute(visits)
    pd.testing.assert_frame_equal(filled[1:], visits[1:], check_dtype=False)
    assert filled["opened"].str.fullmatch(r"\d\d:\d\d").all()

    del sys.modules["my_clock"]
    with pytest.raises(InputError, match="'my_clock' is not imported"):
        Encoder.load(tmp_path / "model")
    assert "my_clock" not in sys.modules


def test_learnt_state_is_stored_and_undecoded_features_stand_for_their_column(visits):
    schema = schema_of(visits, column_types={"tags": Tags, "spend": Relative}, ignore="opened")
    restored = through_json(schema)
    assert restored == schema
    rows = restored.decode(restored.encode(as_table(visits))["all"])
    assert list(rows) == ["spend", "tags:a", "tags:b", "tags:c", "member"]
    assert rows["tags:c"].tolist() == [0, 0, 1] * 20
    assert rows["spend"].max() == pytest.approx(1)
    other = schema_of(visits[:9], column_types={"tags": Tags}, ignore="opened")
    assert not schema.is_close_to(other)


def test_sparse_rows_stay_sparse():
    counts = np.random.default_rng(0).poisson(0.5, (50, 4)).astype(float)
    rows = sparse.csr_array(counts)
    schema = schema_of(rows, column_types={"2": Relative})
    assert sparse.issparse(schema.encode(as_table(rows))["all"])
    expected = visible(schema_of(counts, column_types={"2": Relative}), counts)
    np.testing.assert_allclose(visible(schema, rows), expected, atol=1e-6)


def test_built_in_types_can_be_chosen_and_are_stored_as_format_1(visits):
    with pytest.warns(DataWarning, match="free text: 'opened'"):
        schema = schema_of(visits, column_types={"member": Category, "opened": UnusedText})
    assert schema == schema_of(visits, categorical="member", ignore="opened")
    assert schema.custom_classes == []
    stored = schema.to_dict()["views"][0]
    assert list(stored) == ["name", "scaling", "numbers", "categories", "row_length"]


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("features", ("sin",), r"gave the shape \(60, 2\)"),
        ("features", ("x", "x"), "More than one column or feature is called 'opened:x'"),
        ("features", (), "one or more names"),
        ("encode", lambda *_: np.full((60, 2), np.inf), "infinite or huge value .* in row 1"),
        ("encode", lambda *_: [[1, pd.NA]] * 60, "'opened:cos' is missing in every training row"),
        ("fit", lambda self, _: setattr(self, "seen", {1}), "cannot be stored as JSON"),
    ],
)
def test_a_faulty_type_is_refused_at_the_fit(visits, monkeypatch, member, value, message):
    monkeypatch.setattr(TimeOfDay, member, value)
    with pytest.raises(InputError, match=message):
        schema_of(visits, column_types={"opened": TimeOfDay})


@pytest.mark.parametrize(
    ("column_types", "message"),
    [
        ({"opend": TimeOfDay}, "Did you mean 'opened'"),
        ({"opened": "TimeOfDay"}, "not a class path"),
        ({"opened": "no_such_module.TimeOfDay"}, "cannot be imported"),
        ({"opened": "json.TimeOfDay"}, "does not define 'TimeOfDay'"),
        ({"opened": "json.JSONDecoder"}, "not a subclass of ColumnType"),
        ({"opened": TimeOfDay("opened")}, "not a subclass of ColumnType"),
        ({"tags": Colour}, "derives from Category"),
        ([TimeOfDay], "maps column names to classes"),
    ],
)
def test_a_wrong_choice_is_refused(visits, column_types, message):
    with pytest.raises(InputError, match=message):
        schema_of(visits, column_types=column_types)


def test_a_class_inside_a_function_is_refused_at_the_fit(visits):
    class Local(TimeOfDay):
        pass

    assert resolve_class(class_path(TimeOfDay), ColumnType) is TimeOfDay
    with pytest.raises(InputError, match="top level of a module"):
        schema_of(visits, column_types={"opened": Local})


def test_a_fitted_model_samples_and_exports_a_custom_column(visits):
    options = {"column_types": {"opened": TimeOfDay}}
    model = RBMTransformer(max_epochs=1, random_state=0, data_options=options)
    rows = visits.drop(columns="tags")
    encoder = model.fit(rows).encoder_
    samples = encoder.sample(5, seed=0)
    assert list(samples) == list(rows)
    assert samples["opened"].str.fullmatch(r"\d\d:\d\d").all()

    session = onnxruntime.InferenceSession(to_onnx(encoder).SerializeToString())
    names = json.loads(session.get_modelmeta().custom_metadata_map["numbers"])
    assert names == ["spend", "opened:sin", "opened:cos", "member"]
    time = TimeOfDay("opened").encode(Column(as_table(rows), "opened"))
    (codes,) = session.run(None, {"numbers": np.column_stack([rows.spend, time, rows.member])})
    np.testing.assert_allclose(codes, model.transform(rows), atol=1e-5)


class Kilograms(ColumnType):
    def encode(self, column):
        return pd.to_numeric(column.text.str.removesuffix(" kg"), errors="coerce")


def test_a_cell_that_a_type_cannot_read_gets_a_warning():
    rows = pd.DataFrame({"mass": ["1 kg", "3 kg", None, "2 kg"], "x": [1.0, 2.0, 3.0, 5.0]})
    options = {"column_types": {"mass": Kilograms}}
    encoder = RBMTransformer(2, max_epochs=1, data_options=options).fit(rows).encoder_
    with pytest.warns(UserWarning, match=r"NaN for cells of column 'mass'.*'2 lb'"):
        encoder.transform(rows.replace("2 kg", "2 lb"))
