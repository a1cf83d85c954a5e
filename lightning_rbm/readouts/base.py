"""The base class of read-outs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.decision import DecisionRule


class Readout(nn.Module, ABC):
    """Maps an encoder's activations to a probability for each cluster or class.

    A subclass defines `forward`, and usually a classmethod `fit` that returns an instance. Its
    whole state is `classes` and named tensors, and loading rebuilds it as
    `cls(classes, **tensors)`.

    Args:
        classes: The clusters or classes, in the order of `forward`'s columns.
        **tensors: What was fitted. Each becomes a buffer of that name.

    Attributes:
        kind: The stored name of a bundled read-out. Any other is stored by its class path.
        needs_all_values: Whether `forward` needs a row's missing values inferred from its others.
        held_out: If `fit` cross-validated, the held-out probabilities and their rows' labels.
            They are not stored.
        held_out_weights: The sample weights of those rows, if they have any.
        decision_rule: A classifier's class weights and threshold. The encoder stores it, and
            applies it to what `forward` returns.
    """

    kind: ClassVar[str]
    needs_all_values: ClassVar[bool] = False
    held_out: tuple[Tensor, Tensor] | None = None
    held_out_weights: Tensor | None = None
    decision_rule: DecisionRule = DecisionRule()

    def __init__(self, classes: Iterable[Any], **tensors: Tensor) -> None:
        super().__init__()
        # JSON cannot hold NumPy's scalars.
        self.classes = tuple(c.item() if isinstance(c, np.generic) else c for c in classes)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().clone(memory_format=torch.contiguous_format))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds nothing of the held-out rows."""
        return {k: v for k, v in super().__getstate__().items() if not k.startswith("held_out")}

    @abstractmethod
    def forward(self, activations: Activations) -> Tensor:
        """Return the probabilities (rows, classes) for the rows of `activations`."""

    @property
    def class_array(self) -> np.ndarray:
        """`classes` as an array."""
        return np.array(self.classes, dtype=object if isinstance(self.classes[0], str) else None)

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the class that `decision_rule` chooses for each row of `probabilities`."""
        return self.class_array[self.decision_rule.choose(probabilities)]

    def columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns that `Encoder.encode` writes, given `forward`'s `probabilities`."""
        by_class = zip(self.classes, probabilities.T, strict=True)
        return {"prediction": self.predict(probabilities)} | {
            f"probability_{name}": column for name, column in by_class
        }


class Clustering(Readout, ABC):
    """A read-out whose classes are clusters, numbered from the largest down or by `renumber`.

    Attributes:
        names: The name of each cluster that has one, by its number.
        next_number: The first number that no cluster has had, here or in an earlier model.
        count_scores: After a fit that chose the number of clusters, the score of each number
            that was tried. It is not stored.
        lacks_structure: After a fit, whether the clusters only slice up a single group. It is not
            stored.
        candidate: After a fit, which clustering method won. The model card stores it.
    """

    count_scores: dict[int, float] | None = None
    lacks_structure: bool | None = None
    candidate: str | None = None

    def __init__(self, classes: Iterable[Any], **tensors: Tensor) -> None:
        super().__init__(classes, **tensors)
        self.names: dict[int, str] = {}
        self.next_number = len(self.classes)

    @property
    def all_names(self) -> list[str]:
        """Each cluster's name, or "Cluster N" if it has none."""
        return [self.names.get(number, f"Cluster {number}") for number in self.classes]

    def renumber(self, numbers: list[int]) -> None:
        """Give the clusters these `numbers`, and put them in that order."""
        order = torch.tensor(numbers).argsort()
        self.classes = tuple(sorted(numbers))
        self._reorder(order)
        if hasattr(self, "stability"):
            self.stability: Tensor = self.stability[order]

    @abstractmethod
    def _reorder(self, order: Tensor) -> None:
        """Move the cluster at position `order[i]` to position i."""

    def columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """Return the prediction alone, without a column of `probabilities` for every cluster."""
        return {"prediction": self.predict(probabilities)}
