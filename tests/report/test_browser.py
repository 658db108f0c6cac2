"""The report in headless Chromium, which is kept off the network."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import fedcxr
from fedcxr.config.loading import read_yaml
from tests.report.pages import HOSTILE, SCRIPT, Stored, crowd

PAPER = 688  # pixels across A4, less its margins
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def resize(browser, width):
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def show(browser, report, width=1200, media="screen"):
    resize(browser, width)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
    browser.get(report.as_uri())


def unfold(browser):
    browser.execute_script("document.querySelectorAll('details').forEach(one => one.open = true)")


def overflow(browser):
    page = "document.documentElement"
    return browser.execute_script(f"return {page}.scrollWidth - {page}.clientWidth")


def centre(element, along="x"):
    box = element.parent.execute_script("return arguments[0].getBoundingClientRect()", element)
    return box[along] + box["width" if along == "x" else "height"] / 2


def find_figure(browser, section, title):
    return browser.find_element(
        By.XPATH, f"//section[h2='{section}']//figure[figcaption='{title}']"
    )


def test_names_stay_text_and_nothing_is_fetched(browser, run, crowded):
    for report, names in ((run / "report.html", [SCRIPT]), (crowded, HOSTILE)):
        show(browser, report)
        assert browser.title == f"Run report: {report.parent.name}"
        assert not browser.find_elements(By.CSS_SELECTOR, "script, img, [onerror], [src]")
        assert not browser.find_elements(By.CSS_SELECTOR, "a:not([href^='#'])")
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        assert browser.get_log("browser") == []
        shown = find_figure(browser, "Results by site", "AUROC at each site")
        text = shown.get_property("innerText")
        assert all(name in text for name in names)
        assert overflow(browser) == 0


def test_long_names_and_four_classes_fit_every_width(browser, run, tmp_path):
    report = crowd(run, 5).report(tmp_path)
    show(browser, report)
    unfold(browser)
    for width in (1200, 700, 320):
        resize(browser, width)
        assert overflow(browser) == 0
    show(browser, report, PAPER, "print")
    assert overflow(browser) == 0


@pytest.mark.parametrize("width", [1200, 360])
def test_a_forest_plot_puts_each_figure_where_its_axis_says(browser, run, width):
    show(browser, run / "report.html", width)
    unfold(browser)
    assert overflow(browser) == 0
    forest = find_figure(browser, "Results by site", "AUROC at each site")
    first, *_, last = forest.find_elements(By.CSS_SELECTOR, "thead text:not(.said)")
    pixels = (centre(last) - centre(first)) / (float(last.text) - float(first.text))
    assert centre(last) - centre(first) > 200 and first.rect["height"] >= 11

    auroc = Stored(run).sites["north"]["performance"]["auroc"]
    row = forest.find_element(By.XPATH, ".//tr[starts-with(th, 'north')]")
    assert "{value:.3f} ({low:.3f} to {high:.3f})".format(**auroc) in row.text
    dot, span = (row.find_element(By.CLASS_NAME, part) for part in ("dot", "span"))
    for mark, value in ((dot, auroc["value"]), (span, (auroc["low"] + auroc["high"]) / 2)):
        expected = centre(first) + pixels * (value - float(first.text))
        assert centre(mark) == pytest.approx(expected, abs=1)


def test_a_roc_curve_shows_the_threshold_and_the_triage_corner(browser, run):
    show(browser, run / "report.html")
    chart = find_figure(browser, "Screening and ROC curves", "north")
    frame, corner = (chart.find_element(By.CLASS_NAME, part).rect for part in ("grid", "region"))
    assert (corner["x"], corner["y"]) == pytest.approx((frame["x"], frame["y"]), abs=1.5)
    assert corner["width"] == pytest.approx(0.3 * frame["width"], abs=2)
    assert corner["height"] == pytest.approx(0.1 * frame["height"], abs=2)
    found = Stored(run).sites["north"]["performance"]["screening"]
    dot = chart.find_element(By.CSS_SELECTOR, ".chart .dot")
    across = frame["x"] + frame["width"] * (1 - found["specificity"]["value"])
    down = frame["y"] + frame["height"] * (1 - found["sensitivity"]["value"])
    assert (centre(dot), centre(dot, "y")) == pytest.approx((across, down), abs=2)


def test_it_can_be_followed_by_keyboard_and_screen_reader(browser, run):
    show(browser, run / "report.html", 360)
    charts = browser.find_elements(By.CSS_SELECTOR, ".chart > svg")
    assert len(charts) == 9  # two ROC, two reliability, and five of training
    assert all(any(map(str.isdigit, chart.accessible_name)) for chart in charts)
    assert browser.find_element(By.CLASS_NAME, "forest").aria_role == "table"
    browser.find_element(By.TAG_NAME, "summary").send_keys(webdriver.Keys.ENTER)
    assert "Brier" in browser.find_element(By.TAG_NAME, "details").text
    browser.find_element(By.LINK_TEXT, "Calibration").click()
    assert browser.find_element(By.CSS_SELECTOR, ":target h2").text == "Calibration"


def test_print_shows_what_is_folded_and_cuts_nothing_off(browser, run):
    show(browser, run / "report.html", PAPER, "print")
    tables = "[...document.querySelectorAll('details table')]"
    assert browser.execute_script(f"return {tables}.every(one => one.checkVisibility())")
    assert overflow(browser) == 0


@pytest.mark.parametrize("kind", ["compare", "transfer"])
def test_a_study_shows_its_tables_figures_and_keeps_names_as_text(browser, run, tmp_path, kind):
    """Both studies train a finder, so this also runs them with one."""
    stored, name = read_yaml(run / "config.yaml"), "<img src=x onerror=alert(1)>"
    config = {key: stored[key] for key in ("task", "simulation")} | {"rounds": 1}
    config["sites"] = {site: stored["sites"][site] for site in ("north", SCRIPT)}
    config["model"] = {"encoder": "compact", "image_size": 32, "finder": True}
    config["training"] = {"local_steps": 1, "batch_size": 4}
    if kind == "compare":
        config["sites"]["west"] = stored["sites"]["west"]
        short = {"rounds": 1, "training.local_steps": 1}
        design = {"seeds": 1, "variants": [name]}
        design["baselines"] = dict.fromkeys(["local-only", "fedavg", "sequential"], short)
        study = fedcxr.study_compare(config | {"study": design}, out=tmp_path)
        rows = "metric == 'auroc' and scope == 'mean'"
    else:
        design = {"seeds": 2, "folds": 2, "sizes": [24], "adapt": True}
        design["architectures"] = {name: {"rounds": 1}, "frozen": {"rounds": 0}}
        study = fedcxr.study_transfer(config | {"study": design}, out=tmp_path)
        rows = "metric == 'auroc'"

    show(browser, study.path / "report.html")
    unfold(browser)
    assert not browser.find_elements(By.CSS_SELECTOR, "script, img, [onerror], [src]")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    text = browser.find_element(By.TAG_NAME, "body").get_property("innerText")
    assert name in text and SCRIPT in text and "nan" not in text.split()
    estimates = study.tables["summary"].query(rows).estimate
    assert len(estimates) >= 4 and all(f"{value:.3f}" in text for value in estimates)
    assert browser.find_elements(By.CSS_SELECTOR, ".forest .dot")
    for width in (1200, 360):
        resize(browser, width)
        assert overflow(browser) == 0
