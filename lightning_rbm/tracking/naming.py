"""Giving a run's files the names that its clusters got after the fit."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.io.formulas import escaped
from lightning_rbm.readouts import Clustering


def rewrite_with_names(encoder: Encoder, client: MlflowClient, run_id: str) -> None:
    """Log an `encoder`'s profiles, changes and members again, if the run `run_id` has them."""
    if not isinstance(encoder.readout, Clustering) or encoder.card is None:
        return
    files = {Path(file.path).stem: file.path for file in client.list_artifacts(run_id)}
    if "cluster_profiles" not in files:
        return
    from lightning_rbm.tracking.artifacts import write_findings  # It imports Lightning.

    with TemporaryDirectory() as downloads, TemporaryDirectory() as scratch:
        write_findings(encoder, encoder.profiles(), Path(scratch), "code_map" in files)
        if "members" in files:
            members = Path(client.download_artifacts(run_id, files["members"], downloads))
            _name_members(encoder.readout, members, Path(scratch, members.name))
        client.log_artifacts(run_id, scratch)


def _name_members(readout: Clustering, source: Path, target: Path) -> None:
    """The first two columns are the id and the cluster. They stay as they are written."""
    names = dict(zip(map(str, readout.classes), map(escaped, readout.all_names), strict=True))
    with (
        source.open(encoding="utf-8", newline="") as old,
        target.open("w", encoding="utf-8", newline="") as new,
    ):
        rows, writer = csv.reader(old), csv.writer(new, lineterminator="\n")
        first, second, *_ = next(rows)
        width = 3 if readout.names else 2
        writer.writerow([first, second, "name_2" if first == "name" else "name"][:width])
        writer.writerows([*row[:2], names.get(row[1], "")][:width] for row in rows)
