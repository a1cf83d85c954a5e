"""Restricted Boltzmann machines that cluster, predict from, fill and sample tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_rbm.openmp import short_spins

if TYPE_CHECKING:
    from lightning_rbm.data.dataset import Batch as Batch
    from lightning_rbm.data.module import RBMDataModule as RBMDataModule
    from lightning_rbm.encoder.encoder import Encoder as Encoder
    from lightning_rbm.errors import BaselineWarning as BaselineWarning
    from lightning_rbm.errors import CollapseWarning as CollapseWarning
    from lightning_rbm.errors import DataWarning as DataWarning
    from lightning_rbm.errors import InputError as InputError
    from lightning_rbm.errors import InstabilityWarning as InstabilityWarning
    from lightning_rbm.errors import NoStructureWarning as NoStructureWarning
    from lightning_rbm.errors import TrainingError as TrainingError
    from lightning_rbm.estimators import MCAEClusterer as MCAEClusterer
    from lightning_rbm.estimators import PCRBMClassifier as PCRBMClassifier
    from lightning_rbm.estimators import PCRBMRegressor as PCRBMRegressor
    from lightning_rbm.estimators import RBMImputer as RBMImputer
    from lightning_rbm.estimators import RBMOutlierDetector as RBMOutlierDetector
    from lightning_rbm.estimators import RBMTransformer as RBMTransformer
    from lightning_rbm.estimators import Views as Views
    from lightning_rbm.models import MCAE as MCAE
    from lightning_rbm.models import PCRBM as PCRBM
    from lightning_rbm.models import DensityRBM as DensityRBM
    from lightning_rbm.models import ExpPCRBM as ExpPCRBM
    from lightning_rbm.models import McrGRBM as McrGRBM
    from lightning_rbm.models import McrRBM as McrRBM
    from lightning_rbm.models import RegressionRBM as RegressionRBM
    from lightning_rbm.nn.activations import Activations as Activations
    from lightning_rbm.nn.smooth import SmoothUnits as SmoothUnits
    from lightning_rbm.nn.units import Independent as Independent
    from lightning_rbm.readouts.base import Readout as Readout
    from lightning_rbm.schema.column_types import ColumnType as ColumnType
    from lightning_rbm.tracking.loading import load as load
    from lightning_rbm.tracking.registry import register as register
    from lightning_rbm.training.module import RBMModule as RBMModule
    from lightning_rbm.training.result import FitResult as FitResult

__version__ = "0.6.0"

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
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with short_spins():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
