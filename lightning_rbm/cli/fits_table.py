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
            return str(there) if Path(folder) != Path.cwd() and there.exists() else file

        def placed(option: Any) -> Any:
            return {"file": found(option["file"])} if _is_file(option) else option

        options = {field.name: data.get(field.name) for field in fields(Layout)}
        options["path"] = data["path"] and found(data["path"])
        if data["views"]:
            options["views"] = {view: placed(option) for view, option in data["views"].items()}
        if _is_file(data["label"]):
            options["label"] = placed(data["label"])
        return cls(options)

    @property
    def files(self) -> list[str]:
        named: list[Any] = [*self.options.get("views", {}).values(), self.options.get("label")]
        files = [self.options["path"], *(option["file"] for option in filter(_is_file, named))]
        return [str(file) for file in files if file is not None]

    def unset_in(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to a command's --data options: nothing, if they name another table."""
        own = self.options
        if given["path"] is not None:
            if _resolved(given["path"]) != _resolved(own["path"]):
                return {}
        elif given["views"] != own.get("views") and any(
            map(_is_file, (given["views"] or {}).values())
        ):
            return {}
        if given["sheet"] not in (None, own["sheet"]):
            own = {"path": own["path"]}
        return {name: value for name, value in own.items() if given[name] is None}


def _resolved(path: Any) -> Path:
    return Path(str(path)).expanduser().resolve()


def _is_file(option: Any) -> bool:
    return isinstance(option, Mapping) and "file" in option
