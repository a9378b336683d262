"""Numerically difficult tables, on which a model could fail silently."""

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.storage.packing import pack, unpack
from tests.support import generate_table
from tests.tabular.models.fitting import compute_r2, fit_model

MODELS = [
    {"type": "mlp", "hidden": [32], "embedding": "none"},
    {"type": "boosting", "trees": 60, "learning_rate": 0.2},
    {"type": "forest", "trees": 20, "column_share": 1},
    {"type": "gp"},
    {"type": "kernel"},
    {"type": "estimator", "class": "sklearn.ensemble.RandomForestRegressor"}
    | {"params": {"n_estimators": 10}},
]
BASE_TABLE = generate_table(400).drop(columns="colour")
PERTURBATIONS = {
    "tiny target": {"y": BASE_TABLE["y"] * 1e-9},
    "target below float32": {"y": BASE_TABLE["y"] * 1e-46},
    "huge target": {"y": BASE_TABLE["y"] * 1e25},
    "target far from zero": {"y": BASE_TABLE["y"] + 1e9},
    "a rare code": {"a": BASE_TABLE["a"].mask(BASE_TABLE.index % 100 == 0, 999999999)},
    "a common code": {"a": BASE_TABLE["a"].mask(BASE_TABLE.index % 5 < 3, 999999999)},
}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["type"])
def test_fit_is_robust_to_target_scale_and_outliers(model):
    scores = {
        name: compute_r2(BASE_TABLE.assign(**change), model)
        for name, change in PERTURBATIONS.items()
    }
    assert min(scores.values()) > 0.7, scores  # a perfect model has 0.91; one without `a`, 0.2


@pytest.mark.parametrize("model", MODELS[2:], ids=lambda model: model["type"])
def test_scaling_is_restored_from_state(model):
    frame = BASE_TABLE.assign(**PERTURBATIONS["tiny target"], **PERTURBATIONS["a rare code"])
    trained, _, context = fit_model(frame, model)
    loaded = trained.options.build(context.scorer.task, 0, unpack(pack(trained.to_state(False))))
    features = context.fold.validation.features
    np.testing.assert_array_equal(loaded.predict(features), trained.predict(features))


def test_absolute_loss_boosting_ignores_target_outliers():
    frame = BASE_TABLE.assign(y=BASE_TABLE["y"].mask(BASE_TABLE.index % 100 == 0, 999999999))
    model, _, context = fit_model(frame, MODELS[1] | {"loss": "absolute"})
    rows = context.fold.validation
    assert np.median(np.abs(model.predict(rows.features) - rows.target)) < 0.8


@pytest.mark.parametrize(("levels", "tolerance"), [(4, 0.01), (12, 0.01), (40, 0.15)])
def test_boosting_matches_linear_on_small_categorical_table(levels, tolerance):
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=300)
    noise = rng.normal(size=(2, 300))
    y = rng.permutation(levels)[codes] / levels + 0.02 * noise[0]
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": noise[1], "y": y})
    assert compute_r2(frame, "boosting") > compute_r2(frame, "linear") - tolerance
    if levels < 16:  # these are split level by level, however few rows a level has
        assert compute_r2(frame, {"type": "boosting", "category_smoothing": 100}) > 0.95


@pytest.mark.parametrize("pauses", [None, [25]])
def test_boosting_saves_validated_trees_when_rounds_are_dropped(pauses):
    # A round that draws only `rare` finds no split, and LightGBM drops it.
    frame = generate_table(120)[["a", "y"]].assign(rare=np.arange(120) % 12 == 0)
    model = {"type": "boosting", "column_share": 0.5, "min_leaf_rows": 15, "pauses": pauses}
    trained, progress, context = fit_model(frame, model | {"learning_rate": 0.3})
    rows = context.fold.validation
    errors = trained.predict(rows.features) - rows.target
    assert len(trained._tree_sum.trees.roots) < progress.budget_spent - 60
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(min(point[2] for point in progress.curve))


def test_estimator_receives_named_features_in_spec_order():
    frame = generate_table(300).assign(y=lambda rows: rows["c"] + rows["a"] + rows["b"])
    frame.loc[:9, "b"] = np.nan
    # The constraint contradicts the data, so only a flat curve along `c` obeys it.
    params = {"monotonic_cst": [-1, 0, 0, 0, 0, 0, 0], "max_iter": 20}
    model = {"type": "estimator", "class": "sklearn.ensemble.HistGradientBoostingRegressor"}
    data = {"target": "y", "features": ["c", "colour", "a", "b"]}
    spec = {"data": data, "split": {"validation": 0.2}, "model": model | {"params": params}}
    run = mltune.load(mltune.train(spec, frame).folder)
    names = run._model.models[0].estimator.feature_names_in_
    assert [name.split(" = ")[0] for name in names] == [
        "c",
        *["colour"] * 3,
        "a",
        "b",
        "b is missing",
    ]
    assert (run.predict(frame.assign(c=2)) <= run.predict(frame.assign(c=-2))).all()
    assert (run.predict(frame.assign(a=2)) > run.predict(frame.assign(a=-2))).all()
