"""What is each column? A `ColumnType` turns it into features, and a `Scaler` scales those."""

from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType, Number
from lightning_rbm.schema.schema import Schema

__all__ = ["Category", "Column", "ColumnType", "Number", "Schema"]
