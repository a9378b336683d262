import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import mltune
from mltune.tabular.models import forest, parse_model_options
from mltune.tabular.models.base import FitContext
from mltune.tabular.preprocessing.encoder import encode_fold
from tests.support import generate_table, invoke, prepare_plan, prepare_spec, write_spec


@pytest.mark.parametrize(("name", "nu"), [("rbf", np.inf), ("matern32", 1.5), ("matern52", 2.5)])
def test_gp_matches_scikit_learn_at_fixed_parameters(name, nu):
    frame, new = (generate_table(60, seed=seed).drop(columns="colour") for seed in (0, 1))
    model = {"type": "gp", "kernel": name, "length_scale": 1.7, "noise": 0.05}
    run = mltune.train({"data": {"target": "y"}, "split": {"test": 0}, "model": model}, frame)
    x = frame.drop(columns="y")
    new_x = new.drop(columns="y")
    kernel = kernels.Matern(1.7, nu=nu) + kernels.WhiteKernel(0.05)
    reference = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True)
    reference.fit((x - x.mean()) / x.std(ddof=0), frame["y"])
    expected = reference.predict((new_x - x.mean()) / x.std(ddof=0), return_std=True)
    np.testing.assert_allclose(run.predict_table(new)[["prediction", "std"]].T, expected, atol=1e-6)


@pytest.mark.parametrize("reference", [RandomForestRegressor, ExtraTreesRegressor])
def test_stored_forest_matches_scikit_learn(reference):
    model = {"type": "forest", "trees": 12, "extra_trees": reference is ExtraTreesRegressor}
    plan = prepare_plan(prepare_spec(model=model))
    fold = plan.dataset.get_fold(0)
    options = parse_model_options(plan.space.to_config(()))
    forest_model = options.build(plan.dataset.task, 0)
    forest_model.advance(FitContext(fold, plan.scorer), 12)
    data = encode_fold(fold, forest.ENCODING)
    centre = forest_model.centre
    scale = forest_model.scale
    reference_model = reference(
        12,
        min_samples_leaf=options.min_leaf_rows,
        max_features=options.column_share,
        random_state=0,
    )
    reference_model.fit(data.train, (fold.train.target - centre) / scale)
    expected = reference_model.predict(data.validation) * scale + centre
    np.testing.assert_allclose(forest_model.predict(fold.validation.features), expected, atol=1e-5)

    state = forest_model.to_state(resumable=False)
    for invalid_index in (len(state["batches"][0]["right"]), 0, -1):
        state["batches"][0]["right"][0] = invalid_index
        with pytest.raises(ValueError, match="outside"):
            options.build(plan.dataset.task, 0, state)


def test_single_cluster_score_is_undefined_and_search_continues():
    points = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat(
        [[0, 0], [9, 0], [0, 9]], 30, 0
    )
    model = {"type": "kmeans", "clusters": {"choice": [1, 2, 3]}}
    run = mltune.tune({"model": model}, frame := pd.DataFrame(points, columns=["u", "v"]))
    assert run.trials["model.clusters"].tolist() == [3, 2, 1]
    assert "undefined" in run.trials["note"].iloc[-1]
    assert sorted(run.predict(frame).value_counts()) == [30, 30, 30]
    assert run.predict(frame).dtype.kind == "i"
    assert run.evaluate()["value"] > 0.7


def test_log_loss_with_hinge_loss_error_names_both_keys():
    spec = prepare_spec(
        generate_table(classes=2), model={"type": "linear", "loss": "hinge"}, metric="log_loss"
    )
    message = invoke("train", write_spec(spec), code=2).stderr
    assert "metric" in message and "model.loss: hinge" in message


def test_network_is_robust_to_outliers():
    frame = generate_table(600)
    frame.loc[:5, "a"] = 1e9
    run = mltune.train(
        {"data": {"target": "y"}, "metric": "mae", "split": {"validation": 0.3}}, frame
    )
    assert run.summary["best"]["validation"] < 0.4 * run.summary["best"]["baseline"]


def test_high_cardinality_column_is_embedded():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2000, 16_000)
    frame = pd.DataFrame({"shop": [f"s{c}" for c in codes], "y": rng.normal(size=2000)[codes]})
    spec = {"data": {"target": "y"}, "model": {"hidden": [16]}, "optimizer": {"epochs": 10}}
    spec["split"] = {"independent": True}  # an inferred split would group by `shop`
    run = mltune.train(spec, frame)
    assert run.summary["best"]["validation"] < 0.5 * run.summary["best"]["baseline"]
    assert (run.folder / "model/member-0.npz").stat().st_size < 100_000


