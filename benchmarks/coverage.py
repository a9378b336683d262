"""Simulated coverage of confidence intervals, and the selection bias correction on noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, softmax

import mltune
from benchmarks.harness import DATA, create_empty_directory, measure_min_seconds, print_row
from mltune.core.task import Task
from mltune.core.types import Array
from mltune.tabular.evaluation.interval import compute_confidence_interval
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import METRICS, Scorer

REPEATS = 1000
POPULATION = 2_000_000
GROUP_ROWS = 10
MIN_CLASSIFICATION_ROWS = 30_000
MIN_ROWS_FOR_LARGE_SAMPLE = 5_000
ORDINARY = ("rmse", "mae", "r2", "accuracy", "f1", "log_loss", "roc_auc", "average_precision")

Sample = tuple[ScoringRows, Array]  # with its predictions
Draw = Callable[[int, np.random.Generator], Sample]


@dataclass(frozen=True)
class Case:
    title: str
    metric: str
    rows: int
    draw: Draw
    true_score: float | None = None  # set if even a large sample would estimate it poorly


def build_sample(y_true: Array, y_pred: Array) -> Sample:
    if y_true.dtype == bool:
        y_true = y_true.astype(int)
        y_pred = np.column_stack([1 - y_pred, y_pred])
    return ScoringRows(y_true, None, None, False, np.arange(len(y_true))), y_pred


def draw_with_hidden_effect(hidden: Array, metric: str, rng) -> Sample:
    """Predictions that miss a hidden effect."""
    signal, noise = rng.normal(size=(2, len(hidden)))
    if METRICS[metric].task == "regression":
        return build_sample(2 * signal + 0.7 * hidden + noise, 2 * signal)
    y_true = rng.logistic(size=len(hidden)) < 2 * signal + hidden - 1
    return build_sample(y_true, expit(1.7 * signal - 0.8))


def draw_independent(metric: str, size: int, rng) -> Sample:
    return draw_with_hidden_effect(rng.normal(size=size), metric, rng)


def draw_grouped(metric: str, size: int, rng, uneven: bool = False) -> Sample:
    count = size // GROUP_ROWS
    groups = np.arange(count).repeat(GROUP_ROWS)
    if uneven:
        groups = rng.choice(count, size, p=softmax(1.2 * rng.normal(size=count)))
    rows, y_pred = draw_with_hidden_effect(rng.normal(size=count)[groups], metric, rng)
    return replace(rows, groups=groups), y_pred


def draw_weighted(metric: str, size: int, rng) -> Sample:
    rows, y_pred = draw_independent(metric, size, rng)
    return replace(rows, weights=rng.lognormal(0, 1.5, size)), y_pred


def draw_drifting(
    metric: str, correlation: float, size: int, rng, drift_only: bool = False
) -> Sample:
    """The hidden effect is an AR(1) series; with `drift_only`, it is the only error."""
    shocks = rng.normal(size=size)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    hidden = lfilter([1], [1, -correlation], shocks)
    rows, y_pred = (
        build_sample(hidden, 0 * hidden)
        if drift_only
        else draw_with_hidden_effect(2 * hidden, metric, rng)
    )
    return replace(rows, groups=np.arange(size), is_time_split=True), y_pred


def draw_with_errors(distribution: str, parameters: tuple[float, ...], size: int, rng) -> Sample:
    errors = getattr(rng, distribution)(*parameters, size) * rng.choice([-1, 1], size)
    signal = 3 * rng.normal(size=size)
    return build_sample(signal + errors, signal)


def draw_separated(positives: float, gap: float, size: int, rng) -> Sample:
    """Calibrated probabilities for two normal classes, `gap` deviations apart."""
    y_true = rng.random(size) < positives
    logits = gap * (rng.normal(size=size) + gap * (y_true - 0.5))
    return build_sample(y_true, expit(logits + np.log(positives / (1 - positives))))


def draw_mislabelled(noise_rate: float, size: int, rng) -> Sample:
    """A confident model, with label noise that is independent of its predictions."""
    logits = rng.choice([-1, 1], size) * rng.normal(5, 1, size)
    return build_sample((logits > 0) ^ (rng.random(size) < noise_rate), expit(logits))


def draw_five_classes(gap: float, size: int, rng) -> Sample:
    priors = np.array([0.6, 0.25, 0.1, 0.03, 0.02])
    y_true = rng.choice(5, size, p=priors)
    logits = gap * (rng.normal(size=(size, 5)) + gap * np.eye(5)[y_true])
    return build_sample(y_true, softmax(logits + np.log(priors), 1))


def iter_ordinary_cases() -> Iterator[Case]:
    for metric in ORDINARY:
        yield Case("Independent", metric, 600, partial(draw_independent, metric))
        yield Case("60 groups", metric, 600, partial(draw_grouped, metric))


def iter_hard_cases() -> Iterator[Case]:
    """The method was developed on these."""
    for sigma in (1, 1.5):
        draw = partial(draw_with_errors, "lognormal", (0, sigma))
        for size in (100, 600):
            yield Case(f"Lognormal errors, sigma {sigma}", "rmse", size, draw, np.exp(sigma**2))
    yield Case("98% right, calibrated", "log_loss", 100, partial(draw_separated, 0.5, 4.1))
    yield Case("98% right, overconfident", "log_loss", 100, partial(draw_mislabelled, 0.02))
    yield Case("1% positives", "roc_auc", 400, partial(draw_separated, 0.01, 1.5))
    yield Case("99.85% right", "accuracy", 100, partial(draw_mislabelled, 0.0015))
    yield Case("99% right", "roc_auc", 200, partial(draw_mislabelled, 0.01))
    yield Case("AUC 0.998", "roc_auc", 100, partial(draw_separated, 0.5, 4.1))
    for correlation in (0.9, 0.99):
        draw = partial(draw_drifting, "rmse", correlation, drift_only=True)
        yield Case(f"Time, errors AR({correlation})", "rmse", 600, draw, 1)
    for metric in ("rmse", "accuracy"):
        yield Case("Time, drift AR(0.98)", metric, 600, partial(draw_drifting, metric, 0.98))


def iter_held_out_cases() -> Iterator[Case]:
    """No constant of the method was chosen on these, nor on the real tables."""
    student = partial(draw_with_errors, "standard_t", (3,))
    pareto = partial(draw_with_errors, "pareto", (3,))
    lognormal = partial(draw_with_errors, "lognormal", (0, 1.25))
    for size in (50, 2000):
        yield Case("Student errors, 3 degrees", "rmse", size, student, np.sqrt(3))
        yield Case("Pareto errors, shape 3", "mse", size, pareto, 1)
    yield Case(
        "Pareto errors, shape 1.5", "mae", 200, partial(draw_with_errors, "pareto", (1.5,)), 2
    )
    yield Case(
        "Cauchy errors", "rmse", 200, partial(draw_with_errors, "standard_cauchy", ()), np.inf
    )
    yield Case("Lognormal errors, sigma 1.25", "mae", 200, lognormal, np.exp(1.25**2 / 2))
    yield Case("Lognormal errors, sigma 1.25", "r2", 200, lognormal, 9 / (9 + np.exp(2 * 1.25**2)))
    for metric in ("average_precision", "f1", "balanced_accuracy", "log_loss"):
        yield Case("2% positives", metric, 300, partial(draw_separated, 0.02, 2.5))
    for metric in ("f1", "balanced_accuracy", "log_loss", "roc_auc"):
        yield Case("Five classes, two rare", metric, 150, partial(draw_five_classes, 3))
    for metric in ("rmse", "accuracy"):
        yield Case("30 uneven groups", metric, 300, partial(draw_grouped, metric, uneven=True))
        yield Case("Lognormal weights", metric, 300, partial(draw_weighted, metric))
    yield Case("Time, no drift", "rmse", 600, partial(draw_drifting, "rmse", 0))
    yield Case("Time, drift AR(0.95)", "mae", 100, partial(draw_drifting, "mae", 0.95))
    yield Case("Time, drift AR(0.995)", "log_loss", 2000, partial(draw_drifting, "log_loss", 0.995))


def draw_resampled(population: Sample, size: int, rng) -> Sample:
    index = rng.integers(len(population[1]), size=size)
    return population[0].take(index), population[1][index]


def iter_real_cases() -> Iterator[Case]:
    """Out-of-fold errors of boosting on a full table are the population."""
    import json

    import pandas as pd
    from sklearn import ensemble
    from sklearn.model_selection import cross_val_predict

    for entry in json.loads((DATA / "suite" / "index.json").read_text()):
        frame = pd.read_csv(DATA / "suite" / f"{entry['name']}.csv.gz")
        target = frame.pop(entry["target"]).to_numpy()
        features = frame.rank(method="dense").to_numpy(float)
        settings = {"max_iter": 50, "random_state": 0}
        if entry["task"] == "regression":
            model = ensemble.HistGradientBoostingRegressor(**settings)
            method = "predict"
            metrics = ["rmse", "mae"]
            target = target.astype(float)
        elif len(frame) >= MIN_CLASSIFICATION_ROWS:
            model = ensemble.HistGradientBoostingClassifier(**settings)
            method = "predict_proba"
            metrics = ["log_loss", "roc_auc"]
        else:
            continue
        population = build_sample(
            target, cross_val_predict(model, features, target, cv=2, method=method)
        )
        for metric in metrics:
            true_score = build_scorer(metric, population[1]).score(target, population[1])
            is_large = len(frame) > MIN_ROWS_FOR_LARGE_SAMPLE
            for size in (200, 2000) if metric == "rmse" and is_large else (200,):
                yield Case(
                    entry["name"], metric, size, partial(draw_resampled, population), true_score
                )


def build_scorer(metric: str, y_pred: Array) -> Scorer:
    if y_pred.ndim == 1:
        return Scorer(metric, Task("regression"))
    classes = tuple(map(str, range(y_pred.shape[1])))
    return Scorer(metric, Task("classification", classes, 1 if len(classes) == 2 else None))


def measure_coverage(case: Case, repeats: int = REPEATS) -> tuple[float, float, float]:
    """Returns the coverage, the fraction of unbounded intervals, and the median finite width."""
    rng = np.random.default_rng(0)
    true_score = case.true_score
    if true_score is None:
        rows, y_pred = case.draw(POPULATION, rng)
        true_score = build_scorer(case.metric, y_pred).score(rows.y_true, y_pred, rows.weights)
    bounds = []
    while len(bounds) < repeats:
        rows, y_pred = case.draw(case.rows, rng)
        scorer = build_scorer(case.metric, y_pred)
        # A test set with no positive row has no AUC, and so nothing to cover.
        if np.isfinite(value := scorer.score(rows.y_true, y_pred, rows.weights)):
            interval = compute_confidence_interval(scorer, rows, y_pred, value)
            bounds.append((interval.low, interval.high))
    low, high = np.array(bounds, float).T  # a missing bound is NaN, and excludes no value
    closed = np.isfinite(high - low)
    width = np.median((high - low)[closed]) if closed.any() else np.nan
    return 1 - np.mean((true_score < low) | (true_score > high)), 1 - closed.mean(), width


def tune_on_noise(seed: int) -> tuple[float, float]:
    """A real search of 200 trials on random binary labels."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(500, 8))).assign(y=rng.permutation(500) % 2)
    model = {"width": {"log_int": [4, 32]}, "layers": 1, "embedding": "none"}
    optimizer = {"type": "adam", "learning_rate": {"log": [1e-3, 0.3]}, "epochs": 5}
    spec = {
        "data": {"target": "y"},
        "split": {"validation": 0.4},
        "model": model,
        "optimizer": optimizer,
    }
    spec |= {"metric": "accuracy", "search": {"strategy": "random", "trials": 200}}
    best = mltune.tune(spec, frame, create_empty_directory("noise")).summary["best"]
    return best["validation"], best["corrected"]


def main() -> None:
    for cases in (iter_ordinary_cases, iter_hard_cases, iter_held_out_cases, iter_real_cases):
        print_row(cases.__name__, "metric", "rows", "covered", "open", "median width")
        for case in cases():
            covered, unbounded, width = measure_coverage(case)
            print_row(
                case.title, case.metric, case.rows, f"{covered:.1%}", f"{unbounded:.1%}", width
            )
    print_row("metric", "seconds at 200,000 rows")
    for metric in ORDINARY:
        rows, y_pred = draw_independent(metric, 200_000, np.random.default_rng(0))
        work = partial(compute_confidence_interval, build_scorer(metric, y_pred), rows, y_pred, 0.5)
        print_row(metric, measure_min_seconds(work, 1))
    print_row(
        "accuracy on noise: raw, corrected",
        *np.mean([tune_on_noise(seed) for seed in range(20)], 0),
    )


if __name__ == "__main__":
    main()
