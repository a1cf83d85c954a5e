"""The models, as subclasses of `RBMModule`."""

from lightning_rbm.models.classification import PCRBM, ExpPCRBM
from lightning_rbm.models.clustering import MCAE, McrGRBM, McrRBM

__all__ = ["MCAE", "PCRBM", "ExpPCRBM", "McrGRBM", "McrRBM"]
