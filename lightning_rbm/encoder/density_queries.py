"""Imputation, sampling and outlier scores from a model's density, on tensors."""

from functools import partial
from itertools import compress

import torch
from torch import Generator, Tensor

from lightning_rbm.encoder.generative import Generative
from lightning_rbm.encoder.given import Given
from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import listing, warn
from lightning_rbm.io.matrices import chunks

# Scoring a cell takes a pass over its row, so a wide row's most extreme cells alone are scored so.
_MAX_SCORED_CELLS = 100
_WILD_Z = 5.0
_MAX_COMPARED_ROWS = 1000


class DensityQueries(Generative):
    """Implements the `Encoder` methods of a model with a density. `inputs` are unscaled features.

    Args:
        network: The encoder. It is an error if it has no density.
    """

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._density = network.require_density()

    def reconstruct(self, inputs: Tensor) -> Tensor:
        """Return `inputs` after encoding and decoding."""
        return super().reconstruct(inputs) if self._network.has_stacks else self._expected(inputs)

    def impute(self, inputs: Tensor) -> Tensor:
        """Fill the NaNs of `inputs` with their conditional means, or most probable categories."""
        filled, incomplete = inputs.clone(), inputs.isnan().any(1)
        if incomplete.any():
            filled[incomplete] = self._expected(inputs[incomplete])
        return self._keeping_known(inputs, filled)

    def draw(self, inputs: Tensor, generator: Generator) -> Tensor:
        """Fill the NaNs of `inputs` with one draw by `generator` from their joint distribution."""
        drawn = self._drawn(inputs, self._network.observed(inputs), generator)
        return self._keeping_known(inputs, drawn)

    def sample(self, n: int, generator: Generator, given: Given | None = None) -> Tensor:
        """Draw `n` rows with `generator`, which all have the features that are `given`."""
        network, parts = self._network, []
        unknown = torch.full((1, len(network.schema.features)), torch.nan, dtype=torch.float64)
        row, is_given = given or (unknown, ~unknown.isnan())
        for chunk in chunks(n, network.schema.width):
            inputs = row.expand(len(range(n)[chunk]), -1)
            observed = is_given[:, network.unit_features].expand(len(inputs), -1)
            parts.append(inputs.where(is_given, self._drawn(inputs, observed, generator)))
        return torch.cat(parts)

    def score(self, inputs: Tensor) -> Tensor:
        """Return the outlier score of `inputs`, negated."""
        self._warn_of_changed_constants(inputs)
        return -self._density.in_chunks(self._density.outlier_score, *self._visible(inputs))

    def log_likelihood(self, inputs: Tensor) -> Tensor:
        """Return the log-likelihood of the scaled `inputs`."""
        if self._network.has_stacks:
            return super().log_likelihood(inputs)
        return self._density.in_chunks(self._density.log_likelihood, *self._visible(inputs))

    def cell_scores(self, inputs: Tensor) -> Tensor:
        """Return the size of each feature's z-score in `inputs`: given the others, or alone."""
        density, (values, observed) = self._density, self._visible(inputs)
        features = self._network.unit_features.to(values.device)
        observed = observed & density.modelled
        alone = density.standardise(values.double()).square().where(observed, 0)
        squares = alone.new_zeros(inputs.shape)
        squares.scatter_reduce_(1, features.expand_as(alone), alone, "amax")
        # Given a wild cell, every cell that goes with it would look wrong too.
        is_tame = (squares < _WILD_Z**2)[:, features]
        observed = observed & is_tame
        distance = density.in_chunks(density.distance, values, observed)
        for left_out in squares.topk(min(_MAX_SCORED_CELLS, squares.shape[1])).indices.split(1, 1):
            without = density.in_chunks(density.distance, values, observed & (features != left_out))
            squares.scatter_reduce_(1, left_out, (distance - without)[:, None], "amax")
        return squares.sqrt().cpu().where(~inputs.isnan(), torch.nan)

    def nearness(self, samples: Tensor, rows: Tensor) -> dict[str, float]:
        """Return how near the features of `samples` lie to those of real `rows`."""
        samples, rows = self._points(samples[:_MAX_COMPARED_ROWS]), self._points(rows)
        to_rows = _nearest(samples, rows, 1)
        # A real row's nearest is itself, so its second nearest is taken.
        between_rows = _nearest(rows[:: 1 + len(rows) // _MAX_COMPARED_ROWS], rows, 2)
        return {
            "sample_distance": float(to_rows.mean()),
            "row_distance": float(between_rows.mean()),
            "copied_share": float((to_rows < 1e-4).double().mean()),
        }

    def _visible(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._network.joined(inputs, clip=False)

    def _warn_of_changed_constants(self, inputs: Tensor) -> None:
        views, names = self._network.schema.views, []
        for view, part in zip(views, self._network.split_views(inputs), strict=True):
            plain = set(view.columns)
            constants = [
                (i, f) for i, f in enumerate(view.numbers) if not f.gain and f.name in plain
            ]
            usual = part.new_tensor([feature.fill for _, feature in constants])
            changes = (part[:, [i for i, _ in constants]] - usual).abs() > 1e-9 * usual.abs()
            names += [f.name for _, f in compress(constants, changes.any(0))]
        if names:
            warn(
                "Columns that were constant in training have other values, which the outlier "
                "score cannot weigh.",
                listing(names),
            )

    def _expected(self, inputs: Tensor) -> Tensor:
        values = self._density.in_chunks(self._density.expected, *self._network.joined(inputs))
        return self._unscale(values, inputs)

    def _drawn(self, inputs: Tensor, observed: Tensor, generator: Generator) -> Tensor:
        network, density = self._network, self._density
        values, observed = network.joined(inputs)[0], observed.to(network.device)
        draws = density.in_chunks(partial(density.draw, generator=generator), values, observed)
        features = self._unscale(density.choice(draws, generator), inputs)
        units, columns = network.number_positions
        features[:, columns] = density.marginals(draws[:, units]).cpu()
        return features

    def _keeping_known(self, inputs: Tensor, estimates: Tensor) -> Tensor:
        """An empty tick box is known too: it stays empty."""
        is_tick_box = [
            ticked
            for view in self._network.schema.views
            for ticked in [False] * len(view.numbers) + [c.is_tick_box for c in view.categories]
        ]
        return inputs.where(~inputs.isnan() | torch.tensor(is_tick_box), estimates)

    def _points(self, inputs: Tensor) -> Tensor:
        return self._density.unskew(self._visible(inputs)[0].double())[:, self._density.modelled]


def _nearest(points: Tensor, rows: Tensor, rank: int) -> Tensor:
    """Each point's distance to the `rank`-th nearest of the `rows`."""
    rank = min(rank, len(rows))
    parts = (torch.cdist(points[chunk], rows) for chunk in chunks(len(points), len(rows)))
    return torch.cat([part.topk(rank, largest=False).values[:, -1] for part in parts])
