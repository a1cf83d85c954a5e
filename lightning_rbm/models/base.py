"""The one training step: contrastive divergence for each layer of each view, plus penalties."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import torch
from torch import Generator, Tensor

from lightning_rbm.core.conditionals import Sampling
from lightning_rbm.core.contrastive import Contrast, ContrastiveDivergence, Gradients
from lightning_rbm.core.penalties import CODE_SCALE, pull_and_push
from lightning_rbm.core.rbm import RBM, Stack
from lightning_rbm.data.bursts import Burst
from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.module import Needs
from lightning_rbm.data.samplers import BLOCK_ROWS, Neighbourhoods, Partitions
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.network import Width
from lightning_rbm.encoder.unit_types import check_unit_name
from lightning_rbm.errors import number, require, require_choice, whole_number
from lightning_rbm.models.checkpoints import from_every_process
from lightning_rbm.models.descent import LeanAdam, bare_step, hand_over, without_autocast
from lightning_rbm.models.health import check_convergence
from lightning_rbm.models.lifecycle import EncoderModule
from lightning_rbm.models.replay import Replay

Schedule = Literal["cosine", "constant"]
OptimizerName = Literal["adam", "sgd"]
# For each view, one for each layer that is in training.
Contrasts = list[list[Contrast]]
Curves = dict[str, Tensor]

# The likelihood is a sum over units; wider layers count as if they were this wide.
_FULL_WIDTH = 50


class RBMModule(EncoderModule):
    """A stack of RBMs for each view.

    Args:
        hidden_sizes: Each layer's width, from the bottom up: a number, or input for the width of
            the view.
        visible_units: The unit type of number columns. With auto, a column of two values is
            bernoulli and any other gaussian. Text columns are always categorical.
        hidden_units: The unit type of the hidden layers: bernoulli, gaussian, poisson, softplus,
            arcsinh, or the class path of a subclass of SmoothUnits.
        eta: The weight of the likelihood.
        epochs: Epochs of training; for each layer, if they train one by one.
        learning_rate: The rate at the start.
        schedule: How the rate falls.
        optimizer: The rule for each step.
        momentum: SGD's momentum, or Adam's first decay rate.
        weight_decay: The L2 penalty on the weights.
        cd_steps: The k of CD-k.
        persistent: Keep the Gibbs chains between batches.
        sampling: Which visible units a reconstruction samples; the others take their mean.
        neighbours: How many nearest rows a neighbourhood block is drawn from.
        metric_rounds: Rounds of learning a distance in which neighbours agree; 0 for none.
        block_size: Rows in a neighbourhood block.
        block_rows: Past this many rows, the blocks are found in a sample of this size.
        steps_per_epoch: Batches in an epoch, with neighbourhood blocks. By default 50, or 25 with
            several views, where each step teaches more and costs more.
        block_weight: The weight of the pull-and-push loss on the rows' codes.
        push: The strength of its push; 0 leaves the pull alone.
        view_block_weight: Its weight on the separate codes of several views.
        seed: Seeds the weights, blocks and batches. By default it is torch's global seed.
    """

    blocks: str
    layerwise = False

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[Width] = (128, 32),
        visible_units: str = "auto",
        hidden_units: str = "bernoulli",
        eta: float = 0.03,
        epochs: int = 20,
        learning_rate: float = 0.02,
        schedule: Schedule = "cosine",
        optimizer: OptimizerName = "adam",
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        cd_steps: int = 1,
        persistent: bool = False,
        sampling: Sampling = "none",
        neighbours: int = 10,
        metric_rounds: int = 2,
        block_size: int = 4,
        block_rows: int = BLOCK_ROWS,
        steps_per_epoch: int | None = None,
        block_weight: float = 10.0,
        push: float = 1.0,
        view_block_weight: float = 2.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.save_hyperparameters()
        require(len(hidden_sizes) > 0, "--model.hidden_sizes needs one width or more.")
        check_unit_name("--model.visible_units", visible_units, "auto")
        check_unit_name("--model.hidden_units", hidden_units)
        require_choice("--model.schedule", schedule, get_args(Schedule))
        require_choice("--model.optimizer", optimizer, get_args(OptimizerName))
        require_choice("--model.sampling", sampling, get_args(Sampling))
        require(0 <= momentum < 1, "--model.momentum must be 0 or more, and below 1.")
        self.automatic_optimization = False
        self.hidden_sizes = [
            "input" if size == "input" else whole_number("--model.hidden_sizes", size)
            for size in hidden_sizes
        ]
        self.visible_units = visible_units
        self.hidden_units = hidden_units
        self.eta = number("--model.eta", eta)
        self.epochs = whole_number("--model.epochs", epochs)
        self.learning_rate = number("--model.learning_rate", learning_rate)
        self.schedule = schedule
        self.optimizer_name = optimizer
        self.momentum = float(momentum)
        self.weight_decay = number("--model.weight_decay", weight_decay)
        if steps_per_epoch is not None:
            steps_per_epoch = whole_number("--model.steps_per_epoch", steps_per_epoch)
        self.neighbourhoods = Neighbourhoods(
            whole_number("--model.neighbours", neighbours),
            whole_number("--model.block_size", block_size, least=2),
            steps_per_epoch,
            whole_number("--model.metric_rounds", metric_rounds, least=0),
            whole_number("--model.block_rows", block_rows, least=2),
        )
        self.block_weight = number("--model.block_weight", block_weight)
        self.push = number("--model.push", push)
        self.view_block_weight = number("--model.view_block_weight", view_block_weight)
        self.contrastive_divergence = ContrastiveDivergence(
            whole_number("--model.cd_steps", cd_steps), persistent, sampling
        )
        self._generator = Generator()
        # With mixed precision, the type of the matrix products.
        self._short: torch.dtype | None = None
        # From a checkpoint: each process's generator and chains.
        self._resumed: list[dict[str, Any]] = []

    # What a variant may add.

    def block_plan(self) -> Neighbourhoods | Partitions | None:
        return self.neighbourhoods if self.blocks == "neighbours" else None

    def penalise(self, batch: Batch, contrasts: Contrasts) -> Curves:
        """Add each penalty's weighted slope to the contrasts, and return the penalties' values."""
        if self.blocks != "neighbours":
            return {}
        tops = [layers[-1].data for layers in contrasts]
        n_blocks = self.data.blocks_per_batch
        if len(tops) == 1:
            codes = CODE_SCALE * tops[0].codes
            joined = pull_and_push(codes, batch.blocks, n_blocks, batch.present[0], self.push)
            tops[0].add_slope(joined.slope, CODE_SCALE * self.block_weight)
            return {"block_loss": joined.value}

        codes = CODE_SCALE * torch.stack([top.codes for top in tops])
        shares = (batch.present / batch.present.sum(0).clamp_(min=1)).to(codes.dtype)[:, :, None]
        joined = pull_and_push(
            (shares * codes).sum(0), batch.blocks, n_blocks, batch.present.any(0), self.push
        )
        blocks, present = batch.blocks.repeat(len(tops)), batch.present.flatten()
        apart = pull_and_push(codes.flatten(0, 1), blocks, n_blocks, present, self.push)
        slopes = self.block_weight * shares * joined.slope
        slopes.add_(apart.slope.view_as(codes), alpha=self.view_block_weight)
        for top, slope in zip(tops, slopes, strict=True):
            top.add_slope(slope, CODE_SCALE)
        return {"block_loss": joined.value, "view_block_loss": apart.value}

    def check_data(self) -> None:
        present = self.data.rows.present[:, self.data.split.train]
        require(
            len(present) == 1 or bool((present.sum(0) > 1).any()),
            "No training row has two views, so nothing tells how the views belong together. "
            "Add rows that have several, or fit a model for each view.",
        )

    # The plan of a fit.

    @property
    def needs(self) -> Needs:
        return Needs(self.visible_units, self.supervised, self.block_plan(), self.seed)

    @property
    def planned_epochs(self) -> int:
        return self.epochs * (len(self.hidden_sizes) if self.layerwise else 1)

    @property
    def depths(self) -> range:
        """The layers that train in this epoch."""
        if not self.layerwise:
            return range(len(self.hidden_sizes))
        depth = min(self.current_epoch // self.epochs, len(self.hidden_sizes) - 1)
        return range(depth, depth + 1)

    def build_encoder(self) -> Encoder:
        encoder = Encoder(self.data.schema, self.hidden_sizes, self.hidden_units)
        for depth in range(len(self.hidden_sizes)):
            self._initialise(encoder, depth)
        return encoder

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [p for p in self.parameters() if p.ndim == 2]
        biases = [p for p in self.parameters() if p.ndim != 2]
        groups: list[Any] = [
            {"params": weights, "weight_decay": self.weight_decay},
            {"params": biases},
        ]
        if self.optimizer_name == "sgd":
            return torch.optim.SGD(groups, self.learning_rate, self.momentum)
        return LeanAdam(groups, self.learning_rate, (self.momentum, 0.999), fused=True)

    # Training.

    def on_train_start(self) -> None:
        self._generator = Generator(self.device).manual_seed(self.seed + self.global_rank)
        resumed, self._resumed = self._resumed, []
        if self.global_rank < len(resumed):
            own = resumed[self.global_rank]
            self.contrastive_divergence.chains = dict(own["chains"])
            # A generator's state fits only its own kind of device.
            if len(own["generator"]) == len(self._generator.get_state()):
                self._generator.set_state(own["generator"].cpu())
        self._stage: int | None = None
        # Lightning skips this hook for the first epoch of some resumes.
        self.on_train_epoch_start()

    def on_train_epoch_start(self) -> None:
        depth = self.depths.start
        if 0 < depth == self.trained_layers:
            self._initialise(self.encoder, depth)
        if depth != self._stage:
            encode = (lambda batch: self._inputs(batch, depth)) if depth else None
            self.data.hash_blocks(self.device, encode)
            self._stage = depth
            self.zero_grad()  # The optimiser passes over a layer that has no gradient.
            on_gpu = self.device.type == "cuda"
            self._replay = Replay(self.gradients, self._generator) if on_gpu else None
        self.trained_layers = max(self.trained_layers, self.depths.stop)
        self._curve_sums: Curves = {}
        self._steps_summed = 0

    def training_step(self, batch: Batch | Burst, batch_idx: int) -> None:
        optimizer: Any = self.optimizers()
        progress = batch_idx / self.trainer.num_training_batches
        self.finished = False
        with without_autocast(self.device) as self._short:
            if isinstance(batch, Burst):
                # Only the last step of a burst is measured, and passes through Lightning.
                update = bare_step(optimizer.optimizer)
                for progress, early in batch.leading():
                    self._descend(self.gradients(early, measure=False)[0], progress, update)
                progress, batch = batch.last()
            gradients, curves = (self._replay or self.gradients)(batch)
            self._descend(gradients, progress, optimizer.step)

        self._steps_summed += 1
        for name, value in curves.items():
            self._curve_sums[name] = value.float() + self._curve_sums.get(name, 0)

    @torch.no_grad()
    def gradients(self, batch: Batch, measure: bool = True) -> tuple[Gradients, Curves]:
        """Of the likelihood and the penalties together, for the layers that are in training."""
        views = enumerate(self.encoder.views.items())
        contrasts = [self._contrasts(batch, index, *view) for index, view in views]
        curves = self.penalise(batch, contrasts)
        if measure:
            errors = torch.stack([layers[0].error() for layers in contrasts])
            curves = {"reconstruction_error": errors.mean(), **curves}

        gradients: Gradients = {}
        for layers in contrasts:
            below = [None, *(contrast.data for contrast in layers[:-1])]
            for contrast, phase in zip(layers[::-1], below[::-1], strict=True):
                gradients |= contrast.gradients(self._likelihood_weight(contrast.layer), phase)
        return gradients, curves

    def on_train_epoch_end(self) -> None:
        if not self._steps_summed:
            return
        # Logged once an epoch: a call to `log` costs as much as a small step.
        means = {name: total / self._steps_summed for name, total in self._curve_sums.items()}
        check_convergence(self, means, self.current_epoch, self.learning_rate)
        self.log_dict(means, prog_bar=True, sync_dist=True)

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._replay = None
        self.zero_grad()

    def training_state(self) -> dict[str, Any]:
        chains = {key: c.cpu().clone() for key, c in self.contrastive_divergence.chains.items()}
        first, *others = from_every_process(
            {"generator": self._generator.get_state(), "chains": chains}, self.trainer
        )
        return first | {"other_processes": others}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self._resumed = [state, *state.get("other_processes", [])]

    def _contrasts(self, batch: Batch, view: int, name: str, stack: Stack) -> list[Contrast]:
        depths, layers, short = self.depths, stack.layers, self._short
        visible, present, contrasts = batch.views[name], batch.present[view], []
        for layer in layers[: depths.start]:
            visible = layer.conditionals(short).hidden_mean(visible)
        for depth in depths:
            contrast = self.contrastive_divergence(
                layers[depth], visible, present, self._generator, f"{view}.{depth}", short
            )
            contrasts.append(contrast)
            visible = contrast.data.hidden
        return contrasts

    def _likelihood_weight(self, layer: RBM) -> float:
        if self.blocks != "neighbours":
            return self.eta
        return self.eta * min(1, _FULL_WIDTH / layer.visible.size) / len(self.encoder.stacks)

    def _descend(self, gradients: Gradients, progress: float, step: Callable[[], object]) -> None:
        """`progress` is the share of the epoch that is done."""
        trainer, rate = self.trainer, self.learning_rate
        hand_over(gradients, trainer)
        if self.schedule == "cosine":
            epochs_done = trainer.current_epoch % self.epochs + progress
            rate *= (1 + math.cos(math.pi * epochs_done / self.epochs)) / 2
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = rate
        step()

    @torch.no_grad()
    def _inputs(self, batch: Batch, depth: int) -> list[Tensor]:
        return [levels[depth].cpu() for levels in self(batch).levels]

    @torch.no_grad()
    def _initialise(self, encoder: Encoder, depth: int) -> None:
        generator = Generator(encoder.device).manual_seed(self.seed + 1000 * (depth + 1))
        sample = self.data.rows.pieces(torch.from_numpy(self.data.bounded_sample(2000)))
        for name, stack in encoder.views.items():
            stored, weight = self.data.rows.views[name], stack.layers[0].weight
            pieces = (stored.take(rows).to(weight) for rows in sample)
            stack.layers[depth].initialise((stack.input_to(depth, p) for p in pieces), generator)
