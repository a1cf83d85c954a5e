"""How codes become answers. Each read-out has its `fit` beside its `forward`.

Only `fit` imports scikit-learn, so an application that loads a model does not need it.
"""

from lightning_rbm.readouts.base import Clustering, Readout
from lightning_rbm.readouts.clusters import Clusters
from lightning_rbm.readouts.decoder import Decoder
from lightning_rbm.readouts.heads import MixedHeads, ViewHeads
from lightning_rbm.readouts.mixture import Mixture

__all__ = [
    "READOUTS",
    "Clustering",
    "Clusters",
    "Decoder",
    "MixedHeads",
    "Mixture",
    "Readout",
    "ViewHeads",
]

# The bundled read-outs, by their stored name. Any other is stored by its class path.
READOUTS: dict[str, type[Readout]] = {
    cls.kind: cls for cls in (Clusters, Mixture, ViewHeads, MixedHeads)
}
