# TRANSITIONAL: only for data/views.py, whose fit_schema is replaced by schema.fitting's.
# mypy: ignore-errors
from enum import Enum

from lightning_rbm.schema import column_types as types


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    EMPTY = "empty"
    ID = "an id"
    DATE = "dates"
    TEXT = "ids or free text"


def column_kinds(table, names, numeric, categorical):
    def kind(column):
        if not types.Empty.detect(column) and column.name in numeric | categorical:
            return Kind.CATEGORY if column.name in categorical else Kind.NUMBER
        return Kind[types.detect_type(column).__name__.upper()]

    return {column.name: kind(column) for column in types.Column.each(table, names)}
