"""Four ways to cluster the same rows, each of which suits other tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from lightning_rbm.io.matrices import random_rows
from lightning_rbm.nn.gaussians import Gaussians
from lightning_rbm.readouts.prototypes import Prototypes, few_distinct_rows

# Of equally good candidates the first is kept, as it rests least on the training.
Kind = Literal["mixture from k-means", "mixture from the cut", "mixture from whitened", "cut"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_STARTS, _START_ROWS = 4, 2500
_RESAMPLE_PROTOTYPES = 200


class Candidate(NamedTuple):
    """Each row's cluster, and the mixture that assigns them unless they are the cut's own."""

    kind: Kind
    clusters: Tensor
    mixture: Gaussians | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows on which candidates are fitted and compared.

    Attributes:
        points: Their principal components.
        noise: The covariance that is added to each of the `points`.
        lost: The share of the rows' variance that the `points` leave out.
        codes: Their codes.
        prototypes: A summary of the codes of these rows, or of more.
        positions: Where these rows are among the rows of `prototypes`.
        seed: Seeds k-means.
        are_counts: Whether all columns are term counts.
    """

    points: Tensor
    noise: Tensor
    lost: float
    codes: Tensor
    prototypes: Prototypes
    positions: np.ndarray
    seed: int
    are_counts: bool = False

    def __len__(self) -> int:
        return len(self.points)

    def candidate(self, kind: Kind, count: int) -> Candidate:
        """Find `count` clusters in the way that `kind` names."""
        if kind == "mixture from k-means":
            start = k_means(self.points, count, _STARTS, self.seed)
        elif kind == "mixture from whitened":
            start = self._whitened_start(count)
        else:
            start = torch.from_numpy(self.prototypes.partition(count).clusters[self.positions])
        if kind == "cut":
            return Candidate(kind, start)
        mixture = self.gaussians(start, count).refined(self.points, self.noise)
        return Candidate(kind, mixture.log_joint(self.points).argmax(1), mixture)

    def gaussians(self, clusters: Tensor, count: int, tied: bool = False) -> Gaussians:
        """A Gaussian for each of the `count` `clusters`, with one covariance if `tied`."""
        return Gaussians.of_groups(self.points, self.noise, clusters, count, tied)

    def gain(self, clusters: Tensor, count: int) -> float:
        """How much likelier, in nats a row, `count` Gaussians for the `clusters` are than one."""
        return self.gaussians(clusters, count).log_likelihood(self.points) - self._of_one_gaussian

    def take(self, rows: np.ndarray, count: int, seed: int) -> Self:
        """These `rows` alone, to be cut into `count` clusters afresh from another `seed`."""
        points, codes = self.points[rows], self.codes[rows]
        points = points - points.mean(0)
        summary = Prototypes(codes, points, None, count, seed, _RESAMPLE_PROTOTYPES)
        positions = np.arange(len(rows))
        return replace(
            self, points=points, codes=codes, prototypes=summary, positions=positions, seed=seed
        )

    @cached_property
    def _of_one_gaussian(self) -> float:
        together = torch.zeros(len(self), dtype=torch.long)
        return self.gaussians(together, 1).log_likelihood(self.points)

    def _whitened_start(self, count: int) -> Tensor:
        """Finds groups that are stretched alike and lie side by side, which k-means cuts across."""
        whitened = self.points / (self.points.square().mean(0) + self.noise.diagonal()).sqrt()
        starts = (k_means(whitened, count, 1, self.seed + i) for i in range(_STARTS))
        fits = [
            self.gaussians(s, count, tied=True).refined(self.points, self.noise) for s in starts
        ]
        best = max(fits, key=lambda mixture: mixture.log_likelihood(self.points))
        return best.log_joint(self.points).argmax(1)


def k_means(points: Tensor, count: int, starts: int, seed: int) -> Tensor:
    """The `points`' cluster among `count`, in the best of so many `starts` from `seed`."""
    kmeans = KMeans(count, n_init=starts, max_iter=20, random_state=seed % 2**32)
    with few_distinct_rows():
        kmeans.fit(points[random_rows(len(points), _START_ROWS, seed)].numpy())
    return torch.from_numpy(kmeans.predict(points.numpy())).long()
