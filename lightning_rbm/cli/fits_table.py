"""The options that describe a fit's own files, and so must not be applied to any others."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from lightning_rbm.data.layout import Layout


@dataclass(frozen=True)
class FitsTable:
    options: dict[str, Any]

    @classmethod
    def of(cls, data: Mapping[str, Any], folder: str) -> "FitsTable":
        """From the --data options of a fit that ran in `folder`."""

        def found(file: Any) -> Any:
            there = Path(folder, str(file))
            return str(there) if there.exists() and not Path(str(file)).exists() else file

        def placed(option: Any) -> Any:
            return {"file": found(option["file"])} if _is_file(option) else option

        options = {field.name: data.get(field.name) for field in fields(Layout)}
        options["path"] = data["path"] and found(data["path"])
        if data["views"]:
            options["views"] = {view: placed(option) for view, option in data["views"].items()}
        if _is_file(data["label"]):
            options["label"] = placed(data["label"])
        return cls(options)

    def unset_in(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to a command's --data options: nothing, if they name another table."""
        path, own = given["path"], self.options["path"]
        if path is None:
            other = given["views"] not in (None, self.options.get("views")) and any(
                map(_is_file, given["views"].values())
            )
        else:
            other = Path(str(path)).resolve() != Path(str(own)).resolve()
        return {} if other else {k: v for k, v in self.options.items() if given[k] is None}


def _is_file(option: Any) -> bool:
    return isinstance(option, Mapping) and "file" in option
