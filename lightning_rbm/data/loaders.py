"""Reading a plain torch Dataset or DataLoader as rows and labels."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from lightning_rbm.errors import InputError, notices, require

# One array, or one for each view.
Features = np.ndarray | dict[str, np.ndarray]


def unpack(batch: Any) -> tuple[Features, np.ndarray | None]:
    """The features and labels of a `batch` that is x, (x,) or (x, y).

    x is a tensor, whose rows are flattened, or a mapping from view names to tensors.
    """
    features, *labels = batch if isinstance(batch, list | tuple) else [batch]
    require(len(labels) <= 1, f"A batch must be x or (x, y), but it has {len(batch)} parts.")
    y = None
    if labels:
        y = labels[0].numpy(force=True) if isinstance(labels[0], Tensor) else np.asarray(labels[0])
        y = y[:, 0] if y.shape[1:] == (1,) else y
    if isinstance(features, Mapping):
        return {str(name): _matrix(view) for name, view in features.items()}, y
    return _matrix(features), y


def read_loader(loader: Any, max_values: float = np.inf) -> tuple[Features, np.ndarray | None]:
    """Read a loader's features and labels, stopping after about `max_values` values."""
    require(
        isinstance(loader, DataLoader),
        f"The data must be an RBMDataModule or one DataLoader, not {type(loader).__name__}. "
        "Wrap a Dataset in either.",
    )
    parts, n_values = [], 0
    for features, labels in map(unpack, _repeatable(loader, shuffle=max_values < np.inf)):
        views = features if isinstance(features, dict) else {"": features}
        parts.append((views, labels))
        n_values += sum(view.size for view in views.values())
        if n_values > max_values:
            notices.info(
                "The scaling and the read-out are fitted on a sample of the loader's rows."
            )
            break
    require(bool(parts), "The DataLoader has no rows.")
    joined = {name: np.concatenate([views[name] for views, _ in parts]) for name in parts[0][0]}
    all_labels = [labels for _, labels in parts if labels is not None]
    return joined.get("", joined), np.concatenate(all_labels) if all_labels else None


def _repeatable(loader: DataLoader[Any], shuffle: bool) -> Iterable[Any]:
    """The loader's rows in an order that is the same in each run and process."""
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        return loader
    drawn = loader.sampler if loader.batch_size else chain.from_iterable(loader.batch_sampler)
    indices = sorted(set(drawn))
    if shuffle:  # So that the first rows are a fair sample.
        indices = np.random.default_rng(0).permutation(indices).tolist()
    return DataLoader(
        loader.dataset,
        batch_size=loader.batch_size or 256,
        sampler=indices,
        collate_fn=loader.collate_fn,
        generator=torch.Generator(),
    )


def _matrix(values: object) -> np.ndarray:
    if not isinstance(values, Tensor) or values.ndim < 2:
        found = f"the shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values)
        raise InputError(f"A batch's features must be a tensor of rows and columns, not {found}.")
    values = values.flatten(1)
    return (values if values.dtype is torch.float32 else values.double()).numpy(force=True)
