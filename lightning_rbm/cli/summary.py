"""The few lines that a command prints before and after its work."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.source import file_of
from lightning_rbm.schema.schema import View
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.run import Run


def describe_data(data: RBMDataModule) -> str:
    source, split = data.source, data.split
    text = f"{source.name}: {len(source.table):,} rows"
    if len(split.val) or len(split.test):
        text += (
            f" ({len(split.train):,} train, {len(split.val):,} validate, {len(split.test):,} test)"
        )
    if source.labels:
        text += f", {len(source.labels.classes):,} classes in the label"
    views = [
        _line("View", _describe_view(view, data.rows.gaps(view.name))) for view in data.schema.views
    ]
    return "\n".join([_line("Data", text), *views])


def describe_scores(scores: Mapping[str, float]) -> str:
    groups = {
        "Scores": "",
        "Validation": "val_",
        "One cluster": "one_cluster_",
        "Inner folds": "cv_",
    }
    lines: dict[str, list[str]] = {title: [] for title in groups}
    for name, value in scores.items():
        title = max((t for t in groups if name.startswith(groups[t])), key=lambda t: groups[t])
        shown = f"{value:.0f}" if name == "clusters" else f"{value:.4f}"
        lines[title].append(f"{name.removeprefix(groups[title])} {shown}")
    return "\n".join(_line(title, "  ".join(items)) for title, items in lines.items() if items)


def describe_result(run: Run, uri: str, checkpoint: Path | None, data: RBMDataModule) -> str:
    rows = [] if data.path is None else [str(data.path)]
    if files := {v: o for v, o in data.columns.views.items() if file_of(o)}:
        rows += ["--data.views", json.dumps(files)]
    encode = ["lightning", "encode", uri, *rows, *data.layout.flags(), "--output", "codes.csv"]
    lines = [
        _line("Run", f"{run.name} ({run.id}) in {without_passwords(run.store.uri)}"),
        _line("Model", uri),
        *([_line("Checkpoint", str(checkpoint))] if checkpoint else []),
        _line("Next", shlex.join(encode)),
        _line("", "lightning ui"),
    ]
    return "\n".join(lines)


def _describe_view(view: View, gaps: int) -> str:
    units = Counter(column.unit for column in view.numbers)
    units["categorical"] = len(view.categories)
    kinds = ", ".join(f"{count:,} {unit}" for unit, count in units.items() if count)
    columns = f"{len(view.columns):,} columns ({kinds})"
    return f"{view.name}: {columns}, scaling {view.scaling}, {gaps:,} gaps"


def _line(title: str, text: str) -> str:
    return f"{title:13}{text}"
