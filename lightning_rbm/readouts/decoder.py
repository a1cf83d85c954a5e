"""From hidden means back to visible values, and a Gaussian mixture over the visible values."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lightning_rbm.io.matrices import concatenated
from lightning_rbm.nn.activations import Activations

# The decoder reads as many layers, from the top down, as stay within this many units.
_MAX_INPUTS = 2048
_RIDGE = 0.3
# Views are regularised as if each were missing this often, so that no single one is relied on.
_VIEW_DROPOUT = 0.1
_N_COMPONENTS = 128


class Decoder(nn.Module):
    """Ridge regressions from each view's hidden means to the visible values of every view.

    Row block u, column block v of `weight` takes view u's hidden means to view v's visible values.

    Args:
        widths: For each view, the width of each layer from the visible one up.
        with_mixture: Whether it holds a `Mixture`, as that of a model without a density does.
    """

    hidden_mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, widths: list[list[int]], with_mixture: bool = True) -> None:
        super().__init__()
        depths = range(1, len(widths[0]))
        small_enough = (d for d in depths if sum(sum(view[d:]) for view in widths) <= _MAX_INPUTS)
        self._first_layer = next(small_enough, depths[-1])
        self._hidden_widths = [sum(view[self._first_layer :]) for view in widths]
        self._visible_widths = [view[0] for view in widths]
        n_hidden, n_visible = sum(self._hidden_widths), sum(self._visible_widths)
        self.register_buffer("hidden_mean", torch.zeros(n_hidden))
        self.register_buffer("weight", torch.zeros(n_hidden, n_visible))
        self.register_buffer("bias", torch.zeros(n_visible))
        if with_mixture:
            self.typical = Mixture(n_visible)  # The name that stored models give it.

    @property
    def mixture(self) -> "Mixture":
        """The density of the visible values of all the views."""
        return self.typical

    @classmethod
    @torch.no_grad()
    def fit(
        cls,
        chunks: Callable[[], Iterable[Activations]],
        *,
        seed: int = 0,
        with_mixture: bool = True,
    ) -> Self:
        """Fit the regressions and the mixture.

        Args:
            chunks: Yields the activations of the same rows at each call. They are read several
                times, since the visible values may be too wide to hold.
            seed: Seeds the mixture's k-means.
            with_mixture: Whether to fit the mixture.
        """
        widths = [[layer.shape[1] for layer in view] for view in next(iter(chunks())).layers]
        hidden = concatenated(chunks(), partial(Activations.cat, visible=False))
        self = cls(widths, with_mixture).to(hidden.present.device)
        self._fit_regressions(hidden, ([view[0] for view in chunk.layers] for chunk in chunks()))
        if not with_mixture:
            return self
        # Centred, so that the squares of unscaled values do not swamp their variance.
        centred = (torch.cat(self.fill_views(chunk), 1) - self.bias for chunk in chunks())
        self.typical = Mixture.fit(hidden.codes, centred, seed=seed)
        self.typical.means += self.bias
        return self

    def forward(self, activations: Activations) -> list[Tensor]:
        """Decode each view from its own `activations`, or from the others' where it is missing."""
        inputs, decoded = self._inputs(activations), []
        for view, (weight, bias) in enumerate(self._by_view()):
            own = inputs[view] @ weight.split(self._hidden_widths)[view]
            other = _other_views(inputs, activations.present, view) @ weight
            decoded.append(bias + torch.where(activations.present[view, :, None], own, other))
        return decoded

    def fill_views(self, activations: Activations) -> list[Tensor]:
        """Return each view's visible values from `activations`, decoded where it is missing."""
        views = zip(
            activations.layers, activations.present.unbind(), self(activations), strict=True
        )
        return [layers[0].where(has[:, None], decoded) for layers, has, decoded in views]

    def _by_view(self) -> Iterable[tuple[Tensor, Tensor]]:
        widths = self._visible_widths
        return zip(self.weight.split(widths, 1), self.bias.split(widths), strict=True)

    def _inputs(self, activations: Activations) -> list[Tensor]:
        """Each view's centred hidden means, with every layer weighted alike; 0 if it is missing."""
        means = self.hidden_mean.split(self._hidden_widths)
        views = zip(activations.layers, means, activations.present.unbind(), strict=True)
        return [
            (torch.cat([h / h.shape[1] ** 0.5 for h in layers[self._first_layer :]], 1) - mean)
            * has[:, None]
            for layers, mean, has in views
        ]

    def _fit_regressions(self, hidden: Activations, visible: Iterable[list[Tensor]]) -> None:
        present = hidden.present
        means = [h[has].mean(0) for h, has in zip(self._inputs(hidden), present, strict=True)]
        self.hidden_mean.copy_(torch.cat(means).nan_to_num())
        inputs = self._inputs(hidden)
        same_view = torch.block_diag(*(h.new_ones(h.shape[1], h.shape[1]) for h in inputs))
        dropout = 1 + same_view * _VIEW_DROPOUT * (len(inputs) > 2)
        others = [_other_views(inputs, present, v) * has[:, None] for v, has in enumerate(present)]
        # The last column of each design matrix gives the mean of the view's values.
        designs = [
            torch.cat([other, own, has[:, None]], 1)
            for other, own, has in zip(others, inputs, present, strict=True)
        ]
        moments = _chunked_products(designs, visible)
        for view, (weight, bias) in enumerate(self._by_view()):
            has, moment = present[view], moments[view]
            bias.copy_(moment[-1] / has.sum().clamp(min=1))
            centred = moment[:-1].addr_(designs[view].sum(0)[:-1], bias, alpha=-1)
            of_others, of_own = centred.tensor_split([len(weight)])
            if len(inputs) > 1:
                weight.copy_(_ridge(others[view][has], of_others, dropout))
            weight.split(self._hidden_widths)[view].copy_(_ridge(inputs[view][has], of_own))


