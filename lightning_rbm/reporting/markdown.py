"""Markdown tables, with text from the data escaped."""

import re

import pandas as pd


def escape(text: object) -> str:
    """Return `text` on one line, with Markdown and HTML markup escaped."""
    plain = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*|\[\]]|(?<!\w)_|_(?!\w))", r"\\\1", plain)


def table(frame: pd.DataFrame, corner: str = "") -> str:
    """Format a `frame` as a table, with `corner` as the heading of its index."""
    rows = [[corner, *frame.columns], *frame.itertuples()]
    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])
