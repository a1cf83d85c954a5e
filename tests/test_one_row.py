"""A row gets the same answer alone as in its table, in every format and dialect."""

import io

import arff
import numpy as np
import pandas as pd
import pyreadstat
import pytest

from lightning_rbm import ExpPCRBM
from lightning_rbm.io.matrices import dense
from lightning_rbm.io.reader import TableReader
from lightning_rbm.io.table import as_table
from tests.schema.helpers import schema_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:In column 'region', NA counts as a value:lightning_rbm.DataWarning"
)

N_ROWS = 60
COLUMNS = {"dates": "joined", "text": "note", "categorical": "section", "id": "account"}


def make_rows(seed):
    """Nearly every cell, taken alone, could be read in another way."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "account": [str(10**17 + n) for n in range(N_ROWS)],
            "income": rng.integers(900, 9000, N_ROWS),
            "rate": rng.choice([2, 3, 1.125, 4.375, 0.5], N_ROWS),
            "price": rng.choice([1200, 3400, 12.5, -1000], N_ROWS),
            "joined": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(rng.integers(0, 500, N_ROWS), "D"),
            "section": rng.choice(["1.1", "1.10", "007", "1,2"], N_ROWS),
            "city": rng.choice(["Kraków", "Zürich; Nord", 'the "Bay", west', "12"], N_ROWS),
            "region": rng.choice(["NA", "EMEA", "APAC"], N_ROWS),
            "smoker": rng.choice([1, np.nan], N_ROWS),
            "note": rng.choice(["late, again", "good price", "1,5", "two\nlines"], N_ROWS),
        }
    )
    for name in ("rate", "price", "joined", "city", "note"):
        rows[name] = rows[name].mask(rng.random(N_ROWS) < 0.1)
    return rows.assign(label=np.where(rows.income > 5000, "high", "low"))


def typed(rows, decimal, price, date):
    """The cells as a spreadsheet shows them."""

    def number(value):
        return f"{value:,g}".translate(str.maketrans(",.", ".," if decimal == "," else ",."))

    return rows.assign(
        income=rows.income.map(number),
        rate=rows.rate.map(number, na_action="ignore"),
        price=rows.price.map(lambda value: price.format(number(value)), na_action="ignore"),
        joined=rows.joined.dt.strftime(date),
        smoker=rows.smoker.map({1: "TRUE"}),
    )


def german(rows):
    return typed(rows, ",", "{} €", "%d.%m.%Y")


def american(rows):
    return typed(rows, ".", "${}", "%m/%d/%Y")


def write_r(rows, path):
    def cell(value):
        quoted = '"' + str(value).replace('"', '""') + '"'
        # With NA for a gap, a category of that name would be ambiguous, and a warning.
        return '""' if pd.isna(value) else str(value) if isinstance(value, int | float) else quoted

    lines = [list(rows), *([str(n), *row] for n, row in enumerate(rows.to_numpy(object)))]
    path.write_text("".join(" ".join(map(cell, line)) + "\n" for line in lines), encoding="utf-8")


def write_arff(rows, path):
    rows = rows.assign(joined=rows.joined.dt.strftime("%Y-%m-%d"))
    attributes = [(n, "NUMERIC" if rows[n].dtype.kind in "if" else "STRING") for n in rows]
    data = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    content = {"relation": "rows", "attributes": attributes, "data": data}
    path.write_text(arff.dumps(content), encoding="utf-8")


def csv(convert=pd.DataFrame, **options):
    return lambda rows, path: convert(rows).to_csv(path, index=False, **options)


DIALECTS = {
    "plain.csv": csv(),
    "tabs.tsv": csv(sep="\t"),
    "pipes.txt": csv(sep="|", lineterminator="\r\n"),
    "decimal-commas.csv": csv(sep=";", decimal=",", encoding="utf-8-sig"),
    "german.csv": csv(german, sep=";"),
    "german-tabs.txt": csv(german, sep="\t", encoding="utf-16"),
    "german-quoted.csv": csv(german),
    "american.csv": csv(american),
    "british.csv": csv(lambda rows: typed(rows, ".", "£{}", "%d/%m/%y"), sep=";"),
    "r.txt": write_r,
    "rows.xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "rows.feather": lambda rows, path: rows.reset_index(drop=True).to_feather(path),
    "rows.jsonl": lambda rows, path: rows.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "rows.arff": write_arff,
    "rows.dta": lambda rows, path: pyreadstat.write_dta(rows.reset_index(drop=True), path),
    "rows.sav": lambda rows, path: pyreadstat.write_sav(rows.reset_index(drop=True), path),
}


def options_for(name):
    # Between commas, 7.790 is taken to have a decimal point, so that fit asks for the mark.
    decimal = "," if name == "german-quoted.csv" else None
    ignore = "Unnamed: 0" if name == "r.txt" else None
    return dict(COLUMNS, label="label", decimal=decimal, ignore=ignore)


@pytest.fixture(scope="module")
def clean():
    return schema_of(make_rows(0), **options_for("a frame"))


@pytest.mark.parametrize("name", DIALECTS)
def test_a_row_alone_gets_the_features_that_it_gets_in_its_table(name, clean, tmp_path):
    DIALECTS[name](make_rows(0), path := tmp_path / name)
    schema = schema_of(path, **options_for(name))
    assert schema.features == clean.features

    def check(rows, expected):
        DIALECTS[name](rows, path)
        (chunk,) = schema.reading(TableReader(path)).chunks()
        assert chunk.table.as_given("account").tolist() == rows.account.tolist()
        np.testing.assert_allclose(features(schema, chunk.table), expected, atol=1e-6)

    rows = make_rows(1)
    expected = features(clean, as_table(rows))
    check(rows, expected)
    for row in rows_with_every_value(rows.drop(columns=["account", "income", "joined"])):
        check(rows[row : row + 1], expected[row : row + 1])


def rows_with_every_value(rows):
    """The positions of a few rows that, between them, have each column's values and gaps."""
    has = pd.get_dummies(rows, columns=list(rows), dummy_na=True).to_numpy()
    while has.any():
        yield (row := has.sum(1).argmax())
        has = has & ~has[row]


def features(schema, table):
    return np.hstack([dense(view) for view in schema.encode(table).values()])


def test_a_saved_model_gives_a_row_alone_the_answer_that_it_gets_in_its_table(fit, lightning):
    def encoded(rows):
        DIALECTS["german.csv"](rows, "new.csv")
        printed = io.StringIO(lightning("encode", "model", "new.csv"))
        return pd.read_csv(printed, dtype={"account": str})

    rows, options = make_rows(1), options_for("german.csv")
    DIALECTS["german.csv"](make_rows(0), "train.csv")
    fit(ExpPCRBM(epochs=1, seed=0), "train.csv", **options).encoder.save("model")
    expected = fit(ExpPCRBM(epochs=1, seed=0), make_rows(0), **options).encoder.encode(rows)
    pd.testing.assert_frame_equal(whole := encoded(rows), expected, check_dtype=False, atol=1e-3)
    for row in range(4):
        alone = encoded(rows[row : row + 1]).set_axis([row])
        pd.testing.assert_frame_equal(alone, whole[row : row + 1], check_dtype=False, atol=1e-5)