class Mixture(nn.Module):
    """A Gaussian mixture with one diagonal covariance: the joint density that stacks lack.

    Args:
        width: The number of visible units, over all the views.

    Attributes:
        means: Each component's mean, as (components, units).
        shares: Each component's weight.
        scatter: Each unit's variance within a component.
    """

    means: Tensor
    shares: Tensor
    scatter: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(_N_COMPONENTS, width))
        self.register_buffer("shares", torch.zeros(_N_COMPONENTS))
        self.register_buffer("scatter", torch.ones(width))

    @classmethod
    def fit(cls, codes: Tensor, visible: Iterable[Tensor], *, seed: int = 0) -> Self:
        """Make one component of each k-means cluster of the codes.

        Args:
            codes: Of the training rows, as (rows, units).
            visible: The same rows' visible values, in chunks.
            seed: Seeds k-means.
        """
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        count = max(1, min(_N_COMPONENTS, len(codes) // 6))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = KMeans(count, n_init=1, max_iter=10, random_state=seed).fit_predict(codes.cpu())
        members = F.one_hot(torch.from_numpy(found).long(), _N_COMPONENTS).to(codes)
        averaging = [
            members / members.sum(0).clamp(min=1),
            torch.full_like(members[:, :1], 1 / len(codes)),
        ]
        means, squares = _chunked_products(averaging, ([v, v.square()] for v in visible))
        shares = members.mean(0)
        within = (squares[0] - shares @ means.square()).clamp(min=0)
        overall = (squares[0] - (shares @ means).square()).clamp(min=0)
        self = cls(means.shape[1])
        # With so few rows to a component, their variance understates that of new rows.
        self.means, self.shares, self.scatter = means, shares, within + 0.05 * overall + 1e-3
        return self

    def expected(self, visible: Tensor, missing: Tensor) -> Tensor:
        """Return each row's expected values, given its `visible` values that are not `missing`."""
        # Units are not independent, so the evidence of many is tempered.
        tempering = (~missing).sum(1, keepdim=True).clamp(min=1) ** -0.5
        weights = (self.shares.log() - tempering * self._distances(visible, missing)).softmax(1)
        return weights.to(self.means) @ self.means

    def log_density(self, visible: Tensor, missing: Tensor) -> Tensor:
        """Return the log-density of `visible` up to a constant, rescaled for what is `missing`."""
        rescale = missing.shape[1] / (~missing).sum(1, keepdim=True).clamp(min=1)
        distances = rescale * self._distances(visible, missing)
        return (self.shares.log() - distances / 2).logsumexp(1).float()

    def sample(self, n: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Draw `n` component means with `generator`, and the noise that would be added to each."""
        means = self.means[torch.multinomial(self.shares, n, replacement=True, generator=generator)]
        return means, torch.empty_like(means).normal_(generator=generator) * self.scatter.sqrt()

    def _distances(self, visible: Tensor, missing: Tensor) -> Tensor:
        """Squared Mahalanobis distances to the means, over the observed units."""
        visible, means = visible.double(), self.means.double()
        precision = ~missing / self.scatter.double()
        own = (visible.square() * precision).sum(1, keepdim=True)
        return own + precision @ means.square().T - 2 * (visible * precision) @ means.T


def _other_views(inputs: list[Tensor], present: Tensor, view: int) -> Tensor:
    """The inputs of every view but one, scaled up as in dropout where some are missing."""
    n_others = present.sum(0) - present[view].long()
    rescale = (len(inputs) - 1) / n_others.clamp(min=1)[:, None].to(inputs[0])
    return torch.cat([h * rescale * (index != view) for index, h in enumerate(inputs)], 1)


def _chunked_products(lefts: list[Tensor], chunks: Iterable[list[Tensor]]) -> list[Tensor]:
    """`left.T @ right` for several pairs, where the rows of the right matrices come in chunks."""
    totals: list[Tensor] = []
    done = 0
    for rights in chunks:
        rows = slice(done, done := done + len(rights[0]))
        pairs = list(zip(lefts, rights, strict=True))
        totals = totals or [left.new_zeros(left.shape[1], right.shape[1]) for left, right in pairs]
        for total, (left, right) in zip(totals, pairs, strict=True):
            total += left[rows].T @ right
    return totals


def _ridge(inputs: Tensor, moment: Tensor, gram_weights: Tensor | float = 1.0) -> Tensor:
    """Ridge coefficients, where `moment` is `inputs.T` times the centred target."""
    gram = (inputs.T @ inputs).double() * gram_weights
    gram.diagonal().add_(_RIDGE * gram.trace() / max(len(inputs), 1) + 1e-9)
    return torch.linalg.solve(gram, moment.double()).to(inputs.dtype)
