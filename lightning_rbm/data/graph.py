# TRANSITIONAL
from lightning_rbm.neighbors.graph import Graph, neighbour_graph  # noqa: F401
