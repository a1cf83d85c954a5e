"""Clusters in embedding space, each represented by one or more prototypes."""

import torch
from torch import Tensor

from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.base import Clustering


class Clusters(Clustering):
    """Assigns a row to the cluster of the prototype that is nearest to its embedding.

    Attributes:
        prototypes: Points in embedding space, as (prototypes, units).
        owners: Each prototype's cluster.
        temperature: The squared distance over which a cluster's probability falls by a factor of e.
    """

    kind = "clusters"
    prototypes: Tensor
    owners: Tensor
    temperature: Tensor

    def forward(self, activations: Activations) -> Tensor:
        """Return a softmax of the distances from `activations` to each cluster's prototypes."""
        distances = self._distances(activations.codes)
        nearest = distances.new_full((distances.shape[0], len(self.classes)), torch.inf)
        nearest = nearest.scatter_reduce(1, self.owners.expand_as(distances), distances, "amin")
        return (-nearest / self.temperature).softmax(1)

    def assign(self, codes: Tensor) -> Tensor:
        """Return the cluster of each embedding in `codes`, on the CPU. Quicker than `forward`."""
        chunks = codes.to(self.prototypes.device).split(512)
        return torch.cat([self.owners[self._distances(c).min(1).indices] for c in chunks]).cpu()

    def _reorder(self, order: Tensor) -> None:
        self.owners = order.argsort().to(self.owners)[self.owners]

    def _distances(self, codes: Tensor) -> Tensor:
        """Squared distances to the prototypes, up to a constant for each row."""
        # In double precision, or rounding would let a row's cluster depend on its batch.
        codes, prototypes = codes.double(), self.prototypes.double()
        return torch.addmm(prototypes.square().sum(1), codes, prototypes.T, alpha=-2)
