"""Turning a file's bytes into lines of text."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from lightning_rbm.errors import InputError, require

MAX_LINE_LENGTH = 2**26
# Text that is ASCII this far is read as UTF-8.
_DETECTED_BYTES = 2**27
# With DOS, Mac and EBCDIC code pages to choose from too, chardet misreads more small files.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949", "koi8-r"),
)
_CONTROL = re.compile("[\x01-\x08\x0e-\x1f]")


def open_maybe_gzip(file: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    """Open a file as `open` does, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(file, mode, encoding=encoding)


def text_lines(file: Path, encoding: str | None) -> Iterator[str]:
    """Yield a file's lines with plain newlines, detecting the `encoding` if it is None."""
    subject = f"text in {encoding}" if encoding else "text"
    encoding = encoding or _detect_encoding(file)
    require(
        not _is_binary(file, encoding),
        f"the content is not {subject}: it has NUL or other control characters. Give the file "
        "the suffix of its format, or save it as CSV or Parquet.",
    )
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
        # As it is, a first column called BMI or MZ is taken for the signature of a binary format.
        data = stream.read(1).swapcase() + stream.read(_DETECTED_BYTES - 1)
    found = chardet.detect(
        data, max_bytes=_DETECTED_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    return found if found and found != "ascii" else "utf-8"


def _is_binary(file: Path, encoding: str) -> bool:
    with open_maybe_gzip(file) as stream:
        head = stream.read(2**16).decode(encoding, errors="replace")[:-1]  # The last may be cut.
    # Control characters alone may be separators, as in Hive's text files.
    return "\0" in head or ("\N{REPLACEMENT CHARACTER}" in head and bool(_CONTROL.search(head)))
