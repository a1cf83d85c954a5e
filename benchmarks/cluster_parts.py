"""The `cluster` recipe with one part at a time switched off."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score

from lightning_rbm import MCAE, MCAEClusterer
from lightning_rbm.clustering.choice import Evidence, weigh_candidates
from lightning_rbm.comparison.plan import LabelledData
from lightning_rbm.io.matrices import dense
from lightning_rbm.training.trainer import fit_quietly, quiet_libraries


def _replaced(name: str, function: Callable[..., Any]) -> AbstractContextManager[Any]:
    return patch(f"lightning_rbm.{name}", function)


# These need a fit of their own: the model's arguments, and what to replace during it.
FITS: Mapping[str, tuple[dict[str, Any], AbstractContextManager[Any]]] = {
    "no unskewing": (
        {},
        _replaced("schema.scaling.choose_arcsinh", lambda x, *_: np.zeros((2, x.shape[1]))),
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
    "no contrastive divergence": ({"eta": 0}, nullcontext()),
}
VIEW_FITS = {"no block loss for each view": ({"view_block_weight": 0}, nullcontext())}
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


def scores_of_parts(data: LabelledData, methods: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Yield the NMI on `data` of each of the `methods`, on the rows that the mixtures see."""
    if choices := {name: rule for name, rule in CHOICES.items() if name in methods}:
        found, labels = _candidates(data, {})
        yield from ((name, _nmi(max(found, key=rule), labels)) for name, rule in choices.items())
    for name, (arguments, replacement) in {**FITS, **VIEW_FITS}.items():
        if name in methods:
            with replacement:
                found, labels = _candidates(data, arguments)
            yield name, _nmi(max(found, key=CHOICES["cluster"]), labels)


def nmi_without_views(data: LabelledData, arguments: dict[str, Any]) -> float:
    """Fit the complete `data` with these `arguments`, and assign its rows by half the views."""
    views = {view: dense(data.table.matrix(names)) for view, names in data.views.items()}
    options = {"density_epochs": 0, **arguments}
    model = MCAEClusterer(data.n_classes, model_options=options, random_state=0).fit(views)
    chances = np.random.default_rng(0).random((len(views), len(data.labels), 1))
    is_kept = chances > np.median(chances, 0)
    fewer = {
        name: np.where(kept, views[name], np.nan) for name, kept in zip(views, is_kept, strict=True)
    }
    return normalized_mutual_info_score(data.labels, model.predict(fewer))


def _candidates(data: LabelledData, arguments: dict[str, Any]) -> tuple[list[Evidence], np.ndarray]:
    model = MCAE(data.n_classes, readout="kmeans", density_epochs=0, seed=0, **arguments)
    model.reference_rows = 0
    with quiet_libraries():
        fit_quietly(model, data.datamodule(np.arange(len(data.labels)), labelled=False))
    rows = model.readout_rows()
    sample, _, graph = model.mixture_inputs(model.codes(rows))
    return weigh_candidates(sample, graph, data.n_classes), data.labels[rows][sample.positions]


def _nmi(chosen: Evidence, labels: np.ndarray) -> float:
    return normalized_mutual_info_score(labels, chosen.candidate.clusters)
