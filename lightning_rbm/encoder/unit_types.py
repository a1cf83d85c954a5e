# TRANSITIONAL
from lightning_rbm.encoder.network import UNIT_TYPES, check_unit_name  # noqa: F401
