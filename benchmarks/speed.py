"""Our default fits and predictions, each beside another library in the same run."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, OneHotEncoder, minmax_scale

from benchmarks import tables
from benchmarks.baselines import PcaMixture
from benchmarks.clustering import sets_of
from benchmarks.figures import Cells, Timing, binary_rows, clustered_rows, in_turns, ratio
from benchmarks.fits import Case, cost, our_cost
from benchmarks.prediction import BASELINE_CLASSIFIERS, classification_case
from lightning_rbm import MCAEClusterer, PCRBMClassifier, RBMTransformer
from lightning_rbm.comparison.plan import LabelledData
from lightning_rbm.estimators.transformer import fastest_precision
from lightning_rbm.io.matrices import dense
from lightning_rbm.nn.rbm import RBM

ROWS, HIDDEN, BATCH, EPOCHS = 10_000, 500, 100, 10
NARROW = "banknote", "wireless", "dry_bean", "anuran"
SPARSE_SIZE = 20_000


def narrow_cases(folder: Path) -> list[Case]:
    found = (tables.read(folder, f"wider/{name}", ["clustering"]) for name in NARROW)
    return [Case(rows, labels.to_numpy()) for rows, labels in found]


def classification_cases(folder: Path, for_baseline: bool = False) -> list[Case]:
    names = tables.files(folder, ["classification"], ["benchmarks"])
    return [classification_case(folder, name, for_baseline) for name in names]


def multi_view_cases(folder: Path) -> list[Case]:
    sources = sets_of(folder, ["benchmarks"], "multi_view")
    sets = (LabelledData.read(name, source, folder) for name, source in sources.items())
    return [
        Case({view: data.table.matrix(names) for view, names in data.views.items()}, data.labels)
        for data in sets
    ]


def documents(n_rows: int, width: int) -> tuple[csr_array, np.ndarray]:
    """The word counts and topics of documents of 60 words, a third of them from their topic."""
    rng, topics = np.random.default_rng(0), np.arange(n_rows) % 10
    shape = (n_rows, 60)
    of_topic = np.where(rng.random(shape) < 0.3, topics[:, None], rng.integers(10, size=shape))
    words = 10 * (width // 10 * rng.random(shape) ** 3).astype(int) + of_topic
    cells = np.ones(words.size), (np.arange(n_rows).repeat(60), words.ravel())
    counts = csr_array(cells, (n_rows, width))
    counts.indices, counts.indptr = (a.astype(np.int32) for a in (counts.indices, counts.indptr))
    return counts, topics


def _beside(
    cases: Sequence[Case], peer: str, peers_cases: Sequence[Case], model_for: Callable[[Case], Any]
) -> Cells:
    ours, theirs = our_cost(cases), cost(peers_cases, model_for)
    return str(ours), f"{peer} {theirs}", ratio(ours.seconds, theirs.seconds)


def _beside_a_mixture(cases: Sequence[Case]) -> Cells:
    def scaled(case: Case) -> Case:
        views = map(dense, case.rows.values()) if isinstance(case.rows, dict) else [case.rows]
        parts = [minmax_scale(view) for view in views]
        return Case(np.hstack([p / np.sqrt(p.var(0).sum() or 1) for p in parts]), case.labels)

    peers_cases = [scaled(case) for case in cases]
    return _beside(cases, "a Gaussian mixture", peers_cases, lambda c: PcaMixture(c.n_classes))


def narrow(folder: Path) -> Cells:
    return _beside_a_mixture(narrow_cases(folder))


def multi_view(folder: Path) -> Cells:
    return _beside_a_mixture(multi_view_cases(folder))


def classify(folder: Path) -> Cells:
    ours, theirs = classification_cases(folder), classification_cases(folder, for_baseline=True)
    return _beside(ours, "CatBoost", theirs, lambda _: BASELINE_CLASSIFIERS["CatBoost"]())


def sparse(_: Path) -> Cells:
    cases = [Case(*documents(SPARSE_SIZE, SPARSE_SIZE))]
    steps = TfidfTransformer(), TruncatedSVD(100, random_state=0), Normalizer()
    peer = make_pipeline(*steps, KMeans(10, n_init=10, random_state=0))
    return _beside(cases, "SVD + k-means", cases, lambda _: peer)


def letter(folder: Path) -> Cells:
    from umap import UMAP

    table = pd.read_csv(folder / "extra" / "letter.csv.gz")
    labels, found = table.pop("label"), {}
    # With no seed, as UMAP would otherwise keep to one thread.
    steps = MinMaxScaler(), UMAP(n_components=10, min_dist=0), KMeans(26, n_init=10)
    models = {"ours": MCAEClusterer(26, random_state=0), "UMAP": make_pipeline(*steps)}

    def fit(name: str) -> None:
        found[name] = models[name].fit_predict(table)

    models["UMAP"].fit(table[:5000])  # numba compiles.
    times = in_turns({name: partial(fit, name) for name in models}, 3)
    ours, theirs = (
        f"{times[name]:.1f} s, NMI {normalized_mutual_info_score(labels, found[name]):.3f}"
        for name in models
    )
    return ours, f"UMAP + k-means {theirs}", ratio(*times.values())


def pseudo_likelihood(rows: np.ndarray, weight: Any, visible_bias: Any, hidden_bias: Any) -> float:
    """scikit-learn's own estimate for any binary RBM, with the same bits flipped for each."""
    judge = BernoulliRBM(random_state=0)
    judge.components_ = np.asarray(weight.T, np.float64)
    judge.intercept_visible_, judge.intercept_hidden_ = map(np.asarray, (visible_bias, hidden_bias))
    return float(judge.score_samples(np.tile(rows, (10, 1))).mean())


