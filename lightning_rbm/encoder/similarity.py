"""Nearest neighbours in embedding space."""

import numpy as np
import pandas as pd
import torch

from lightning_rbm.io.matrices import chunks


def nearest_rows(codes: pd.DataFrame, among: pd.DataFrame | None, n: int) -> pd.DataFrame:
    """Compute `Encoder.similar` from embeddings that are indexed by their rows' ids."""
    others = codes if among is None else among
    queries, points = (torch.tensor(frame.to_numpy(np.float64)) for frame in (codes, others))
    n, found = min(n, len(points) - (among is None)), []
    for chunk in chunks(len(queries), len(points)):
        distances = torch.cdist(queries[chunk], points)
        if among is None:
            distances.diagonal(chunk.start).fill_(torch.inf)
        found.append(distances.topk(n, largest=False))
    nearest, positions = (torch.cat(part).flatten().numpy() for part in zip(*found, strict=True))
    return pd.DataFrame(
        {
            "row": codes.index.to_flat_index().repeat(n),
            "rank": np.tile(np.arange(1, n + 1), len(codes)),
            "similar": others.index.to_flat_index()[positions],
            "distance": nearest,
        }
    )
