# TRANSITIONAL
import sys

from lightning_rbm.neighbors import search

sys.modules[__name__] = search
