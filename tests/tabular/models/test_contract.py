"""Contract tests for every model family. A new family fails here until it has an example."""

import numpy as np
import pytest

import mltune
from mltune.storage.packing import pack, unpack
from mltune.tabular.models import MODELS, parse_model_options
from mltune.tabular.models.base import FitContext
from mltune.tabular.models.panel_model import ForecasterOptions
from tests.support import generate_table, prepare_plan

EXAMPLES = {
    "linear": {"model": {}, "optimizer": {"type": "adam", "epochs": 9, "learning_rate": 0.05}},
    "mlp": {
        "model": {"width": 16, "dropout": 0.2, "restarts": 2},
        "optimizer": {"epochs": 9, "learning_rate": 0.02},
    },
    "boosting": {"model": {"trees": 45, "learning_rate": 0.2}},
    "forest": {"model": {"trees": 18}},
    "sparse_linear": {"model": {}},
    "gp": {"model": {}},
    "kernel": {"model": {"block_rows": 100}},
    "kmeans": {"model": {}},
    "estimator": {"model": {"class": "sklearn.neighbors.KNeighborsClassifier"}},
}
CASES = [
    (name, classes)
    for name, options_class in MODELS.items()
    for classes, task in ((0, options_class.tasks[0]), (2, "classification"), (3, "classification"))
    if task in options_class.tasks and (name, classes) != ("estimator", 0)
    if not issubclass(options_class, ForecasterOptions)  # see test_forecasters.py
]


def build_example(name):
    return EXAMPLES[name] | {"model": {"type": name} | EXAMPLES[name]["model"]}


def make_table_with_missing_values(classes):
    frame = generate_table(300, classes)
    return frame.assign(
        c=frame["c"].mask(frame["c"] > 1), colour=frame["colour"].mask(frame["b"] > 1)
    )


@pytest.mark.parametrize(("name", "classes"), CASES)
def test_resume_and_reload_preserve_predictions(name, classes):
    plan = prepare_plan(
        {"data": {"target": "y"}} | build_example(name),
        frame=make_table_with_missing_values(classes),
    )
    options = parse_model_options(plan.space.to_config(()))
    task = plan.dataset.task
    context = FitContext(plan.dataset.get_fold(0), plan.scorer)
    features = context.fold.validation.features
    budgets = [options.get_budget(rung_denominator) for rung_denominator in (9, 3, 1)]

    state = None
    for budget in budgets:
        paused = options.build(task, 0, state)
        progress = paused.advance(context, budget)
        state = unpack(pack(paused.to_state(resumable=True)))
        assert progress.finished == (budget == budgets[-1])
    uninterrupted = options.replay_budgets(budgets[:-1]).build(task, 0)
    uninterrupted_progress = uninterrupted.advance(context, budgets[-1])
    assert uninterrupted_progress.budget_spent == progress.budget_spent == budgets[-1]
    loaded = options.build(task, 0, unpack(pack(uninterrupted.to_state(resumable=False))))

    expected = uninterrupted.predict(features)
    np.testing.assert_array_equal(paused.predict(features), expected)
    np.testing.assert_array_equal(loaded.predict(features), expected)
    if progress.validation is not None:
        np.testing.assert_array_equal(progress.validation, uninterrupted_progress.validation)
    if classes:
        np.testing.assert_allclose(expected.sum(1), 1)


@pytest.mark.parametrize(("name", "classes"), [case for case in CASES if case[1] != 2])
def test_default_space_beats_baseline_and_best_yaml_reproduces_score(name, classes):
    model = {
        key: value for key, value in build_example(name)["model"].items() if key != "learning_rate"
    }
    spec = {"data": {"target": "y"}, "split": {"validation": 0.3}, "model": model}
    spec["metric"] = "accuracy" if classes else None
    run = mltune.tune(
        spec | {"search": {"trials": 10, "rungs": 2}}, make_table_with_missing_values(classes)
    )
    best = run.summary["best"]
    sign = 1 if run.summary["direction"] == "minimize" else -1
    assert len(run.trials) >= 3
    assert sign * best["validation"] < sign * (best["baseline"] or 0)
    assert (
        mltune.train(run.folder / "best.yaml").summary["best"]["validation"] == best["validation"]
    )
    assert (
        mltune.load(run.folder)
        .predict(make_table_with_missing_values(classes).drop(columns="y"))
        .notna()
        .all()
    )
