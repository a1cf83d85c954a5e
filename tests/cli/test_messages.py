"""The package names arguments, and only the command line names flags."""

import re
import warnings
from pathlib import Path

import pytest

import lightning_rbm
from lightning_rbm import MCAE  # noqa: F401  (a model's flags are known once it is imported)
from lightning_rbm.cli.messages import for_terminal, printing_messages
from lightning_rbm.errors import notices, rename_arguments


@pytest.mark.parametrize(
    ("command", "message", "shown"),
    [
        ("fit", "Give `skip_lines=2`.", "Give --data.skip_lines 2."),
        ("fit", "Give `header=False`.", "Give --data.header false."),
        (
            "fit",
            "`separator='space'` or `decimal=','`",
            "--data.separator space or --data.decimal ,",
        ),
        ("fit", "`hidden_sizes=(8, 4)`", "--model.hidden_sizes '[8, 4]'"),
        ("fit", "`n_clusters=N`", "--model.n_clusters N"),
        ("fit", "`data.seed`, `model.seed`", "--data.seed, --model.seed"),
        ("fit", "`alias` needs `name`", "--registry.alias needs --registry.name"),
        (
            "fit",
            "The views' `eta` and the rows' `id`",
            "The views' --model.eta and the rows' --data.id",
        ),
        ("fit", "Lightning's `val_loss` is unknown", "Lightning's `val_loss` is unknown"),
        ("fit", "`overfit_batches`", "--trainer.overfit_batches"),
        ("encode", "Set `sheet`, `output`, `path`", "Set --data.sheet, --output, PATH"),
        ("encode", "It has no `categorical`", "It has no `categorical`"),
        ("compare", "`experiment`, `label`", "--experiment, `label`"),
    ],
)
def test_an_argument_becomes_the_commands_own_flag(command, message, shown):
    assert for_terminal(message, command) == shown


@pytest.mark.parametrize("column", ["`label`", "it's `label`", "a 'b' \"c\" `label`", "\\ `label`"])
def test_a_users_text_is_not_rewritten(column):
    shown = for_terminal(f"The table's column {column!r} isn't in `ignore`.", "fit")
    assert shown == f"The table's column {column!r} isn't in --data.ignore."


def test_a_mapping_renames_and_keeps_the_value():
    message = "`seed=3`, `data.seed`, `epochs` and 'a `seed`'"
    renamed = rename_arguments(message, {"seed": "random_state"})
    assert renamed == "`random_state=3`, `data.seed`, `epochs` and 'a `seed`'"


@pytest.mark.filterwarnings("default:Lower `learning_rate`")
def test_notices_and_warnings_name_flags(capsys):
    with printing_messages("fit"):
        for _ in range(2):
            notices.info("Name %r in `label`.", "`id`")
        warnings.warn("Lower `learning_rate`.", stacklevel=1)
    assert capsys.readouterr().err.splitlines() == [
        "Note: Name '`id`' in --data.label.",
        "Warning: Lower --model.learning_rate.",
    ]


def test_no_flag_is_named_outside_the_command_line():
    package = Path(lightning_rbm.__file__).parent
    naming = [
        f"{file.relative_to(package)}: {flag}"
        for file in package.rglob("*.py")
        if package / "cli" not in file.parents
        for flag in re.findall(r"(?<![\w-])--[a-z][\w.]*", file.read_text(encoding="utf-8"))
    ]
    assert naming == []
