"""The files that a run gets after its fit: what a clustering found, and plots."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Generator

from lightning_rbm.encoder import findings
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.io.matrices import subsample
from lightning_rbm.io.writers import write_table
from lightning_rbm.models import MCAE, DensityRBM, ExpPCRBM, RegressionRBM
from lightning_rbm.nn.activations import Activations
from lightning_rbm.reporting import metrics, pictures, profiles
from lightning_rbm.reporting.marginals import marginals
from lightning_rbm.training.lifecycle import EncoderModule


def write_artifacts(
    model: EncoderModule, folder: Path, with_pictures: bool, with_members: bool
) -> None:
    """Write a fitted model's files to a folder. The pictures and members.csv are optional."""
    if isinstance(model, MCAE) and model.encoder.readout is not None:
        write_findings(model.encoder, model.profiles(), folder, with_pictures)
        if model.count_curve:
            counts = pd.DataFrame(model.count_curve.items(), columns=["clusters", "score"])
            write_table([counts], folder / "cluster_count.csv")
        if with_members:
            write_table(_members(model), folder / "members.csv")
    if with_pictures:
        is_generative = isinstance(model, DensityRBM | RegressionRBM)
        pictures.write(_density_figures(model) if is_generative else _figures(model), folder)


def write_findings(encoder: Encoder, found: pd.DataFrame, folder: Path, with_picture: bool) -> None:
    """Write a clustering's changes and profiles to a folder. The picture is optional."""
    (folder / "cluster_profiles.md").write_text(profiles.as_markdown(found), encoding="utf-8")
    if encoder.card and encoder.card.changes:
        write_table([encoder.changes()], folder / "changes.csv")
    if with_picture:
        pictures.write(_profile_figures(found), folder)


def _profile_figures(found: pd.DataFrame) -> pictures.Figures:
    yield "cluster_profiles", pictures.cluster_profiles(found)


def _members(model: MCAE) -> Iterator[pd.DataFrame]:
    """Each row's id, or else its position from 1, and its cluster."""
    encoder, assigned, start = model.encoder, model.assignments(), 0
    numbers = pd.array(encoder.classes, "Int64")
    for table in model.data.source.tables():
        rows = np.arange(start, start := start + len(table))
        clusters = numbers.take(assigned[rows], allow_fill=True)
        frame = findings.with_names(pd.DataFrame({"cluster": clusters}), encoder)
        # An id keeps its name.
        frame = frame.rename(columns={encoder.schema.id_column: f"{encoder.schema.id_column}_2"})
        if encoder.schema.id_column is None:
            frame.insert(0, "row", rows + 1)
        yield encoder.with_ids(frame, table)


@torch.no_grad()
def _figures(model: EncoderModule) -> pictures.Figures:
    data, encoder = model.data, model.encoder
    sample = data.sample_rows(pictures.MAP_ROWS)
    activations = Activations.cat(model.activations(sample), visible=False)
    predicted = "Predicted class" if model.supervised else "Cluster"

    colourings = {predicted: _predictions(model, sample)}
    if data.target:
        labels = data.rows.labels.numpy()
        colourings["Label"] = data.target.decode(labels[sample]).astype(object)
        name, rows = _shown_rows(model, ["test", "training"], 100_000)
        if len(rows):
            title = f"{name.capitalize()} rows, by label and {predicted.lower()}"
            truth, found = data.target.decode(labels[rows]), _predictions(model, rows)
            yield "confusion", pictures.confusion(truth.astype(object), found, title, predicted)
    yield "code_map", pictures.code_map(activations.codes.cpu().numpy(), colourings, model.seed)
    if isinstance(model, ExpPCRBM):
        yield "calibration", _calibration(model)
    if isinstance(model, MCAE) and model.count_curve:
        yield "cluster_count", pictures.count_curve(model.count_curve, len(encoder.classes))
    if len(encoder.views) > 1:
        codes, present = activations.view_codes.cpu().numpy(), activations.present.cpu().numpy()
        yield "view_agreement", pictures.view_agreement(codes, present, list(encoder.views))

    layers = {}
    for view, values in zip(encoder.schema.views, activations.layers, strict=True):
        weight = encoder.views[view.name].layers[0].weight.detach().cpu().numpy()
        # A machine's has a first dimension for its members, and last rows for the ramps.
        weight = weight.mean(0)[: view.width] if weight.ndim == 3 else weight
        units = range(1, weight.shape[1] + 1)
        layers[view.name] = pd.DataFrame(weight, view.unit_names, units), values[1].cpu().numpy()
    yield "weights", pictures.unit_weights(layers)


@torch.no_grad()
def _density_figures(model: EncoderModule) -> pictures.Figures:
    data, schema = model.data, model.encoder.schema
    _, real = data.training_features()
    generator = Generator(model.device).manual_seed(model.seed)
    drawn = model.encoder.model.sample(min(len(real), pictures.MAP_ROWS), generator)
    yield "samples", pictures.marginals(marginals(schema, real, drawn))
    if isinstance(model, RegressionRBM):
        name, rows = _shown_rows(model, ["test", "training"], pictures.MAP_ROWS)
        labels, estimates = data.rows.labels[rows].numpy(), model.estimates(rows).numpy()
        yield "predictions", pictures.predictions(labels, estimates, f"{len(rows):,} {name} rows")


def _shown_rows(model: EncoderModule, names: list[str], limit: int) -> tuple[str, np.ndarray]:
    """The first of the named parts that is not empty, and a sample of its labelled rows."""
    split = model.data.split
    parts = {"test": split.test, "validation": split.val, "training": split.train}
    name = next(name for name in names if len(parts[name]))
    return name, subsample(model.data.labelled(parts[name]), limit, model.seed)


def _predictions(model: EncoderModule, rows: np.ndarray) -> np.ndarray:
    assert model.encoder.readout is not None
    return model.encoder.readout.predict(model.probabilities(rows).numpy())


def _calibration(model: ExpPCRBM) -> Figure:
    """On the test rows, or else on the best that the fit has in their place."""
    data, readout = model.data, model.finalize().encoder.readout  # A copy lacks `held_out`.
    assert readout is not None
    rule = readout.decision_rule
    if not len(data.split.test) and readout.held_out is not None:
        name, labels = "cross-validated", readout.held_out[1]
        probabilities = rule.reweigh(readout.held_out[0])
    else:
        name, rows = _shown_rows(model, ["test", "validation", "training"], 100_000)
        probabilities, labels = model.probabilities(rows), data.rows.labels[rows]
    bins = metrics.calibration_bins(
        probabilities.numpy(force=True), labels.numpy(force=True), rule.positive
    )
    panel = f"Probability of {pictures.calibration_subject(model.encoder.positive_class)}"
    return pictures.calibration(f"Calibration on {len(labels):,} {name} rows", {panel: {"": bins}})
