"""scikit-learn estimators over the same modules. They write no file and open no run."""

from lightning_rbm.estimators.classification import PCRBMClassifier
from lightning_rbm.estimators.clustering import MCAEClusterer
from lightning_rbm.estimators.density import RBMImputer, RBMOutlierDetector
from lightning_rbm.estimators.regression import PCRBMRegressor
from lightning_rbm.estimators.transformer import PlainRBM, RBMTransformer, fastest_precision
from lightning_rbm.estimators.views import Views

__all__ = [
    "MCAEClusterer",
    "PCRBMClassifier",
    "PCRBMRegressor",
    "PlainRBM",
    "RBMImputer",
    "RBMOutlierDetector",
    "RBMTransformer",
    "Views",
    "fastest_precision",
]
