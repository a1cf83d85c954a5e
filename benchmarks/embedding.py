"""Each default recipe's embedding beside PCA: for finding similar rows, and as features."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import UNTRAINED, Benchmark, Scores
from benchmarks.tables import as_numbers
from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, RBMDataModule, RegressionRBM
from lightning_rbm.training.trainer import fit_quietly

_ROWS, _LABELS, _WIDTH = 2000, 50, 32
_FOLDERS = {
    "Classes": "benchmarks/classification",
    "Numbers": "benchmarks/regression",
    "Many groups": "wider/clustering",
}
OURS = [
    *("cluster", "cluster, untrained", "density"),
    *("classify or regress, 50 labels", "classify or regress, all labels"),
]


def tables(folder: Path) -> dict[str, Path]:
    """Return the tables by name. Those of `wider` need 500 rows and five classes."""

    def is_rich(path: Path) -> bool:
        labels = pd.read_csv(path, usecols=["label"])["label"]
        return len(labels) >= 500 and labels.nunique() >= 5

    return {
        f"{kind}/{path.name.split('.')[0]}": path
        for kind, own in _FOLDERS.items()
        for path in sorted((folder / own).iterdir())
        if kind != "Many groups" or is_rich(path)
    }


def embedding(folder: Path, table: str, method: str, seed: int) -> Scores:
    """The share of a test row's ten nearest training rows in its class, and a probe's accuracy."""
    rows, is_numeric = pd.read_csv(tables(folder)[table], nrows=_ROWS), table.startswith("Numbers")
    labels = rows.pop("label")
    classes = pd.factorize(pd.qcut(labels, 3, duplicates="drop") if is_numeric else labels)[0]
    train, test = train_test_split(np.arange(len(rows)), test_size=0.3, random_state=0)
    few = train[:_LABELS]
    if method == "PCA":
        columns = StandardScaler().fit((raw := as_numbers(rows))[train]).transform(raw)
        width = min(_WIDTH, columns.shape[1])
        codes = PCA(width, random_state=seed).fit(columns[train]).transform(columns)
    else:
        known = labels.where(labels.index.isin(few)) if "50 labels" in method else labels
        codes = _codes(rows, known, train, method, is_numeric, seed)
    near = NearestNeighbors(n_neighbors=10).fit(codes[train]).kneighbors(codes[test])[1]
    # One factor for all, so that the probe's penalty does not depend on the embedding's scale.
    features = (codes - codes[train].mean(0)) / np.sqrt(codes[train].var(0).mean())
    probe = LogisticRegression(max_iter=1000).fit(features[few], classes[few])
    return {
        "precision": float((classes[train][near] == classes[test, None]).mean()),
        "accuracy": float(probe.score(features[test], classes[test])),
    }


def _codes(
    rows: pd.DataFrame, labels: pd.Series, train: np.ndarray, method: str, numeric: bool, seed: int
) -> np.ndarray:
    data = RBMDataModule(rows.iloc[train])
    if method == "density":
        model = DensityRBM(seed=seed)
    elif method.startswith("cluster"):
        model = MCAE(2, seed=seed, **UNTRAINED if "untrained" in method else {})
    else:
        model = RegressionRBM(seed=seed) if numeric else ExpPCRBM(seed=seed)
        data = RBMDataModule(rows.assign(label=labels).iloc[train], "label", test_fraction=0)
    fit_quietly(model, data)
    return model.encoder.transform(rows)


_SUMMARY = {
    f"{heading}, {kind.lower()}": (kind, score)
    for heading, score in (("Similar rows", "precision"), ("50 labels", "accuracy"))
    for kind in _FOLDERS
}
BENCHMARKS = {"embedding": Benchmark(tables, embedding, _SUMMARY, OURS, ["PCA"])}
