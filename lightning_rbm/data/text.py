"""A text file as lines, without holding it whole."""

import gzip
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from lightning_rbm.errors import InputError

LONGEST_LINE = 2**26
# The encoding is told from one block of this size.
_BLOCK_BYTES = 2**24


def text_lines(file: Path, encoding: str | None) -> Iterator[str]:
    """Each ends in a plain newline, whatever the file's own line ends."""
    encoding = encoding or _encoding(file)
    with open_maybe_gzip(file, "rt", encoding) as stream:
        try:
            line = stream.readline(LONGEST_LINE).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
            while line:
                if len(line) >= LONGEST_LINE - 1:
                    raise InputError(f"a line is past the limit of {LONGEST_LINE:,} characters.")
                yield line
                line = stream.readline(LONGEST_LINE)
        except UnicodeDecodeError:
            raise InputError(f"the text is not all {encoding}. Set --data.encoding.") from None


def open_maybe_gzip(file: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(file, mode, encoding=encoding)


def _encoding(file: Path) -> str:
    with open_maybe_gzip(file) as stream:
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        # A block must not end inside a character.
        while (
            not telling[-1:].isascii()
            and len(telling) < 2 * _BLOCK_BYTES
            and (more := stream.read(4096))
        ):
            telling += more
    match = charset_normalizer.from_bytes(telling).best()
    if match is None:
        raise InputError("this is not text in a known encoding. Set --data.encoding.")
    return match.encoding
