"""The CPU seconds and the quality of some fits, on one thread.

`--against` imports this module beside an earlier commit's package, so it uses only the estimators.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from threadpoolctl import threadpool_limits

from lightning_rbm import MCAEClusterer, PCRBMClassifier


class Case(NamedTuple):
    """A table to cluster or, if it has test rows and their labels, to classify."""

    rows: Any
    labels: np.ndarray
    test: tuple[Any, np.ndarray] | None = None

    @property
    def n_classes(self) -> int:
        return len(np.unique(self.labels))


class Cost(NamedTuple):
    """The mean CPU seconds of a fit, and the mean of a score."""

    seconds: float
    score_name: str
    score: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} CPU seconds, {self.score_name} {self.score:.3f}"


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep all libraries to one thread, since idle threads would add to the CPU seconds."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def cost(cases: Sequence[Case], model_for: Callable[[Case], Any]) -> Cost:
    """Fit a new model to each case, and score it."""
    seconds, scores = [], []
    with one_thread():
        for case in cases:
            model, start = model_for(case), time.process_time()
            found = model.fit(case.rows, case.labels) if case.test else model.fit_predict(case.rows)
            seconds.append(time.process_time() - start)
            if case.test:
                rows, labels = case.test
                is_of_class = labels[:, None] == np.asarray(model.classes_)
                chances = model.predict_proba(rows)
                scores.append(roc_auc_score(is_of_class, chances, average="weighted"))
            else:
                scores.append(normalized_mutual_info_score(case.labels, found))
    return Cost(np.mean(seconds), "AUC" if cases[0].test else "NMI", np.mean(scores))


def our_cost(cases: Sequence[Case]) -> Cost:
    """Fit the default recipe to each case, after a tiny fit that imports what a fit needs."""
    MCAEClusterer(2, max_epochs=1).fit(np.random.default_rng(0).normal(size=(100, 4)))
    return cost(cases, _default_model)


def _default_model(case: Case) -> MCAEClusterer | PCRBMClassifier:
    if case.test:
        return PCRBMClassifier(random_state=0)
    return MCAEClusterer(case.n_classes, random_state=0)
