"""Restricted Boltzmann machines that cluster, predict from, fill and sample tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_rbm.openmp import short_spins

if TYPE_CHECKING:
    from lightning_rbm.data.dataset import Batch
    from lightning_rbm.data.module import RBMDataModule
    from lightning_rbm.encoder.encoder import Encoder
    from lightning_rbm.errors import (
        BaselineWarning,
        CollapseWarning,
        DataWarning,
        InputError,
        InstabilityWarning,
        NoStructureWarning,
        TrainingError,
    )
    from lightning_rbm.estimators import (
        MCAEClusterer,
        PCRBMClassifier,
        PCRBMRegressor,
        RBMImputer,
        RBMOutlierDetector,
        RBMTransformer,
        Views,
    )
    from lightning_rbm.models import (
        MCAE,
        PCRBM,
        DensityRBM,
        ExpPCRBM,
        McrGRBM,
        McrRBM,
        RegressionRBM,
    )
    from lightning_rbm.nn.activations import Activations
    from lightning_rbm.nn.smooth import SmoothUnits
    from lightning_rbm.nn.units import Independent
    from lightning_rbm.readouts.base import Readout
    from lightning_rbm.schema.column_types import ColumnType
    from lightning_rbm.tracking.loading import load
    from lightning_rbm.tracking.registry import register
    from lightning_rbm.training.module import RBMModule
    from lightning_rbm.training.result import FitResult

__version__ = "0.6.0"

__all__ = [
    "MCAE",
    "PCRBM",
    "Activations",
    "BaselineWarning",
    "Batch",
    "CollapseWarning",
    "ColumnType",
    "DataWarning",
    "DensityRBM",
    "Encoder",
    "ExpPCRBM",
    "FitResult",
    "Independent",
    "InputError",
    "InstabilityWarning",
    "MCAEClusterer",
    "McrGRBM",
    "McrRBM",
    "NoStructureWarning",
    "PCRBMClassifier",
    "PCRBMRegressor",
    "RBMDataModule",
    "RBMImputer",
    "RBMModule",
    "RBMOutlierDetector",
    "RBMTransformer",
    "Readout",
    "RegressionRBM",
    "SmoothUnits",
    "TrainingError",
    "Views",
    "load",
    "register",
]

# Names are imported on first use, so that loading an encoder never imports Lightning.
_HOMES = {
    "Activations": "nn.activations",
    "BaselineWarning": "errors",
    "Batch": "data.dataset",
    "CollapseWarning": "errors",
    "NoStructureWarning": "errors",
    "ColumnType": "schema.column_types",
    "DataWarning": "errors",
    "DensityRBM": "models",
    "Encoder": "encoder.encoder",
    "ExpPCRBM": "models",
    "FitResult": "training.result",
    "Independent": "nn.units",
    "InputError": "errors",
    "InstabilityWarning": "errors",
    "MCAE": "models",
    "MCAEClusterer": "estimators",
    "McrGRBM": "models",
    "McrRBM": "models",
    "PCRBM": "models",
    "PCRBMClassifier": "estimators",
    "PCRBMRegressor": "estimators",
    "RBMDataModule": "data.module",
    "RBMImputer": "estimators",
    "RBMModule": "training.module",
    "RBMOutlierDetector": "estimators",
    "RBMTransformer": "estimators",
    "Readout": "readouts.base",
    "RegressionRBM": "models",
    "SmoothUnits": "nn.smooth",
    "TrainingError": "errors",
    "Views": "estimators",
    "load": "tracking.loading",
    "register": "tracking.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with short_spins():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
