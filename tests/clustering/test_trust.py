"""Probabilities, stability, and the warning for a table without groups."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lightning_rbm import MCAE, InstabilityWarning, NoStructureWarning, RBMDataModule
from lightning_rbm.cli import main
from lightning_rbm.clustering.sample import Sample

RNG = np.random.default_rng(0)
WITHOUT_GROUPS = {
    "Gaussian": RNG.normal(size=(600, 5)),
    "uniform": RNG.random((600, 8)),
    "correlated": RNG.normal(size=(600, 4)) @ RNG.normal(size=(4, 4)),
    "long tails": RNG.lognormal(size=(600, 4)),
    "every row twice": np.tile(RNG.normal(size=(300, 5)), (2, 1)),
    "words": pd.DataFrame(RNG.choice([*"abc"], (600, 6))),
    "mixed": pd.DataFrame(RNG.normal(size=(600, 3)), columns=[*"xyz"]).assign(
        flag=RNG.random(600) < 0.5
    ),
}


@pytest.mark.filterwarnings("ignore:300 of the 600 rows repeat")
@pytest.mark.parametrize(
    ("table", "n_clusters"), [*((table, 3) for table in WITHOUT_GROUPS), ("Gaussian", "auto")]
)
def test_a_table_without_groups_gets_a_warning(clusterer, table, n_clusters):
    with pytest.warns(NoStructureWarning, match="no cluster structure"):
        clusterer(n_clusters).fit(WITHOUT_GROUPS[table])


def test_probabilities_are_near_the_true_ones_where_groups_overlap(clusterer):
    rng, side = np.random.default_rng(0), np.where(np.arange(3000) % 3, -1, 1)
    rows = rng.normal(size=(3000, 4)) + 0.9 * side[:, None]
    truth = expit(1.8 * rows.sum(1) - np.log(2))
    found = clusterer(2).fit(rows[:2000]).encoder_.predict_proba(rows[2000:])[:, 1]
    unsure = abs(truth[2000:] - 0.5) < 0.4
    assert unsure.sum() > 50
    assert abs(found - truth[2000:])[unsure].mean() < 0.1


@pytest.mark.filterwarnings("ignore::lightning_rbm.InstabilityWarning")
def test_halves_of_one_group_are_less_stable_than_a_group(clusterer):
    of_parts = []
    for rng in map(np.random.default_rng, range(3)):  # One draw may have lumps by chance.
        rows = np.vstack([rng.normal(size=(900, 4)), rng.normal(8, 1, (100, 4))])
        model = clusterer(4, max_epochs=7).fit(rows)
        real = model.labels_[-1]
        assert model.stability_[real] > 0.95
        of_parts.append(np.delete(model.stability_, real))
    assert np.max(of_parts) < 0.9
    assert np.mean(of_parts) < 0.75
    by_cluster = model.profiles_.groupby("cluster")["stability"].first()
    np.testing.assert_array_equal(by_cluster, model.stability_)
    assert clusterer(4, readout="kmeans").fit(rows).stability_ is None


@pytest.mark.filterwarnings("ignore:The table shows no cluster structure")
def test_a_cluster_of_one_row_is_not_called_stable(clusterer):
    model = clusterer(40).fit(np.random.default_rng(0).normal(size=(100, 3)))
    assert set(model.stability_[np.bincount(model.labels_) == 1]) == {0}


@pytest.mark.filterwarnings("always::lightning_rbm.NoStructureWarning")
def test_the_command_reports_stability_and_the_lack_of_structure(store, capsys):
    pd.DataFrame(WITHOUT_GROUPS["Gaussian"]).add_prefix("x").to_csv("noise.csv", index=False)
    quick = "--model.epochs=1", "--run.pictures=false"
    main(["fit", "--config=cluster", "--data.path=noise.csv", *quick])
    printed = capsys.readouterr()
    assert "Warning: The table shows no cluster structure" in printed.err
    assert "Stability    0 (0." in printed.out
    (run,) = store.client.search_runs(
        [experiment.experiment_id for experiment in store.client.search_experiments()]
    )
    assert run.data.tags["cluster_structure"] == "none"
    shown = re.findall(r"\((0\.\d\d)\)", printed.out.partition("Stability")[2].splitlines()[0])
    assert f"{run.data.metrics['least_stability']:.2f}" == min(shown)


@pytest.mark.filterwarnings("ignore::lightning_rbm.NoStructureWarning")
def test_a_checkpoint_keeps_what_the_fit_found(trainer, tmp_path):
    model, run = MCAE(3, epochs=1, steps_per_epoch=2, seed=0), trainer()
    run.fit(model, RBMDataModule(WITHOUT_GROUPS["Gaussian"]))
    run.save_checkpoint(tmp_path / "last.ckpt")
    restored = MCAE.load_from_checkpoint(tmp_path / "last.ckpt")
    assert restored.result.lacks_structure
    np.testing.assert_array_equal(restored.encoder.stability, model.encoder.stability)


def test_mostly_unstable_clusters_get_a_warning(clusterer):
    rows = np.random.default_rng(0).normal(size=(600, 6)) + 12 * (np.arange(600) % 2)[:, None]
    with pytest.warns(InstabilityWarning, match="of the 12 clusters are unstable"):
        model = clusterer(12).fit(rows)
    assert "unstable" in model.encoder_.card.warnings[0]


@pytest.mark.filterwarnings("ignore:The table shows no|.* clusters are unstable")
def test_no_group_is_divided_to_check_the_clusters(clusterer, monkeypatch):
    rng, who, taken, take = np.random.default_rng(0), np.arange(60).repeat(5), [], Sample.take
    monkeypatch.setattr(Sample, "take", lambda s, rows, *a: taken.append(rows) or take(s, rows, *a))
    clusterer(3).fit(rng.normal(size=(300, 4)), groups=who)
    assert sorted(map(len, taken)) == [150] * 5 + [240] * 5
    assert all(set(np.bincount(who[rows])) == {0, 5} for rows in taken)
