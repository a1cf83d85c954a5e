"""The few lines that a command prints before and after its work."""

import json
import textwrap
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.cli.messages import READ_OPTIONS, command_line, for_terminal
from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder.card import MARGIN, SPREAD, ModelCard
from lightning_rbm.encoder.drift import LEAST_SCORE
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.verdict import describe_threshold
from lightning_rbm.errors import listing
from lightning_rbm.io.reader import file_of
from lightning_rbm.schema.formatting import as_percent
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.targets import Numbers
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.top_coded import TopCoded
from lightning_rbm.schema.view import View
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.run import Run

_READ_AS: dict[type, str] = {Ordered: "ordered", TopCoded: "top-coded", Ticks: "several ticks"}
_TEXT_WIDTH, _SHOWN_RULES = 87, 20
_KINDS = ("numeric", "two-valued", *_READ_AS.values())


def describe_data(data: PreparedData) -> str:
    """The number of rows in each split, and the columns of each view."""
    source, split = data.source, data.split
    text = f"{source.name}: {source.n_rows:,} rows"
    if len(split.val) or len(split.test):
        text += (
            f" ({len(split.train):,} train, {len(split.val):,} validate, {len(split.test):,} test)"
        )
    if isinstance(data.target, Numbers):
        labels = data.rows.labels.numpy()
        text += f", a label from {np.nanmin(labels):,.6g} to {np.nanmax(labels):,.6g}"
    elif data.target:
        text += f", {len(data.target.classes):,} classes in the label"
    views = [
        _line("View", _describe_view(view, data.rows.missing[view.name].count))
        for view in data.schema.views
    ]
    return "\n".join([_line("Data", text), *starmap(_line, data.split_notes.items()), *views])


def describe_scores(scores: Mapping[str, float]) -> str:
    """One line for each group of scores, which a name's prefix decides."""
    groups = {
        "Scores": "",
        "Validation": "val_",
        "One cluster": "one_cluster_",
        "Inner folds": "cv_",
    }
    lines: dict[str, list[str]] = {title: [] for title in ("Scores", "Folds' s.d.", *groups)}
    for name, value in scores.items():
        # The first is logged for early stopping, and the second is shown with its score.
        if name.endswith(("reconstruction_error", MARGIN)):
            continue
        if name.endswith(SPREAD):
            lines["Folds' s.d."].append(f"{name.removesuffix(SPREAD)} {value:.4f}")
            continue
        title = max((t for t in groups if name.startswith(groups[t])), key=lambda t: groups[t])
        shown = f"{value:.0f}" if name == "clusters" else f"{value:.4f}"
        shown += f" ± {scores[name + MARGIN]:.4f}" if name + MARGIN in scores else ""
        lines[title].append(f"{name.removeprefix(groups[title])} {shown}")
    return "\n".join(_line(title, "  ".join(items)) for title, items in lines.items() if items)


def describe_method(card: ModelCard) -> str:
    """Which way of clustering won, and whether examples guided it."""
    guided = f"; guided by {card.n_examples:,} examples" if card.n_examples else ""
    return _line("Method", f"{card.candidate}{guided}")


def describe_counts(scores: Mapping[int, float]) -> str:
    """The chosen number of clusters and the runners-up, with their scores."""
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:4]
    return _line("Best counts", "  ".join(f"{count} ({scores[count]:.3f})" for count in best))


def describe_stability(clusters: np.ndarray, stability: np.ndarray) -> str:
    """Each cluster's stability under resampling. A long list shows the ten least stable."""
    shown = np.sort(np.argsort(stability, kind="stable")[:10])
    text = "  ".join(f"{clusters[position]} ({stability[position]:.2f})" for position in shown)
    return _line("Stability", text + "  and the others higher" * (len(shown) < len(stability)))


