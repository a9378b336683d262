"""The order and the content of results in the terminal."""

import re

import pytest

import mltune
from mltune.reporting.hand_off import describe_dependence
from mltune.tabular.inspection.columns import PartialDependence
from tests.support import generate_table, invoke, prepare_spec, write_spec


def assert_in_order(text, parts):
    positions = [text.index(part) for part in parts]
    assert positions == sorted(positions)


def test_score_precedes_warnings_and_details():
    frame = generate_table().assign(total=lambda frame: 2 * frame["y"])
    model = {"type": "linear", "l2": {"choice": [0.1, 1]}}
    spec_file = write_spec(prepare_spec(frame, model=model, data={"known": ["total"]}))
    warning = "Warning: Possible target leakage"
    output = invoke("tune", spec_file, "--out", "run").stdout
    assert_in_order(output, ["Validation ", "Baseline", warning, "Trials,", "Coefficients"])
    output = invoke("evaluate", "run").stdout
    assert_in_order(output, ["Test ", "95% CI", "Baseline", warning, "Metrics", "Residuals"])

    rows = [line.split() for line in output.splitlines()]
    summary = mltune.load("run").summary
    scores = [summary["test"]["metrics"]["mae"], *summary["test"]["intervals"]["mae"]]
    value, low, high = (f"{score:.4g}" for score in scores)
    assert ["mae", value, low, "to", high, f"{summary['validation_metrics']['mae']:.4g}"] in rows


def test_ranking_has_training_scores():
    model = {"type": "linear", "l2": {"choice": [0.1, 1]}}
    output = invoke("tune", write_spec(prepare_spec(model=model)), "--out", "run").stdout
    for trial in mltune.load("run").trials.itertuples():
        assert re.search(rf"{trial.validation:.4g} +{trial.train:.4g}", output)


@pytest.mark.parametrize(
    ("direction", "predictions", "expected"),
    [
        ("falls", [0.4, 0.2, 0.1], "falls from 0.4 to 0.1"),
        ("rises", [0.1, 0.2, 0.4], "rises from 0.1 to 0.4"),
        ("rises, then falls", [0.1, 0.4, 0.2], "rises, then falls (max 0.4, min 0.1)"),
    ],
)
def test_partial_dependence_is_described_in_its_direction(direction, predictions, expected):
    dependence = PartialDependence(
        direction=direction, values=[1, 2, 3], predictions=predictions, of_class=None
    )
    assert describe_dependence(dependence) == expected
