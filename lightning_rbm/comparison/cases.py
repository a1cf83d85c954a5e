# TRANSITIONAL
from lightning_rbm.comparison.plan import LabelledData as Case  # noqa: F401
