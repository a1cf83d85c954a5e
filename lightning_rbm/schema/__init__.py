"""What was learnt about a table's columns, and the way from raw rows to visible units."""
