"""Each read-out's `fit`, on plain tensors."""

import subprocess
import sys

import pytest
import torch

from lightning_rbm.models.papers.pcrbm import second_stage
from lightning_rbm.nn.activations import Activations

CLASSES = ["a", "b", "c"]
# Sorted, so that a fit that lost track of its shuffle would fail.
LABELS = torch.arange(150) // 50


def blobs(noise=(0.1, 0.1), seed=0):
    """Three classes, with a view for each level of noise."""
    generator = torch.Generator().manual_seed(seed)
    visible = [torch.eye(3)[LABELS] + s * torch.randn(150, 3, generator=generator) for s in noise]
    present = torch.ones(len(noise), 150, dtype=torch.bool)
    return Activations([[v, (4 * v - 2).sigmoid()] for v in visible], present)


def accuracy(probabilities, labels=LABELS):
    return float((probabilities.argmax(1) == labels).float().mean())


@pytest.mark.system
def test_only_fitting_needs_scikit_learn():
    code = "import sys, lightning_rbm.encoder.encoder; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lightning_rbm.readouts.heads" in imported
    assert not {"sklearn", "lightning"} & set(imported)


def test_heads_report_held_out_predictions():
    heads = second_stage(blobs(), LABELS, CLASSES)
    assert accuracy(heads(blobs(seed=1))) == 1
    assert len(heads.held_out[1]) == 150
    assert accuracy(*heads.held_out) == 1


def test_view_shares_are_fitted_on_validation_rows_or_given():
    validation = blobs((0.1, 5.0), seed=1), LABELS
    heads = second_stage(blobs(), LABELS, CLASSES, validation=validation)
    assert heads.shares[0] > 0.8
    assert heads.held_out is None
    assert second_stage(blobs(), LABELS, CLASSES, shares=[1, 3]).shares.tolist() == [0.25, 0.75]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_class_with_one_row_is_cross_validated(n_classes):
    labels = LABELS % (n_classes - 1)
    labels[0] = n_classes - 1
    heads = second_stage(blobs(), labels, range(n_classes))
    assert accuracy(*heads.held_out) == pytest.approx(149 / 150)
