"""Every reported metric, recomputed with scikit-learn from the output of `predict`.

Test metrics and per-fold validation metrics match to rounding error. Two figures have a tolerance:
a mean over folds against the pooled rows, and a trial's score with a cross-fitted threshold.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mltune
from tests.support import generate_table, invoke, prepare_spec, write_spec

ROUNDING_TOLERANCE = 1e-5  # relative; some models predict in single precision
POOLING_TOLERANCE = 0.05  # relative
CROSS_FIT_TOLERANCE = 0.3  # relative; each threshold is tuned on only 150 rows
COSTS = {"false_negative": 10, "false_positive": 1}
ENSEMBLE = {
    "model": {"choice": [{"type": "linear"}, {"type": "forest", "trees": 10}]},
    "search": {"strategy": "grid"},
    "final": "ensemble",
}
CLASSIFICATION_SPECS = {
    "default": {},
    "fixed threshold": {"threshold": 0.3, "costs": COSTS},
    "tuned threshold": {"metric": "f1", "threshold": "tune"},
    "costs": {"costs": COSTS},
    "tuned ensemble": ENSEMBLE | {"metric": "balanced_accuracy", "threshold": "tune"},
}
REGRESSION_SPECS = {
    "log target": {"model": {"type": "linear", "target_transform": "log"}},
    "clipped": {"model": {"type": "boosting", "trees": 5, "learning_rate": 1, "patience": 0}},
    "ensemble": ENSEMBLE | {"metric": "mae", "quantile": 0.8},
}


def make_table(task, row_count, seed):
    """Column `site` is the fold, and `w` is a weight that depends on the target."""
    rng = np.random.default_rng([seed, 1])
    frame = generate_table(row_count, seed=seed).assign(site=np.arange(row_count) % 3 + 3 * seed)
    signal = frame["y"] + rng.normal(0, 1.5, row_count)
    frame["w"] = (rng.uniform(0.2, 2, row_count) * np.where(signal > 2, 2, 1)).round(3)
    if task == "classification":
        return frame.assign(y=np.where(signal > 2.5, "yes", "no"))
    return frame.assign(y=(np.maximum(signal, 0) + 0.1).round(3))


def make_spec(task, is_weighted, overrides):
    make_table(task, 300, seed=1).to_csv("test.csv", index=False)
    data = {"features": ["a", "b", "c", "colour"]} | ({"weight": "w"} if is_weighted else {})
    split = {"group": "site", "folds": 3, "test": "test.csv"}
    sections = {"model": "linear", "data": data, "split": split} | overrides
    return prepare_spec(make_table(task, 900, seed=0), **sections)


def predict_file(model_path, *arguments):
    invoke("predict", model_path, *arguments, "--keep", "y", "--keep", "w", "-o", "output.csv")
    return pd.read_csv("output.csv")


def compute_expected_metrics(output, is_weighted):
    options = {"sample_weight": output["w"] if is_weighted else None}
    y_true = output["y"]
    y_pred = output["prediction"]
    if "p_yes" not in output:
        return {
            "rmse": metrics.root_mean_squared_error(y_true, y_pred, **options),
            "mse": metrics.mean_squared_error(y_true, y_pred, **options),
            "mae": metrics.mean_absolute_error(y_true, y_pred, **options),
            "mape": metrics.mean_absolute_percentage_error(y_true, y_pred, **options),
            "rmsle": metrics.root_mean_squared_log_error(y_true, y_pred, **options),
            "r2": metrics.r2_score(y_true, y_pred, **options),
            "pinball": metrics.mean_pinball_loss(y_true, y_pred, alpha=0.8, **options),
            # scikit-learn rejects a mean of 0, for which mltune substitutes this floor.
            "poisson_deviance": metrics.mean_poisson_deviance(
                y_true, np.maximum(y_pred, 1e-6 * y_true.mean()), **options
            ),
        }
    y_true = y_true == "yes"
    y_pred = y_pred == "yes"
    confusion = metrics.confusion_matrix(y_true, y_pred, normalize="all", **options)
    return {
        "accuracy": metrics.accuracy_score(y_true, y_pred, **options),
        "error": metrics.zero_one_loss(y_true, y_pred, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred, **options),
        "f1": metrics.f1_score(y_true, y_pred, **options),
        "precision": metrics.precision_score(y_true, y_pred, **options),
        "recall": metrics.recall_score(y_true, y_pred, **options),
        "cost": 10 * confusion[1, 0] + confusion[0, 1],
        "brier": metrics.brier_score_loss(y_true, output["p_yes"], **options),
        "log_loss": metrics.log_loss(y_true, output["p_yes"], **options),
        "roc_auc": metrics.roc_auc_score(y_true, output["p_yes"], **options),
        "average_precision": metrics.average_precision_score(y_true, output["p_yes"], **options),
    }


def assert_metrics_equal(reported, expected):
    assert {"accuracy", "rmse"} & set(reported)
    selected = {name: expected[name] for name in reported}
    assert reported == pytest.approx(selected, rel=ROUNDING_TOLERANCE)


def get_card_entry(name):
    return re.search(rf"\*\*{name}:\*\* (.*)", Path("model/card.md").read_text())[1]


CASES = [
    pytest.param(task, is_weighted, overrides, id=f"{name}, weighted={is_weighted}")
    for task, specs in (("classification", CLASSIFICATION_SPECS), ("regression", REGRESSION_SPECS))
    for name, overrides in specs.items()
    for is_weighted in ([False, True] if "ensemble" in name else [True])
]


@pytest.mark.parametrize(("task", "is_weighted", "overrides"), CASES)
def test_reported_metrics_match_predict_output(task, is_weighted, overrides):
    spec = make_spec(task, is_weighted, overrides)
    command = "tune" if "search" in overrides else "train"
    terminal_output = invoke(command, write_spec(spec), "--out", "run", "--workers", 1).stdout
    summary = json.loads(invoke("evaluate", "run", "--json").stdout)
    invoke("export", "run", "-o", "model")
    metric = summary["metric"]

    validation = predict_file("run", "--validation", "--keep", "site")
    by_fold = [
        compute_expected_metrics(rows, is_weighted) for _, rows in validation.groupby("site")
    ]
    expected = pd.DataFrame(by_fold).mean().to_dict()
    assert_metrics_equal(summary["validation_metrics"], expected)
    assert_metrics_equal((summary["ensemble"] or summary["best"])["metrics"], expected)
    assert summary["validation"] == pytest.approx(expected[metric], rel=ROUNDING_TOLERANCE)
    headline = f"{metric} {summary['validation']:.4g}"
    assert re.search(rf"Validation +{headline}\b", terminal_output)
    assert get_card_entry("Validation") == headline

    pooled = compute_expected_metrics(validation, is_weighted)
    assert summary["validation"] == pytest.approx(pooled[metric], rel=POOLING_TOLERANCE)
    if not summary["ensemble"]:
        ranking_score = summary["best"]["validation"]
        assert ranking_score == pytest.approx(expected[metric], rel=CROSS_FIT_TOLERANCE)

    for model_path in ("run", "model"):
        expected = compute_expected_metrics(predict_file(model_path, "test.csv"), is_weighted)
        assert_metrics_equal(summary["test"]["metrics"], expected)
    assert f"{metric} {expected[metric]:.4g} " in get_card_entry("Test")


def test_gates_use_the_saved_threshold():
    spec = write_spec(make_spec("classification", False, {"metric": "f1", "threshold": "tune"}))
    invoke("train", spec, "--out", "run")
    expected = compute_expected_metrics(predict_file("run", "--validation"), False)
    for name in ("precision", "recall"):
        for margin, exit_code in ((-0.02, 0), (0.02, 4)):
            gate = f"{name}>{expected[name] + margin}"
            invoke("train", spec, "--out", "run", "--require", gate, code=exit_code)


@pytest.mark.parametrize("metric", ["f1", "roc_auc"])
def test_export_threshold_leaves_no_score_from_another_threshold(metric):
    run = mltune.train(make_spec("classification", True, {"metric": metric}), out="run")
    test_metrics = run.evaluate()["metrics"]
    run.export("model", threshold=0.8)
    card = Path("model/card.md").read_text()
    assert f"recall {test_metrics['recall']:.4g}" not in card
    assert f"f1 {test_metrics['f1']:.4g}" not in card
    assert "threshold is 0.5" in get_card_entry("Omitted")
    if metric == "f1":
        output = predict_file("run", "--validation", "--threshold", 0.8)
        expected = compute_expected_metrics(output, True)["f1"]
        assert get_card_entry("Validation") == f"f1 {expected:.4g}"
    else:
        assert f"roc_auc {test_metrics['roc_auc']:.4g}" in get_card_entry("Test")


@pytest.mark.parametrize("overrides", [{}, {"metric": "roc_auc"}])
def test_costs_select_the_threshold_with_minimum_cost(overrides):
    run = mltune.train(make_spec("classification", True, overrides | {"costs": COSTS}), out="run")
    assert run.summary["metric"] == overrides.get("metric", "cost")
    output = predict_file("run", "--validation")
    thresholds = np.append(run.summary["threshold"], output["p_yes"])
    is_flagged = output["p_yes"].to_numpy() > thresholds[:, None]
    row_costs = np.where(output["y"] == "yes", 10 * ~is_flagged, is_flagged)
    costs = np.average(row_costs, axis=1, weights=output["w"])
    assert costs[0] == pytest.approx(costs.min())
