"""How often `drift` raises an alarm, and how many rows keep their cluster's number in a refit."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.clustering import narrow_sets
from lightning_rbm import Encoder, MCAEClusterer, RBMDataModule, RBMModule
from lightning_rbm.reporting import markdown
from lightning_rbm.training.trainer import fit_quietly, quiet_libraries

# Columns, training rows, new rows, models, and new tables for each model.
SHAPES = [
    (1, 200, 200, 20, 10),
    (20, 200, 200, 20, 10),
    (20, 200, 1_000_000, 20, 1),
    (20, 10_000, 200, 10, 20),
    (20, 10_000, 1_000_000, 10, 2),
    (2000, 200, 200, 10, 4),
    (2000, 2000, 5000, 5, 4),
]


def generated(rng: np.random.Generator, n_rows: int, width: int) -> pd.DataFrame:
    """Numbers with gaps, long tails, counts and categories, in turn. The first is normal."""
    kinds = [
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
        lambda: rng.lognormal(size=n_rows),
        lambda: rng.poisson(0.3, n_rows),
        lambda: pd.Categorical.from_codes(rng.geometric(0.4, n_rows) % 6, list("abcdef")),
    ]
    return pd.DataFrame({f"x{index}": kinds[index % 4]() for index in range(width)})


def with_reference(rows: pd.DataFrame) -> Encoder:
    """The reference does not depend on the training, so there is hardly any."""
    model = RBMModule(hidden_sizes=[2], epochs=1, seed=0)
    fit_quietly(model, RBMDataModule(rows, batch_size=len(rows)))
    return model.encoder


def alarms(width: int, n_train: int, n_new: int, models: int, tables: int) -> dict[str, Any]:
    """The share of tables with any alarm, and with one for a column that is shifted by 0.5."""
    rng, found = np.random.default_rng(0), []
    for _ in range(models):
        encoder = with_reference(generated(rng, n_train, width))
        for rows in (generated(rng, n_new, width) for _ in range(tables)):
            shifted = encoder.drift(rows.assign(x0=rows["x0"] + 0.5))["drifted"]["x0"]
            found.append((encoder.drift(rows)["drifted"].any(), shifted))
    false, true = np.mean(found, 0)
    sizes = {"Training rows": f"{n_train:,}", "New rows": f"{n_new:,}", "Tables": len(found)}
    return sizes | {"False alarms": f"{false:.1%}", "Shift found": f"{true:.0%}"}


def refit(path: Path) -> dict[str, float]:
    """Fit each random half of a table, and compare the two models on the second half."""
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    count, rows = table["label"].nunique(), table.drop(columns="label")
    first, second = rows[::2], rows[1::2]
    earlier = MCAEClusterer(count, random_state=0).fit(first).encoder_
    plain, aligned = (
        MCAEClusterer(count, align_to=model, random_state=1).fit(second).labels_
        for model in (None, earlier)
    )
    before = earlier.predict(second)
    return {
        "ARI of the two models": adjusted_rand_score(before, plain),
        "Same number without align_to": np.mean(before == plain),
        "Same number with align_to": np.mean(before == aligned),
        "Drift alarms": earlier.drift(second)["drifted"].any(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data folder that docs/results.md describes")
    folder = parser.parse_args().folder
    with quiet_libraries():
        rates = pd.DataFrame([alarms(*shape) for shape in SHAPES], [shape[0] for shape in SHAPES])
        print(markdown.table(rates, "Columns"), end="\n\n", flush=True)
        sets = narrow_sets(folder)
        refits = pd.DataFrame([refit(folder / data["path"]) for data in sets.values()], sets)
    print(refits.mean().round(3).to_string())


if __name__ == "__main__":
    main()
