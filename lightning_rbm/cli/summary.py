"""The few lines that a command prints before and after its work."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.cli.commands import READ_OPTIONS
from lightning_rbm.cli.messages import command_line, for_terminal
from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder.card import MARGIN, SPREAD
from lightning_rbm.encoder.drift import LEAST_SCORE
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.verdict import describe_threshold
from lightning_rbm.errors import listing
from lightning_rbm.inference.base import Model
from lightning_rbm.io.reader import file_of
from lightning_rbm.schema.formatting import as_percent
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.rules.wording import Wording
from lightning_rbm.schema.targets import Numbers
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.top_coded import TopCoded
from lightning_rbm.schema.view import View
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.run import Run

_READ_AS: dict[type, str] = {
    Ordered: "ordered",
    TopCoded: "numbers and words",
    Ticks: "several ticks",
}
_TEXT_WIDTH, _SHOWN_RULES = 87, 20
_KINDS = ("numeric", "two-valued", *_READ_AS.values())


def show_data(data: PreparedData) -> None:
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
    _show("Data", text)
    for title, note in data.split_notes.items():
        _show(title, note)
    for view in data.schema.views:
        _show("View", *_describe_view(view, data.rows.missing[view.name].count))


def show_scores(scores: Mapping[str, float]) -> None:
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
    for title in filter(lines.get, lines):
        _show(title, "  ".join(lines[title]))


def show_findings(encoder: Encoder, count_scores: Mapping[int, float]) -> None:
    """Whatever a fit has found besides its scores, and last its verdict."""
    card = encoder.card
    if card and card.candidate:
        guided = f"; guided by {card.n_examples:,} examples" if card.n_examples else ""
        _show("Method", f"{card.candidate}{guided}")
    if count_scores:
        best = sorted(count_scores.items(), key=lambda item: -item[1])[:4]
        _show("Best counts", "  ".join(f"{count} ({score:.3f})" for count, score in best))
    if (stability := encoder.stability) is not None:
        least = np.sort(np.argsort(stability, kind="stable")[:10])
        text = "  ".join(f"{encoder.classes[at]} ({stability[at]:.2f})" for at in least)
        _show("Stability", text + "  and the others higher" * (len(least) < len(stability)))
    if card and card.changes:
        _show("Aligned", *_describe_changes(encoder.changes(), card.aligned_to))
    _show("Rules", *_describe_rules(encoder.model))
    if encoder.readout is not None and encoder.positive_class is not None:
        _show("Positive", describe_threshold(encoder))
    verdict = for_terminal(encoder.verdict or "", "fit")
    _show("Verdict", *textwrap.wrap(verdict, _TEXT_WIDTH, break_on_hyphens=False))


def show_result(
    run: Run,
    uri: str,
    checkpoint: str | None,
    data: Mapping[str, Any],
    imports: list[str],
    predicts: bool,
) -> None:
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
    _show("Run", f"{run.name} ({run.id}) in {without_passwords(run.store.uri)}")
    _show("Model", uri)
    if checkpoint:
        _show("Checkpoint", checkpoint)
    _show("Next", *(command_line(*use) for use in [*uses, ["report", uri, *imports], ["ui"]]))


def _describe_changes(changes: pd.DataFrame, aligned_to: str | None) -> list[str]:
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
    return lines


def _describe_rules(model: Model) -> list[str]:
    rules, wording = model.rules.rules, _ShortWording(model.schema.with_label(model.label))
    lines = [textwrap.shorten(r.describe(wording), 2 * _TEXT_WIDTH) for r in rules[:_SHOWN_RULES]]
    if len(rules) > len(lines):
        lines.append(f"and {len(rules) - len(lines):,} more, in the report")
    return lines


def _describe_view(view: View, n_missing: int) -> list[str]:
    by_kind: dict[str, list[str]] = {kind: [] for kind in _KINDS}
    owners = {kind.name: _READ_AS.get(type(kind)) for kind in view.custom}
    for number, column in zip(view.numbers, view.feature_columns, strict=False):
        if (kind := owners.get(column)) is None:
            by_kind["two-valued" if number.is_flag else "numeric"].append(number.name)
        elif column not in by_kind[kind]:
            by_kind[kind].append(column)
    by_kind["categorical"] = [column.name for column in view.categories]
    kinds = [
        f"  {kind}: {listing(map(_shortened, own), 6)}" for kind, own in by_kind.items() if own
    ]
    n_columns = len(view.columns)
    title = f"{view.name}: {n_columns:,} column{'s' * (n_columns > 1)}, scaling {view.scaling}"
    return [f"{title}, {n_missing:,} missing values", *kinds]


def _shortened(name: str) -> str:
    """Cut the middle out of a long name, which in a survey is a whole question."""
    return name if len(name) <= 62 else f"{name[:29]}...{name[-29:]}"


class _ShortWording(Wording):
    def name(self, position: int) -> str:
        return _shortened(super().name(position))


def _show(title: str, *lines: str) -> None:
    for index, text in enumerate(lines):
        print(f"{'' if index else title:13}{text}", flush=True)
