"""The model card: what a fit found, stored with its encoder so that a report needs nothing else."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelCard:
    """Plain values that describe a fit. It holds no row of the table.

    Attributes:
        model: The name of the model's class.
        data: The name of the table, without its folder.
        n_rows: The number of training rows.
        label: The column that a supervised model predicts, if it has a name.
        scores: Those of `FitResult`.
        baselines: For a supervised model, each plain baseline's scores on the same test rows.
        importances: Each column's share of the attributions, if the model predicts anything.
        sizes: How many rows each cluster has, in the order of the classes.
        profiles: The rows of `Encoder.profiles`.
        changes: The rows of `Encoder.changes`.
        warnings: What the fit found wrong with its result.
        candidate: For a clustering, the way of finding clusters that won.
        n_examples: How many rows had their cluster named by the user, which makes the fit guided.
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
