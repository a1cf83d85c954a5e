"""A comparison's data sets: labelled rows, their views, and their folds."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from lightning_rbm.data.labels import UNLABELLED
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.origin import relocated
from lightning_rbm.data.readers import NAMED_SETS
from lightning_rbm.data.views import view_columns
from lightning_rbm.errors import InputError, require, require_choice
from lightning_rbm.schema.table import Table

_FIT_OPTIONS = ("categorical", "numeric", "scaling", "batch_size")
# The plan's folds and seeds take their place.
_SPLIT_OPTIONS = ("val_fraction", "test_fraction", "seed")


@dataclass(frozen=True)
class Case:
    fingerprint: str
    table: Table
    labels: np.ndarray
    views: dict[str, list[str]]
    fit_options: dict[str, Any]

    @classmethod
    def read(cls, name: str, options: Mapping[str, Any], folder: Path) -> "Case":
        options = _under(folder, dict(options))
        complete_rows = options.pop("complete_rows", False)
        for option in options:
            known = list(inspect.signature(RBMDataModule).parameters)
            require_choice(f"An option of the set {name!r}", option, known)
            require(
                option not in _SPLIT_OPTIONS,
                f"The set {name!r} cannot have {option}: folds, test_folds and seeds split it.",
            )
        data = RBMDataModule(**options)
        source = data.source
        if source.labels is None:
            raise InputError(f"The set {name!r} needs a label to be scored against.")
        require(not source.is_large, f"The set {name!r} is too large to hold. Compare on a sample.")
        views = view_columns(source, data.columns)
        kept = source.labels.codes != UNLABELLED
        if complete_rows:
            for column in (column for columns in views.values() for column in columns):
                kept &= source.table.column(column).codes >= 0
        require(kept.sum() > 1, f"The set {name!r} has no labelled rows to compare on.")
        labels = np.unique(source.labels.codes[kept], return_inverse=True)[1]
        fit_options = {key: options[key] for key in _FIT_OPTIONS if key in options}
        table = source.table.take(np.flatnonzero(kept))
        return cls(source.fingerprint, table, labels, views, fit_options)

    @property
    def n_classes(self) -> int:
        return int(self.labels.max()) + 1

    def only_view(self, view: str) -> "Case":
        options = dict(self.fit_options)
        if isinstance(options.get("scaling"), Mapping):
            options["scaling"] = options["scaling"].get(view, "auto")
        return replace(self, views={view: self.views[view]}, fit_options=options)

    def scaled(self, scaling: str | None) -> "Case":
        """With a method's own scaling, if it has one, in place of the set's."""
        return (
            replace(self, fit_options=self.fit_options | {"scaling": scaling}) if scaling else self
        )

    def data(self, rows: np.ndarray, *, labelled: bool, **defaults: Any) -> RBMDataModule:
        """These rows, all for training."""
        label: Any = self.labels[rows] if labelled else None
        options = defaults | self.fit_options
        return RBMDataModule(
            self.table.take(rows), label, dict(self.views), test_fraction=0, **options
        )

    def turns(
        self, folds: int, test_folds: int, seed: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training and test rows, with each fold in turn the first of those tested on."""
        fold_of = np.empty(len(self.labels), dtype=int)
        splitter = StratifiedKFold(folds, shuffle=True, random_state=seed)
        for fold, (_, rows) in enumerate(splitter.split(self.labels, self.labels)):
            fold_of[rows] = fold
        for turn in range(folds):
            tested = (fold_of - turn) % folds < test_folds
            yield np.flatnonzero(~tested), np.flatnonzero(tested)


def _under(folder: Path, options: dict[str, Any]) -> dict[str, Any]:
    placed = partial(relocated, place=folder.joinpath)
    if "path" in options and not str(options["path"]).startswith(NAMED_SETS):
        options["path"] = folder / str(options["path"])
    if isinstance(options.get("views"), Mapping):
        options["views"] = {view: placed(option) for view, option in options["views"].items()}
    return options | {"label": placed(options.get("label"))}
