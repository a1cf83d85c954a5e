"""The torch side of an encoder: a model, and what turns its activations into predictions."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rbm.encoder.card import ModelCard
from lightning_rbm.encoder.reference import Reference
from lightning_rbm.errors import InputError, require
from lightning_rbm.extensions import class_path, resolve_class
from lightning_rbm.inference.base import Model
from lightning_rbm.inference.intervals import COVERAGE, Intervals
from lightning_rbm.inference.units import custom_paths
from lightning_rbm.io.matrices import chunks
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.constants import with_prefix
from lightning_rbm.readouts import Clustering, Readout
from lightning_rbm.readouts.decision import DecisionRule
from lightning_rbm.schema.schema import Schema
from lightning_rbm.storage.encoders import MODELS, READOUTS

# A read-out compares each row with up to this many stored points, which limits the chunk size.
READOUT_WIDTH = 2048
# The parts that an encoder gets when its fit ends.
AFTER_TRAINING = ("readout", "intervals", "reference", "card")

_REFERENCE = "reference."
FIT_AGAIN = "It is from release 0.1, or its fit did not end. Fit it again to get one."


class Network(nn.Module):
    """The part of an `Encoder` that works on tensors.

    Args:
        model: The RBMs, with their schema.

    Attributes:
        readout: Turns activations into clusters or classes. It is None until a fit ends.
        intervals: A regression's prediction intervals.
        reference: Summaries of the training rows, for explanations and drift.
        card: What the fit found: scores, profiles and warnings.
    """

    card: ModelCard | None
    reference: Reference | None
    readout: Readout | None
    intervals: Intervals | None

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.schema, self.scalers = model, model.schema, model.scalers
        self.forget_fit()

    def forget_fit(self) -> None:
        """Drop the parts that are fitted after training, such as the read-out."""
        for part in AFTER_TRAINING:
            setattr(self, part, None)

    @property
    def predicts(self) -> bool:
        """Whether the model gives a cluster, a class or a number."""
        return self.readout is not None or self.predicts_numbers

    @property
    def predicts_numbers(self) -> bool:
        """Whether the model is a regression."""
        return self.intervals is not None

    @property
    def stability(self) -> np.ndarray | None:
        """Each cluster's stability under resampling, from 0 to 1, or None if not measured."""
        measured = getattr(self.readout, "stability", None)
        return None if measured is None else measured.double().numpy(force=True)

    @property
    def names(self) -> dict[int, str]:
        """The name of each cluster that has one, by its number."""
        return dict(self.readout.names) if isinstance(self.readout, Clustering) else {}

    @property
    def views(self) -> dict[str, Any]:
        """Each view's stack of RBMs, by the view's name."""
        return dict(zip(self.scalers, self.model.stacks, strict=False))

    @property
    def n_codes(self) -> int:
        """The number of dimensions of the embedding."""
        return self.model.n_codes

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.model.device

    @property
    def custom_classes(self) -> list[str]:
        """The paths of the user's classes whose modules must be imported before loading."""
        paths = {*self.schema.custom_classes, *custom_paths(self.model.unit_types).values()}
        if self.readout is not None and type(self.readout) not in READOUTS.values():
            paths.add(class_path(type(self.readout)))
        return sorted(paths)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the embeddings of `inputs`, a tensor from `Encoder.cells`. Gradients flow."""
        return self.read(inputs).codes

    def read(self, inputs: Tensor) -> Activations:
        """Return the activations of unscaled `inputs`."""
        return self.model(self.model.visible(inputs))

    def probabilities(self, activations: Activations) -> Tensor:
        """Return the probabilities (rows, classes) for `activations`."""
        readout = self._require_readout()
        return readout.decision_rule.reweigh(self.model.probabilities(readout, activations))

    def estimates(self, activations: Activations, coverage: float = COVERAGE) -> Tensor:
        """Return a regression's prediction, lower bound and upper bound, as (rows, 3).

        Args:
            activations: What `read` returned for the rows.
            coverage: The share of labels that should lie between the bounds.
        """
        if self.intervals is None:
            raise InputError("Only a regression has intervals. Fit one with the recipe regress.")
        return self.intervals(*self.model.estimate(activations), activations.visible.mask, coverage)

    def output(self, activations: Activations) -> Tensor:
        """Return the probabilities for `activations`, or a regression's prediction as a column."""
        if self.predicts_numbers:
            return self.estimates(activations)[:, :1]
        return self.probabilities(activations)

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> Tensor:
        """Return the `output` for unscaled `inputs`, which are read in chunks."""
        parts = chunks(len(inputs), max(READOUT_WIDTH, self.schema.width))
        return torch.cat([self.output(self.read(inputs[rows])).cpu().double() for rows in parts])

    def require_reference(self) -> Reference:
        """Return the reference, or explain how to get a model that has one."""
        if self.reference is None:
            raise InputError(f"This model holds no reference to its training rows. {FIT_AGAIN}")
        return self.reference

    def describe(self) -> dict[str, Any]:
        """Return everything except the tensors, as values that JSON can store."""
        readout: dict[str, Any] | None = None
        if self.readout is not None:
            cls = type(self.readout)
            kind = cls.kind if cls in READOUTS.values() else class_path(cls)
            readout = {"kind": kind, "classes": self.readout.classes}
            if self.readout.decision_rule != DecisionRule():
                readout["decision_rule"] = asdict(self.readout.decision_rule)
            if isinstance(self.readout, Clustering):
                readout["names"] = list(self.readout.names.items())
                readout["next_number"] = self.readout.next_number
        return {
            "model": self.model.describe(),
            "readout": readout,
            "schema": self.schema.to_dict(),
            "card": self.card and dict(vars(self.card)),
        }

    def reference_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are stored beside those of `state_dict`."""
        parts = self.reference._asdict() if self.reference else {}
        return {f"{_REFERENCE}{name}": tensor for name, tensor in parts.items()}

    @classmethod
    @torch.inference_mode(False)  # `explain` needs autograd.
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """Rebuild a network without importing anything.

        Args:
            description: What `describe` returned.
            tensors: What `state_dict` and `reference_tensors` returned.
        """
        schema, model = Schema.from_dict(description["schema"]), description["model"]
        network = cls(MODELS[model["kind"]].restore(schema, model, with_prefix(tensors, "model.")))
        if intervals := with_prefix(tensors, "intervals."):
            network.intervals = Intervals(**intervals)
        if stored := description["readout"]:
            kind = stored["kind"]
            readout = READOUTS.get(kind) or resolve_class(kind, Readout)  # type: ignore[type-abstract]
            try:
                network.readout = readout(stored["classes"], **with_prefix(tensors, "readout."))
            except (TypeError, KeyError) as error:
                raise InputError(
                    f"The read-out {kind!r} cannot be rebuilt from its classes and named tensors, "
                    f"which is all that is stored of it: {error}"
                ) from error
            network.readout.decision_rule = DecisionRule(**stored.get("decision_rule", {}))
            if isinstance(network.readout, Clustering):
                network.readout.names = dict(stored["names"])
                network.readout.next_number = stored["next_number"]
        network.card = description["card"] and ModelCard(**description["card"])
        if reference := with_prefix(tensors, _REFERENCE):
            network.reference = Reference(**{n: t.cpu().clone() for n, t in reference.items()})
        network.load_state_dict({n: t for n, t in tensors.items() if not n.startswith(_REFERENCE)})
        return network.float()  # The read-out has the dtype that it was saved in.

    def _require_readout(self) -> Readout:
        require(not self.predicts_numbers, "A regression predicts numbers, and has no classes.")
        if self.readout is None:
            raise InputError("This encoder has no clusters or classes, only embeddings.")
        return self.readout
