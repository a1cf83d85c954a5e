"""The objective of mcrRBM, mcrGRBM and MC-AE (Chu et al., arXiv:1906.05173).

LSH splits the rows into K groups and the columns into L groups, which makes K L blocks. Each layer
in turn minimises Eq. 8, which Eq. 10 and 11 shorten to Eq. 12:

    G = eta * (mean negative log-likelihood) + (1 - eta) / (K L) * (C_data + C_recon)

Contrastive divergence gives the first term's gradient (Eq. 4 to 6), and autograd the second's
(Eq. 13 to 21). The paper's updates (Eq. 22 and 24) add that gradient, which raises G. We descend.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.losses import block_members

COLLAPSE_ADVICE = (
    "This is a known result of the MC-AE paper's penalty, which is lowest when all rows have the "
    "same embedding. To find clusters, use the recipe cluster."
)


def objective(
    batch: Batch,
    phases: Sequence[Sequence[Phases]],
    column_groups: Sequence[Tensor | None],
    *,
    eta: float,
    n_blocks: int,
    n_rows: int,
    track: Callable[[str, Tensor], Tensor],
) -> dict[str, Tensor]:
    """Return the two terms of Eq. 8, summed over the views and the layers that are in training.

    Args:
        batch: The rows, with each one's group in `blocks`.
        phases: For each view, the result of contrastive divergence for each of those layers.
        column_groups: For each view, its columns' groups, or None to follow Eq. 18.
        eta: The weight of the likelihood.
        n_blocks: K L.
        n_rows: The number of rows in the table.
        track: Logs the penalty before it is weighted, and returns it.
    """
    likelihoods, penalties = [], []
    for layers, present, groups in zip(phases, batch.present, column_groups, strict=True):
        for layer, hidden, reconstruction, _, negative_log_likelihood in layers:
            # The groups of columns apply to the hidden units only if there are as many.
            own = groups if groups is not None and len(groups) == layer.hidden.size else None
            c_data, c_recon = (
                block_penalty(means, batch.blocks, batch.n_blocks, present, own)
                for means in (hidden, layer(reconstruction))
            )
            likelihoods.append(eta * negative_log_likelihood)
            penalties += [c_data, c_recon]
    # The paper has no batches. Its penalty sums over the table, of which a batch is a sample.
    penalty = n_rows / len(batch.blocks) / n_blocks * torch.stack(penalties).sum()
    return {
        "contrastive_divergence": torch.stack(likelihoods).sum(),
        "block_penalty": (1 - eta) * track("block_penalty", penalty),
    }


def block_penalty(
    hidden: Tensor,
    row_groups: Tensor,
    n_row_groups: int,
    present: Tensor,
    column_groups: Tensor | None = None,
) -> Tensor:
    """Return C (Eq. 10 and 11): the summed squared distance of hidden means from their centres.

    Args:
        hidden: The hidden means, as (rows, units).
        row_groups: Each row's group.
        n_row_groups: K.
        present: Which rows count.
        column_groups: One-hot, as (units, groups). With them, a block of rows and units has one
            centre (Eq. 9). Without, each unit has its own in each group of rows (Eq. 18).
    """
    counted = present.to(hidden.dtype)[:, None]
    # A centre minimises its block's sum of squares, so no gradient passes through it.
    with torch.no_grad():
        members = block_members(row_groups, n_row_groups, counted)
        centres = (members / members.sum(0).clamp(min=1)).T @ hidden
        if column_groups is not None:
            units = column_groups.to(hidden.dtype)
            centres = centres @ (units / units.sum(0).clamp(min=1)) @ units.T
    return F.mse_loss(hidden * counted, centres[row_groups] * counted, reduction="sum")
