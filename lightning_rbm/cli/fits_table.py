"""The options that describe a fit's own files, and so must not be applied to any others."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from lightning_rbm.data.layout import Layout
from lightning_rbm.data.origin import Origin, file_of, relocated


@dataclass(frozen=True)
class FitsTable:
    options: dict[str, Any]

    @classmethod
    def of(cls, data: Mapping[str, Any], folder: str) -> "FitsTable":
        """From the --data options of a fit that ran in `folder`."""

        def found(file: str) -> str:
            there = Path(folder, file)
            return str(there) if Path(folder) != Path.cwd() and there.exists() else file

        options = {field.name: data.get(field.name) for field in fields(Layout)}
        options["path"] = data["path"] and found(data["path"])
        if data["views"]:
            options["views"] = {view: relocated(o, found) for view, o in data["views"].items()}
        # Any other mapping is a column's name with a colon in it.
        if isinstance(data["label"], Mapping) and "file" in data["label"]:
            options["label"] = relocated(data["label"], found)
        return cls(options)

    @property
    def files(self) -> Iterable[str]:
        own = self.options
        return Origin(own["path"], own.get("label"), own.get("views", {}), Layout()).files.values()

    def unset_in(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to a command's --data options: nothing, if they name another table."""
        own = self.options
        if given["path"] is not None:
            if _resolved(given["path"]) != _resolved(own["path"]):
                return {}
        elif given["views"] != own.get("views") and any(
            map(file_of, (given["views"] or {}).values())
        ):
            return {}
        if given["sheet"] not in (None, own["sheet"]):
            own = {"path": own["path"]}
        return {name: value for name, value in own.items() if given[name] is None}


def _resolved(path: Any) -> Path:
    return Path(str(path)).expanduser().resolve()
