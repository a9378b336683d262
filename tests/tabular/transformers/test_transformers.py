"""The contract of feature steps, and the pattern that each one detects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.core.jobs import JobControl
from mltune.storage.packing import pack, unpack
from mltune.tabular.models import parse_model_options
from mltune.tabular.preprocessing.ngrams import compute_tf_idf, count_ngrams, select_common_terms
from mltune.tabular.training.transformer_cache import TransformerCache
from mltune.tabular.transformers import TRANSFORMERS, deserialize_transformer, serialize_transformer
from mltune.tabular.transformers.base import TrainingContext
from mltune.tabular.transformers.ridge import cross_fit_ridge
from tests.support import prepare_plan

ALL_STEPS = {"text": True, "target_means": True, "crosses": 4, "arithmetic": 4, "neighbours": 1}
WORDS = {"en": ["good", "bad", "the", "shop", "was", "very", "food"], "zh": list("好坏这店很饭是")}


def make_table(row_count=600, seed=0, language="en"):
    """A table whose target is a sum of one component for each step, and those components."""
    rng = np.random.default_rng(seed)
    effect_rng = np.random.default_rng(99)
    words = rng.integers(7, size=(row_count, 8))
    separator = " " if language == "en" else ""
    frame = pd.DataFrame(rng.uniform(1, 3, (row_count, 2)).round(4), columns=["u", "v"])
    frame["review"] = [separator.join(WORDS[language][i] for i in row) for row in words]
    shop = rng.integers(40, size=row_count)
    frame["shop"] = 1000 + 7 * shop
    frame["a"], frame["b"] = ([f"k{i}" for i in rng.integers(5, size=row_count)] for _ in range(2))
    components = {
        "text": (words == 0).sum(1) - (words == 1).sum(1),
        "target_means": effect_rng.normal(size=40)[shop],
        "crosses": (frame["a"] == frame["b"]).to_numpy(),
        "arithmetic": (frame["u"] / frame["v"]).to_numpy(),
        "neighbours": (np.sin(4 * frame["u"]) * np.sin(4 * frame["v"])).to_numpy(),
    }
    components = {name: component / component.std() for name, component in components.items()}
    return frame.assign(y=sum(components.values())), components


def make_spec(features=ALL_STEPS, **sections):
    split = {"validation": 0.25, "independent": True}
    return {
        "data": {"target": "y"},
        "split": split,
        "model": "linear",
        "features": features,
    } | sections


def apply_steps(dataset, features=ALL_STEPS):
    options = parse_model_options({"model": {"type": "linear"}, "features": features})
    cache = TransformerCache(dataset)
    return cache.transform_fold(
        dataset.get_fold(0), 0, options, JobControl()
    ), cache.get_transformers(0, options)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_saved_step_reduces_error_on_its_pattern(name):
    frame, components = make_table()
    new_frame, new_components = make_table(200, seed=1)
    frame["y"] = components[name] + np.random.default_rng(0).normal(0, 0.05, len(frame))
    errors = []
    for features in ({"text": False}, {"text": False, name: ALL_STEPS[name]}):
        run = mltune.load(mltune.train(make_spec(features), frame, workers=1).folder)
        errors.append(np.std(run.predict(new_frame) - new_components[name]))
    assert errors[1] < 0.7 * errors[0]
    expected_terms = {"text": "y by the text of review", "target_means": "mean y by shop"}
    expected_terms |= {
        "crosses": "mean y by a × b",
        "arithmetic": "u / v",
        "neighbours": "nearest in",
    }
    assert any(expected_terms[name] in term for term in run.summary["best"]["coefficients"])


def test_loaded_step_transforms_row_subset_identically():
    dataset = prepare_plan(make_spec(), frame=make_table()[0]).dataset
    features = dataset.get_fold(0).validation.features
    steps = apply_steps(dataset)[1]
    assert len(steps) == len(TRANSFORMERS) and all(step.names for step in steps)
    for step in steps:
        loaded = deserialize_transformer(unpack(pack(serialize_transformer(step))))
        all_rows = step.transform(features)
        assert len(all_rows) == len(step.names)
        np.testing.assert_array_equal(
            loaded.transform(features.take(slice(3, 4))), all_rows[:, 3:4]
        )


def test_features_do_not_depend_on_validation_labels():
    dataset = prepare_plan(make_spec(), frame=make_table()[0]).dataset
    target = dataset.rows.target.copy()
    target[dataset.fold_rows[0][1]] = 1000
    changed = replace(dataset, rows=replace(dataset.rows, target=target))
    original_fold, changed_fold = (apply_steps(version)[0].fold for version in (dataset, changed))
    for partition in ("train", "validation"):
        np.testing.assert_equal(
            *(getattr(fold, partition).features.derived for fold in (original_fold, changed_fold))
        )


@pytest.mark.parametrize("model", ["boosting", "sparse_linear"])
def test_random_target_scores_at_chance_with_codes_and_text(model):
    scores = []
    for seed in range(4):
        frame = make_table(400, seed)[0]
        rng = np.random.default_rng(seed)
        frame["code"] = rng.permutation(400) // 2 * 13
        frame["y"] = rng.integers(2, size=400)
        sections = {
            "model": model,
            "metric": "roc_auc",
            "split": {"folds": 3, "test": 0, "independent": True},
        }
        scores.append(
            mltune.train(make_spec(**sections), frame, workers=1).summary["best"]["validation"]
        )
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("name", ["text", "target_means", "neighbours"])
@pytest.mark.parametrize("timed", [False, True])
def test_out_of_fold_values_ignore_same_group_and_future_labels(name, timed):
    dataset = prepare_plan(make_spec(), frame=make_table()[0]).dataset
    groups = np.arange(len(dataset.rows)) // 8
    is_permuted = groups >= 54 if timed else groups == 59
    values = []
    for flipped in (False, True):
        target = dataset.rows.target.copy()
        target[is_permuted] = np.sort(target[is_permuted])[:: -1 if flipped else 1]  # the same mean
        training = TrainingContext(
            replace(dataset.rows, target=target), dataset.schema, "y", (), groups, timed
        )
        step, columns = TRANSFORMERS[name].fit(training, ALL_STEPS[name])
        values.append(columns[next(i for i, n in enumerate(step.names) if "y " in n)])
    changes = np.abs(np.nan_to_num(values[0] - values[1]))
    # The shrinkage is estimated from all rows, so every mean changes slightly.
    assert changes[slice(None) if timed else is_permuted].mean() < 0.02
    assert timed or changes[~is_permuted].max() > 0.05


@pytest.mark.parametrize("language", WORDS)
@pytest.mark.parametrize("model", [None, "mlp", "sparse_linear"])
def test_text_only_table_trains_and_predicts(language, model):
    (frame, components), (new_frame, new_components) = (
        make_table(300, seed, language) for seed in (0, 1)
    )
    frame = frame[["review"]].assign(y=components["text"])
    sections = {"model": model, "search": {"trials": 3}, "split": {"validation": 0.25}}
    run = mltune.tune(make_spec(None, **sections), frame, workers=1)
    assert run.summary["columns"]["review"]["type"] == "text"
    assert np.std(run.predict(new_frame[["review"]]) - new_components["text"]) < 0.7
    assert run.evaluate()["value"] < 0.7
    assert np.isfinite(run.predict(pd.DataFrame({"review": [None, "?", "x" * 20_000]}))).all()


@pytest.mark.parametrize("name", ["crosses", "arithmetic"])
def test_barred_categorical_column_is_not_used(name):
    dataset = prepare_plan(make_spec(), frame=make_table()[0]).dataset

    def uses_column(barred):
        training = TrainingContext(dataset.rows, dataset.schema, "y", (), monotone_columns=barred)
        return any(" by a" in label for label in TRANSFORMERS[name].fit(training, 50)[0].names)

    assert uses_column(barred=())
    assert not uses_column(barred=("a",))


def test_tf_idf_and_ridge_match_scikit_learn():
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.linear_model import Ridge

    frame = make_table(200)[0]
    counts = count_ngrams(frame["review"].tolist())
    terms, weights = select_common_terms(counts, 10_000)
    matrix = compute_tf_idf(counts, terms, weights).to_matrix(len(terms))
    expected = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, terms])
    np.testing.assert_allclose(matrix.toarray(), expected.toarray(), atol=1e-6)

    dataset = prepare_plan(make_spec(), frame=frame).dataset
    training = TrainingContext(dataset.rows, dataset.schema, "y", ())
    x = matrix[: len(dataset.rows)]
    is_held_out = training.assign_folds(5)[0] == 0
    fit = Ridge(2, fit_intercept=False).fit(
        x[~is_held_out].toarray(), training.targets[~is_held_out, 0]
    )
    scores = cross_fit_ridge(x, training, 2)[1][0]
    np.testing.assert_allclose(
        scores[is_held_out], fit.predict(x[is_held_out].toarray()), atol=2e-3
    )


def test_feature_ranges_are_tuned_and_best_yaml_reproduces_score():
    features = {"arithmetic": {"choice": [0, 3]}, "target_means": {"choice": [False, True]}}
    run = mltune.tune(make_spec(features, search={"strategy": "grid"}), make_table()[0], workers=1)
    assert len(run.trials) == 4 and run.trials["features.target_means"][0]
    reproduced = mltune.train(run.folder / "best.yaml").summary["best"]
    assert reproduced["validation"] == run.summary["best"]["validation"]


def test_many_formulas_combine_more_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 16)).round(4)).add_prefix("x")
    frame["y"] = frame.iloc[:, :14].sum(axis=1) + 1.5 * frame["x14"] * frame["x15"]
    dataset = prepare_plan(make_spec(), frame=frame).dataset
    training = TrainingContext(dataset.rows, dataset.schema, "y", ())
    products = {"x14 × x15", "x15 × x14"}
    assert not products & set(TRANSFORMERS["arithmetic"].fit(training, 16)[0].names)
    assert products & set(TRANSFORMERS["arithmetic"].fit(training, 96)[0].names)
