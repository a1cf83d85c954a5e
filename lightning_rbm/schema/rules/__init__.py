"""The rules between a table's columns: one class for each kind, which also finds and reads it."""
