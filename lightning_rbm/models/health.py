"""The two ways in which a fit fails quietly: it diverges, or it collapses."""

from collections.abc import Mapping

from torch import Tensor, nn

from lightning_rbm.encoder.readouts import Clusters, Readout
from lightning_rbm.errors import TrainingError

# Scaled values have a variance near 1, and so has the error of a model that knows nothing.
_HOPELESS_ERROR = 1e4
_LEAST_SPREAD = 1e-3
_MOST_ROWS = 0.95


def check_convergence(
    model: nn.Module, curves: Mapping[str, Tensor], epoch: int, learning_rate: float
) -> None:
    finite = all(values.isfinite().all() for values in [*curves.values(), *model.parameters()])
    if finite and curves["reconstruction_error"] < _HOPELESS_ERROR:
        return
    symptom = "is growing without bound" if finite else "is no longer finite"
    raise TrainingError(
        f"The fit diverged: in epoch {epoch + 1} the loss {symptom}. Lower "
        f"--model.learning_rate, now {learning_rate:g}, and leave --data.scaling at auto."
    )


def describe_collapse(codes: Tensor, readout: Readout | None) -> str | None:
    """What is wrong with the training rows' codes or clusters, if anything."""
    symptoms = []
    if len(codes) > 1 and codes.std(0).max() < _LEAST_SPREAD:
        symptoms.append("the codes are nearly the same for all rows")
    if isinstance(readout, Clusters) and len(readout.classes) > 1:
        sizes = readout.assign(codes).bincount()
        if (found := int(sizes.count_nonzero())) < len(readout.classes):
            symptoms.append(f"fewer clusters were found ({found}) than {len(readout.classes)}")
        elif (share := float(sizes.max() / len(codes))) > _MOST_ROWS:
            symptoms.append(f"one cluster holds {share:.1%} of the rows")
    if not symptoms:
        return None
    return (
        f"The fit has collapsed: {' and '.join(symptoms)}. Either the rows are nearly all alike, "
        "or the penalty or learning rate is too strong for them."
    )
