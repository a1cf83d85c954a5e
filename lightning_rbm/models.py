"""The five models: McrRBM, McrGRBM and MCAE cluster, and PCRBM and ExpPCRBM classify."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import Part, subsample
from lightning_rbm.data.samplers import NeighbourBlocks, Neighbourhoods, PartitionedRows, Partitions
from lightning_rbm.encoder.network import Width
from lightning_rbm.errors import InputError, listing, number, require, require_choice, whole_number
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.losses import block_penalty, inconsistency
from lightning_rbm.nn.rbm import Sampling
from lightning_rbm.readouts.base import Readout
from lightning_rbm.readouts.clusters import MAX_CLUSTERS, Clusters, Method
from lightning_rbm.readouts.heads import MixedHeads, ViewHeads, max_head_rows
from lightning_rbm.reporting import metrics
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.reporting.profiles import cluster_profiles
from lightning_rbm.schema.targets import UNLABELLED
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import FitResult

ClusteringBlocks = Literal["neighbours", "partitions", "none"]
ClassifierBlocks = Literal["neighbours", "none"]
Centres = Literal["block", "unit"]
Heads = Literal["mixture", "linear", "kernel", "code", "views"]
Model = TypeVar("Model", bound=type[RBMModule])

MAX_CLASSES = 1000
# Past these sizes, a sample of the rows serves.
_MAX_PROFILED_ROWS = 100_000
_MAX_PROFILED_VALUES = 2**26
_MAX_SILHOUETTE_ROWS = 3000
_MAX_SCORED_ROWS = 1_000_000


def _with_inherited_args(model: Model) -> Model:
    """Append the base class's `Args` to the docstring, so that `help` covers `**kwargs`."""
    own, base = (inspect.cleandoc(cls.__doc__ or "") for cls in model.__mro__[:2])
    heading = "" if re.search(r"^Args:$", own, re.MULTILINE) else "\n\nArgs:"
    model.__doc__ = own + heading + base.partition("Args:")[2]
    return model


@_with_inherited_args
class MCAE(RBMModule):
    """Clusters rows by their codes in a stack of RBMs, which draws similar rows' codes together.

    This is the MC-AE of Chu et al. The defaults are the `cluster` recipe.

    Args:
        n_clusters: How many clusters to find, or auto to choose from the data.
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
        n_clusters: int | Literal["auto"] = "auto",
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
        if n_clusters != "auto":
            n_clusters = whole_number("n_clusters", n_clusters)
            require(n_clusters <= MAX_CLUSTERS, f"`n_clusters` is {MAX_CLUSTERS} at most.")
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

    def block_plan(self) -> Neighbourhoods | Partitions | None:
        return self.partitions if self.blocks == "partitions" else super().block_plan()

    def check_data(self) -> None:
        super().check_data()
        n_rows = len(self.data.split.train)
        require(
            self.n_clusters == "auto" or self.n_clusters <= n_rows,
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
        """With `n_clusters="auto"`, the score of each number of clusters that was tried."""
        return self.result.count_scores if self.result else {}

    def _profiles(self) -> pd.DataFrame:
        schema, source, rows = self.data.schema, self.data.source, self.data.usable_rows
        limit = min(_MAX_PROFILED_ROWS, max(2000, _MAX_PROFILED_VALUES // schema.width))
        sample = source.table.take(subsample(source.held(rows), limit, self.seed))
        clusters = self.clusters(np.asarray(sample.row_numbers))
        sizes = np.bincount(clusters if len(sample) == len(rows) else self.clusters(rows))
        return cluster_profiles(schema, schema.encode(sample), clusters, sizes)


@_with_inherited_args
class McrRBM(MCAE):
    """Clusters with one RBM that has Bernoulli visible units and the paper's block penalty."""

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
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


