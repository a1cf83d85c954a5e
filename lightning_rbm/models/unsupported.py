"""What a Trainer offers that would crash a fit of these models, or silently do nothing."""

from lightning import Trainer
from lightning.pytorch import callbacks

from lightning_rbm.errors import require

_REASONS = {
    (
        callbacks.BaseFinetuning,
        callbacks.ModelPruning,
        callbacks.StochasticWeightAveraging,
        callbacks.WeightAveraging,
    ): "it takes hold of the weights before the data has given them their shape",
    (callbacks.BatchSizeFinder,): "the batch size is part of the model; set --data.batch_size",
    (callbacks.LearningRateFinder,): "there is no loss for it to read; set --model.learning_rate",
}


def refuse_unsupported(trainer: Trainer) -> None:
    if trainer.state.fn != "fit":
        return
    require(
        not trainer.overfit_batches,  # type: ignore[attr-defined]
        "--trainer.overfit_batches would break the batches' blocks. Use limit_train_batches.",
    )
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        for kinds, reason in _REASONS.items():
            name = type(callback).__name__
            require(not isinstance(callback, kinds), f"{name} cannot be used: {reason}.")
