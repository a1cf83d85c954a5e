# TRANSITIONAL
from lightning_rbm.neighbors.partitions import column_groups, row_groups, signatures  # noqa: F401
