"""Commands that start from a checkpoint: which of the fit's options they take, and from where."""

import io
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

QUICK = "-c", "pcrbm-paper", "--model.epochs=1", "--run.pictures=false", "--registry.name=m"
VIEWS = "--data.views={money: spend..visits, person: {file: person.csv}}"
# The rows, the second view and the labels each have a file.
THREE_FILES = *QUICK, "--data.path=money.csv", VIEWS, "--data.label={file: labels.csv}"


def checkpoint_in(output):
    return Path(re.search("^Checkpoint +(.*)", output, re.MULTILINE)[1]).absolute()


@pytest.fixture
def fit_file(lightning):
    return lambda *options: checkpoint_in(lightning("fit", *QUICK, *options))


@pytest.fixture
def three_files(fitted):
    """The checkpoint of such a fit, which has an epoch left."""
    return checkpoint_in(fitted(*THREE_FILES, "--model.epochs=3", "--trainer.max_epochs=2"))


def test_the_fits_skipped_lines_are_skipped_in_its_own_file_alone(fit_file, lightning, shop):
    header, rows = shop.to_csv(index=False).split("\n", 1)
    Path("units.csv").write_text(f"{header}\nEUR,a week,years,flag,,code,\n{rows}")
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


def test_other_rows_never_meet_the_fits_view_or_label_files(three_files, lightning, refused, shop):
    checkpoint = "--ckpt_path", three_files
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


def test_the_fits_files_are_found_from_another_folder(three_files, lightning, store, monkeypatch):
    checkpoint = "--ckpt_path", three_files
    scores = lightning("test", *checkpoint)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("labels.csv").write_text("label\n" + "loyal\n" * 150)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    assert lightning("test", *checkpoint) == scores
    assert "models:/m/2" in lightning("fit", *checkpoint)


def test_a_copied_project_reads_its_own_files(lightning, refused, shop, tmp_path, monkeypatch):
    def predicted_rows(project):
        (checkpoint,) = project.glob("out/checkpoints/*/last.ckpt")
        return len(lightning("predict", "--ckpt_path", checkpoint).splitlines()) - 1

    (original := tmp_path / "original").mkdir()
    shutil.copy("mlflow.db", original)
    monkeypatch.chdir(original)
    shop[["spend", "visits", "label"]].to_csv("money.csv", index=False)
    shop[["age", "region"]].to_csv("person.csv", index=False)
    data = f"--data.path={original}/money.csv", VIEWS, "--data.label=label"
    lightning("fit", *QUICK, *data, "--trainer.default_root_dir=out")
    copy = shutil.copytree(original, tmp_path / "copy")
    for name in ("money.csv", "person.csv"):
        pd.read_csv(name)[:20].to_csv(copy / name, index=False)
        pd.read_csv(name)[:5].to_csv(original / "out" / name, index=False)  # Not the fit's.

    for folder in (original, copy):
        monkeypatch.chdir(folder)
        assert (predicted_rows(original), predicted_rows(copy)) == (len(shop), 20)
    resume = "fit", "--ckpt_path=last", "--trainer.default_root_dir=out"
    assert f"{copy}/money.csv" in refused(*resume)
    shutil.rmtree(original / "out")
    assert predicted_rows(copy) == 20
    shutil.rmtree(copy / "mlartifacts")  # As with a store on a server.
    shutil.rmtree(original)
    monkeypatch.chdir(tmp_path)
    assert predicted_rows(copy) == 20


def test_last_is_looked_for_under_the_root_that_is_given(classifier, fit_file, lightning, refused):
    callbacks = [f"--trainer.callbacks+={name}" for name in ("ModelCheckpoint", "Timer")]
    iris = "--data.path=sklearn:iris", "--data.label=target"
    last = fit_file(*iris, "--trainer.default_root_dir=out", *callbacks)
    Path("root.yaml").write_text("trainer: {default_root_dir: out}")
    predict = "predict", "--ckpt_path", "last"
    assert "probability_loyal" in lightning(*predict)
    for root in ("--trainer.default_root_dir=out", "--config=root.yaml"):
        assert "probability_loyal" not in lightning(*predict, root)
    assert "in none/checkpoints" in refused(*predict, "--trainer.default_root_dir=none")

    # The added callbacks leave every checkpoint readable.
    paths = list(last.parent.iterdir())
    assert len(paths) == 2
    for path in paths:
        assert "accuracy" in lightning("test", "--ckpt_path", path)


def test_predict_passes_through_the_id_that_it_is_given(classifier, lightning, refused):
    predict = "predict", "--ckpt_path=last"
    assert lightning(*predict, "--data.id=region").splitlines()[1].startswith("North,")
    assert "'regio'" in refused(*predict, "--data.id=regio")


def test_an_altered_checkpoint_is_refused(classifier, refused):
    path = checkpoint_in(classifier)
    path.write_bytes(path.read_bytes().replace(b"spend", b"spent"))
    assert f"{path} is cut short, altered" in refused("predict", "--ckpt_path", path)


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


def test_no_output_takes_the_place_of_an_input(three_files, refused, monkeypatch):
    checkpoint = three_files
    files = [checkpoint, *map(Path, ("money.csv", "person.csv", "labels.csv"))]
    before = [file.read_bytes() for file in files]
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for file in files:
        assert "overwrite" in refused("predict", "--ckpt_path", checkpoint, "-o", file)
    for file in files[1:3]:
        assert "overwrite" in refused("encode", "models:/m/1", "~/money.csv", VIEWS, "-o", file)
    assert [file.read_bytes() for file in files] == before
    unread = "--data.path=missing.csv", "--output=nowhere/codes.csv"
    assert "no folder nowhere" in refused("predict", "--ckpt_path", checkpoint, *unread)
