# TRANSITIONAL
# type: ignore
from lightning_rbm.readouts import MixedHeads


def fit_mixed_heads(train, names, classes, unit_scale, steps):
    heads = MixedHeads.fit(
        train.activity,
        train.labels,
        classes,
        heads=names[0] if len(names) == 1 else "mixture",
        semi_supervised="code" in names,
        unit_scale=unit_scale,
        sparse=train.sparse,
        steps=steps,
    )
    return heads, held_out(heads, train)


def held_out(heads, train):
    if heads.held_out is None:
        return None
    probabilities, labels = heads.held_out
    train.labels[: len(labels)] = labels.to(train.labels.device)
    return probabilities
