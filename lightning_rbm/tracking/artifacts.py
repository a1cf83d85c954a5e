# TRANSITIONAL
from lightning_rbm.tracking.run import write_artifacts  # noqa: F401
