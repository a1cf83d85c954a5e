"""The clustering models of Chu et al.: mcrRBM, mcrGRBM and their stack, MC-AE."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch

from lightning_rbm.core.conditionals import Sampling
from lightning_rbm.core.penalties import BlockPenalty
from lightning_rbm.data.blocks import sample_of
from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.labels import UNLABELLED
from lightning_rbm.data.samplers import Neighbourhoods, Partitions
from lightning_rbm.encoder.network import Width
from lightning_rbm.encoder.readouts import Clusters
from lightning_rbm.errors import require, require_choice, whole_number
from lightning_rbm.evaluation import metrics
from lightning_rbm.evaluation.metrics import Scores
from lightning_rbm.evaluation.profiles import cluster_profiles
from lightning_rbm.models.base import Contrasts, Curves, RBMModule, Schedule
from lightning_rbm.models.clustering import MAX_CLUSTERS, Method, fit_clusters
from lightning_rbm.models.lifecycle import Part

Blocks = Literal["neighbours", "partitions", "none"]
Centres = Literal["block", "unit"]

# Past these sizes, a sample of the rows serves.
_PROFILED_ROWS = 100_000
_SILHOUETTE_ROWS = 3000
_SCORED_ROWS = 1_000_000
_PROFILED_VALUES = 2**26


class MCAE(RBMModule):
    """A stack of RBMs whose codes are drawn together within LSH blocks, and clusters of the codes.

    The defaults are the `cluster` recipe.

    Args:
        n_clusters: How many clusters to read out, or auto to choose from the data.
        readout: How clusters are read from the codes: by cutting their graph, or as in the paper.
        layerwise: Train one layer after another, as the paper does, each on blocks hashed from
            its own input.
        blocks: Small neighbourhoods with the pull-and-push loss, the paper's partitions with its
            penalty, or none for a plain stack of RBMs.
        row_groups: The paper's K, with partitions.
        column_groups: The paper's L, with partitions.
        centres: One centre for a block (Eq. 9), or one for each hidden unit (Eq. 18).
    """

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        readout: Method = "graph",
        layerwise: bool = False,
        blocks: Blocks = "neighbours",
        row_groups: int = 16,
        column_groups: int = 4,
        centres: Centres = "block",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if n_clusters != "auto":
            n_clusters = whole_number("--model.n_clusters", n_clusters)
            require(n_clusters <= MAX_CLUSTERS, f"--model.n_clusters is {MAX_CLUSTERS} at most.")
        require_choice("--model.readout", readout, get_args(Method))
        require_choice("--model.blocks", blocks, get_args(Blocks))
        require_choice("--model.centres", centres, get_args(Centres))
        require(blocks != "partitions" or self.eta <= 1, "--model.eta is at most 1 in the paper.")
        self.n_clusters = n_clusters
        self.readout_method = readout
        self.layerwise = layerwise
        self.blocks = blocks
        self.partitions = Partitions(
            whole_number("--model.row_groups", row_groups),
            whole_number("--model.column_groups", column_groups),
            self.neighbourhoods.most_rows,
        )
        self.centres = centres
        # With auto: the quality of each number of clusters that was tried.
        self.count_curve: dict[int, float] = {}

    def block_plan(self) -> Neighbourhoods | Partitions | None:
        return self.partitions if self.blocks == "partitions" else super().block_plan()

    def penalise(self, batch: Batch, contrasts: Contrasts) -> Curves:
        if self.blocks != "partitions":
            return super().penalise(batch, contrasts)
        n_blocks = self.partitions.row_groups * self.partitions.column_groups
        # Eq. 8 sums over the table, of which the batch is a sample.
        scale = len(self.data.split.train) / len(batch.blocks) / n_blocks
        values = []
        for layers, present, groups in zip(
            contrasts, batch.present, self.data.column_groups, strict=True
        ):
            for contrast in layers:
                # Groups of visible columns apply to hidden units only if there are as many.
                as_wide = len(groups.of_unit) == contrast.layer.hidden.size
                columns = groups if as_wide and self.centres == "block" else None
                penalty = BlockPenalty(
                    batch.blocks, columns, present.to(contrast.data.dtype), (1 - self.eta) * scale
                )
                for phase in (contrast.data, contrast.reconstruction):
                    value, slope = penalty(phase.codes)
                    phase.add_slope(slope)
                    values.append(value)
        return {"block_penalty": scale * torch.stack(values).sum()}

    def check_data(self) -> None:
        super().check_data()
        n_rows = len(self.data.split.train)
        require(
            self.n_clusters == "auto" or self.n_clusters <= n_rows,
            f"--model.n_clusters is {self.n_clusters}, but there are only {n_rows:,} rows.",
        )

    def fit_readout(self) -> Clusters:
        # Islands are known only for the very rows of the neighbour graph.
        linked = self.blocks == "neighbours"
        rows = self.readout_rows(self.neighbourhoods.most_rows) if linked else self.readout_rows()
        codes, columns, islands = self.codes(rows).double().numpy(), None, None
        if self.readout_method == "graph":
            columns, islands = self.data.scaled_columns(rows).numpy(), self.data.islands(rows)
        clusters, self.count_curve = fit_clusters(
            codes, columns, self.n_clusters, self.readout_method, self.seed, islands
        )
        return clusters

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"count_curve": self.count_curve}

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        self.count_curve = state.get("count_curve", {})

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        readout = self.encoder.readout
        assert isinstance(readout, Clusters)
        return torch.cat(
            [readout.assign(activity.codes) for activity in self.activities(rows)]
        ).numpy()

    def profiles(self) -> pd.DataFrame:
        """Each cluster's size, and the columns that set it apart."""
        data, source = self.data, self.data.source
        most = min(_PROFILED_ROWS, max(2000, _PROFILED_VALUES // data.schema.width))
        sample = source.table.take(sample_of(source.held(data.split.train), most, self.seed))
        clusters = self.clusters(np.asarray(sample.row_numbers))
        everyone = len(sample) == len(data.split.train)
        sizes = np.bincount(clusters if everyone else self.clusters(data.split.train))
        return cluster_profiles(data.schema, data.schema.cells(sample), clusters, sizes)

    def score(self, part: Part) -> Scores:
        rows = sample_of(self.data.scored_rows(part), _SCORED_ROWS, self.seed)
        clusters, labels = self.clusters(rows), self.data.rows.labels[rows].numpy()
        scores: Scores = {}
        if (known := labels != UNLABELLED).any():
            scores = metrics.agreement(clusters[known], labels[known])
            scores |= metrics.one_cluster_agreement(labels[known])
        sample = np.random.default_rng(self.seed).permutation(len(rows))[:_SILHOUETTE_ROWS]
        scores["silhouette"] = metrics.silhouette(
            self.codes(rows[sample]).numpy(), clusters[sample]
        )
        return scores | {"clusters": float(len(np.unique(clusters)))}


class McrRBM(MCAE):
    """One layer with Bernoulli visible units and the paper's block penalty."""

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        hidden_sizes: Sequence[Width] = ("input",),
        visible_units: str = "bernoulli",
        blocks: Blocks = "partitions",
        readout: Method = "kmeans",
        eta: float = 0.1,
        epochs: int = 100,
        learning_rate: float = 0.001,
        schedule: Schedule = "constant",
        sampling: Sampling = "discrete",
        **kwargs: Any,
    ) -> None:
        require(len(hidden_sizes) == 1, f"{type(self).__name__} has one layer; MCAE has several.")
        super().__init__(
            n_clusters,
            hidden_sizes=hidden_sizes,
            visible_units=visible_units,
            blocks=blocks,
            readout=readout,
            eta=eta,
            epochs=epochs,
            learning_rate=learning_rate,
            schedule=schedule,
            sampling=sampling,
            **kwargs,
        )


class McrGRBM(McrRBM):
    """One layer with Gaussian visible units and the paper's block penalty."""

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        visible_units: str = "gaussian",
        **kwargs: Any,
    ) -> None:
        super().__init__(n_clusters, visible_units=visible_units, **kwargs)