def layer_likelihood(rows: np.ndarray, layer: RBM) -> float:
    return pseudo_likelihood(rows, *(parameter.detach() for parameter in layer.parameters()))


def cd1(_: Path) -> Cells:
    """A line for float32, and one for bfloat16 if that is the default on this CPU."""
    train, held_out = np.split(binary_rows(ROWS + 2000), [ROWS])
    options = {"batch_size": BATCH, "random_state": 0}
    ours = {
        precision: RBMTransformer(HIDDEN, max_epochs=EPOCHS, precision=precision, **options)
        for precision in ("32-true", fastest_precision())
    }
    theirs = BernoulliRBM(HIDDEN, n_iter=EPOCHS, **options)
    ours["32-true"].fit(train[:BATCH])
    models = ours | {"theirs": theirs}
    times = in_turns({name: partial(model.fit, train) for name, model in models.items()}, 3)
    their_score = pseudo_likelihood(
        held_out, theirs.components_.T, theirs.intercept_visible_, theirs.intercept_hidden_
    )
    scores = {
        name: layer_likelihood(held_out, model.encoder_.views["all"].layers[0])
        for name, model in ours.items()
    }
    return (
        "<br>".join(f"`{name}` {times[name]:.2f} s, score {scores[name]:.1f}" for name in ours),
        f"scikit-learn {times['theirs']:.2f} s, score {their_score:.1f}",
        "<br>".join(ratio(times[name], times["theirs"]) for name in ours),
    )


class StepTimes(Callback):
    """Records each epoch's mean seconds for a step, including the Trainer's overhead."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_start(self, trainer: Any, model: Any, batch: Any, index: int) -> None:
        if index == 0:
            self._start = time.perf_counter()

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        self.times.append((time.perf_counter() - self._start) / trainer.num_training_batches)


def one_row(_: Path) -> Cells:
    n_train, n_new = 2000, 200
    numbers, clusters = clustered_rows(n_train + n_new)
    table, words = pd.DataFrame(numbers, dtype=float).add_prefix("x"), [f"x{i}" for i in range(6)]
    for name in words:
        table[name] = pd.qcut(table[name], 5, list("abcde")).astype(str)
    train, (known, true) = table[:n_train], np.split(clusters % 2, [n_train])
    coding = make_column_transformer((OneHotEncoder(), words), remainder="passthrough")
    models = {
        "ours": PCRBMClassifier(random_state=0).fit(train, known).encoder_,
        "theirs": make_pipeline(coding, HistGradientBoostingClassifier()).fit(train, known),
    }
    rows, found = [table.iloc[[row]] for row in range(n_train, len(table))], {}

    def predict_each(name: str) -> None:
        found[name] = [models[name].predict(row) for row in rows]

    times = in_turns({name: partial(predict_each, name) for name in models}, 5)
    ours, theirs = (
        f"{1e3 * taken / n_new:.1f} ms, accuracy {np.mean(np.ravel(found[name]) == true):.3f}"
        for name, taken in times.items()
    )
    return ours, f"one-hot coding + boosting {theirs}", ratio(*times.values())


TIMINGS = {
    "speed-narrow": Timing("`cluster` on a narrow table", narrow),
    "speed-classify": Timing("`classify` on `benchmarks/classification`", classify),
    "speed-multi-view": Timing("`cluster` on `benchmarks/multi_view`", multi_view),
    "speed-sparse": Timing("`cluster` on sparse 20,000 x 20,000", sparse),
    "speed-letter": Timing("`cluster` on letter", letter),
    "speed-cd1": Timing("CD-1", cd1),
    "speed-one-row": Timing("One raw row through `predict`", one_row),
}
