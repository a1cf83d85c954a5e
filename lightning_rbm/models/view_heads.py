# TRANSITIONAL
# type: ignore
from lightning_rbm.models.mixed_heads import held_out
from lightning_rbm.readouts import ViewHeads


def fit_view_heads(train, val, classes, shares, steps):
    shares = None if shares is None else shares.tolist()
    heads = ViewHeads.fit(*train[:2], classes, validation=val[:2], shares=shares, steps=steps)
    return heads, held_out(heads, train)
