"""Finding a fit's files again after its project folder has been moved or copied."""

from pathlib import Path

from lightning_rbm.errors import notices
from lightning_rbm.tracking.relocation import ARTIFACTS


class Project:
    """The working directory of a fit, as seen from one of its checkpoints.

    Args:
        folder: Where the fit ran.
        run_id: The fit's MLflow run.
        checkpoint: The path that the checkpoint was read from.
    """

    def __init__(self, folder: str, run_id: str, checkpoint: str) -> None:
        self._original = Path(folder).absolute()
        file = Path(checkpoint.removeprefix("file://")).resolve()
        around = list(file.parents) if file.is_file() else []
        # A folder is a copy if the checkpoint has the same place in it, or it has the run's files.
        copies = [f for f in around if (self._original / file.relative_to(f)).is_file()]
        copies += [f for f in around if (f / ARTIFACTS / run_id).is_dir()]
        self._places = [*copies[:1], self._original]
        if not self._original.exists():
            self._places += around

    def find(self, file: str) -> str:
        """Return the current path of a file, given the path that the fit used."""
        within = Path(file).expanduser()
        if within.is_absolute():
            inside = [p for p in (within, within.resolve()) if p.is_relative_to(self._original)]
            if not inside:
                return file
            within = inside[0].relative_to(self._original)
        for place in self._places:
            if (found := place / within).exists():
                if place != self._original:
                    notices.info("The fit's files are taken from its project in %s.", place)
                return file if found.resolve() == Path(file).resolve() else str(found)
        return file
