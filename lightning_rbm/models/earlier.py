"""The model that a clustering is aligned to."""

import os
from functools import cached_property
from pathlib import Path

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError
from lightning_rbm.tracking.loading import load, pinned


class EarlierModel:
    """The model in `align_to`, which is loaded on first use. It is no part of the new one.

    Args:
        given: Its URI, its folder, or its encoder.
    """

    def __init__(self, given: str | Path | Encoder) -> None:
        self._given = given
        self.uri = None if isinstance(given, Encoder) else os.fspath(given)

    @cached_property
    def encoder(self) -> Encoder:
        """The earlier encoder. An alias that moves during the fit does not change it."""
        try:
            return self._given if isinstance(self._given, Encoder) else load(self._given)
        except InputError as error:
            raise InputError(f"`align_to`: {error}") from None

    def describe(self) -> str:
        """Its URI or its folder's name, and the table that it learnt from."""
        name = "an encoder" if self.uri is None else pinned(self.uri)
        card = self.encoder.card
        return f"{name}, which learnt from {card.n_rows:,} rows of {card.data}" if card else name
