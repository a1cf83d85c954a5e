# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.table import MAX_VIEWS, Rows, Table, as_table, spellings
from lightning_rbm.io.table import concat_tables as stacked
from lightning_rbm.io.transitional import forward

forward(__name__, "table", MAX_ROWS="MAX_ROWS")
