"""Turning a file's bytes into lines of text."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from lightning_rbm.errors import InputError, require, warn

MAX_LINE_LENGTH = 2**26
# Text that is ASCII this far is read as UTF-8.
_DETECTED_BYTES = 2**27


def open_maybe_gzip(file: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    """Open a file as `open` does, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(file, mode, encoding=encoding)


def text_lines(file: Path, encoding: str | None) -> Iterator[str]:
    """Yield a file's lines with plain newlines, detecting the `encoding` if it is None."""
    is_guess, encoding = not encoding, encoding or _detect_encoding(file)
    with open_maybe_gzip(file) as stream:
        require(
            "\0" not in stream.read(2**16).decode(encoding, errors="replace"),
            f"the content is not text in {encoding}: it has NUL characters. Give the file the "
            "suffix of its format, or save it as CSV or Parquet.",
        )
    if is_guess and not encoding.startswith("utf"):
        warn(f"{file} is read as {encoding}, a guess. If accents look wrong, set `encoding`.")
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
        # Unchanged, a first column called BMI or MZ is taken for a binary format's signature.
        data = stream.read(1).swapcase() + stream.read(_DETECTED_BYTES - 1)
    # With DOS, Mac and EBCDIC code pages to choose from too, it misreads more Windows files.
    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_DETECTED_BYTES,
        compat_names=False,
    )["encoding"]
    return found if found and found != "ascii" else "utf-8"
