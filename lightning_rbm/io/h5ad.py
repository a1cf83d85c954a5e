"""Reading AnnData's .h5ad files."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from lightning_rbm.errors import listing, notices, require, warn
from lightning_rbm.io.hdf5 import require_extra, unpacked_size
from lightning_rbm.io.matrices import hstack
from lightning_rbm.io.table import Table, as_table
from lightning_rbm.io.values import normalize_text

_OBS_NAMES = "obs_names"


def read_h5ad(file: Path, wanted: Collection[str], require_size: Callable[[int], None]) -> Table:
    """Return X, followed by those annotations of its rows that are `wanted` as id or label.

    The other annotations, such as cell types, would give the answer away.
    """
    require_extra("anndata", "anndata")
    import anndata

    require_size(unpacked_size(file))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        try:
            data = anndata.read_h5ad(file)
        except Exception as error:  # Its errors for a damaged or newer file share no public class.
            raise ValueError(error) from error
    require(data.X is not None, "there is no matrix X.")
    if len(repeated := data.var_names[data.var_names.duplicated()].unique()):
        warn(f"In {file}, the repeats of {listing(repeated)} are numbered -1, -2 and so on.")
        data.var_names_make_unique()
    table = as_table(data.X).renamed([str(name).strip() for name in data.var_names])

    row_names = dict.fromkeys([_OBS_NAMES, data.obs_names.name or _OBS_NAMES], data.obs_names)
    obs = data.obs.assign(**{name: v for name, v in row_names.items() if name not in data.obs})
    keys = set(map(normalize_text, wanted))
    names = [name for name in obs if normalize_text(name) in keys]
    if unused := [name for name in data.obs if name not in names]:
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
