"""What an encoder remembers of its training rows, to explain new rows and to notice drift."""

from typing import NamedTuple

from torch import Tensor


class Reference(NamedTuple):
    """Summaries of a sample of the training rows. They are not buffers, so no cast rounds them.

    Attributes:
        deciles: (deciles, numeric features), in the original units.
        counts: (2, events): how many rows had each of `drift.Events`, and how many could have.
        centres: The visible values of the typical row of each cluster or class, or else of all
            rows. Earlier releases stored the means.
        prediction_edges: For a regression, the edges between its ranges of predictions.
        prediction_counts: How many rows were predicted in each range, cluster or class. It is
            empty if that is not known.
    """

    deciles: Tensor
    counts: Tensor
    centres: Tensor
    prediction_edges: Tensor
    prediction_counts: Tensor
