"""How much structure each column carries: how well a Gaussian RBM predicts it from the others."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

_HIDDEN = 8
_LEAST_VARIANCE = 0.05
# A column has full weight once the others explain this share of it, or as much as of any column.
_FULL_SHARE = 0.2
_LEAST_WEIGHT = 0.15


def column_relevance(sample: Tensor, columns: Tensor, noise: Tensor) -> Tensor:
    """Weigh each visible unit from 0.15 to 1. If no column predicts another, all get 1.

    Groups make columns depend on each other. At full weight, a column that depends on none would
    blur the groups if it is a number, and split them if it is a flag.

    Args:
        sample: (rows, units), the visible values of some rows.
        columns: Each unit's column, numbered from 0. A category has a unit for each value.
        noise: Each unit's `rounding_noise`.
    """
    owner, values = columns.numpy(), sample.numpy()
    hidden = min(_HIDDEN, len(values) - 1, values.shape[1] - 1)
    deviations = np.sqrt(values.var(0) + noise.numpy())
    if hidden < 1 or owner.max() == 0 or not deviations.any():
        return torch.ones(len(owner))
    z = (values - values.mean(0)) / np.where(deviations > 0, deviations, 1)
    predicted = _from_other_columns(z, owner, hidden)
    covariance, *variances = (
        np.bincount(owner, product.mean(0)) for product in (predicted * z, predicted**2, z**2)
    )
    share = covariance.clip(min=0) ** 2 / np.multiply(*variances).clip(min=1e-12)
    beyond_chance = (share - 3 * hidden / len(z)).clip(min=1e-9)
    weights = np.sqrt(beyond_chance / min(_FULL_SHARE, beyond_chance.max()))
    return torch.from_numpy(weights.clip(_LEAST_WEIGHT, 1)[owner]).float()


def _from_other_columns(z: np.ndarray, owner: np.ndarray, hidden: int) -> np.ndarray:
    """Each unit's conditional mean, given the units of all other columns.

    With one variance for all visible units, the likeliest Gaussian RBM is probabilistic PCA.
    """
    _, singular_values, directions = randomized_svd(z, hidden, random_state=0)
    variances = singular_values**2 / len(z)
    rest = (np.square(z).mean(0).sum() - variances.sum()) / (z.shape[1] - hidden)
    rest = max(rest, _LEAST_VARIANCE)
    weight = directions.T * np.sqrt((variances - rest).clip(min=0))
    # The precision matrix is (I - weight @ gain.T) / rest.
    gain = weight / np.maximum(variances, rest)
    unexplained = z - z @ weight @ gain.T
    errors = unexplained / (1 - (weight * gain).sum(1))
    for column in np.flatnonzero(np.bincount(owner) > 1):
        own = owner == column
        inner = np.linalg.inv(np.eye(hidden) - gain[own].T @ weight[own])
        errors[:, own] = (
            unexplained[:, own] + unexplained[:, own] @ weight[own] @ inner @ gain[own].T
        )
    return z - errors
