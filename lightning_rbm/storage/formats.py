"""A stored format: its version, and the migrations that lead to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lightning_rbm import __version__
from lightning_rbm.errors import require

Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Format(Generic[Stored]):
    """One kind of stored file.

    Attributes:
        version: The version that this release writes.
        migrations: For each earlier version that was released, a pure function that converts it to
            the next released one.
    """

    version: int
    migrations: Mapping[int, Callable[[Stored], Stored]]

    @property
    def stamp(self) -> dict[str, Any]:
        """The format version and the release, which every stored file records."""
        return {"format": self.version, "release": __version__}

    def check(self, stamp: Mapping[str, Any], name: str) -> None:
        """Refuse a file whose format version this release cannot read."""
        found = stamp["format"]
        require(
            found <= self.version,
            f"{name} has format {found}, and this release reads up to {self.version}. "
            f"Upgrade lightning-rbm to {stamp.get('release', 'a later release')}.",
        )
        require(
            found == self.version or found in self.migrations,
            f"{name} has format {found}, which was never released. Fit the model again.",
        )

    def migrate(self, stored: Stored, stamp: Mapping[str, Any], name: str) -> Stored:
        """Check a file's version, and convert its contents to the current format."""
        self.check(stamp, name)
        for version, migration in sorted(self.migrations.items()):
            if version >= stamp["format"]:
                stored = migration(stored)
        return stored
