"""The models, as subclasses of `RBMModule`."""

from lightning_rbm.models.classification import PCRBM, ExpPCRBM
from lightning_rbm.models.clustering import MCAE, McrGRBM, McrRBM
from lightning_rbm.models.density import DensityRBM
from lightning_rbm.models.regression import RegressionRBM

__all__ = ["MCAE", "PCRBM", "DensityRBM", "ExpPCRBM", "McrGRBM", "McrRBM", "RegressionRBM"]
