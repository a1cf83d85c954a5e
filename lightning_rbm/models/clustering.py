"""The clustering models: MCAE, McrRBM and McrGRBM."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.clustering.alignment import align, check_alignable
from lightning_rbm.clustering.candidates import Method
from lightning_rbm.clustering.counts import MAX_CLUSTERS, Count, checked_count, tried_counts
from lightning_rbm.clustering.rare_groups import WholeTable
from lightning_rbm.clustering.readout import best_readout
from lightning_rbm.clustering.sample import Sample
from lightning_rbm.clustering.subspace import Subspace
from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import Part
from lightning_rbm.data.samplers import BlockPlan, DataRequirements, PartitionedRows, Partitions
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, require, require_choice, whole_number
from lightning_rbm.inference.base import Width
from lightning_rbm.io.matrices import concatenated, subsample
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.earlier import EarlierModel
from lightning_rbm.models.machine import MachineModule
from lightning_rbm.models.papers import mcae
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.rbm import Sampling
from lightning_rbm.nn.sparse import side_by_side
from lightning_rbm.readouts import Clustering, Mixture, Readout
from lightning_rbm.reporting import metrics
from lightning_rbm.reporting.changes import with_sizes_and_traits
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.reporting.profiles import profile_table
from lightning_rbm.schema.targets import UNLABELLED
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import FitResult, describe_collapse

ClusteringBlocks = Literal["neighbours", "partitions", "none"]
Centres = Literal["block", "unit"]

# Above these sizes, a sample of the rows is used.
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_VALUES = 5000, 100, 2**25
_PROTOTYPES = 500
_MAX_SILHOUETTE_ROWS = 2000
_MAX_SCORED_ROWS = 1_000_000


@with_inherited_args
class MCAE(MachineModule):
    """Clusters rows with a stack of RBMs that learns to give similar rows similar embeddings.

    The defaults are the recipe `cluster`, which is our extension of the MC-AE of Chu et al. It
    learns by predicting hidden cells, and has its own blocks and read-out. The published model is
    the recipe `mcae-paper`:

        MCAE(hidden_sizes=["input"] * 3, layerwise=True, visible_units="bernoulli",
             blocks="partitions", readout="kmeans", eta=0.1, epochs=100, learning_rate=0.001,
             schedule="constant", sampling="discrete")

    Its objective is in `lightning_rbm.models.papers.mcae`.

    Args:
        n_clusters: How many clusters to find, a range such as [3, 8] to choose from, or auto.
        readout: With mixture, the best of five candidates gives the clusters. The others are a
            normalised cut (graph), kmeans or spectral clustering of the embeddings alone.
        layerwise: Train one layer after another, as the paper does, each on blocks found in its
            own input.
        blocks: neighbours, none, or partitions (the paper's LSH blocks and penalty). With the last
            two, or with layerwise, plain RBMs train by contrastive divergence.
        row_groups: The paper's K, the number of groups of rows, with partitions.
        column_groups: The paper's L, the number of groups of columns, with partitions.
        centres: With partitions, one centre for each block (Eq. 9) or each hidden unit (Eq. 18).
        align_to: An earlier clustering, as a URI, a folder or an Encoder. Clusters that match one
            of its clusters keep that number and name. The others get new numbers.
    """

    block_choices = get_args(ClusteringBlocks)
    usual_members, usual_eta = 1, 50.0
    takes_sample_weight = takes_steering = True

    def __init__(
        self,
        n_clusters: Count = "auto",
        *,
        readout: Method = "mixture",
        layerwise: bool = False,
        blocks: ClusteringBlocks = "neighbours",
        row_groups: int = 16,
        column_groups: int = 4,
        centres: Centres = "block",
        align_to: str | Path | Encoder | None = None,
        epochs: int = 10,
        **kwargs: Any,
    ) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Attribute 'align_to'")  # It is replaced below.
            super().__init__(blocks=blocks, epochs=epochs, **kwargs)
        n_clusters = checked_count(n_clusters)
        require_choice("`readout`", readout, get_args(Method))
        require_choice("`centres`", centres, get_args(Centres))
        require(blocks != "partitions" or (self.eta or 0) <= 1, "`eta` is at most 1 in the paper.")
        self.n_clusters, self.readout = n_clusters, readout
        self.layerwise, self.centres = layerwise, centres
        if blocks == "partitions":
            self.collapse_advice = mcae.COLLAPSE_ADVICE
        self.partitions = Partitions(
            whole_number("row_groups", row_groups),
            whole_number("column_groups", column_groups),
            self.block_rows,
        )
        require(
            isinstance(align_to, str | os.PathLike | Encoder | None),
            "`align_to` must be a model's URI or folder, or an Encoder such as `.encoder_`.",
        )
        self._earlier = None if align_to is None else EarlierModel(align_to)
        if "align_to" in self.hparams:  # A checkpoint cannot hold an Encoder.
            self.hparams["align_to"] = self._earlier and self._earlier.uri

    def block_plan(self) -> BlockPlan:
        return self.partitions if self.blocks == "partitions" else super().block_plan()

    @property
    def uses_machine(self) -> bool:
        return super().uses_machine and self.has_neighbourhoods and not self.layerwise

    @property
    def requirements(self) -> DataRequirements:
        needs = super().requirements
        return replace(needs, visible_units=None) if self.uses_machine else needs

    def check_data(self) -> None:
        super().check_data()
        n_rows = len(self.data.counted(self.data.split.train))
        require(
            self.n_clusters == "auto" or bool(np.min(self.n_clusters) <= n_rows),
            f"`n_clusters` is {self.n_clusters}, but there are only {n_rows:,} rows.",
        )
        n_named = len(self.data.examples.names) if self.data.examples else 0
        most = MAX_CLUSTERS if self.n_clusters == "auto" else np.max(self.n_clusters)
        require(
            bool(n_named <= most),
            f"`examples` names {n_named:,} clusters, but `n_clusters` allows only {most:,}.",
        )
        require(
            self.uses_machine or self.data.rows.weights is None,
            "The papers' plain RBMs count every row the same, so they cannot take `sample_weight`.",
        )
        if self._earlier:
            check_alignable(self._earlier.encoder, self.data)

    def unused_options(self) -> list[str]:
        unused, of_partitions = super().unused_options(), ["row_groups", "column_groups", "centres"]
        return unused if self.blocks == "partitions" else unused + of_partitions

    def objective(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        sampler, plan = self.samplers.get("train"), self.partitions
        if not isinstance(sampler, PartitionedRows):
            return super().objective(batch, phases)
        return mcae.objective(
            batch,
            phases,
            [groups if self.centres == "block" else None for groups in sampler.column_groups],
            eta=self.divergence_weight(phases[0][0]),
            n_blocks=plan.row_groups * plan.column_groups,
            n_rows=len(self.data.split.train),
            track=self.track,
        )

    def fit_readout(self, activations: Activations, labels: Tensor | None) -> Readout:
        sample, subspace = self.cluster_sample()
        table = self._whole_table(subspace) if len(self.data.split.train) > len(sample) else None
        names = self.data.examples.names if self.data.examples else []
        return best_readout(sample, subspace, self.readout, self.n_clusters, names, table)

    def sample_rows(self) -> np.ndarray:
        """The rows to find clusters in: a sample of those with nonzero weight, plus examples."""
        data = self.data
        rows = data.counted(data.split.train)
        affordable = _SAMPLE_ROWS if data.rows.is_sparse else _SAMPLE_VALUES // data.schema.width
        least = max(_LEAST_SAMPLE_ROWS, 2 * max(tried_counts(self.n_clusters, len(rows))))
        rows = subsample(rows, min(_SAMPLE_ROWS, max(least, affordable)), self.seed)
        return np.union1d(rows, data.examples.rows(self.seed)) if data.examples else rows

    @torch.no_grad()
    def cluster_sample(self) -> tuple[Sample, Subspace]:
        """Return the sample that the candidates are fitted on, and its PCA subspace."""
        data, rows = self.data, self.sample_rows()
        subspace = Subspace.fit(data, rows, self._filled_values(rows), self.seed)
        weights = data.rows.weights_of(rows)
        examples = data.examples.clusters[rows] if data.examples else np.full(len(rows), UNLABELLED)
        return Sample(
            subspace.points,
            subspace.noise,
            self.codes(rows),
            torch.ones(len(rows)) if weights is None else weights / weights.mean(),
            torch.from_numpy(examples).long(),
            max(_PROTOTYPES, 2 * max(tried_counts(self.n_clusters, len(rows)))),
            self.seed,
            subspace.suits_mixtures,
            data.groups.numbers[rows],
        ), subspace

    @torch.no_grad()
    def _filled_values(self, rows: np.ndarray, device: Any = "cpu") -> Iterator[Tensor]:
        """The visible values of these `rows`, in chunks, with the missing ones inferred."""
        for batch in self.data.rows.batches(rows, stay_sparse=True):
            visible = self.visible(batch.to(self.encoder.device))
            yield side_by_side(self.encoder.model.filled(visible)).to(device)

    def _whole_table(self, subspace: Subspace) -> WholeTable:
        rows = self.data.counted(self.data.split.train)
        gaps = np.sum([cells.by_row()[rows] for cells in self.data.rows.missing.values()], 0)

        def points(some: np.ndarray) -> Iterator[Tensor]:
            return map(subspace.project, self._filled_values(some))

        return WholeTable(points, rows[gaps <= np.median(gaps)])

    @torch.no_grad()
    def clusters(self, rows: np.ndarray) -> np.ndarray:
        """For each of these `rows` of `self.data`, the position of its cluster."""
        if isinstance(mixture := self.encoder.readout, Mixture):  # It reads no hidden layer.
            chances = map(mixture.posterior, self._filled_values(rows, self.encoder.device))
        else:
            chances = map(self.encoder.probabilities, self.activations(rows))
        return concatenated((chunk.argmax(1).cpu() for chunk in chances), torch.cat).numpy()

    def assignments(self) -> np.ndarray:
        """The position of each row's cluster in `self.data`, or -1 if the row has no value."""
        is_of_fit = self.data.source.fingerprint == self.trained_on["fingerprint"]
        if is_of_fit and self.result and self.result.assignments is not None:
            return self.result.assignments.copy()
        assigned, usable = np.full(len(self.data.rows), -1), self.data.usable_rows
        assigned[usable] = self.clusters(usable)
        return assigned

    def score(self, part: Part) -> Scores:
        return self._scores(part, self.assignments())

    def _scores(self, part: Part, assigned: np.ndarray) -> Scores:
        rows = subsample(self.data.scored_rows(part), _MAX_SCORED_ROWS, self.seed)
        clusters, labels = assigned[rows], self.data.rows.labels[rows].numpy()
        scores: Scores = {}
        if (known := labels != UNLABELLED).any():
            scores = metrics.agreement(clusters[known], labels[known])
            scores |= metrics.one_cluster_agreement(labels[known])
        sample = np.random.default_rng(self.seed).permutation(len(rows))[:_MAX_SILHOUETTE_ROWS]
        codes = self.codes(rows[sample]).numpy()
        scores["silhouette"] = metrics.silhouette(codes, clusters[sample])
        if self.data.examples and isinstance(self.encoder.readout, Clustering):
            named = self.data.examples.rows(self.seed)
            found = np.array(self.encoder.readout.all_names)[assigned[named]]
            given = np.array(self.data.examples.names)[self.data.examples.clusters[named]]
            scores["examples_followed"] = float((found == given).mean())
        return scores | {"clusters": float(len(np.unique(clusters)))}

    def summarize(self) -> FitResult:
        aligned = align(self.encoder, self._earlier.encoder, self.data) if self._earlier else None
        assigned = self.assignments()
        profiles, sizes = profile_table(self.data, self.encoder, assigned, self.seed)
        readout = self.encoder.readout if isinstance(self.encoder.readout, Clustering) else None
        codes = self.codes(self.sample_rows())
        result = FitResult(
            self.encoder,
            scores=self._scores("test", assigned),
            profiles=profiles,
            collapse=describe_collapse(self.collapse_advice, codes, readout, sizes),
            count_scores=(readout and readout.count_scores) or {},
            lacks_structure=bool(readout and readout.lacks_structure),
            sizes=sizes.tolist(),
            assignments=assigned,
        )
        if not (aligned and self._earlier):
            return result
        _, inputs = self.data.training_features()
        changes = with_sizes_and_traits(
            aligned[0], self._earlier.encoder, self.encoder, profiles, inputs
        )
        findings = {"changes": changes, "aligned_to": self._earlier.describe()}
        return replace(result, findings=findings, caveat=aligned[1])

    def profiles(self) -> pd.DataFrame:
        """`Encoder.profiles`, computed from the training table if the encoder has none."""
        if self.result is None:
            raise InputError("The model has no clusters yet. Fit it first.")
        if self.encoder.card:
            return self.encoder.profiles()
        return profile_table(self.data, self.encoder, self.assignments(), self.seed)[0]

    @property
    def count_curve(self) -> dict[int, float]:
        """If the fit chose the number of clusters, the score of each number that it tried."""
        return self.result.count_scores if self.result else {}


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
