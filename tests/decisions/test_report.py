"""The report, as headless Chromium shows it."""

import os
import re
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from selenium import webdriver

from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, NoStructureWarning, RegressionRBM
from lightning_rbm.reporting import pictures
from lightning_rbm.reporting.page import render_report

HOSTILE = '<img src=x onerror="document.title=1"></table>{{ 7*7 }}'
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("Chromium and ChromeDriver are not installed.")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "disable-component-update", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("no_proxy", "localhost")  # Where the driver listens.
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            browser.set_window_size(900, 900)
            yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(encoder):
        """Open the report, and return a function that gives the text of some elements."""
        (tmp_path / "page.html").write_text(render_report(encoder), encoding="utf-8")
        browser.get((tmp_path / "page.html").as_uri())
        return lambda selector: [e.text for e in browser.find_elements("css selector", selector)]

    return show


@pytest.mark.system
def test_a_clusterings_page(show, browser, loans, segment):
    long = "a_column_whose_name_goes_on_" * 5
    rows = loans(0)[0].rename(columns={"income": HOSTILE, "home": long}).replace("OWN", "東京")
    texts = show(segment(rows).encoder_.with_names({0: HOSTILE, 2: "Rich"}))
    assert texts("h3") == [f"{HOSTILE} (0)", "Cluster 1", "Rich (2)"]
    rich = texts("section")[2]
    assert "100 rows (17%). Stability 1.00, stable." in rich
    assert "This rule holds for 100% of the cluster." in rich
    assert f"{long} = 東京 100% 17%" in rich
    assert HOSTILE in rich
    assert "country The same in every training row" in texts("#ignored tr")
    assert browser.title.startswith("3 clusters in")
    assert texts("img, script, link, [src], [href]") == []
    page = "document.documentElement"
    assert browser.execute_script(f"return {page}.scrollWidth <= {page}.clientWidth")


@pytest.mark.system
def test_every_cluster_is_shown(show, segment):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["x", "y"])
    with pytest.warns(NoStructureWarning):
        model = segment(rows, 40, {"id": None})
    texts = show(model.encoder_)
    assert texts("h3") == [f"Cluster {number}" for number in range(40)]
    assert "do not beat a single group" in texts("#verdict.warning")[0]
    assert "no cluster structure" in texts(".warning")[1]
    assert len(pictures.cluster_profiles(model.profiles_).axes[0].get_yticks()) == 40


@pytest.mark.system
def test_a_supervised_page_has_baselines(show, fit, loans):
    rows = loans(0)[0].drop(columns="loan_id")
    rows["risky"] = (rows["income"] - 50).abs() < 15
    model = fit(ExpPCRBM(epochs=2, seed=0), rows, label="risky", ignore=["home", "debt"])
    texts = show(model.encoder)
    assert texts("h1")[0].startswith("Predicting risky from")
    assert texts("#scores th")[1:4] == ["This model", "The commonest class", "Logistic regression"]
    ours, commonest, linear = (float(cell.split()[0]) for cell in texts("#scores td")[1:4])
    assert (ours, commonest) == pytest.approx((model.scores["accuracy"], 2 / 3), abs=1e-3)
    assert linear < 0.8 < ours

    texts = show(fit(RegressionRBM(epochs=2, seed=0), rows, label="income").encoder)
    _, mean, ridge = (float(cell.split()[0]) for cell in texts("#scores td")[1:4])
    assert mean <= 0 < 0.95 < ridge
    assert "Log-likelihood" in show(fit(DensityRBM(epochs=1), rows).encoder)("#scores td")


@pytest.mark.system
def test_a_page_opens_with_its_verdict_and_fits_a_phone(show, browser, fit, loans, segments):
    rows = loans(0)[0].drop(columns="loan_id")
    frauds = rows.assign(fraud=np.where(np.arange(600) % 30, "no", "yes"))
    models = {
        "Missed": fit(ExpPCRBM(epochs=1, seed=0), frauds, label="fraud"),
        "RMSE": fit(RegressionRBM(epochs=2, seed=0), rows, label="income", folds=2),
        "Error removed": fit(DensityRBM(epochs=2, seed=0), rows),
        "Size before": fit(MCAE(3, epochs=1, seed=0, align_to=segments), rows),
    }
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    for heading, model in models.items():
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        texts = show(model.encoder)
        assert texts("h1 + p") == [model.encoder.verdict]
        assert heading in browser.page_source
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    texts = show(models["Missed"].encoder)
    assert texts("#outcomes tr")[1:] == ["no 116 116 0 4", "yes 4 0 4 0"]
    assert "The positive class is 'yes', predicted from a probability of 0.5." in texts("p")


def test_a_cluster_has_one_colour_in_the_page_and_the_pictures(segments):
    bars = pictures.cluster_profiles(segments.profiles()).axes[0].patches
    dots = re.findall(r'<h3><span class="dot" style="background: (#\w+)', render_report(segments))
    assert dots == [matplotlib.colors.to_hex(bar.get_facecolor()) for bar in bars]
    assert len(set(dots)) == 3


def test_the_command_writes_the_runs_page(lightning, refused, store, shop_file):
    options = "--model.epochs=1", "--run.pictures=false", "--run.members=false"
    options += "--data.label=label", "--model.n_clusters=3"
    lightning("fit", "-c", "cluster", "--data.path", shop_file, *options, "--registry.name=m")
    run = Path(store.client.download_artifacts(store.client.get_model_version("m", 1).run_id, ""))
    lightning("report", "models:/m/1")
    assert Path("report.html").read_bytes() == (run / "report.html").read_bytes()
    assert not (run / "members.csv").exists()
    assert ".html" in refused("report", "models:/m/1", "-o", shop_file)


def test_pictures_keep_categories_colours_and_scripts():
    clusters, labels = np.array([0, 0, 3, 3, 5]), np.array(["z", "z", "東", "東", "a"], object)
    of_clusters, of_labels = pictures.shared_colours(clusters, labels)
    assert [of_labels[label] for label in labels] == [of_clusters[c] for c in clusters]
    swapped = pictures.shared_colours(np.array(["b", "c"]), np.array(["c", "b"]))
    assert swapped[0] == swapped[1]

    names = [f"{'a long column name ' * 3} = {word}" for word in ("RENT", "OWN")]
    figure = pictures.confusion(np.array(names), np.array([0, 1]), "title", "Cluster")
    assert [tick.get_text()[-4:] for tick in figure.axes[0].get_yticklabels()] == [" OWN", "RENT"]
    assert pictures.rendered(figure)[0] == ".png"
    with matplotlib.rc_context(pictures.STYLE):
        suffix, content = pictures.rendered(
            pictures.confusion(labels, clusters, "title", "Cluster")
        )
    assert (suffix, ">東</text>" in content.decode()) == (".svg", True)
    many = pictures.confusion(np.arange(70), np.arange(70), "title", "Cluster")
    assert many.axes[0].images[0].get_array().shape == (70, 70)
