"""Turning a file's bytes into lines of text."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from lightning_rbm.errors import InputError, require, warn
from lightning_rbm.io import table

MAX_LINE_LENGTH = 2**26
# Text that is ASCII this far is read as UTF-8.
_DETECTED_BYTES = 2**27


def open_maybe_gzip(file: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    """Open a file as `open` does, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(file, mode, encoding=encoding)


def text_lines(file: Path, encoding: str | None, chunked: bool = False) -> Iterator[str]:
    """Yield a file's lines with plain newlines, detecting the `encoding` if it is None."""
    if not chunked:  # Checked before any line is kept, since a small file can unpack to any size.
        with open_maybe_gzip(file) as stream:
            stream.seek(table.MAX_BYTES)
            table.require_size(table.MAX_BYTES + len(stream.read(1)))
    is_guess, encoding = not encoding, encoding or _detect_encoding(file)
    not_text = (
        f"the content is not text in {encoding}, or has NUL characters. Give the file the suffix "
        "of its format, or save it as CSV or Parquet."
    )
    with open_maybe_gzip(file, "rt", encoding) as stream:
        try:
            line = stream.readline(MAX_LINE_LENGTH).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
            while line:
                require("\0" not in line, not_text)
                if len(line) >= MAX_LINE_LENGTH - 1:
                    raise InputError(f"a line is past the limit of {MAX_LINE_LENGTH:,} characters.")
                yield line
                line = stream.readline(MAX_LINE_LENGTH)
        except UnicodeDecodeError as error:
            require(b"\0" not in error.object and not error.encoding.startswith("utf-16"), not_text)
            raise InputError(f"the text is not all {encoding}. Set `encoding`.") from None
    if is_guess and not encoding.startswith("utf"):
        warn(f"{file} is read as {encoding}, a guess. If accents look wrong, set `encoding`.")


def _detect_encoding(file: Path) -> str:
    with open_maybe_gzip(file) as stream:
        # With DOS, Mac and EBCDIC code pages to choose from too, it misreads more Windows files.
        found = chardet.detect(
            stream.read(_DETECTED_BYTES),
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=_DETECTED_BYTES,
            compat_names=False,
        )["encoding"]
    # It names none for a header that starts like a binary format, such as BMI.
    return found if found and found != "ascii" else "utf-8"