@_with_inherited_args
class McrGRBM(McrRBM):
    """Clusters with one RBM that has Gaussian visible units and the paper's block penalty."""

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        visible_units: str = "gaussian",
        **kwargs: Any,
    ) -> None:
        super().__init__(n_clusters, visible_units=visible_units, **kwargs)


@_with_inherited_args
class ExpPCRBM(RBMModule):
    """Classifies rows with RBMs for each view, trained without labels to agree, and then heads.

    This is the Exp-PCRBM of Ding, Zhang and Zhang. The defaults are the `classify` recipe.

    Args:
        consistency: The paper's lambda, the weight of posterior consistency between two views.
        pair_consistency: Other weights for some pairs of views, as in {first: {second: 8}}.
        blocks: neighbours for neighbourhood blocks across the views, or none as in the paper.
        heads: The paper's head for each view (views), one joint head (linear, kernel or code), or
            a mixture of the joint heads.
        head_shares: The paper's a_k, each view's weight, with heads: views. By default they are
            fitted on the validation rows.
        head_steps: The most L-BFGS steps for a head.
    """

    supervised = True

    def __init__(
        self,
        *,
        consistency: float = 0.0,
        pair_consistency: dict[str, dict[str, float]] | None = None,
        blocks: ClassifierBlocks = "neighbours",
        heads: Heads = "mixture",
        head_shares: dict[str, float] | None = None,
        head_steps: int = 20,
        epochs: int = 8,
        steps_per_epoch: int | None = 50,
        eta: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(epochs=epochs, steps_per_epoch=steps_per_epoch, eta=eta, **kwargs)
        require_choice("`blocks`", blocks, get_args(ClassifierBlocks))
        require_choice("`heads`", heads, get_args(Heads))
        if head_shares is not None:
            require(heads == "views", "`head_shares` needs `heads='views'`.")
            head_shares = {view: number("head_shares", s) for view, s in head_shares.items()}
            require(any(head_shares.values()), "`head_shares` cannot all be 0.")
        self.consistency = number("consistency", consistency)
        self.pair_consistency = {
            (view, other): number("pair_consistency", weight)
            for view, others in (pair_consistency or {}).items()
            for other, weight in others.items()
        }
        self.blocks, self.heads, self.head_shares = blocks, heads, head_shares
        self.head_steps = whole_number("head_steps", head_steps)

    def check_data(self) -> None:
        super().check_data()
        if self.data.target is None:
            raise InputError("A classifier needs labels. Name their column in `label`.")
        classes, n_rows = self.data.target.classes, len(self.data.rows)
        require(
            len(classes) > 1,
            f"A classifier needs two classes or more, but the label has {len(classes)} "
            f"class{'es' * (not classes)}.",
        )
        require(
            len(classes) <= max(20, n_rows / 2),
            f"The label has {len(classes):,} different values in {n_rows:,} rows, like a "
            "measurement or an id. A classifier needs classes.",
        )
        require(
            len(classes) <= MAX_CLASSES,
            f"The label has {len(classes):,} different values, such as {listing(classes[:3])}, "
            f"and {MAX_CLASSES:,} classes is the limit.",
        )
        require(
            self.heads != "kernel" or not self.data.rows.is_sparse,
            "`heads='kernel'` would store rows of this sparse table as dense. Use another.",
        )
        views = [view.name for view in self.data.schema.views]
        for view in (view for pair in self.pair_consistency for view in pair):
            require_choice("A view in `pair_consistency`", view, views)
        require(
            self.head_shares is None or set(self.head_shares) == set(views),
            f"`head_shares` needs a share for each view: {listing(views)}.",
        )

    def penalties(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        terms, weights = super().penalties(batch, phases), self._pair_weights()
        if weights.any():
            codes = torch.stack([layers[-1].hidden for layers in phases])
            on_device = weights.to(codes, non_blocking=True)
            terms["inconsistency"] = inconsistency(codes, batch.present, on_device)
            self.track("inconsistency", terms["inconsistency"] / float(weights.sum()))
        return terms

    def readout_rows(self) -> np.ndarray:
        return self._head_rows(self.data.split.train)

    def fit_readout(self, activations: Activations, labels: Tensor | None) -> Readout:
        data = self.data
        assert labels is not None
        assert data.target is not None
        classes, options = data.target.classes, {"steps": self.head_steps, "seed": self.seed}
        if self.heads == "views":
            rows = self._head_rows(data.split.val)
            validation = self._readout_inputs(rows), data.rows.labels[rows].to(self.device)
            shares = self.head_shares and [self.head_shares[name] for name in self.encoder.views]
            return ViewHeads.fit(
                activations,
                labels,
                classes,
                validation=validation,
                shares=shares or None,
                **options,
            )
        # A binary unit reads as -1 or 1, which is the spread of a standardised number.
        scale = [2 * weight or 1 for view in data.schema.views for weight in view.flag_weights()]
        return MixedHeads.fit(
            activations,
            labels,
            classes,
            heads=self.heads,
            semi_supervised=len(data.labelled(data.split.train)) < len(data.split.train),
            unit_scale=torch.tensor(scale),
            sparse=data.rows.as_sparse(self.readout_rows()) if data.rows.is_sparse else None,
            **options,
        )

    def score(self, part: Part) -> Scores:
        rows = self.data.labelled(getattr(self.data.split, part))
        require(
            len(rows) > 0,
            f"There are no rows to score: the fit had `{part}_fraction=0`, or `label` names no "
            "labels. To score other rows, give `path`, and `label` too if that is a file.",
        )
        prefix = "val_" if part == "val" else ""
        return _classification_scores(prefix, self.probabilities(rows), self.data.rows.labels[rows])

    def summarize(self) -> FitResult:
        split, readout = self.data.split, self.encoder.readout
        scores = self.score("test") if len(split.test) else {}
        scores |= self.score("val") if len(split.val) else {}
        if readout is not None and readout.held_out is not None:
            scores |= _classification_scores("cv_", *readout.held_out)
        return replace(super().summarize(), scores=scores)

    def _head_rows(self, rows: np.ndarray) -> np.ndarray:
        """The labelled ones among the rows, or as many as the heads can hold."""
        first_dense = 1 if self.data.rows.is_sparse else 0
        width = sum(sum(widths[first_dense:]) for widths in self.encoder.widths)
        return subsample(self.data.labelled(rows), max_head_rows(width), self.seed)

    def _pair_weights(self) -> Tensor:
        position = {view: index for index, view in enumerate(self.encoder.views)}
        weights = torch.full((len(position), len(position)), self.consistency)
        for pair, weight in self.pair_consistency.items():
            first, second = sorted(position[view] for view in pair)
            weights[first, second] = weight
        return weights.triu(1)


@_with_inherited_args
class PCRBM(ExpPCRBM):
    """Classifies as the paper's first model does: one RBM for each view, with Bernoulli units."""

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[Width] = (100,),
        visible_units: str = "bernoulli",
        consistency: float = 8.0,
        blocks: ClassifierBlocks = "none",
        heads: Heads = "views",
        head_steps: int = 40,
        eta: float = 1.0,
        epochs: int = 50,
        learning_rate: float = 0.003,
        schedule: Spec = "constant",
        sampling: Sampling = "all",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            hidden_sizes=hidden_sizes,
            visible_units=visible_units,
            consistency=consistency,
            blocks=blocks,
            heads=heads,
            head_steps=head_steps,
            eta=eta,
            epochs=epochs,
            learning_rate=learning_rate,
            schedule=schedule,
            sampling=sampling,
            **kwargs,
        )


def _classification_scores(prefix: str, probabilities: Tensor, labels: Tensor) -> Scores:
    scores = metrics.classification_scores(probabilities.cpu().numpy(), labels.cpu().numpy())
    return {prefix + name: value for name, value in scores.items()}
