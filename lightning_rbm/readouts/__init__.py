"""How activations become clusters or classes. Fitting them is elsewhere."""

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
