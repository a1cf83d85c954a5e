"""The one training step: contrastive divergence for each layer of each view, plus penalties."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Generator, Tensor

from lightning_rbm.core.contrastive import Contrast, ContrastiveDivergence
from lightning_rbm.core.penalties import CODE_SCALE, pull_and_push
from lightning_rbm.core.rbm import RBM, Sampling
from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.module import Needs
from lightning_rbm.data.samplers import Neighbourhoods, Partitions
from lightning_rbm.encoder.activity import mean_over_views
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.network import Width
from lightning_rbm.encoder.unit_types import check_unit_name
from lightning_rbm.errors import require, require_at_least, require_choice
from lightning_rbm.models.health import check_convergence
from lightning_rbm.models.lifecycle import EncoderModule

Schedule = Literal["cosine", "constant"]
OptimizerName = Literal["adam", "sgd"]

# The likelihood is a sum over units; wider layers count as if they were this wide.
_FULL_WIDTH = 50


class Penalty(NamedTuple):
    name: str
    weight: float | Tensor
    value: Tensor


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
        steps_per_epoch: int | None = None,
        block_weight: float = 10.0,
        push: float = 1.0,
        view_block_weight: float = 2.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.save_hyperparameters()
        require(
            len(hidden_sizes) > 0 and all(size == "input" or size > 0 for size in hidden_sizes),
            "--model.hidden_sizes needs one width or more, each above 0.",
        )
        check_unit_name("--model.visible_units", visible_units, "auto")
        check_unit_name("--model.hidden_units", hidden_units)
        require_choice("--model.schedule", schedule, get_args(Schedule))
        require_choice("--model.optimizer", optimizer, get_args(OptimizerName))
        require_choice("--model.sampling", sampling, get_args(Sampling))
        require_at_least(0, eta=eta, weight_decay=weight_decay, learning_rate=learning_rate)
        require_at_least(0, block_weight=block_weight, view_block_weight=view_block_weight)
        require_at_least(
            1,
            epochs=epochs,
            cd_steps=cd_steps,
            steps_per_epoch=1 if steps_per_epoch is None else steps_per_epoch,
        )
        require_at_least(0, push=push, metric_rounds=metric_rounds)
        require_at_least(1, neighbours=neighbours)
        require_at_least(2, block_size=block_size)
        require(0 <= momentum < 1, "--model.momentum must be 0 or more, and below 1.")
        self.automatic_optimization = False
        self.hidden_sizes = list(hidden_sizes)
        self.visible_units = visible_units
        self.hidden_units = hidden_units
        self.eta = eta
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.optimizer_name = optimizer
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.neighbourhoods = Neighbourhoods(neighbours, block_size, steps_per_epoch, metric_rounds)
        self.block_weight = block_weight
        self.push = push
        self.view_block_weight = view_block_weight
        self.contrastive_divergence = ContrastiveDivergence(cd_steps, persistent, sampling)
        self._generator = Generator()
        self._resumed_generator: Tensor | None = None

    # What a variant may add.

    def block_plan(self) -> Neighbourhoods | Partitions | None:
        return self.neighbourhoods if self.blocks == "neighbours" else None

    def penalties(self, batch: Batch, contrasts: list[list[Contrast]]) -> Iterator[Penalty]:
        """`contrasts` has, for each view, one entry for each layer that is in training."""
        if self.blocks != "neighbours":
            return
        codes = CODE_SCALE * torch.stack([layers[-1].hidden for layers in contrasts])
        n_blocks = self.data.blocks_per_batch
        joined = mean_over_views(codes, batch.present)
        loss = pull_and_push(joined, batch.blocks, n_blocks, batch.present.any(0), self.push)
        yield Penalty("block_loss", self.block_weight, loss)
        if len(codes) > 1:
            blocks = batch.blocks.repeat(len(codes))
            loss = pull_and_push(codes.flatten(0, 1), blocks, n_blocks, batch.present.flatten())
            yield Penalty("view_block_loss", self.view_block_weight, loss)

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
        return torch.optim.Adam(groups, self.learning_rate, (self.momentum, 0.999), fused=True)

    # Training.

    def on_train_start(self) -> None:
        self._generator = Generator(self.device).manual_seed(self.seed + self.global_rank)
        state, self._resumed_generator = self._resumed_generator, None
        # The saved state is the first process's, and fits only its own kind of device.
        ours = self.global_rank == 0
        if ours and state is not None and len(state) == len(self._generator.get_state()):
            self._generator.set_state(state.cpu())
        self._hashed_depth: int | None = None
        # Lightning skips this hook for the first epoch of some resumes.
        self.on_train_epoch_start()

    def on_train_epoch_start(self) -> None:
        depth = self.depths.start
        if 0 < depth == self.trained_layers:
            self._initialise(self.encoder, depth)
        if depth != self._hashed_depth:
            self.data.hash_blocks((lambda batch: self._inputs(batch, depth)) if depth else None)
            self._hashed_depth = depth
        self.trained_layers = max(self.trained_layers, self.depths.stop)
        self._curves: dict[str, list[Tensor]] = {}

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        contrasts: list[list[Contrast]] = []
        likelihood = []
        for index, (name, stack) in enumerate(self.encoder.views.items()):
            with torch.no_grad():
                visible = stack.input_to(self.depths.start, batch.views[name])
            contrasts.append([])
            for depth in self.depths:
                layer = stack.layers[depth]
                contrast = self.contrastive_divergence(
                    layer, visible, batch.present[index], self._generator, f"{index}.{depth}"
                )
                contrasts[-1].append(contrast)
                likelihood.append(self._likelihood_weight(layer) * contrast.surrogate)
                visible = contrast.hidden
        with torch.autocast(self.device.type, enabled=False):
            penalties = list(self.penalties(batch, contrasts))
        loss = torch.stack([*likelihood, *(p.weight * p.value for p in penalties)]).sum()

        optimizer: Any = self.optimizers()
        for group in optimizer.param_groups:
            group["lr"] = self._rate(batch_idx)
        optimizer.zero_grad()
        self._backward(loss)
        optimizer.step()
        self.finished = False

        errors = torch.stack([layers[0].error for layers in contrasts])
        for name, _, value in [Penalty("reconstruction_error", 0, errors.mean()), *penalties]:
            self._curves.setdefault(name, []).append(value.detach())

    def on_train_epoch_end(self) -> None:
        if not self._curves:
            return
        # Logged once an epoch: a call to `log` costs as much as a small step.
        means = {name: torch.stack(values).mean() for name, values in self._curves.items()}
        check_convergence(self, means, self.current_epoch, self.learning_rate)
        self.log_dict(means, prog_bar=True, sync_dist=True)

    def training_state(self) -> dict[str, Any]:
        chains = self.contrastive_divergence.chains
        return {"generator": self._generator.get_state(), "chains": dict(chains)}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self._resumed_generator = state["generator"]
        self.contrastive_divergence.chains = dict(state["chains"])

    def _backward(self, loss: Tensor) -> None:
        """DDP waits for a gradient of every parameter, so resting layers get one, to be dropped."""
        resting: list[Tensor] = []
        if self.layerwise and self.trainer.world_size > 1:
            layers = (
                item for stack in self.encoder.views.values() for item in enumerate(stack.layers)
            )
            resting = [
                p for depth, layer in layers if depth not in self.depths for p in layer.parameters()
            ]
        self.manual_backward(sum((0 * parameter.sum() for parameter in resting), start=loss))
        for parameter in resting:
            parameter.grad = None

    def _likelihood_weight(self, layer: RBM) -> float:
        if self.blocks != "neighbours":
            return self.eta
        return self.eta * min(1, _FULL_WIDTH / layer.visible.size) / len(self.encoder.stacks)

    def _rate(self, batch_idx: int) -> float:
        if self.schedule == "constant":
            return self.learning_rate
        epochs_done = (
            self.current_epoch % self.epochs + batch_idx / self.trainer.num_training_batches
        )
        return self.learning_rate * (1 + math.cos(math.pi * epochs_done / self.epochs)) / 2

    @torch.no_grad()
    def _inputs(self, batch: Batch, depth: int) -> list[Tensor]:
        return [levels[depth].cpu() for levels in self(batch).levels]

    @torch.no_grad()
    def _initialise(self, encoder: Encoder, depth: int) -> None:
        sample = self.data.training_sample()
        activity = encoder.activity(sample.views, sample.present)
        generator = Generator(activity.present.device).manual_seed(self.seed + 1000 * (depth + 1))
        for stack, levels in zip(encoder.views.values(), activity.levels, strict=True):
            stack.layers[depth].initialise(levels[depth], generator)
