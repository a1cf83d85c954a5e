"""From codes to the probability of each cluster or class."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from lightning_rbm.encoder.activity import Activity, mean_over_views


class Readout(nn.Module):
    """Its state is `classes` and named tensors, so that it is stored without any code."""

    kind: ClassVar[str]
    # Whether a view that a row lacks must be decoded from the others first.
    reads_every_view: ClassVar[bool] = False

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
        pieces = codes.to(self.prototypes.device).split(512)
        return torch.cat(
            [self.owners[self._distances(piece).min(1).indices] for piece in pieces]
        ).cpu()

    def probabilities(self, codes: Tensor) -> Tensor:
        distances = self._distances(codes)
        nearest = distances.new_full((codes.shape[0], len(self.classes)), torch.inf)
        nearest = nearest.scatter_reduce(1, self.owners.expand_as(distances), distances, "amin")
        return (-nearest / self.temperature).softmax(1)

    def _distances(self, codes: Tensor) -> Tensor:
        """Squared, and less a constant for each row."""
        # In double precision, or rounding would let a row's cluster depend on its batch.
        codes, prototypes = codes.double(), self.prototypes.double()
        return torch.addmm(prototypes.square().sum(1), codes, prototypes.T, alpha=-2)


class ViewHeads(Readout):
    """The PCRBM paper's second stage: a softmax head for each view, and their weighted mean."""

    kind = "view_heads"
    # (views, units, classes) and (views, 1, classes)
    weight: Tensor
    bias: Tensor
    # The paper's a_k.
    shares: Tensor

    def forward(self, activity: Activity) -> Tensor:
        by_view = (activity.view_codes @ self.weight + self.bias).double().softmax(2)
        return self.combine(by_view, activity.present)

    def combine(self, by_view: Tensor, present: Tensor) -> Tensor:
        # A view with no share still answers for a row that has no other.
        return mean_over_views(by_view, present * self.shares.clamp(min=1e-9)[:, None])


def head_inputs(activity: Activity, name: str) -> list[Tensor]:
    """What a joint head reads: the code, the visible units, or these and the first layers."""
    if name == "code":
        return [activity.codes]
    depths = (0,) if name == "linear" else (0, 1)
    return [torch.cat([levels[depth] for levels in activity.levels], 1) for depth in depths]


class Head(NamedTuple):
    """Logits that are linear in the scaled inputs or, if there are centres, in bumps round them."""

    mean: Tensor
    scale: Tensor
    centres: Tensor
    weight: Tensor
    bias: Tensor
    share: Tensor

    def basis(self, inputs: Tensor) -> Tensor:
        x = (inputs - self.mean) * self.scale
        if len(self.centres) == 0:
            return x
        norms = x.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        return (x @ self.centres.T - norms / 2).clamp(max=0).exp()

    def sharpened(self, gain: float) -> "Head":
        return self._replace(weight=self.weight * gain, bias=self.bias * gain)


class MixedHeads(Readout):
    """The weighted mean of joint softmax heads."""

    kind = "mixed_heads"
    reads_every_view = True

    @classmethod
    def of(cls, classes: Sequence[Any], heads: Mapping[str, Head]) -> "MixedHeads":
        tensors = {
            f"{n}_{part}": t for n, head in heads.items() for part, t in head._asdict().items()
        }
        return cls(classes, **tensors)

    @property
    def heads(self) -> dict[str, Head]:
        return {
            name: Head(*(getattr(self, f"{name}_{part}") for part in Head._fields))
            for name in ("linear", "kernel", "code")
            if hasattr(self, f"{name}_share")
        }

    def forward(self, activity: Activity) -> Tensor:
        by_head = []
        for name, head in self.heads.items():
            logits = head.basis(torch.cat(head_inputs(activity, name), 1)) @ head.weight + head.bias
            by_head.append(head.share * logits.double().softmax(1))
        total = torch.stack(by_head).sum(0)
        return total / total.sum(1, keepdim=True)


READOUTS = {readout.kind: readout for readout in (Clusters, ViewHeads, MixedHeads)}
