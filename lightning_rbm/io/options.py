"""`ReadOptions`: what the user, or a fitted model, says about how to read a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from lightning_rbm.errors import require

# The options that describe one file. The others describe the values, in whichever file.
FILE_OPTIONS = ("separator", "encoding", "header", "skip_lines", "decimal", "sheet", "transpose")


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `RBMDataModule` that say how to read a table. None means to detect it.

    Attributes:
        fitted_marks: The decimal mark that a model's training files had, by their separator.
        fitted_numbers: The columns that a model reads as numbers. The others stay text, and so
            have no say in the decimal mark.
        fitted_quantities: Whether the model learnt each column as numbers or as words. For a Stata
            or SPSS variable with value labels, a few new rows would not show which is meant.
    """

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: int | Collection[int] | None = None
    decimal: str | None = None
    sheet: str | None = None
    transpose: bool | None = None
    day_first: bool | None = None
    na_is_missing: bool | None = None
    missing_values: Any = None
    fitted_marks: Mapping[str, str] = field(default_factory=dict)
    fitted_numbers: Collection[str] | None = None
    fitted_quantities: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), "`decimal` must be '.' or ','.")
        for name in ("transpose", "day_first", "na_is_missing"):
            require(getattr(self, name) in (None, True, False), f"`{name}` must be true or false.")

    @property
    def expects_commas(self) -> bool:
        """Whether the user gives decimal commas or, failing that, the training files had them."""
        return self.decimal == "," if self.decimal else set(self.fitted_marks.values()) == {","}

    @property
    def skipped(self) -> frozenset[int]:
        """The numbers of the lines to leave out."""
        lines = self.skip_lines
        return frozenset([lines] if isinstance(lines, int) else lines or [])
