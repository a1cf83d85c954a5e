"""`DensityRBM`, whose training steps maximise the likelihood of the table."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Generator, Tensor, nn

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.prepared import Part, subsample
from lightning_rbm.data.samplers import DataRequirements, Folds
from lightning_rbm.density.model import Density, Shape
from lightning_rbm.encoder.density_queries import DensityQueries
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import require, whole_number
from lightning_rbm.nn.activations import Activations
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.storage import checkpoints
from lightning_rbm.training.calibration import install, training_features
from lightning_rbm.training.likelihood import (
    LEARNING_RATE,
    Progress,
    new_density,
)
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import FitResult
from lightning_rbm.training.trainer import has_callback

_COMPONENTS = 10
_MAX_SCORED_ROWS = 100_000
_COMPARED_SAMPLES = 1000


class DensityRBM(RBMModule):
    """Learns a table's joint distribution, to fill gaps, flag outliers and draw synthetic rows.

    It is an ensemble of mixtures of Gaussian RBMs. The defaults are the `density` recipe.

    Attributes:
        rbm: The density in training. The encoder gets each member's best weights at the end.

    Args:
        hidden_size: The Gaussian hidden units of each component.
        components: The RBMs in each mixture. With None it is 10, and a very long table gets up to
            twice as many in half the members. A very short or very wide table gets fewer.
        members: The mixtures in the ensemble. Each holds out other rows, and keeps the weights
            that were best on them. A wide table gets fewer.
        epochs: The most epochs. The fit stops sooner once no member has improved for five.
        steps_per_epoch: Batches in an epoch. With None it is 25, or as many as show a long table's
            rows once in six epochs.
        learning_rate: The learning rate at the start, unless optimizer is given its own lr.
        schedule: How the learning rate changes: cosine, constant, or any torch scheduler.
        optimizer: adam, sgd, or any torch optimiser.
        seed: Seeds the weights, folds and batches. By default it is torch's global seed.
    """

    takes_sample_weight = True
    rbm: Density

    def __init__(
        self,
        *,
        hidden_size: int = 8,
        components: int | None = None,
        members: int = 4,
        epochs: int = 12,
        steps_per_epoch: int | None = None,
        learning_rate: float = LEARNING_RATE,
        schedule: Spec = "cosine",
        optimizer: Spec = "adam",
        seed: int | None = None,
    ) -> None:
        self.density_shape = Shape(
            whole_number("hidden_size", hidden_size),
            whole_number("members", members),
            _COMPONENTS if components is None else whole_number("components", components),
        )
        self._grows = components is None
        super().__init__(
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            learning_rate=learning_rate,
            schedule=schedule,
            optimizer=optimizer,
            seed=seed,
        )
        # The base class's other arguments are about stacks of RBMs, and this model has none.
        classes = (cls for cls in type(self).__mro__ if issubclass(cls, DensityRBM))
        own = {name for cls in classes for name in inspect.signature(cls).parameters}
        for name in self.hparams.keys() - own:
            del self.hparams[name]
        self.hidden_sizes = [self.density_shape.hidden]
        self.folds = Folds(self.density_shape.members, self.steps_per_epoch)
        self._progress = Progress()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_likelihood": None}  # It holds the table.

    @property
    def requirements(self) -> DataRequirements:
        return replace(super().requirements, scaling="robust")

    def block_plan(self) -> Folds:
        return self.folds

    def build_encoder(self) -> Encoder:
        encoder = Encoder(self.data.schema, [], "gaussian")
        self.rbm = new_density(encoder, self.data, self.sized_density(), self.seed)
        return encoder

    def sized_density(self) -> Shape:
        shape = self.density_shape
        return shape.grown(len(self.data.split.train)) if self._grows else shape

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        super().prepare_to_fit(data)
        self._progress = Progress()
        self._likelihood = self.likelihood(self.rbm)

    def forward(self, batch: Batch) -> Activations:
        """The visible values and the codes of a `batch`, with gradients."""
        codes = self.rbm.codes(*batch.joined())
        return Activations([[view, codes] for view in batch.views.values()], batch.present)

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        # A variance can be a thousandth of its column's, which half precision would lose.
        with torch.autocast(self.device.type, enabled=False):
            return self._likelihood.loss_terms(batch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss, trainer = super().training_step(batch, batch_idx), self.trainer
        self._last_finalized = None
        # Here, and not at the epoch's end, since callbacks save their checkpoints before that.
        if batch_idx + 1 == trainer.num_training_batches and not self.is_finding_rate:
            self._progress = self._likelihood.judge(self._progress)
            self.log(
                "held_out_log_likelihood",
                self._progress.score,
                prog_bar=True,
                on_step=False,
                on_epoch=True,
                batch_size=1,
            )
            trainer.should_stop |= trainer.strategy.broadcast(self._progress.has_converged)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if self.trainer.state.fn == "fit":
            for name, value in self._loss(batch)[1].items():
                self.log(f"val_{name}", value.float(), batch_size=len(batch.labels), sync_dist=True)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        require(
            not has_callback(self.trainer, (StochasticWeightAveraging, WeightAveraging)),
            f"{type(self).__name__} keeps the weights that are best on held-out rows, so it cannot "
            "average them. Raise `members` instead.",
        )
        require(
            self.rbm.limits.dtype in (torch.float32, torch.float64),
            f"{type(self).__name__} needs weights of 32 bits or more. Change `trainer.precision`.",
        )

    def score(self, part: Part) -> Scores:
        density, rows = self.encoder.require_density(), self.data.scored_rows(part)
        by_chunk = [
            density.in_chunks(density.log_likelihood, *(t.to(self.device) for t in batch.joined()))
            for batch in self.data.rows.batches(subsample(rows, _MAX_SCORED_ROWS, self.seed))
        ]
        return {"val_" * (part == "val") + "log_likelihood": float(torch.cat(by_chunk).mean())}

    def summarize(self) -> FitResult:
        queries, rows = DensityQueries(self.encoder), training_features(self.data)
        generator = Generator(self.device).manual_seed(self.seed)
        samples = queries.sample(min(_COMPARED_SAMPLES, len(rows)), generator)
        return FitResult(self.encoder, self.score("test") | queries.nearness(samples, rows))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        state = {"shape": self.rbm.describe(), "progress": self._progress._asdict()}
        checkpoint[checkpoints.KEY]["training"] |= state

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        state = checkpoint[checkpoints.KEY]["training"]
        if not self.is_fitting:
            self.rbm = self.encoder.build_density(Shape(**state["shape"]))
        self._progress = Progress(**state["progress"])

    def fit_density(self) -> None:
        likelihood = self.likelihood(self.rbm)
        install(likelihood.best(likelihood.judge(self._progress)), likelihood, self.encoder)

    def _idle_parameters(self) -> list[nn.Parameter]:
        return [self.rbm.core.logits]  # The core has one component.

    def _fit_decoder_and_readout(self) -> None:
        """The density answers every question."""
