"""The model card: what a fit found, stored with its encoder so that a report needs nothing else."""

from dataclasses import dataclass, field
from typing import Any

# Suffixes of a score's name: half its 95% interval, and its standard deviation over the folds.
MARGIN, SPREAD = "_margin", "_std"


@dataclass(frozen=True)
class ModelCard:
    """Plain values that describe a fit. It holds no row of the table.

    Attributes:
        model: The name of the model's class.
        data: The name of the table, without its folder.
        n_rows: The number of training rows.
        label: The column that a supervised model predicts, if it has a name.
        scores: The scores of `FitResult`.
        baselines: For a supervised model, each plain baseline's scores on the same test rows.
        importances: Each column's share of the attributions, if the model predicts anything.
        sizes: How many rows each cluster has, in the order of the classes.
        profiles: The rows of `Encoder.profiles`.
        changes: The rows of `Encoder.changes`.
        warnings: What the fit found wrong with its result.
        candidate: For a clustering, the method that won.
        n_examples: How many rows the user assigned to a cluster, to guide the fit.
        lacks_structure: Whether the clusters only slice up a single group, if that was tested.
        explained: The share of the variance of the scaled columns that lies between the clusters.
        aligned_to: The earlier model that `changes` compares with.
        n_tested: The number of held-out rows that were scored.
        folds: The number of folds, if the scores are cross-validated.
        split: How the rows were held out, if not at random and one by one.
        leads: For some scores, a list of the model's value, the constant baseline's value, and the
            margin of error of their difference. The key "linear" compares with the linear model.
        outcomes: For each class: the counts of held-out rows, true positives and false positives.
        fills: Each column's imputation error, beside the error of filling with the mean or mode.
        marginals: The distribution of each column, in real rows and in samples.
        outliers: The columns responsible for the most unusual rows.
    """

    model: str
    data: str
    n_rows: int
    label: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    importances: dict[str, float] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)
    profiles: list[dict[str, Any]] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    candidate: str | None = None
    n_examples: int = 0
    lacks_structure: bool | None = None
    explained: float | None = None
    aligned_to: str | None = None
    n_tested: int = 0
    folds: int | None = None
    split: list[str] = field(default_factory=list)
    leads: dict[str, list[Any]] = field(default_factory=dict)
    outcomes: list[list[int]] = field(default_factory=list)
    fills: list[dict[str, Any]] = field(default_factory=list)
    marginals: list[dict[str, Any]] = field(default_factory=list)
    outliers: list[dict[str, Any]] = field(default_factory=list)
