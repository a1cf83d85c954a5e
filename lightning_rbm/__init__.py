"""Restricted Boltzmann machines for clustering and multi-view classification of tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_rbm.core.smooth import SmoothUnits
    from lightning_rbm.data.module import RBMDataModule
    from lightning_rbm.encoder.encoder import Encoder
    from lightning_rbm.errors import CollapseWarning, InputError, TrainingError
    from lightning_rbm.estimators import MCAEClusterer, PCRBMClassifier, RBMTransformer
    from lightning_rbm.models.mcae import MCAE, McrGRBM, McrRBM
    from lightning_rbm.models.pcrbm import PCRBM, ExpPCRBM
    from lightning_rbm.tracking.loading import load
    from lightning_rbm.tracking.registry import register

__version__ = "0.1.0"

__all__ = [
    "MCAE",
    "PCRBM",
    "CollapseWarning",
    "Encoder",
    "ExpPCRBM",
    "InputError",
    "MCAEClusterer",
    "McrGRBM",
    "McrRBM",
    "PCRBMClassifier",
    "RBMDataModule",
    "RBMTransformer",
    "SmoothUnits",
    "TrainingError",
    "load",
    "register",
]

# Names are imported on first use, so that loading an encoder never imports Lightning.
_HOMES = {
    "CollapseWarning": "errors",
    "Encoder": "encoder.encoder",
    "ExpPCRBM": "models.pcrbm",
    "InputError": "errors",
    "MCAE": "models.mcae",
    "MCAEClusterer": "estimators",
    "McrGRBM": "models.mcae",
    "McrRBM": "models.mcae",
    "PCRBM": "models.pcrbm",
    "PCRBMClassifier": "estimators",
    "RBMDataModule": "data.module",
    "RBMTransformer": "estimators",
    "SmoothUnits": "core.smooth",
    "TrainingError": "errors",
    "load": "tracking.loading",
    "register": "tracking.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
