import re
from functools import partial

import numpy as np
import pytest
import torch

from lightning_rbm import MCAE, PCRBM, CollapseWarning, ExpPCRBM, McrGRBM, RBMDataModule
from lightning_rbm.storage.recipes import read_config
from lightning_rbm.training.resuming import settings


@pytest.mark.parametrize(("model", "recipe"), [(MCAE, "mcae-paper"), (ExpPCRBM, "pcrbm-paper")])
def test_a_docstring_names_the_settings_of_the_published_model(model, recipe):
    call = re.search(rf"{model.__name__}\(.*?\)", model.__doc__, re.DOTALL)[0]
    published = model(**read_config(recipe)["model"]["init_args"])
    assert settings(eval(call)) == settings(published) != settings(model())


def test_the_loss_of_an_mcrgrbm_is_equation_8(fit):
    rows = np.random.default_rng(0).normal(size=(40, 6)) + 4 * (np.arange(40) % 2)[:, None]
    model = fit(McrGRBM(2, row_groups=4, column_groups=2, epochs=1, seed=0), rows, batch_size=10)
    sampler = model.samplers["train"]
    batch = model.data.rows[next(iter(sampler))]
    with torch.no_grad():
        ((phases,),) = all_phases = model._run_contrastive_divergence(batch)
        terms = model.objective(batch, all_phases)

    penalty = 0
    for hidden in (phases.hidden, phases.layer(phases.reconstruction).detach()):
        for group in batch.blocks.unique():
            for columns in sampler.column_groups[0].T.bool():
                block = hidden[batch.blocks == group][:, columns]
                penalty += (block - block.mean()).square().sum()
    torch.testing.assert_close(terms["block_penalty"], 0.9 / (4 * 2) * (40 / 10) * penalty)
    torch.testing.assert_close(terms["contrastive_divergence"], 0.1 * phases.loss)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (partial(McrGRBM, 2), "known.*MC-AE.*recipe cluster"),
        (partial(PCRBM, head_steps=1), "known.*PCRBM.*recipe classify.*cluster"),
        (partial(MCAE, 2, readout="kmeans", hidden_units="bernoulli"), "Either the rows"),
    ],
)
def test_a_papers_collapse_is_called_known_and_names_a_default_recipe(trainer, model, advice):
    rows, views = np.random.default_rng(0).normal(size=(60, 4)), {"a": "1..2", "b": "3..4"}
    model, data = model(hidden_sizes=[2], epochs=1), RBMDataModule(rows, np.arange(60) % 2, views)
    model.prepare_to_fit(data)
    for (
        stack
    ) in model.encoder.model.stacks:  # Units that are always on give every row the same code.
        stack.layers[0].hidden_bias.data.fill_(30)
    with pytest.warns(CollapseWarning, match=advice):
        trainer().fit(model, data)
