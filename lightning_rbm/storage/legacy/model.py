"""The models of releases 0.1 and 0.5: stacks with a decoder, a density, or both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Generator, Tensor

from lightning_rbm.inference.plain import PlainModel
from lightning_rbm.io.matrices import chunks
from lightning_rbm.nn.activations import Activations, Visible
from lightning_rbm.nn.constants import with_prefix
from lightning_rbm.nn.sparse import is_complete
from lightning_rbm.readouts import Readout
from lightning_rbm.schema.scaler import Scalers
from lightning_rbm.schema.schema import Schema
from lightning_rbm.storage.legacy.decoder import Decoder
from lightning_rbm.storage.legacy.density import Density

# Scoring a cell takes a pass over its row, so only a wide row's most extreme cells are scored.
_MAX_SCORED_CELLS, _WILD_Z = 100, 5.0


class DecoderModel(PlainModel):
    """Stacks with a ridge decoder. The decoder's mixture also imputes, samples and scores."""

    kind = "stacks with a decoder"
    whole_features = None
    decoder: Decoder

    @classmethod
    def restore(
        cls, schema: Schema, stored: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> Self:
        self = super().restore(schema, stored, tensors)
        if of_decoder := with_prefix(tensors, "decoder."):
            self.decoder = Decoder(self.widths, of_decoder)
        return self

    @cached_property
    def unclipped(self) -> Scalers:
        """The scalers for scoring rows, which clip only binary units."""

        def opened(view: Any) -> Any:
            numbers = (
                n if n.unit == "bernoulli" else replace(n, low=None, high=None)
                for n in view.numbers
            )
            return replace(view, numbers=tuple(numbers))

        return Scalers([opened(view) for view in self.schema.views])

    def expected(self, visible: Visible) -> Sequence[Tensor]:
        return self.decoder(self(visible)) if self._has_decoder else super().expected(visible)

    def filled(self, visible: Visible) -> list[Tensor]:
        """Infer only whole views. A single missing value keeps its column's mean."""
        if not _may_lack_a_view(visible):
            return visible.values
        has_view = visible.present[:, :, None].unbind()
        return list(map(torch.where, has_view, visible.values, self.expected(visible)))

    def probabilities(self, readout: Readout, activations: Activations) -> Tensor:
        """The heads read the hidden layers, so the inferred views are sent up again."""
        visible = activations.visible
        if readout.needs_all_values and _may_lack_a_view(visible):
            activations = self(visible._replace(values=self.filled(visible)))
        return readout(activations)

    def impute(self, inputs: Tensor) -> Tensor:
        values, known = _joined(visible := self.visible(inputs))
        if self._has_decoder:
            values = values.where(known, self.decoder.typical.expected(values, ~known))
        return inputs.where(
            ~inputs.isnan(), self.scalers.unscale(self.mean_field(visible, values), inputs)
        )

    def sample(self, n: int, generator: Generator) -> Tensor:
        if not self._has_decoder:
            return super().sample(n, generator)
        if not self._is_one_rbm or (values := self.gibbs_samples(n, generator)) is None:
            means, noise = self.decoder.typical.sample(n, generator)
            units = [stack.layers[0].visible for stack in self.stacks]
            views = zip(units, self.scalers.split_units(means), strict=True)
            values = torch.cat([own.draw_discrete(mean, generator) for own, mean in views], 1)
            values += noise * torch.cat([own.real_valued() for own in units]).to(noise)
        return self.scalers.unscale(values, self.scalers.nothing(n))

    def log_likelihood(self, inputs: Tensor) -> Tensor:
        return self.first_layers_likelihood(self.unclipped.visible(inputs, self.device))

    def score(self, inputs: Tensor) -> Tensor:
        if self.has_conditionals or self._is_one_rbm or not self._has_decoder:
            return super().score(inputs)
        values, known = self._unclipped(inputs)
        return self.decoder.typical.log_density(values, ~known)

    @property
    def _has_decoder(self) -> bool:
        return hasattr(self, "decoder")

    @property
    def _is_one_rbm(self) -> bool:
        return len(self.stacks) == len(self.hidden_sizes) == 1

    def _unclipped(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        inputs = inputs.nan_to_num(torch.nan, posinf=torch.nan)  # An unseen category was missing.
        return _joined(self.unclipped.visible(inputs, self.device))


class DensityModel(DecoderModel):
    """A model whose density imputes, samples and scores. Without stacks, it also embeds."""

    kind = "mixture density"
    has_conditionals = True
    density: Density

    @classmethod
    def restore(
        cls, schema: Schema, stored: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> Self:
        self = super().restore(schema, stored, tensors)
        self.density = Density(with_prefix(tensors, "density."))
        self.stacks = self.stacks if self.hidden_sizes else self.stacks[:0]
        return self

    @property
    def n_codes(self) -> int:
        return super().n_codes if self.hidden_sizes else len(self.density.core.own_weight)

    def forward(self, visible: Visible) -> Activations:
        if self.hidden_sizes:
            return super().forward(visible)
        codes = self._in_chunks(self.density.codes, *_joined(visible))
        return Activations(
            [[view, codes] for view in visible.values], visible.present, visible.masks
        )

    def expected(self, visible: Visible) -> Sequence[Tensor]:
        if self.hidden_sizes:
            return super().expected(visible)
        return self.scalers.split_units(self._in_chunks(self.density.expected, *_joined(visible)))

    def probabilities(self, readout: Readout, activations: Activations) -> Tensor:
        of_heads = super().probabilities(readout, activations)
        if not self.density.has_label:
            return of_heads
        of_label = self._in_chunks(self.density.predict, *_joined(activations.visible))
        return of_heads + self.density.label_share * (of_label - of_heads)

    def estimate(self, activations: Activations) -> tuple[Tensor, Tensor]:
        outputs = self._in_chunks(self.density.predict, *_joined(activations.visible))
        return outputs[:, 0], outputs[:, 1]

    def reconstruct(self, inputs: Tensor) -> Tensor:
        return super().reconstruct(inputs) if self.hidden_sizes else self._expected_features(inputs)

    def impute(self, inputs: Tensor) -> Tensor:
        return inputs.where(self.scalers.known(inputs), self._expected_features(inputs))

    def sample(self, n: int, generator: Generator) -> Tensor:
        inputs = self.scalers.nothing(n)
        return self.draw(inputs, ~inputs.isnan(), generator)

    def draw(self, inputs: Tensor, known: Tensor, generator: Generator) -> Tensor:
        values, mask = _joined(self.visible(inputs))
        mask = mask & known[:, self.scalers.unit_features].to(self.device)
        draws = self._in_chunks(partial(self.density.draw, generator=generator), values, mask)
        features = self.scalers.unscale(self.density.with_category_noise(draws, generator), inputs)
        units, columns = self.scalers.number_positions
        features[:, columns] = self.density.raw_numbers(draws[:, units]).cpu()
        return inputs.where(known, features)

    def log_likelihood(self, inputs: Tensor) -> Tensor:
        if self.hidden_sizes:
            return super().log_likelihood(inputs)
        return self._in_chunks(self.density.log_likelihood, *self._unclipped(inputs))

    def outlier_scores(self, inputs: Tensor) -> Tensor:
        values, known = self._unclipped(inputs)
        distances = self._in_chunks(self.density.distance, values, known)
        return distances / (known & self.density.modelled).sum(1).clamp(min=1)

    def usual_scores(self) -> Tensor:
        return self.density.usual_scores

    def cell_scores(self, inputs: Tensor) -> Tensor:
        values, known = self._unclipped(inputs)
        features = self.scalers.unit_features.to(self.device)
        z = self.density.mapped(values, "standardise").where(known & self.density.modelled, 0)
        squares = z.new_zeros(inputs.shape)
        squares.scatter_reduce_(1, features.expand_as(z), z.square(), "amax")
        known = known & (squares < _WILD_Z**2)[:, features]
        distance = partial(self._in_chunks, self.density.distance, values)
        of_all = distance(known)
        for left_out in squares.topk(min(_MAX_SCORED_CELLS, squares.shape[1])).indices.split(1, 1):
            gained = of_all - distance(known & (features != left_out))
            squares.scatter_reduce_(1, left_out, gained[:, None], "amax")
        return squares.sqrt().cpu().where(inputs.isfinite(), torch.nan)

    def number_range(self) -> tuple[Tensor, Tensor]:
        return self.density.quantiles()[:, 0].cpu(), self.density.quantiles()[:, -1].cpu()

    def points(self, inputs: Tensor) -> Tensor:
        return self.density.mapped(self._unclipped(inputs)[0])[:, self.density.modelled]

    def _expected_features(self, inputs: Tensor) -> Tensor:
        values = self._in_chunks(self.density.expected, *_joined(self.visible(inputs)))
        return self.scalers.unscale(values, inputs)

    def _in_chunks(
        self, method: Callable[[Tensor, Tensor], Tensor], values: Tensor, known: Tensor
    ) -> Tensor:
        """Apply a method to a few rows at a time, since each row needs every component."""
        if torch.compiler.is_exporting():
            return method(values, known)
        parts = chunks(len(values), max(self.density.mixture.own_weight.numel(), self.n_codes**2))
        return torch.cat([method(values[rows], known[rows]) for rows in parts])


def _may_lack_a_view(visible: Visible) -> bool:
    return len(visible.values) > 1 and not is_complete(visible.present)


def _joined(visible: Visible) -> tuple[Tensor, Tensor]:
    values = torch.cat(visible.values, 1)
    return values, visible.mask.expand_as(values)
