"""Both papers' experiments, beside the figures that they publish.

Those are read from ../reference/ beside the data folder; see docs/results.md.
"""

from pathlib import Path

import pandas as pd

from benchmarks.harness import compare, main, table
from lightning_rbm.recipe_files import read_config


def _published(folder: Path, task: str) -> pd.DataFrame:
    figures = pd.read_csv(folder.parent / "reference" / f"published_{task}.csv")
    return figures.assign(method=figures["method"] + " (published)")


def mcae(folder: Path) -> str:
    report = compare("mcae", folder, read_config("compare-mcae"))
    published = _published(folder, "clustering")
    ours = {
        score: report.grid(f"{score}_mean").mean()
        for score in ("acc", "jaccard", "fmi", "nmi", "ari")
    }
    theirs = published.groupby("method", sort=False)[["acc", "jaccard", "fmi"]].mean()
    by_set = published.pivot(index="set", columns="method", values="acc").filter(like="MC-AE")
    accuracy = report.grid("acc_mean")[
        ["MC-AE+KM", "MC-AE+SC", "cluster", "k-means", "one cluster"]
    ]
    return "\n\n".join(
        [
            table(pd.concat([pd.DataFrame(ours), theirs]), "Mean of the ten sets"),
            table(by_set.loc[accuracy.index].join(accuracy), "ACC"),
            report.tests(),
        ]
    )


def pcrbm(folder: Path) -> str:
    report = compare("pcrbm", folder, read_config("compare-pcrbm"))
    published = _published(folder, "classification")
    theirs = published.pivot(index="method", columns="set", values="accuracy_percent")
    both = pd.concat([100 * report.grid("accuracy_mean").T, theirs])
    return table(both.assign(Mean=both.mean(axis=1)), "Accuracy, %", 2) + "\n\n" + report.tests()


if __name__ == "__main__":
    main(__doc__, {"mcae-paper": mcae, "pcrbm-paper": pcrbm})
