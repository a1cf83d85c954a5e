"""Tables for people to read, in which the data's own text stays text."""

import re

import pandas as pd


def escape(text: object) -> str:
    plain = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*|\[\]]|(?<!\w)_|_(?!\w))", r"\\\1", plain)


def table(frame: pd.DataFrame, corner: str = "") -> str:
    rows = [[corner, *frame.columns], *frame.itertuples()]
    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])
