import numpy as np
import pandas as pd
import pytest

from lightning_rbm import DataWarning, InputError
from lightning_rbm.io.table import as_table
from lightning_rbm.schema import text
from tests.schema.helpers import schema_of

ROWS = pd.DataFrame(
    {
        "n": [1.5, 2, 3, 4, 5],
        "note": ["late delivery", "Late delivery again", "good price", "a good price", None],
    }
)


def terms(schema, cell):
    (view,) = (view for view in schema.views if view.columns == ["note"])
    counts = schema.encode(as_table(ROWS[:1].assign(note=cell)))[view.name].toarray()[0]
    return {
        name.removeprefix("note:"): n for name, n in zip(view.features, counts, strict=True) if n
    }


def test_text_is_a_view_of_the_terms_that_rows_share():
    schema = schema_of(ROWS, text="note")
    assert [(view.name, view.scaling) for view in schema.views] == [
        ("all", "unskewed"),
        ("note", "tfidf"),
    ]
    found = terms(schema, "LATE delivery, late again")
    assert (found["late"], found["late delivery"]) == pytest.approx(np.log([3, 2]), rel=1e-15)
    assert not {"again", "good"} & set(found)
    assert {"[deli]", "[ery ]"} <= set(terms(schema, "delivvery"))
    assert terms(schema, "xyz") == {}
    assert np.isnan(list(terms(schema, None).values())).all()


@pytest.mark.parametrize(
    ("views", "names"),
    [
        ({"a": "n"}, ["a", "note"]),
        ({"a": "*"}, ["a", "note"]),
        ({"a": "n", "words": "note"}, ["a", "words"]),
    ],
)
def test_text_has_a_view_to_itself(views, names, warned):
    assert [view.name for view in schema_of(ROWS, text="note", views=views).views] == names
    assert not warned()


def test_text_without_spaces_and_a_table_of_text_alone(monkeypatch):
    rows = pd.DataFrame(
        {"id": list("abcde"), "note": ["配達が遅い", "配達は早い", "高い", "安い", "普通"]}
    )
    with pytest.warns(DataWarning, match="free text: 'id'"):
        assert "note:[配達]" in schema_of(rows, text="note").features
    monkeypatch.setattr(text, "MAX_TERMS", 2)
    assert len(schema_of(ROWS[["note"]], text="note").features) == 4
    with pytest.raises(InputError, match="Too few cells of column 'note' share"):
        schema_of(pd.DataFrame({"note": ["abc", "xyz"]}), text="note")
