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
        # In double precision, or rounding would let a row's cluster depend on its batch.
        codes, prototypes = activations.codes.double(), self.prototypes.double()
        # Squared, and up to a constant for each row.
        distances = torch.addmm(prototypes.square().sum(1), codes, prototypes.T, alpha=-2)
        nearest = distances.new_full((distances.shape[0], len(self.classes)), torch.inf)
        nearest = nearest.scatter_reduce(1, self.owners.expand_as(distances), distances, "amin")
        return (-nearest / self.temperature).softmax(1)

    def _reorder(self, order: Tensor) -> None:
        self.owners = order.argsort().to(self.owners)[self.owners]
