"""The `cluster` recipe with one part at a time switched off."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.harness import UNTRAINED, Scores
from lightning_rbm import MCAE, MCAEClusterer
from lightning_rbm.clustering.candidates import (
    CELLS,
    CODES,
    CUT,
    K_MEANS,
    KINDS,
    WHITENED,
    Candidate,
    candidates,
    k_means,
    nearest,
    worth_trying,
)
from lightning_rbm.clustering.choice import Evidence, weigh_candidates
from lightning_rbm.clustering.sample import Sample
from lightning_rbm.comparison.plan import LabelledData
from lightning_rbm.io.matrices import dense
from lightning_rbm.training.trainer import fit_quietly


def _replaced(name: str, function: Callable[..., Any]) -> AbstractContextManager[Any]:
    return patch(f"lightning_rbm.{name}", function)


# These need a fit of their own: the model's arguments, and what to replace during it.
FITS: Mapping[str, tuple[dict[str, Any], AbstractContextManager[Any]]] = {
    "untrained": (UNTRAINED, nullcontext()),
    "no learnt distance": ({"metric_rounds": 0}, nullcontext()),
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
}
_ALL = KINDS["mixture"]
_RULE = attrgetter("rank")


def _without(*kinds: str) -> tuple[str, ...]:
    return tuple(kind for kind in _ALL if kind not in kinds)


# These choose otherwise from the default fit: which candidates compete, and how they are ranked.
CHOICES: Mapping[str, tuple[tuple[str, ...], Callable[[Evidence], Any] | None]] = {
    "cluster": (_ALL, _RULE),
    "no mixtures": ((K_MEANS, CUT), _RULE),
    "no candidates from the embeddings": ((CELLS, WHITENED), _RULE),
    "no mixture from the cells": (_without(CELLS), _RULE),
    "no mixture from the whitened cells": (_without(WHITENED), _RULE),
    "no mixture from the embeddings": (_without(CODES), _RULE),
    "no k-means of the embeddings": (_without(K_MEANS), _RULE),
    "no graph cut": (_without(CUT), _RULE),
    "chosen by the gain alone": (_ALL, attrgetter("gain")),
    "chosen by the agreement alone": (_ALL, attrgetter("agreement")),
    "a consensus in place of a choice": (_ALL, None),
}
_Fit = tuple[Sample, list[Candidate], np.ndarray]
# The latest default fit, which all of the `CHOICES` share.
_latest: dict[str, _Fit] = {}


def nmi_of_part(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """The NMI of a `method` on the rows that the candidates see, of the set in `source`."""
    if method in FITS:
        arguments, replacement = FITS[method]
        with replacement:
            sample, found, labels = _candidates(folder, source, arguments, seed)
    else:
        if (key := repr((source, seed))) not in _latest:
            _latest.clear()
            _latest[key] = _candidates(folder, source, {}, seed)
        sample, found, labels = _latest[key]
    (kinds, rank), count = CHOICES.get(method, CHOICES["cluster"]), int(labels.max()) + 1
    found = [one for one in found if one.kind in kinds] or found
    if rank is None:
        votes = torch.cat([F.one_hot(one.clusters) for one in found], 1).float()
        clusters = nearest(votes, k_means(votes, count, 10, seed))
    else:
        clusters = max(weigh_candidates(sample, found, count), key=rank).candidate.clusters
    return {"nmi": normalized_mutual_info_score(labels, clusters)}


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


def _candidates(folder: Path, source: dict[str, Any], arguments: dict[str, Any], seed: int) -> _Fit:
    data = LabelledData.read("set", source, folder)
    model = MCAE(data.n_classes, readout="kmeans", seed=seed, **arguments)
    with patch.object(MCAE, "on_train_end"):  # The read-out is not needed.
        fit_quietly(model, data.datamodule(np.arange(len(data.labels)), labelled=False))
    sample, _ = model.cluster_sample()
    kinds = worth_trying(sample, "mixture", data.n_classes)
    return sample, list(candidates(sample, kinds, data.n_classes)), data.labels[model.sample_rows()]
