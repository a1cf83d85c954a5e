"""Turning a file's bytes into lines of text."""

import gzip
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from lightning_rbm.errors import InputError

MAX_LINE_LENGTH = 2**26
_ENCODING_SAMPLE = 2**24


def open_maybe_gzip(file: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    """Open a file as `open` does, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(file, mode, encoding=encoding)


def text_lines(file: Path, encoding: str | None) -> Iterator[str]:
    """Yield a file's lines with plain newlines, detecting the `encoding` if it is None."""
    encoding = encoding or _detect_encoding(file)
    with open_maybe_gzip(file, "rt", encoding) as stream:
        try:
            line = stream.readline(MAX_LINE_LENGTH).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
            while line:
                if len(line) >= MAX_LINE_LENGTH - 1:
                    raise InputError(f"a line is past the limit of {MAX_LINE_LENGTH:,} characters.")
                yield line
                line = stream.readline(MAX_LINE_LENGTH)
        except UnicodeDecodeError:
            raise InputError(f"the text is not all {encoding}. Set `encoding`.") from None


def _detect_encoding(file: Path) -> str:
    with open_maybe_gzip(file) as stream:
        blocks = iter(partial(stream.read, _ENCODING_SAMPLE), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        # The sample must not end inside a character.
        while (
            not sample[-1:].isascii()
            and len(sample) < 2 * _ENCODING_SAMPLE
            and (more := stream.read(4096))
        ):
            sample += more
    match = charset_normalizer.from_bytes(sample).best()
    if match is None:
        raise InputError("this is not text in a known encoding. Set `encoding`.")
    return match.encoding