def describe_changes(changes: pd.DataFrame, aligned_to: str | None) -> str:
    """The earlier model that the fit was aligned to, and how its clusters have changed."""
    kept = changes[changes["change"] == "kept"]
    lines = [f"to {aligned_to}"] if aligned_to else []
    lines.append(f"kept {listing(kept['cluster'].tolist(), 20) or 'no cluster'}")
    for one in kept.to_dict("records"):
        sizes = [one.get(side) for side in ("size_before", "size_now")]
        moves = [one["moved"]] if one.get("moved") else []
        if pd.notna(sizes).all() and abs(sizes[1] - sizes[0]) >= LEAST_SCORE:
            moves.insert(0, "from {} to {} of the rows".format(*map(as_percent, sizes)))
        lines += [f"{one['cluster']} has changed: {'; '.join(moves)}"] if moves else []
    for row in changes.drop(kept.index).itertuples():
        earlier = f"{row.earlier} {row.earlier_name!r}" if row.earlier_name else row.earlier
        words = {
            "split": f"{row.cluster} has split off from {earlier}",
            "merged": f"{earlier} has merged into {row.cluster}",
            "vanished": f"{earlier} has vanished",
            "new": f"{row.cluster} is new",
        }
        lines.append(words[row.change])
    return "\n".join(_line("" if index else "Aligned", text) for index, text in enumerate(lines))


def describe_rules(encoder: Encoder) -> str | None:
    """The rules between the columns, if there are any. A long list is cut short."""
    rules = encoder.rules
    lines = [textwrap.shorten(rule, 2 * _TEXT_WIDTH) for rule in rules[:_SHOWN_RULES]]
    lines += [f"and {len(rules) - len(lines):,} more, in the report"] * (len(rules) > len(lines))
    return "\n".join(_line("" if index else "Rules", text) for index, text in enumerate(lines))


def describe_decision(encoder: Encoder) -> str | None:
    """Which of a classifier's two classes is the positive one, and when it is predicted."""
    if encoder.readout is None or encoder.positive_class is None:
        return None
    return _line("Positive", describe_threshold(encoder))


def describe_verdict(encoder: Encoder) -> str | None:
    """Whether the model beats its baseline, if that is known."""
    if encoder.verdict is None:
        return None
    lines = textwrap.wrap(for_terminal(encoder.verdict, "fit"), _TEXT_WIDTH, break_on_hyphens=False)
    return "\n".join(_line("" if index else "Verdict", text) for index, text in enumerate(lines))


def describe_result(
    run: Run,
    uri: str,
    checkpoint: str | None,
    data: Mapping[str, Any],
    imports: list[str],
    predicts: bool,
) -> str:
    """Where the run and the model are, and commands that apply the model to the training table."""
    rows = [] if data["path"] is None else [str(data["path"])]
    if files := {v: o for v, o in (data["views"] or {}).items() if file_of(o)}:
        rows += ["--data.views", json.dumps(files)]
    rows += [f"--data.{name}={data[name]}" for name in READ_OPTIONS if data[name] is not None]
    uses = [["encode", uri, *rows, *imports, "--output", "codes.csv"]]
    if not predicts:
        uses = [
            ["impute", uri, *rows, *imports, "--output", "filled.csv"],
            ["encode", uri, *rows, *imports, "--outliers", "--output", "outliers.csv"],
            ["sample", uri, *imports, "--output", "samples.csv"],
        ]
    uses.append(["report", uri, *imports])
    first, *others = (command_line(*use) for use in [*uses, ["ui"]])
    lines = [
        _line("Run", f"{run.name} ({run.id}) in {without_passwords(run.store.uri)}"),
        _line("Model", uri),
        *([_line("Checkpoint", checkpoint)] if checkpoint else []),
        _line("Next", first),
        *(_line("", command) for command in others),
    ]
    return "\n".join(lines)


def _describe_view(view: View, n_missing: int) -> str:
    by_kind: dict[str, list[str]] = {kind: [] for kind in _KINDS}
    owners = {kind.name: _READ_AS.get(type(kind)) for kind in view.custom}
    for number, column in zip(view.numbers, view.feature_columns, strict=False):
        if (kind := owners.get(column)) is None:
            by_kind["two-valued" if number.is_flag else "numeric"].append(number.name)
        elif column not in by_kind[kind]:
            by_kind[kind].append(column)
    by_kind["categorical"] = [column.name for column in view.categories]
    kinds = [_line("", f"  {kind}: {listing(own, 6)}") for kind, own in by_kind.items() if own]
    n_columns = len(view.columns)
    title = f"{view.name}: {n_columns:,} column{'s' * (n_columns > 1)}, scaling {view.scaling}"
    return "\n".join([f"{title}, {n_missing:,} missing values", *kinds])


def _line(title: str, text: str) -> str:
    return f"{title:13}{text}"
