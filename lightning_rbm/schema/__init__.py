"""What is each column? A `ColumnType` turns it into features, and a `Scaler` scales those."""

from lightning_rbm.schema.column_types import Column, ColumnType

__all__ = ["Column", "ColumnType"]
