"""`DensityRBM`: the machine with no loss but that of its hidden cells."""

from typing import Any

from torch import Generator

from lightning_rbm.data.prepared import Part
from lightning_rbm.encoder.outliers import nearness
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.machine import MachineModule
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.training.result import FitResult

# A likelihood or a sample takes a pass for each column, so a fit scores only so many rows.
_SCORED_ROWS = 1000


@with_inherited_args
class DensityRBM(MachineModule):
    """Learns a table's joint distribution, to fill gaps, flag outliers and draw synthetic rows.

    The defaults are the recipe `density`.
    """

    takes_sample_weight = True

    def __init__(self, *, blocks: str = "none", epochs: int = 24, **kwargs: Any) -> None:
        super().__init__(blocks=blocks, epochs=epochs, **kwargs)
        self.require_machine()

    def score(self, part: Part) -> Scores:
        inputs = self.data.features(
            self.data.scored_rows(part), min(_SCORED_ROWS, self.data.sample_size)
        )
        mean = float(self.encoder.model.log_likelihood(inputs).mean())
        return {"val_" * (part == "val") + "log_likelihood": mean}

    def summarize(self) -> FitResult:
        model, rows = self.encoder.model, self.data.training_features()
        generator = Generator(self.device).manual_seed(self.seed)
        samples = model.sample(min(_SCORED_ROWS, len(rows)), generator)
        return FitResult(self.encoder, self.score("test") | nearness(model, samples, rows))
