"""The clustering models: MCAE, McrRBM and McrGRBM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import Part, subsample
from lightning_rbm.data.samplers import BlockPlan, NeighbourBlocks, PartitionedRows, Partitions
from lightning_rbm.encoder.network import Width
from lightning_rbm.errors import InputError, require, require_choice, whole_number
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.losses import block_penalty
from lightning_rbm.nn.rbm import Sampling
from lightning_rbm.readouts.base import Readout
from lightning_rbm.readouts.clusters import Clusters, Count, Method, checked_count
from lightning_rbm.reporting import metrics
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.reporting.profiles import cluster_profiles
from lightning_rbm.schema.targets import UNLABELLED
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import FitResult

ClusteringBlocks = Literal["neighbours", "partitions", "none"]
Centres = Literal["block", "unit"]

# Past these sizes, a sample of the rows serves.
_MAX_PROFILED_ROWS = 100_000
_MAX_PROFILED_VALUES = 2**26
_MAX_SILHOUETTE_ROWS = 3000
_MAX_SCORED_ROWS = 1_000_000


@with_inherited_args
class MCAE(RBMModule):
    """Clusters rows by their codes in a stack of RBMs, which draws similar rows' codes together.

    This is the MC-AE of Chu et al. The defaults are the `cluster` recipe.

    Args:
        n_clusters: How many clusters to find, a range such as [3, 8] to choose from, or auto.
        readout: How the codes are clustered: by a normalised cut (graph), kmeans or spectral.
        layerwise: Train one layer after another, as the paper does, each on blocks found in its
            own input.
        blocks: Which rows are drawn together: neighbours for small neighbourhoods and the block
            loss, partitions for the paper's LSH blocks and penalty, or none.
        row_groups: The paper's K, the number of groups of rows, with partitions.
        column_groups: The paper's L, the number of groups of columns, with partitions.
        centres: With partitions, one centre for each block (Eq. 9) or each hidden unit (Eq. 18).
    """

    def __init__(
        self,
        n_clusters: Count = "auto",
        *,
        readout: Method = "graph",
        layerwise: bool = False,
        blocks: ClusteringBlocks = "neighbours",
        row_groups: int = 16,
        column_groups: int = 4,
        centres: Centres = "block",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        n_clusters = checked_count(n_clusters)
        require_choice("`readout`", readout, get_args(Method))
        require_choice("`blocks`", blocks, get_args(ClusteringBlocks))
        require_choice("`centres`", centres, get_args(Centres))
        require(blocks != "partitions" or self.eta <= 1, "`eta` is at most 1 in the paper.")
        self.n_clusters, self.readout_method = n_clusters, readout
        self.layerwise, self.blocks, self.centres = layerwise, blocks, centres
        self.partitions = Partitions(
            whole_number("row_groups", row_groups),
            whole_number("column_groups", column_groups),
            self.neighbourhoods.max_rows,
        )

    def block_plan(self) -> BlockPlan:
        return self.partitions if self.blocks == "partitions" else super().block_plan()

    def check_data(self) -> None:
        super().check_data()
        n_rows = len(self.data.split.train)
        require(
            self.n_clusters == "auto" or bool(np.min(self.n_clusters) <= n_rows),
            f"`n_clusters` is {self.n_clusters}, but there are only {n_rows:,} rows.",
        )

    def penalties(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        sampler = self.samplers.get("train")
        if not isinstance(sampler, PartitionedRows):
            return super().penalties(batch, phases)
        values = []
        for layers, present, groups in zip(
            phases, batch.present, sampler.column_groups, strict=True
        ):
            for layer, hidden, reconstruction, *_ in layers:
                # Groups of visible columns apply to hidden units only if there are as many.
                by_block = self.centres == "block" and len(groups) == layer.hidden.size
                values += [
                    block_penalty(
                        means, batch.blocks, batch.n_blocks, present, groups if by_block else None
                    )
                    for means in (hidden, layer(reconstruction))
                ]
        # Eq. 8 sums over the table, of which the batch is a sample.
        n_blocks = self.partitions.row_groups * self.partitions.column_groups
        scale = len(self.data.split.train) / len(batch.blocks) / n_blocks
        penalty = self.track("block_penalty", scale * torch.stack(values).sum())
        return {"block_penalty": (1 - self.eta) * penalty}

    def readout_rows(self) -> np.ndarray:
        rows = super().readout_rows()
        # The graph's connected components are known only for its own rows.
        if self.blocks == "neighbours" and len(rows) > self.neighbourhoods.max_rows:
            return self.data.sample_rows(self.neighbourhoods.max_rows)
        return rows

    def fit_readout(self, activations: Activations, labels: Tensor | None) -> Readout:
        inputs = components = None
        if self.readout_method == "graph":
            rows, sampler = self.readout_rows(), self.samplers.get("train")
            inputs = self.data.scaled_columns(rows)
            if isinstance(sampler, NeighbourBlocks):
                components = sampler.components(rows)
        return Clusters.fit(
            activations,
            self.n_clusters,
            method=self.readout_method,
            inputs=inputs,
            components=components,
            seed=self.seed,
        )

    def score(self, part: Part) -> Scores:
        rows = subsample(self.data.scored_rows(part), _MAX_SCORED_ROWS, self.seed)
        clusters, labels = self.clusters(rows), self.data.rows.labels[rows].numpy()
        scores: Scores = {}
        if (known := labels != UNLABELLED).any():
            scores = metrics.agreement(clusters[known], labels[known])
            scores |= metrics.one_cluster_agreement(labels[known])
        sample = np.random.default_rng(self.seed).permutation(len(rows))[:_MAX_SILHOUETTE_ROWS]
        codes = self.codes(rows[sample]).numpy()
        scores["silhouette"] = metrics.silhouette(codes, clusters[sample])
        return scores | {"clusters": float(len(np.unique(clusters)))}

    def summarize(self) -> FitResult:
        return replace(
            super().summarize(),
            scores=self.score("test"),
            profiles=self._profiles(),
            count_scores=getattr(self.encoder.readout, "count_scores", None) or {},
        )

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        """The cluster of each of these `rows` of `self.data`."""
        readout = self.encoder.readout
        if isinstance(readout, Clusters):
            return torch.cat([readout.assign(a.codes) for a in self.activations(rows)]).numpy()
        return self.probabilities(rows).argmax(1).numpy()

    def profiles(self) -> pd.DataFrame:
        """Each cluster's size in the table of the last fit, and the columns that set it apart."""
        if self.result is None:
            raise InputError("The model has no clusters yet. Fit it first.")
        return self._profiles() if self.result.profiles is None else self.result.profiles.copy()

    @property
    def count_curve(self) -> dict[int, float]:
        """If the fit chose the number of clusters, the score of each number that it tried."""
        return self.result.count_scores if self.result else {}

    def _profiles(self) -> pd.DataFrame:
        schema, source, rows = self.data.schema, self.data.source, self.data.usable_rows
        limit = min(_MAX_PROFILED_ROWS, max(2000, _MAX_PROFILED_VALUES // schema.width))
        sample = source.table.take(subsample(source.held(rows), limit, self.seed))
        clusters = self.clusters(np.asarray(sample.row_numbers))
        sizes = np.bincount(clusters if len(sample) == len(rows) else self.clusters(rows))
        return cluster_profiles(schema, schema.encode(sample), clusters, sizes)


@with_inherited_args
class McrRBM(MCAE):
    """Clusters with one RBM that has Bernoulli visible units and the paper's block penalty."""

    def __init__(
        self,
        n_clusters: Count = "auto",
        *,
        hidden_sizes: Sequence[Width] = ("input",),
        visible_units: str = "bernoulli",
        blocks: ClusteringBlocks = "partitions",
        readout: Method = "kmeans",
        eta: float = 0.1,
        epochs: int = 100,
        learning_rate: float = 0.001,
        schedule: Spec = "constant",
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


@with_inherited_args
class McrGRBM(McrRBM):
    """Clusters with one RBM that has Gaussian visible units and the paper's block penalty."""

    def __init__(
        self,
        n_clusters: Count = "auto",
        *,
        visible_units: str = "gaussian",
        **kwargs: Any,
    ) -> None:
        super().__init__(n_clusters, visible_units=visible_units, **kwargs)
