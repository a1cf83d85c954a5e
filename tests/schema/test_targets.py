import numpy as np
import pytest

from lightning_rbm import InputError
from lightning_rbm.schema.targets import UNLABELLED, Classes


@pytest.mark.parametrize(
    ("labels", "classes", "codes"),
    [
        (["10", "-1", "", "2"], (-1, 2, 10), [2, 0, UNLABELLED, 1]),
        ([1.0, np.nan, 2.0], (1, 2), [0, UNLABELLED, 1]),
        ([1.0, 0.5], (0.5, 1.0), [1, 0]),
        (["007", "10"], ("007", "10"), [0, 1]),
        ([True, False], (False, True), [1, 0]),
        (["yes", "Yes", " Yes", "No."], ("No.", "Yes"), [1, 1, 1, 0]),
        (["0.5", "1.5"], (0.5, 1.5), [0, 1]),
        (["None", "Mild ", "Mild", "mild"], ("Mild", "None"), [1, 0, 0, 0]),
        ([None, "?"], (), [UNLABELLED, UNLABELLED]),
    ],
)
def test_classes_are_sorted_and_keep_their_type(labels, classes, codes, warned):
    target = Classes.fit(labels)
    assert ("spelled alike" in warned()) == ("yes" in labels or "mild" in labels)
    assert repr(target.classes) == repr(classes)
    assert target.encode(labels).tolist() == codes
    assert target.decode(codes).tolist() == [None if c == UNLABELLED else classes[c] for c in codes]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "int8"])
@pytest.mark.parametrize(
    "labels", [[10, -1, 2, 10], [1, np.nan, 2], [0.1, np.nan, -7.3, 1e-3], [np.nan, np.nan]]
)
def test_numbers_give_the_classes_that_their_text_does(labels, dtype):
    """A checkpoint recognises its table by them."""
    labels = (np.nan_to_num(labels) if "int" in dtype else np.array(labels)).astype(dtype)
    target, codes = Classes.of_numbers(labels)
    assert repr(target) == repr(Classes.fit(labels))
    assert codes.tobytes() == target.encode(labels).tobytes()


def test_a_trained_models_classes_keep_their_codes():
    target = Classes((3, 1, 2))
    assert target.encode(["1.0", "3"]).tolist() == [1, 0]
    assert target.decode([1, 0]).dtype.kind == "i"
    with pytest.raises(InputError, match="knows the classes 3, 1, 2, but not 7"):
        target.encode([1, 7])
