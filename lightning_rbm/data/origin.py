# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.reader import TableReader as Origin
from lightning_rbm.io.reader import file_of, relocated
