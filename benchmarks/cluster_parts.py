"""The `cluster` recipe with one part at a time switched off."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.harness import Scores
from lightning_rbm import MCAE, MCAEClusterer
from lightning_rbm.clustering.choice import Evidence, weigh_candidates
from lightning_rbm.comparison.plan import LabelledData
from lightning_rbm.io.matrices import dense
from lightning_rbm.schema.scaling import _usual_scaling
from lightning_rbm.training.trainer import fit_quietly


def _replaced(name: str, function: Callable[..., Any]) -> AbstractContextManager[Any]:
    return patch(f"lightning_rbm.{name}", function)


# These need a fit of their own: the model's arguments, and what to replace during it.
FITS: Mapping[str, tuple[dict[str, Any], AbstractContextManager[Any]]] = {
    "no arcsinh": (
        {},
        _replaced(
            "schema.scaling._usual_scaling",
            lambda *given: _usual_scaling(*given).replace("unskewed", "range"),
        ),
    ),
    "no column relevance": (
        {},
        _replaced(
            "neighbors.distance.column_relevance",
            lambda views, *_: [torch.ones(v.width) for v in views],
        ),
    ),
    "no rounding noise": (
        {},
        _replaced("neighbors.distance.rounding_noise", lambda view, _: torch.zeros(view.width)),
    ),
    "no learnt distance": ({"metric_rounds": 0}, nullcontext()),
    "no block loss": ({"block_weight": 0, "view_block_weight": 0}, nullcontext()),
    "no push": ({"push": 0}, nullcontext()),
    "no hidden-cell loss": ({"eta": 0}, nullcontext()),
}
# These choose otherwise among the default fit's candidates: how to rank them, and which may win.
_Rule = Callable[[Evidence], tuple[bool, float]]
CHOICES: Mapping[str, _Rule] = {
    "cluster": lambda one: (True, one.score),
    "no mixtures": lambda one: (one.candidate.kind == "cut", one.score),
    "no stack of RBMs": lambda one: ("cut" not in one.candidate.kind, one.score),
    "no cut as a candidate": lambda one: (one.candidate.kind != "cut", one.score),
    "no mixture from the cut": lambda one: ("the cut" not in one.candidate.kind, one.score),
    "no mixture from k-means": lambda one: ("k-means" not in one.candidate.kind, one.score),
    "no mixture from whitened": lambda one: ("whitened" not in one.candidate.kind, one.score),
    "chosen by likelihood alone": lambda one: (True, one.gain),
    "chosen by the cut alone": lambda one: (True, -one.cut),
}
# The candidates of the latest default fit, which all of the `CHOICES` share.
_latest: dict[str, tuple[list[Evidence], np.ndarray]] = {}


def nmi_of_part(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """The NMI of a `method` on the rows that the mixtures see, of the set in `source`."""
    if method in FITS:
        arguments, replacement = FITS[method]
        with replacement:
            found, labels = _candidates(folder, source, arguments, seed)
    else:
        if (key := repr((source, seed))) not in _latest:
            _latest.clear()
            _latest[key] = _candidates(folder, source, {}, seed)
        found, labels = _latest[key]
    chosen = max(found, key=CHOICES.get(method, CHOICES["cluster"]))
    return {"nmi": normalized_mutual_info_score(labels, chosen.candidate.clusters)}


def nmi_without_views(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """Fit the complete set in `source`, and assign its rows by half of their views."""
    data = LabelledData.read("set", source, folder)
    views = {view: dense(data.table.matrix(names)) for view, names in data.views.items()}
    options = {} if method == "cluster" else {"view_block_weight": 0}
    model = MCAEClusterer(data.n_classes, model_options=options, random_state=seed).fit(views)
    chances = np.random.default_rng(0).random((len(views), len(data.labels), 1))
    is_kept = chances > np.median(chances, 0)
    fewer = {
        name: np.where(kept, views[name], np.nan) for name, kept in zip(views, is_kept, strict=True)
    }
    return {"nmi": normalized_mutual_info_score(data.labels, model.predict(fewer))}


def _candidates(
    folder: Path, source: dict[str, Any], arguments: dict[str, Any], seed: int
) -> tuple[list[Evidence], np.ndarray]:
    data = LabelledData.read("set", source, folder)
    model = MCAE(data.n_classes, readout="kmeans", seed=seed, **arguments)
    model.reference_rows = 0
    fit_quietly(model, data.datamodule(np.arange(len(data.labels)), labelled=False))
    rows = model.readout_rows()
    sample, _, graph = model.mixture_inputs(model.codes(rows))
    return weigh_candidates(sample, graph, data.n_classes), data.labels[rows][sample.positions]
