"""How codes become answers. Each read-out has its `fit` beside its `forward`.

Only `fit` imports scikit-learn, so an application that loads a model does not need it.
"""

from lightning_rbm.readouts.base import Clustering, Readout
from lightning_rbm.readouts.clusters import Clusters
from lightning_rbm.readouts.heads import ViewHeads
from lightning_rbm.readouts.label import LabelReadout
from lightning_rbm.readouts.mixture import Mixture

__all__ = [
    "Clustering",
    "Clusters",
    "LabelReadout",
    "Mixture",
    "Readout",
    "ViewHeads",
]
