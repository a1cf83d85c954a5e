# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.delimited import MAX_LINE_LENGTH as LONGEST_LINE
from lightning_rbm.io.transitional import forward

forward(__name__, "delimited", LONGEST_LINE="MAX_LINE_LENGTH")
