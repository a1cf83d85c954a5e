"""From codes to the probability of each cluster or class."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rbm.encoder.activity import Activity, mean_over_views


class Readout(nn.Module):
    """Its state is `classes` and named tensors, so that it is stored without any code."""

    kind: ClassVar[str]

    def __init__(self, classes: Sequence[Any], **tensors: Tensor) -> None:
        super().__init__()
        self.classes = tuple(classes)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().clone(memory_format=torch.contiguous_format))


class Clusters(Readout):
    """A row belongs to the cluster of the nearest prototype."""

    kind = "clusters"
    # (prototypes, units)
    prototypes: Tensor
    # Each prototype's cluster.
    owners: Tensor
    # The squared distance over which a cluster's probability falls by a factor of e.
    temperature: Tensor

    def forward(self, activity: Activity) -> Tensor:
        return self.probabilities(activity.codes)

    def assign(self, codes: Tensor) -> Tensor:
        return torch.cat([self.probabilities(piece).argmax(1) for piece in codes.split(2048)])

    def probabilities(self, codes: Tensor) -> Tensor:
        # In double precision, or rounding would let a row's cluster depend on its batch.
        codes, prototypes = codes.double(), self.prototypes.double()
        distances = prototypes.square().sum(1) - 2 * codes @ prototypes.T
        nearest = distances.new_full((codes.shape[0], len(self.classes)), torch.inf)
        nearest = nearest.scatter_reduce(1, self.owners.expand_as(distances), distances, "amin")
        return (-nearest / self.temperature).softmax(1)


class ViewHeads(Readout):
    """The PCRBM paper's second stage: a softmax head for each view, and their weighted mean."""

    kind = "view_heads"
    # (views, units, classes) and (views, 1, classes)
    weight: Tensor
    bias: Tensor
    # The paper's a_k.
    shares: Tensor

    def forward(self, activity: Activity) -> Tensor:
        by_view = torch.baddbmm(self.bias, activity.view_codes, self.weight).double().softmax(2)
        # A view with no share still answers for a row that has no other.
        return mean_over_views(by_view, activity.present * self.shares.clamp(min=1e-9)[:, None])


READOUTS = {readout.kind: readout for readout in (Clusters, ViewHeads)}
