"""Which pictures and pages a finished fit's run gets."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from lightning_rbm.data.blocks import sample_of
from lightning_rbm.data.labels import UNLABELLED
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.evaluation import pictures, profiles
from lightning_rbm.models.lifecycle import EncoderModule
from lightning_rbm.models.mcae import MCAE


def write_artifacts(model: EncoderModule, folder: Path, with_pictures: bool) -> None:
    found = model.profiles() if isinstance(model, MCAE) else None
    if found is not None:
        (folder / "cluster_profiles.md").write_text(profiles.as_markdown(found), encoding="utf-8")
    if not with_pictures:
        return
    with matplotlib.rc_context(pictures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if found is not None:
            pictures.cluster_profiles(found).savefig(folder / "cluster_profiles.png")
        for name, figure in _figures(model):
            figure.savefig(folder / f"{name}.png")


@torch.no_grad()
def _figures(model: EncoderModule) -> Iterator[tuple[str, Figure]]:
    data, encoder = model.data, model.encoder
    sample = data.sample_rows(pictures.MAP_ROWS)
    activity = Activity.joined(model.activities(sample), visible=False)
    predicted = "Predicted class" if model.supervised else "Cluster"

    colourings = {predicted: _predictions(model, sample)}
    if labels := data.source.labels:
        names = np.array([*labels.classes, None], dtype=object)
        colourings["Label"] = names[labels.codes[sample]]
        held_out = len(data.split.test) > 0
        rows = sample_of(data.split.test if held_out else data.split.train, 100_000, model.seed)
        if len(rows := rows[labels.codes[rows] != UNLABELLED]):
            title = f"{'Test' if held_out else 'Training'} rows, by label and {predicted.lower()}"
            truth = names[labels.codes[rows]]
            yield (
                "confusion",
                pictures.confusion(truth, _predictions(model, rows), title, predicted),
            )
    yield "code_map", pictures.code_map(activity.codes.cpu().numpy(), colourings, model.seed)

    if isinstance(model, MCAE) and model.count_curve:
        yield "cluster_count", pictures.count_curve(model.count_curve, len(encoder.classes))
    if len(encoder.views) > 1:
        codes, present = activity.view_codes.cpu().numpy(), activity.present.cpu().numpy()
        yield "view_agreement", pictures.view_agreement(codes, present, list(encoder.views))

    layers = {}
    for view, levels in zip(encoder.schema.views, activity.levels, strict=True):
        weight = encoder.views[view.name].layers[0].weight.detach().cpu().numpy()
        units = range(1, weight.shape[1] + 1)
        layers[view.name] = pd.DataFrame(weight, view.unit_names, units), levels[1].cpu().numpy()
    yield "weights", pictures.unit_weights(layers)


def _predictions(model: EncoderModule, rows: np.ndarray) -> np.ndarray:
    return model.encoder.classes[model.probabilities(rows).argmax(1).numpy()]
