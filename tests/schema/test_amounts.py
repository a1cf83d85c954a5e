import numpy as np
import pandas as pd
import pytest

from lightning_rbm import InputError
from lightning_rbm.io.notation import TypedAmount
from lightning_rbm.io.table import as_table
from tests.schema.helpers import schema_of


def numbers(schema, cells):
    return schema.encode(as_table(pd.DataFrame({"x": cells})))["all"][:, 0].tolist()


def read(cells, **options):
    return numbers(schema_of(pd.DataFrame({"x": cells}), **options), cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$3,264.00", "-$5", "$-6", "($1,200)", "$(7.5)", "$ -"], [3264, -5, -6, -1200, -7.5, 0]),
        (["1.234,56 €", "€ 2.000", "3,5€", "12,- €", "4,00- €"], [1234.56, 2000, 3.5, 12, -4]),
        (["1\N{NARROW NO-BREAK SPACE}234,5 €", "\N{MINUS SIGN}2 €"], [1234.5, -2]),
        (["CHF 1'234.50", "CHF 2\N{RIGHT SINGLE QUOTATION MARK}000.-"], [1234.5, 2000]),
        (["₹1,23,456.50", "₹12"], [123456.5, 12]),
        (["R$ 1.200,00", "R$ 3"], [1200, 3]),
        (["1 200,50 zł", "7 zł"], [1200.5, 7]),
        (["1.200,50 kr.", "7 kr"], [1200.5, 7]),
        (["\N{FULLWIDTH YEN SIGN}1,200", "¥30"], [1200, 30]),
        (["14.43%", "9 %", ".5%", "-2%", "4.125%"], [14.43, 9, 0.5, -2, 4.125]),
        (["14,4 %", "4,125 %"], [14.4, 4.125]),
        (["(300)", "12.5", "(1,200.5)"], [-300, 12.5, -1200.5]),
        (["$1,200", "$3,400"], [1200, 3400]),
        (["1,5 €", 1.234], [1.5, 1.234]),
    ],
)
def test_amounts_are_read_without_being_asked(cells, expected, warned):
    assert read(cells) == expected
    assert not warned()


@pytest.mark.parametrize("cell", ["$", "-", "5-3", "--5", "(5", "1.2.3", "5 kg", "A5", "$1,2,3"])
def test_what_is_no_amount(cell):
    assert TypedAmount.parse(cell) is None


def test_amounts_give_the_schema_of_the_plain_numbers():
    plain = pd.DataFrame({"a": [1.5, 2.5, 9], "price": [1200.0, None, 30], "z": [0.5, 0.1, 0.2]})
    typed = plain.assign(price=["$1,200.00", "n/a", "$30.00"])
    assert schema_of(typed).views[0].numbers == schema_of(plain).views[0].numbers


def test_a_lone_amount_keeps_the_columns_decimal_mark(warned):
    schema = schema_of(pd.DataFrame({"x": ["1.200,50 €", "3,00 €", "7,00 €"]}))
    assert [numbers(schema, [c]) for c in ("4.500 €", "4,500 €", "4.500", 4.5)] == [
        [4500],
        [4.5],
    ] * 2
    assert not warned()
    assert numbers(schema, ["4.500 €", "2.50 €"]) == [4.5, 2.5]
    assert "decimal mark of column 'x' is not clear" in warned()


def test_a_guess_and_a_change_of_unit_warn(warned):
    assert read(["1.200 €", "3.400 €"]) == [1200, 3400]
    assert "'1.200 €' is read as 1200" in warned()
    assert read(["1.200 €", "3.400 €"], decimal=".") == [1.2, 3.4]
    assert not warned()
    read(["$5", "€6"])
    assert "mixes the units '$', '€'" in warned()
    assert numbers(schema_of(pd.DataFrame({"x": ["$5", "$6"]})), ["£7"]) == [7]
    assert "has amounts in '£', but the model was trained on '$'" in warned()
    numbers(schema_of(pd.DataFrame({"x": ["5%", "60%"]})), [0.05])
    assert "seems to hold fractions" in warned()


def test_plain_numbers_may_later_come_as_amounts_but_not_as_words(warned):
    schema = schema_of(pd.DataFrame({"x": [1.5, 2000, 3]}))
    assert numbers(schema, ["$1,200.50", "None"]) == pytest.approx([1200.5, np.nan], nan_ok=True)
    assert "trained on plain numbers" in warned()
    for word in ("yes", "lots"):
        with pytest.raises(InputError, match=f"should hold numbers, but row 2 has '{word}'"):
            numbers(schema, ["1", word])
