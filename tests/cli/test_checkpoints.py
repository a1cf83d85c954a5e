"""Commands that start from a checkpoint: which of the fit's options they take, and from where."""

import io
import re
from pathlib import Path

import pandas as pd
import pytest
import torch

QUICK = ("--model.epochs=1", "--model.steps_per_epoch=20", "--run.pictures=false")


@pytest.fixture
def fit_file(lightning):
    def fit_file(*options):
        output = lightning("fit", "-c", "classify", *QUICK, "--registry.name=m", *options)
        return Path(re.search("^Checkpoint +(.*)", output, re.MULTILINE)[1]).absolute()

    return fit_file


@pytest.fixture
def three_files(store, shop):
    """The options of a fit whose rows, second view and labels each have a file."""
    shop[["spend", "visits"]].to_csv("money.csv", index=False)
    shop[["age", "region"]].to_csv("person.csv", index=False)
    shop[["label"]].to_csv("labels.csv", index=False)
    views = "--data.views={money: spend..visits, person: {file: person.csv}}"
    return "--data.path=money.csv", views, "--data.label={file: labels.csv}"


def test_the_fits_skipped_lines_are_skipped_in_its_own_file_alone(fit_file, lightning, shop):
    header, rows = shop.to_csv(index=False).split("\n", 1)
    Path("units.csv").write_text(f"{header}\nid,EUR,a week,years,flag,,code,\n{rows}")
    shop[:20].to_csv("new.csv", index=False)
    predict = (
        "predict",
        "--ckpt_path",
        fit_file("--data.path=units.csv", "--data.label=label", "--data.skip_lines=2"),
    )
    for options, count in (
        ([], len(shop)),
        (["--data.path=./units.csv"], len(shop)),
        (["--data.path=new.csv"], 20),
        (["--data.path=new.csv", "--data.skip_lines=[2,3]"], 18),
    ):
        assert len(pd.read_csv(io.StringIO(lightning(*predict, *options)))) == count


def test_other_rows_never_meet_the_fits_view_or_label_files(
    fit_file, three_files, lightning, refused, shop
):
    checkpoint = "--ckpt_path", fit_file(*three_files)
    shop = shop[::-1]
    shop[["spend", "visits"]].to_csv("new_money.csv", index=False)
    shop[["age", "region"]].to_csv("new_person.csv", index=False)
    shop[["label"]].to_csv("new_labels.csv", index=False)
    path, views = "--data.path=new_money.csv", "--data.views={person: {file: new_person.csv}}"

    assert "person/age" in refused("predict", *checkpoint, path)
    assert "spend" in refused("predict", *checkpoint, views)
    assert lightning("predict", *checkpoint, path, views) == lightning(
        "encode", "models:/m/1", "new_money.csv", views
    )
    assert "--data.label" in refused("test", *checkpoint, path, views)
    labels = "--data.label={file: new_labels.csv}"
    assert "accuracy 1.0000" in lightning("test", *checkpoint, path, views, labels)


def test_the_fits_files_are_found_from_another_folder(
    fit_file, three_files, lightning, store, monkeypatch
):
    checkpoint = "--ckpt_path", fit_file(*three_files, "--model.epochs=2", "--trainer.max_epochs=1")
    scores = lightning("test", *checkpoint)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("labels.csv").write_text("label\n" + "loyal\n" * 150)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    assert lightning("test", *checkpoint) == scores
    assert "models:/m/2" in lightning("fit", *checkpoint)


def test_last_is_looked_for_under_the_root_that_is_given(fit_file, lightning, refused, shop_file):
    fit_file("--data.path=sklearn:iris", "--data.label=target", "--trainer.default_root_dir=out")
    fit_file("--data.path", shop_file, "--data.label=label")
    Path("root.yaml").write_text("trainer: {default_root_dir: out}")
    predict = "predict", "--ckpt_path", "last"
    assert "probability_loyal" in lightning(*predict)
    for root in ("--trainer.default_root_dir=out", "--config=root.yaml"):
        assert "probability_loyal" not in lightning(*predict, root)
    assert "in none/checkpoints" in refused(*predict, "--trainer.default_root_dir=none")


def test_predict_passes_through_the_id_that_it_is_given(fit_file, lightning, refused, shop_file):
    predict = "predict", "--ckpt_path", fit_file("--data.path", shop_file, "--data.label=label")
    assert lightning(*predict, "--data.id=region").splitlines()[1].startswith("North,")
    assert "'regio'" in refused(*predict, "--data.id=regio")


def test_added_callbacks_leave_every_checkpoint_readable(fit_file, lightning, shop_file):
    callbacks = [f"--trainer.callbacks+={name}" for name in ("ModelCheckpoint", "Timer")]
    last = fit_file("--data.path", shop_file, "--data.label=label", *callbacks)
    paths = list(last.parent.iterdir())
    assert len(paths) == 2
    for path in paths:
        assert "accuracy" in lightning("test", "--ckpt_path", path)


def test_a_checkpoint_that_holds_objects_is_not_called_damaged(refused):
    torch.save({"callbacks": {"mine": Path("folder")}}, "odd.ckpt")
    assert "objects that could run code" in refused("test", "--ckpt_path", "odd.ckpt")


def test_another_sheet_is_another_table(fit_file, lightning, shop):
    with pd.ExcelWriter("book.xlsx") as book:
        shop.to_excel(book, sheet_name="train", index=False)
        shop[:20].to_excel(book, sheet_name="new", index=False)
    options = "--data.label=label", "--data.sheet=train", "--data.skip_lines=[2,3]"
    predict = "predict", "--ckpt_path", fit_file("--data.path=book.xlsx", *options)
    assert len(lightning(*predict).splitlines()) == 1 + len(shop) - 2
    assert len(lightning(*predict, "--data.sheet=new").splitlines()) == 1 + 20


def test_no_output_takes_the_place_of_an_input(fit_file, three_files, refused, monkeypatch):
    checkpoint = fit_file(*three_files)
    files = [checkpoint, *map(Path, ("money.csv", "person.csv", "labels.csv"))]
    before = [file.read_bytes() for file in files]
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for file in files:
        assert "overwrite" in refused("predict", "--ckpt_path", checkpoint, "-o", file)
    for file in files[1:3]:
        assert "overwrite" in refused(
            "encode", "models:/m/1", "~/money.csv", three_files[1], "-o", file
        )
    assert [file.read_bytes() for file in files] == before
    unread = "--data.path=missing.csv", "--output=nowhere/codes.csv"
    assert "no folder nowhere" in refused("predict", "--ckpt_path", checkpoint, *unread)
