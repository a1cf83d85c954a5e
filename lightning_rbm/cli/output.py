# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.transitional import forward
from lightning_rbm.io.writers import atomic_write as whole_or_not_at_all
from lightning_rbm.io.writers import check_output, write_frames, write_table

forward(__name__, "writers", _write_text="_write_text")
