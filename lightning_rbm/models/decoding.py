# TRANSITIONAL
# type: ignore
from lightning_rbm.readouts import Decoder


def fit_decoder(encoder, pieces, seed):
    return Decoder.fit(pieces, seed=seed)
