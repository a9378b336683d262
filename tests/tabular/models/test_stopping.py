from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import mltune
from benchmarks.chance import coin_flips
from mltune.storage.packing import pack, unpack
from mltune.tabular.models import parse_model_options, stopping
from mltune.tabular.models.base import PART_COUNT, FitContext
from mltune.tabular.models.stopping import RULES, EarlyStopping, select_cross_fitted_predictions
from tests.support import generate_table, prepare_plan
from tests.tabular.models.fitting import fit_model, prepare_model

MLP = {"type": "mlp", "hidden": [16], "embedding": "none"}
BOOSTING = {"type": "boosting", "trees": 100, "learning_rate": 0.3, "leaves": 4}


def run_early_stopping(context, epochs, patience):
    run = EarlyStopping(patience, probabilities=True)
    for budget, y_pred in enumerate(epochs, 1):
        if not run.stopped[-1]:
            run.observe(context, budget, 0.0, y_pred)
    return run


@pytest.mark.parametrize("model", [MLP | {"restarts": 2}, BOOSTING | {"trees": 60}])
def test_cross_fitted_score_is_unbiased_on_random_labels(model):
    spec = {"data": {"target": "y"}, "split": {"test": 0}, "model": model, "metric": "roc_auc"}
    if model["type"] == "mlp":
        spec["optimizer"] = {"learning_rate": 0.1, "epochs": 10, "averaging": 0}
    scores = []
    for plan in (prepare_plan(spec, frame=coin_flips(seed)) for seed in range(12)):
        options = parse_model_options(plan.space.to_config(()))
        for fold in map(plan.dataset.get_fold, range(5)):
            trained = options.build(plan.dataset.task, 0)
            rows = fold.validation
            progress = trained.advance(FitContext(fold, plan.scorer), options.get_budget(1))
            predictions = progress.validation, trained.predict(rows.features)
            scores.append(
                [roc_auc_score(rows.target, probabilities[:, 1]) for probabilities in predictions]
            )
    reported, biased = np.mean(scores, 0)
    assert reported == pytest.approx(0.5, abs=0.035)  # two standard errors
    assert biased > reported + 0.03


def test_part_is_predicted_at_best_epoch_of_other_parts():
    _, context = prepare_model(generate_table(100), "linear")
    y = context.fold.validation.target
    parts = context.validation_parts
    for seed in range(20):
        epochs = y + np.random.default_rng(seed).normal(size=(30, len(y)))
        run = run_early_stopping(context, epochs, patience=3)
        for part in range(PART_COUNT):
            errors = ((epochs - y)[: len(run.curve), parts != part] ** 2).mean(1)
            best = 0
            for epoch, error in enumerate(errors):
                best = epoch if error < errors[best] and epoch - best <= 3 else best
            actual = select_cross_fitted_predictions(context, [run] * len(RULES))
            np.testing.assert_array_equal(actual[parts == part], epochs[best, parts == part])


def test_part_targets_do_not_affect_its_epoch_or_restart():
    optimizer = {"learning_rate": 0.05, "epochs": 15, "patience": 15, "averaging": 0}
    frame = generate_table(100).assign(y=np.random.default_rng(0).normal(size=100))
    options, context = prepare_model(frame, MLP | {"restarts": 4}, optimizer=optimizer)
    rows = context.validation_parts == 0
    results = []
    for shift in (0, 30, -30):
        validation = context.fold.validation
        fold = replace(
            context.fold, validation=replace(validation, target=validation.target + shift * rows)
        )
        results.append(
            options.build(context.scorer.task, 0).advance(replace(context, fold=fold), 15)
        )
    assert len({progress.best_budget for progress in results}) > 1
    assert len({progress.validation[rows].tobytes() for progress in results}) == 1


def test_rank_metric_aligns_confidence_across_epochs():
    _, context = prepare_model(generate_table(200, classes=2), "linear", metric="roc_auc")
    logits = np.random.default_rng(0).normal(size=len(context.fold.validation))
    positive_probabilities = [1 / (1 + np.exp(-factor * logits)) for factor in (0.01, 5)]
    snapshots = {
        str(budget): np.c_[1 - probabilities, probabilities]
        for budget, probabilities in enumerate(positive_probabilities)
    }
    run = EarlyStopping(5, True, best_at=RULES % 2, snapshots=snapshots)
    np.testing.assert_allclose(
        select_cross_fitted_predictions(context, [run] * len(RULES)), snapshots["1"]
    )


def test_parts_follow_groups_or_stratify_by_class():
    _, context = prepare_model(generate_table(200, classes=3), "linear")
    y = context.fold.validation.target
    assert all(set(y[context.validation_parts == part]) == {0, 1, 2} for part in range(PART_COUNT))
    days = np.arange(len(y)) % 10
    np.testing.assert_array_equal(replace(context, groups=days).validation_parts, days // 2)
    assert len(set(replace(context, groups=np.zeros_like(days)).validation_parts)) == PART_COUNT


def test_run_does_not_split_groups_across_parts(monkeypatch):
    contexts = []
    monkeypatch.setattr(
        "mltune.tabular.models.boosting_model.select_cross_fitted_predictions",
        lambda context, runs: (
            contexts.append(context) or stopping.select_cross_fitted_predictions(context, runs)
        ),
    )
    frame = generate_table(300).assign(c=np.arange(300) % 50, person=np.arange(300) % 50)
    split = {"group": "person", "validation": 0.3}
    mltune.train({"data": {"target": "y"}, "split": split, "model": BOOSTING}, frame)
    features = contexts[0].fold.validation.features
    people = features.numeric[2][features.index]
    assert len(set(zip(people, contexts[0].validation_parts, strict=True))) == len(set(people))


@pytest.mark.parametrize("model", [MLP, BOOSTING])
def test_validation_predictions_match_model_without_early_stopping(model):
    sections = {"optimizer": {"patience": 0}} if model is MLP else {}
    trained, progress, context = fit_model(
        coin_flips(0), model | ({} if sections else {"patience": 0}), **sections
    )
    np.testing.assert_allclose(
        progress.validation, trained.predict(context.fold.validation.features)
    )


@pytest.mark.parametrize("model", [MLP | {"restarts": 2}, BOOSTING])
def test_resume_preserves_validation_predictions_and_rejects_format_1_checkpoint(model):
    options, context = prepare_model(coin_flips(1), model, metric="roc_auc")
    task = context.scorer.task
    pause = options.get_budget(3)
    end = options.get_budget(1)
    paused = options.build(task, 0)
    paused.advance(context, pause)
    state = unpack(pack(paused.to_state(resumable=True)))
    resumed = options.build(task, 0, state).advance(context, end)
    uninterrupted = options.replay_budgets([pause]).build(task, 0).advance(context, end)
    np.testing.assert_array_equal(resumed.validation, uninterrupted.validation)
    del state.get("starts", [state])[0]["stopping"]
    with pytest.raises(KeyError):
        options.build(task, 0, state)
