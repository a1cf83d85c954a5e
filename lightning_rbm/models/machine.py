"""The base class of the default models, whose RBMs learn to predict the cells hidden from them."""

from typing import Any

import torch
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.data.samplers import BLOCK_ROWS, BlockPlan, Neighbourhoods, RandomBatches
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import number, require, require_choice, whole_number
from lightning_rbm.inference.machine import MachineModel
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.nn.activations import mean_over_views
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.losses import CODE_SCALE, block_loss
from lightning_rbm.nn.machine import Machine
from lightning_rbm.nn.pseudolikelihood import hidden_cell_loss
from lightning_rbm.training.building import build_machine
from lightning_rbm.training.module import RBMModule

# The weight decay is this over the number of rows, since a prior matters less with more data.
_PRIOR_ROWS = 200
_MAX_EFFECTIVE_WIDTH = 50
_OF_BLOCKS = "neighbours metric_rounds block_size block_weight view_block_weight push"


@with_inherited_args
class MachineModule(RBMModule):
    """Trains the Boltzmann machine of the default recipes, with a block loss if it has blocks.

    If you give a setting of contrastive divergence, such as `cd_steps`, it trains plain stacks of
    RBMs by that method instead, as the papers do.

    Args:
        members: The size of the machine's ensemble. Each member holds out its own tenth of the
            rows. A wide table gets fewer.
        steps_per_epoch: Batches in an epoch. By default 25, or fewer for a short table. Without
            blocks, a long table gets enough to read every row once in six epochs.
        blocks: Which rows the block loss draws together: neighbours, or none.
        neighbours: How many nearest rows a neighbourhood block is drawn from.
        metric_rounds: Rounds of metric learning for the neighbour search; 0 for none.
        block_size: Rows in a neighbourhood block.
        block_rows: Past this many rows, the blocks are found in a sample of this size.
        block_weight: The weight of the block loss, which draws a neighbourhood's embeddings
            together and pushes other neighbourhoods away.
        push: The strength of the block loss's repulsion; 0 leaves only its attraction.
        view_block_weight: The weight of the block loss on each view's own embedding.
    """

    block_choices: tuple[str, ...] = ("neighbours", "none")
    # The defaults of `members` and `eta`.
    usual_members, usual_eta = 2, 10.0

    def __init__(
        self,
        *,
        members: int | None = None,
        steps_per_epoch: int | None = None,
        blocks: str = "neighbours",
        neighbours: int = 10,
        metric_rounds: int = 2,
        block_size: int = 4,
        block_rows: int = BLOCK_ROWS,
        block_weight: float = 10.0,
        push: float = 1.0,
        view_block_weight: float = 2.0,
        learning_rate: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_choice("`blocks`", blocks, self.block_choices)
        self.members = None if members is None else whole_number("members", members)
        if steps_per_epoch is not None:
            steps_per_epoch = whole_number("steps_per_epoch", steps_per_epoch)
        self.steps_per_epoch, self.blocks = steps_per_epoch, blocks
        self.neighbours = whole_number("neighbours", neighbours)
        self.metric_rounds = whole_number("metric_rounds", metric_rounds, least=0)
        self.block_size = whole_number("block_size", block_size, least=2)
        self.block_rows = whole_number("block_rows", block_rows, least=2)
        self.block_weight = number("block_weight", block_weight)
        self.push = number("push", push)
        self.view_block_weight = number("view_block_weight", view_block_weight)

    @property
    def uses_machine(self) -> bool:
        divergence = self.contrastive_divergence
        is_set = divergence.steps > 1 or divergence.persistent or divergence.sampling != "none"
        return not is_set and self.visible_units == "auto"

    def require_machine(self) -> None:
        """Refuse the settings of contrastive divergence, in a model that has no use for them."""
        require(
            self.uses_machine,
            f"{type(self).__name__} does not train by contrastive divergence, so it takes no "
            "`visible_units`, `cd_steps`, `persistent` or `sampling`.",
        )

    @property
    def model(self) -> MachineModel:
        """The encoder's model, if that is a machine."""
        assert isinstance(self.encoder.model, MachineModel)
        return self.encoder.model

    @property
    def machine(self) -> Machine:
        """The encoder's machine."""
        return self.model.machine

    @property
    def has_neighbourhoods(self) -> bool:
        """Whether the batches are made of neighbourhood blocks."""
        return self.blocks == "neighbours"

    @property
    def neighbourhoods(self) -> Neighbourhoods:
        """How neighbourhood blocks are found, if the model has them."""
        steps, rounds = self.steps_per_epoch, self.metric_rounds
        return Neighbourhoods(self.neighbours, self.block_size, steps, rounds, self.block_rows)

    def block_plan(self) -> BlockPlan:
        if self.has_neighbourhoods:
            return self.neighbourhoods
        return RandomBatches(self.steps_per_epoch) if self.uses_machine else None

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        earlier = self.trained_on["fingerprint"] if hasattr(self, "encoder") else None
        super().prepare_to_fit(data)
        if earlier not in (None, data.source.fingerprint) and isinstance(
            self.encoder.model, MachineModel
        ):
            self.model.complete = []  # The bins' shares are those of another table.

    def check_data(self) -> None:
        super().check_data()
        require(
            self.uses_machine or self.members is None,
            "`members` is for the default models. These settings train the papers' plain RBMs.",
        )

    def unused_options(self) -> list[str]:
        unused = super().unused_options()
        if len(self.data.rows.views) == 1:
            unused.append("view_block_weight")
        if isinstance(self.block_plan(), RandomBatches | None):
            unused.append("block_rows")
        return unused if self.has_neighbourhoods else [*unused, *_OF_BLOCKS.split()]

    def build_encoder(self) -> Encoder:
        if not self.uses_machine:
            return super().build_encoder()
        units = "rectified" if self.hidden_units == "auto" else self.hidden_units
        # The block loss stretches unbounded embeddings so far that they cluster badly.
        is_bounded = self.hidden_units == "auto" and self.has_neighbourhoods
        shape = self.hidden_sizes, units, is_bounded, self.members or self.usual_members
        return Encoder(build_machine(self.data, *shape, self.supervised, self.seed))

    def usual_weight_decay(self, data: PreparedData) -> float:
        return _PRIOR_ROWS / max(_PRIOR_ROWS, len(data.split.train)) * self.uses_machine

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        return self.machine_objective(batch) if self.uses_machine else super().loss_terms(batch)

    def machine_objective(self, batch: Batch) -> dict[str, Tensor]:
        """The loss terms for a batch: the hidden-cell loss and, with blocks, the block loss."""
        terms = self.hidden_cell_terms(batch)
        if self.has_neighbourhoods:
            terms |= self.block_terms(batch, self(batch).view_codes, batch.present)
        return terms

    def hidden_cell_terms(self, batch: Batch, label: Tensor | None = None) -> dict[str, Tensor]:
        """The loss of predicting a batch's hidden cells. The label, if given, may be an input."""
        # Predicting the cells is most of a step's work. So it takes one row of each block, or
        # fewer rows for a larger ensemble.
        step = self.block_size if self.has_neighbourhoods else max(1, self.machine.members // 2)
        rows = slice(0, None, step)
        held_out = self.held_out(batch) if torch.is_grad_enabled() else None
        loss = hidden_cell_loss(
            self.machine,
            self.visible(batch).take(rows),
            batch.row_weights(torch.float32)[rows],
            None if held_out is None else held_out[:, rows],
            self.step_generator(),
            None if label is None else label[rows],
        )
        eta = self.usual_eta if self.eta is None else self.eta
        eta *= self._width_factor(self.model.schema.width)
        return {"hidden_cell_loss": eta * self.track("hidden_cell_loss", loss)}

    def held_out(self, batch: Batch) -> Tensor | None:
        """Which rows of a `batch` each member holds out, as (members, rows)."""
        if batch.folds is None:
            return None
        return batch.folds == torch.arange(self.machine.members, device=batch.folds.device)[:, None]

    def objective(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        terms = super().objective(batch, phases)
        if self.has_neighbourhoods:
            codes = torch.stack([layers[-1].hidden for layers in phases])
            terms |= self.block_terms(batch, codes, batch.present)
        return terms

    def divergence_weight(self, phases: Phases) -> float:
        n_sharing = len(self.encoder.views) if self.has_neighbourhoods else 1
        factor = self._width_factor(phases.layer.visible.size) / n_sharing
        return super().divergence_weight(phases) * factor

    def _width_factor(self, width: int) -> float:
        """Scale down a wide table's likelihood, which would drown out the other loss terms."""
        has_others = self.has_neighbourhoods or (self.supervised and self.uses_machine)
        return min(1, _MAX_EFFECTIVE_WIDTH / width) if has_others else 1

    def block_terms(self, batch: Batch, codes: Tensor, present: Tensor) -> dict[str, Tensor]:
        """The block loss of the joint embedding and, with several views, of each view's own.

        Args:
            batch: The rows, with their blocks.
            codes: Each view's embeddings, as (views, rows, units).
            present: Which views each row has.
        """
        # Distances between embeddings need more precision than bfloat16 has.
        with torch.autocast(self.device.type, enabled=False):
            codes = CODE_SCALE * codes.to(torch.promote_types(codes.dtype, torch.float32))
            joint = mean_over_views(codes, present)
            loss = block_loss(joint, batch.blocks, batch.n_blocks, present.any(0), self.push)
            terms = {"block_loss": self.block_weight * self.track("block_loss", loss)}
            if len(codes) > 1:
                codes, blocks = codes.flatten(0, 1), batch.blocks.repeat(len(codes))
                loss = block_loss(codes, blocks, batch.n_blocks, present.flatten(), self.push)
                self.track("view_block_loss", loss)
                terms["view_block_loss"] = self.view_block_weight * loss
        return terms
