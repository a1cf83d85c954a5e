"""Reading AnnData's .h5ad files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lightning_rbm.errors import listing, notices, require, warn
from lightning_rbm.io.hdf5 import require_extra, unpacked_size
from lightning_rbm.io.matrices import Matrix, hstack
from lightning_rbm.io.table import Table, as_table, require_size
from lightning_rbm.io.values import normalize_text

_OBS_NAMES = "obs_names"


def read_h5ad(file: Path, wanted: Collection[str]) -> Table:
    """Return X, followed by those annotations of its rows that are `wanted` as id or label.

    The other annotations, such as cell types, would give the answer away.
    """
    require_extra("anndata", "anndata")
    from anndata.utils import make_index_unique

    matrix, obs, genes = _read_elements(file)
    if len(repeated := genes[genes.duplicated()].unique()):
        warn(f"In {file}, the repeats of {listing(repeated)} are numbered -1, -2 and so on.")
        genes = make_index_unique(genes)
    table = as_table(matrix).renamed([str(name).strip() for name in genes])

    annotations = list(obs)
    row_names = dict.fromkeys([_OBS_NAMES, obs.index.name or _OBS_NAMES], obs.index)
    obs = obs.assign(**{name: v for name, v in row_names.items() if name not in obs})
    keys = set(map(normalize_text, wanted))
    names = [name for name in obs if normalize_text(name) in keys]
    if unused := [name for name in annotations if name not in names]:
        notices.info("Of obs, only `id` and `label` are read. Not read: %s.", listing(unused))
    if not names:
        return table
    clashes = [name for name in names if name in table.positions]
    require(not clashes, f"both obs and var have {listing(clashes)}. Rename one.")
    notes = as_table(obs[names])
    return replace(
        table,
        names=table.names + notes.names,
        numbers=hstack([table.numbers, notes.numbers]),
        words={**table.words, **notes.words},
        given={**table.given, **notes.given},
    )


def _read_elements(file: Path) -> tuple[Matrix, pd.DataFrame, pd.Index]:
    """X, obs and the names in var. The rest, such as obsm and uns, may be huge or unreadable."""
    import anndata
    import h5py

    with h5py.File(file) as root:
        require("X" in root, "there is no matrix X.")
        if isinstance(root["obs"], h5py.Group):
            elements = [root[name] for name in ("X", "obs", "var")]
            require_size(sum(map(unpacked_size, elements)))
            matrix, obs, var = map(anndata.io.read_elem, elements)
            return matrix, obs, var.index
        require_size(unpacked_size(root))
    data = anndata.read_h5ad(file)  # Before anndata 0.7, the categories of obs were kept in uns.
    return data.X, data.obs, data.var_names
