import base64
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltune
from tests.support import SMALL_MLP, generate_table, invoke, prepare_spec, write_spec

NAMES = {"a": "[red]x", "b": "<script>alert(1)</script>", "c": "$x_$", "colour": "\x1b[31m=1+1"}
LABELS = {"k0": "=1+1", "k1": "-1", "k2": "[/b]<i>$^$"}


def decode_images(page):
    return "".join(base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page))


def test_user_text_is_escaped_in_all_outputs():
    frame = generate_table(classes=3).replace({"y": LABELS}).rename(columns=NAMES)
    output = invoke(
        "tune",
        write_spec(prepare_spec(frame, model="linear", search={"trials": 4})),
        "--evaluate",
        "--out",
        "run",
    ).output
    assert "[red]x" in output and "[/b]<i>" in output and "\x1b" not in output

    invoke("predict", "run", "table.csv", "-o", "out.csv")
    assert set(pd.read_csv("out.csv", dtype=str)["prediction"]) == {"'=1+1", "-1", "[/b]<i>$^$"}
    run = mltune.load("run")
    assert set(run.predict(frame)) == set(LABELS.values())
    page = run.report().read_text()
    assert (
        "<script>alert" not in page + decode_images(page) and "<i>" not in page + run._repr_html_()
    )
    assert "$x_$" in decode_images(page) and "&lt;script&gt;" in decode_images(page)


def test_report_has_ordered_sections_and_no_external_urls():
    spec = prepare_spec(generate_table(classes=2), **SMALL_MLP, search={"trials": 12})
    run = mltune.tune(spec)
    run.evaluate()
    page = run.report().read_text()
    parts = ["Test score", "Confusion", "ROC", "Calibration", "Error analysis", "by threshold"]
    parts += ["Permutation importance", "dependence on a", "compute spent", "rungs dashed"]
    parts += [
        "Scores by hyperparameter",
        "Hyperparameter importance",
        "Surrogate model",
        "<h2>Trials",
    ]
    positions = [re.sub(r'base64,[^"]+', "", page).index(part) for part in parts]
    assert positions == sorted(positions)
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_two_key_grid_has_a_heat_map_and_features_are_ranked():
    model = {"type": "linear", "degree": {"int": [1, 2]}, "l2": {"log": [1e-3, 1]}}
    run = mltune.tune(prepare_spec(model=model, search={"strategy": "grid"}))
    run.evaluate()
    page = run.report().read_text()
    assert "darker is better" in page and "Residuals" in page
    chart = decode_images(re.search(r'alt="Permutation importance".*?>', page)[0])
    assert re.findall(r">(a|b|c|colour)</text>", chart) == ["c", "colour", "b", "a"]


def test_comparison_is_paired_or_gives_a_reason():
    weak, strong = ({"type": "linear", "l2": l2} for l2 in (5, 0))
    specs = {
        "weak": {},
        "strong": {"model": strong},
        "mae": {"metric": "mae"},
        "moved": {"split": {"seed": 1, "validation": 0.25}},
    }
    runs = [
        mltune.train(prepare_spec(**{"model": weak} | keys), out=name)
        for name, keys in specs.items()
    ]
    invoke("report", *specs)
    page = Path("report.html").read_text()
    difference = np.diff([run.summary["best"]["validation"] for run in runs[:2]])[0]
    assert re.search(rf"{difference:.3g} \(95% CI .*\): better", page)
    assert "+0 (95% CI 0 to 0): within noise" in page and "validation rows differ" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_browser_loads_images_sorts_trials_and_has_no_horizontal_overflow():
    run = mltune.tune(prepare_spec(**SMALL_MLP, search={"strategy": "random", "trials": 11}))
    probe = """<script>addEventListener("load", () => {
        document.body.style.width = "343px";
        document.querySelectorAll("#trials th")[1].click();
        const trials = [...document.querySelectorAll("#trials td:nth-child(2)")];
        document.title = [[...document.images].every(image => image.naturalWidth > 0),
            document.body.scrollWidth <= document.body.clientWidth,
            ...trials.map(cell => cell.textContent)];
    })</script>"""
    Path("probe.html").write_text(run.report().read_text() + probe)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--user-data-dir=profile",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", Path("probe.html").absolute().as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    assert "<title>true,true,1,2,3,4,5,6,7,8,9,10,11</title>" in page


def test_run_interrupted_before_any_result_has_a_report(monkeypatch):
    def raise_interrupt(study, reserve):
        raise KeyboardInterrupt

    monkeypatch.setattr("mltune.tuning.study.Study.search", raise_interrupt)
    invoke("tune", write_spec(prepare_spec(**SMALL_MLP)), "--out", "run", code=130)
    assert "interrupted" in mltune.load("run").report().read_text()


def test_importance_finds_informative_columns_in_a_wide_table():
    x = np.random.default_rng(0).normal(size=(900, 300))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=3 * x[:, 7] + 2 * x[:, 150] + x[:, 299])
    spec = {"data": {"target": "y"}, "split": {"validation": 0.2}, "model": "linear"}
    importances = mltune.train(spec, frame).explain()["importance"]
    assert sorted(importances, key=importances.get, reverse=True)[:3] == ["x7", "x150", "x299"]
    assert importances["x7"] == pytest.approx(3 * 2**0.5, rel=0.2)


def list_chart_texts(page, caption):
    """Returns the texts of each chart whose caption starts with `caption`."""
    images = re.findall(rf'alt="{caption}.*?>', page)
    return [re.findall(r">([^<]+)</text>", decode_images(image)) for image in images]


def test_curves_on_different_scales_have_separate_charts():
    frame = generate_table().assign(y=lambda frame: 100 * np.exp(frame["y"] / 3))
    model = {"type": "boosting", "trees": 30, "target_transform": {"choice": ["none", "log"]}}
    run = mltune.tune(prepare_spec(frame, model=model, metric="r2", search={"strategy": "grid"}))
    charts = list_chart_texts(run.report().read_text(), "Learning curves")
    labels = [[text for text in texts if text.startswith(("val", "trial"))] for texts in charts]
    assert sorted(labels) == [
        ["validation r2", "trial 1, target_transform=none"],
        ["validation rmse of log(target)", "trial 2, target_transform=log"],
    ]


def test_comparison_overlays_loss_curves():
    for name, rate in (("slow", 0.001), ("fast", 0.1)):
        optimizer = {"type": "gd", "learning_rate": rate, "epochs": 5}
        mltune.train(prepare_spec(model="linear", optimizer=optimizer), out=name)
    invoke("report", "slow", "fast")
    [texts] = list_chart_texts(Path("report.html").read_text(), "Training loss")
    assert {"slow", "fast", "epochs"} <= set(texts)
