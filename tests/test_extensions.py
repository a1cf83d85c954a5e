from collections import OrderedDict

import pytest

from lightning_rbm import InputError
from lightning_rbm.extensions import import_class


@pytest.mark.parametrize(
    "path", ["collections.OrderedDict", "collections:OrderedDict", "OrderedDict"]
)
def test_a_class_is_imported_by_its_path_or_from_its_home(path):
    assert import_class(path, list, dict, home="collections") is OrderedDict


def test_a_home_is_not_put_before_a_path():
    assert import_class("json:JSONDecoder", home="collections").__name__ == "JSONDecoder"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("Mine", "not a class path"),
        ("no_such_module.Mine", "cannot be imported"),
        ("json.Mine", "does not define 'Mine'"),
        ("json.loads", "not a subclass of list or dict"),
        ("my_package.broken.Mine", "No module named 'not_installed'"),
    ],
)
def test_a_wrong_path_is_explained(path, message, tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package" / "broken.py").write_text("import not_installed")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=message):
        import_class(path, list, dict)