def test_restarts_select_lowest_training_loss():
    def compute_training_error(restarts):
        model = {"hidden": [2], "activation": "tanh", "embedding": "none", "restarts": restarts}
        spec = {
            "data": {"target": "y"},
            "model": model,
            "optimizer": {"type": "lbfgs", "epochs": 40},
        }
        x = np.linspace(-3, 3, 80)
        frame = pd.DataFrame({"x": x, "y": np.sin(3 * x)})
        return mltune.train(spec | {"split": {"validation": 0.2}}, frame).summary["best"]["train"]

    assert compute_training_error(8) < compute_training_error(1)


def test_early_stopping_restores_best_weights():
    optimizer = {"type": "adam", "learning_rate": 0.03, "epochs": 500, "patience": 5}
    run = mltune.train(prepare_spec(generate_table(80), optimizer=optimizer, final="best"))
    curve = pd.read_csv(run.folder / "curves.csv")["validation"]
    assert len(curve) == curve.idxmin() + 6 == run.trials["budget"][0]
    validation = prepare_plan(prepare_spec(generate_table(80))).dataset.get_fold(0).validation
    errors = run._model.predict(validation.features) - validation.target
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(curve.min())


@pytest.mark.parametrize("model", ["linear", "mlp", "boosting", "forest"])
def test_balanced_class_weights_raise_minority_probability(model):
    frame = generate_table(600)
    frame["y"] = frame["y"] + 2 * np.random.default_rng(1).normal(size=600) > 4
    minority_probabilities = [
        mltune.train(prepare_spec(frame, model={"type": model, "class_weight": weight}))
        .predict_proba(generate_table(300, seed=2))[True]
        .mean()
        for weight in ("none", "balanced")
    ]
    assert minority_probabilities[1] > 1.1 * minority_probabilities[0]


def test_missing_system_library_error_names_package(monkeypatch):
    def import_without_libgomp(name, *args, real_import=__import__, **kwargs):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")
        return real_import(name, *args, **kwargs)

    monkeypatch.setattr("builtins.__import__", import_without_libgomp)
    assert "libgomp1" in invoke("train", write_spec(prepare_spec(model="boosting")), code=1).stderr


def test_poisson_boosting_resumes_and_predicts_in_target_units():
    frame = generate_table(400).assign(y=lambda rows: 100 * np.exp(rows["y"] / 3))
    model = {"type": "boosting", "loss": "poisson", "trees": 90, "pauses": [10, 30]}
    run = mltune.train(prepare_spec(frame, model=model))
    for scores in (run.summary["best"]["metrics"], run.evaluate()["metrics"]):
        assert scores["mae"] < 0.5 * (frame["y"] - frame["y"].median()).abs().mean()
    with pytest.raises(mltune.InputError, match="never negative"):
        mltune.train(prepare_spec(model=model))


def test_kernel_focus_learns_relevant_columns():
    x = np.random.default_rng(0).normal(size=(600, 20))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(x[:, 0] + x[:, 1]))
    spec = {"data": {"target": "y"}, "split": {"validation": 0.2}}
    models = ({"type": "kernel"} | keys for keys in ({"focus": 0}, {}, {"rotate": True}))
    runs = (mltune.train(spec | {"model": model}, frame) for model in models)
    unfocused, focused, rotated = (run.summary["best"]["validation"] for run in runs)
    assert max(focused, rotated) < unfocused / 2


def test_kmeans_refits_on_all_rows_after_sampled_restarts(monkeypatch):
    monkeypatch.setattr("mltune.tabular.models.kmeans.RESTART_ROWS", 10)
    points = np.random.default_rng(0).normal(size=(900, 2)) + np.repeat([[0, 0], [9, 9]], 450, 0)
    frame = pd.DataFrame(points, columns=["u", "v"])
    run = mltune.train({"model": {"type": "kmeans", "clusters": 2}, "split": {"test": 0}}, frame)
    means = ((frame - frame.mean()) / frame.std(ddof=0)).groupby(run.predict(frame)).mean()
    np.testing.assert_allclose(run._model.models[0].centres, means, atol=1e-4)
