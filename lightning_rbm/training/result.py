"""What a fit produces, and the ways in which it can fail quietly."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.verdict import LEAST_STABILITY, are_mostly_unstable, verdict_of
from lightning_rbm.errors import (
    BaselineWarning,
    CollapseWarning,
    DataWarning,
    InstabilityWarning,
    NoStructureWarning,
    TrainingError,
)
from lightning_rbm.readouts.base import Clustering
from lightning_rbm.reporting.metrics import Scores

# Scaled values have a variance near 1, and so has the error of a model that knows nothing.
_MAX_ERROR = 1e4
# In nats. A guess among the most categories that a column may have costs less.
_MAX_CELL_LOSS = 12
_MIN_CODE_STD = 1e-3
_MAX_CLUSTER_SHARE = 0.95
_LEAST_FOLLOWED = 0.8


@dataclass(frozen=True, eq=False)
class FitResult:
    """The outcome of one fit. No later fit changes it.

    Args:
        encoder: A float32 copy of the trained encoder, with its read-out.
        scores: A clustering's scores on its table, or a classifier's on held-out rows.
        profiles: For a clustering, each cluster's size and the columns that set it apart.
        collapse: What is wrong with the embeddings or clusters, if anything.
        count_scores: If the fit chose the number of clusters, the score of each number tried.
        lacks_structure: Whether the clusters were found to be mere cuts through one group.
        sizes: How many rows of the table each cluster has.
        assignments: The position of each row's cluster, as `MCAE.assignments` returns it.
        findings: Other fields of the encoder's `ModelCard`.
        caveat: Why an aligned fit's changes are in doubt, if they are.
    """

    encoder: Encoder
    scores: Scores = field(default_factory=dict)
    profiles: pd.DataFrame | None = None
    collapse: str | None = None
    count_scores: dict[int, float] = field(default_factory=dict)
    lacks_structure: bool = False
    sizes: list[int] = field(default_factory=list)
    assignments: np.ndarray | None = None
    findings: dict[str, Any] = field(default_factory=dict)
    caveat: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds nothing about single rows."""
        return vars(self) | {"assignments": None}


def check_divergence(
    model: nn.Module, metrics: Mapping[str, Tensor], epoch: int, learning_rate: float
) -> None:
    """Raise a `TrainingError` if an epoch's metrics or the model's weights have blown up."""
    finite = all(values.isfinite().all() for values in [*metrics.values(), *model.parameters()])
    limits = {"reconstruction_error": _MAX_ERROR, "hidden_cell_loss": _MAX_CELL_LOSS}
    if finite and all(metrics.get(name, 0) < limit for name, limit in limits.items()):
        return
    symptom = "is growing without bound" if finite else "is no longer finite"
    raise TrainingError(
        f"The fit diverged: in epoch {epoch + 1} the loss {symptom}. Lower "
        f"`learning_rate`, now {learning_rate:g}, and leave `scaling` at auto."
    )


def describe_collapse(
    advice: str, codes: Tensor, readout: Clustering | None = None, sizes: np.ndarray | None = None
) -> str | None:
    """Say what is wrong with the embeddings or the cluster sizes, if anything.

    The message ends with the `advice`.
    """
    symptoms = []
    if len(codes) > 1 and codes.std(0).max() < _MIN_CODE_STD:
        symptoms.append("the embeddings are nearly the same for all rows")
    if readout is not None and sizes is not None and len(readout.classes) > 1:
        # A few rows that lie clearly apart are a cluster, however large the rest is.
        may_be_arbitrary = readout.lacks_structure is not False
        if (found := np.count_nonzero(sizes)) < len(readout.classes):
            symptoms.append(f"fewer clusters were found ({found}) than {len(readout.classes)}")
        elif may_be_arbitrary and (share := sizes.max() / sizes.sum()) > _MAX_CLUSTER_SHARE:
            symptoms.append(f"one cluster holds {share:.1%} of the rows")
    return f"The fit has collapsed: {' and '.join(symptoms)}. {advice}" if symptoms else None


def faults(result: FitResult) -> Iterator[Warning]:
    """What is wrong with the `result` of a fit, with one warning for each cause."""
    stability = result.encoder.stability
    unstable = "" if stability is None else _describe_instability(stability)
    if result.collapse:
        yield CollapseWarning(result.collapse)
    elif result.lacks_structure:
        yield NoStructureWarning(
            f"The table shows no cluster structure: the {len(result.encoder.classes)} clusters "
            "describe held-out rows no better than one group does. They may serve as segments, "
            "but they are slices of that group. Another number of clusters may fit better. "
            f"{unstable}".rstrip()
        )
    elif unstable:
        yield InstabilityWarning(f"{unstable} Try fewer clusters, or name a few in `examples`.")
    if (followed := result.scores.get("examples_followed", 1)) < _LEAST_FOLLOWED:
        yield DataWarning(
            f"Only {followed:.0%} of the examples are in the cluster that they name. The columns "
            "may not tell those groups apart, or some examples may be wrong."
        )
    if result.caveat:
        yield DataWarning(result.caveat)


def baseline_warning(encoder: Encoder) -> Warning | None:
    """The verdict on an `encoder` that does not beat its baseline. Clusters have their `faults`."""
    verdict = None if isinstance(encoder.readout, Clustering) else verdict_of(encoder)
    if verdict is None or not verdict.is_poor:
        return None
    return BaselineWarning(f"{verdict.text.partition(':')[0]}. Its verdict has the figures.")


def _describe_instability(stability: np.ndarray) -> str:
    if not are_mostly_unstable(stability):
        return ""
    n_unstable = (stability < LEAST_STABILITY).sum()
    return (
        f"{n_unstable} of the {len(stability)} clusters are unstable: with a stability below "
        f"{LEAST_STABILITY}, they are not found again in halves of the rows."
    )
