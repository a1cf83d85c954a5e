import numpy as np
import pytest

from lightning_rbm import InputError
from lightning_rbm.io.selectors import select
from lightning_rbm.io.table import Table

NAMES = ("url a", "origurl a", "label", "size [cm]", "1..2", "a*", "ab", "7")
TABLE = Table(NAMES, np.empty((0, len(NAMES))))


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("url*", ["url a"]),
        ("URL A", ["url a"]),
        ("size [cm]", ["size [cm]"]),
        ("a*", ["a*"]),
        ("1..2", ["1..2"]),
        ("2..4", ["origurl a", "size [cm]"]),
        ("a*..7", ["a*", "ab", "7"]),
        (7, ["7"]),
        (1, ["url a"]),
        (["ab", "* a", 1], ["url a", "origurl a", "ab"]),
        ("ab, url a", ["url a", "ab"]),
    ],
)
def test_selectors(selector, expected):
    assert select(TABLE, selector, "`ignore`", barred=["label"]) == expected


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("zz*", "matches no column"),
        ("sise [cm", "matches no column"),
        ("url b", "Did you mean 'url a'"),
        ("0..3", "outside"),
        ("2..9", "outside"),
        ("ab..url a", "backwards"),
        ("label", "is the label"),
    ],
)
def test_a_wrong_selector_is_named(selector, message):
    with pytest.raises(InputError, match=f"`ignore`.*{message}"):
        select(TABLE, selector, "`ignore`", barred=["label"])
