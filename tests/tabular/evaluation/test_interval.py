from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from mltune.core.task import Task
from mltune.tabular.evaluation.interval import (
    compute_confidence_interval,
    compute_jackknife_margin,
    compute_jackknife_scores,
    compute_serial_margin,
)
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.evaluation.unseen import estimate_tail_index
from mltune.tabular.metrics import METRICS, Scorer

REGRESSION = Task("regression")
BINARY = Task("classification", ("a", "b"), 1)
MULTICLASS = Task("classification", ("a", "b", "c"))


def make_rows(y_true, groups=None, weights=None, timed=False):
    return ScoringRows(y_true, weights, groups, timed, np.arange(len(y_true)))


def compute_interval(name, task, scoring_rows, y_pred):
    scorer = Scorer(name, task)
    value = scorer.score(scoring_rows.y_true, y_pred, scoring_rows.weights)
    return compute_confidence_interval(scorer, scoring_rows, y_pred, value)


def compute_error_interval(name, errors, **settings):
    return compute_interval(name, REGRESSION, make_rows(errors, **settings), 0 * errors)


def compute_coverage(intervals, true_score):
    low, high = np.array([(item.low, item.high) for item in intervals], float).T
    return 1 - np.mean((true_score < low) | (true_score > high))


def compute_wilson_low(count):
    return stats.binomtest(count, count).proportion_ci(method="wilson").low


def test_margin_matches_student_t_for_rows_and_groups():
    errors = np.random.default_rng(0).exponential(size=40)
    mae = Scorer("mae", REGRESSION)
    expected = stats.t.ppf(0.975, 39) * stats.sem(errors)
    assert compute_jackknife_margin(
        compute_jackknife_scores(mae, make_rows(errors), 0 * errors)
    ) == pytest.approx(expected)
    duplicated = make_rows(errors.repeat(9), np.arange(40).repeat(9))
    assert compute_jackknife_margin(
        compute_jackknife_scores(mae, duplicated, np.zeros(360))
    ) == pytest.approx(expected)


@pytest.mark.parametrize("error_count", [0, 7, 60])
def test_accuracy_interval_matches_wilson(error_count):
    y_true = np.arange(150) % 2
    y_pred = np.eye(2)[np.where(np.arange(150) < error_count, 1 - y_true, y_true)]
    expected = stats.binomtest(150 - error_count, 150).proportion_ci(method="wilson")
    accuracy, error = (
        compute_interval(name, BINARY, make_rows(y_true), y_pred) for name in ("accuracy", "error")
    )
    assert (accuracy.low, accuracy.high) == pytest.approx(expected, abs=0.003)
    assert (1 - error.high, 1 - error.low) == pytest.approx((accuracy.low, accuracy.high))


def test_error_rate_interval_has_binomial_coverage():
    y_true = np.arange(60) % 2
    counts = np.arange(61)
    predictions = [np.eye(2)[y_true ^ (np.arange(60) < error_count)] for error_count in counts]
    low, high = np.transpose(
        [astuple(compute_interval("error", BINARY, make_rows(y_true), p))[:2] for p in predictions]
    )
    rates = np.geomspace(1e-4, 0.5, 500)[:, None]
    probabilities = stats.binom.pmf(counts, 60, rates) * ((low <= rates) & (rates <= high))
    assert probabilities.sum(1).min() > 0.93


def test_rmse_interval_matches_chi_squared_for_normal_errors():
    errors = stats.norm.ppf((np.arange(600) + 0.5) / 600)
    result = compute_error_interval("rmse", np.random.default_rng(0).permutation(errors))
    expected = np.sqrt(errors @ errors / stats.chi2.ppf([0.975, 0.025], 600))
    assert astuple(result) == pytest.approx((*expected, ""), abs=0.01)


def test_lognormal_errors_are_covered_and_seldom_open():
    samples = np.random.default_rng(0).lognormal(size=(400, 100))
    intervals = [compute_error_interval("rmse", errors) for errors in samples]
    assert 0.91 < compute_coverage(intervals, np.e) < 0.99
    assert np.mean([item.high is None for item in intervals]) < 0.03


def test_tail_index_matches_pareto_and_ignores_a_cluster():
    quantiles = stats.pareto.isf(np.arange(1, 202) / 5000, 2)
    assert estimate_tail_index(quantiles) == pytest.approx(1 / 2, rel=0.03)
    assert estimate_tail_index(np.append(np.linspace(500, 400, 12), np.linspace(4, 3, 5))) < 0.2


def test_infinite_mean_tail_opens_the_worse_bound():
    errors = 1 / np.arange(1, 401) ** 1.5  # their squares add up to 1.202
    rmse = compute_error_interval("rmse", errors)
    r2 = compute_error_interval("r2", errors)
    assert (rmse.low is None, rmse.high, r2.low, r2.high is None) == (False, None, None, False)
    assert rmse.open_reason == "1 of the 400 rows carries 83% of the squared error"
    duplicated = compute_error_interval("rmse", errors.repeat(5), groups=np.arange(400).repeat(5))
    assert duplicated.open_reason == "1 of the 400 groups carries 83% of the squared error"


def test_tail_is_weighted():
    errors = 1 / np.arange(1, 401) ** 1.5
    assert not compute_error_interval("rmse", errors, weights=1 / errors**2).open_reason


def test_outlying_target_widens_r2_less_than_outlying_prediction():
    signal, errors = np.random.default_rng(0).normal(size=(2, 300)) * [[2], [1]]
    errors = errors * np.abs(errors) ** 1.5 / 2
    outlying = compute_interval("r2", REGRESSION, make_rows(signal + errors), signal)
    outlying_prediction = compute_interval("r2", REGRESSION, make_rows(signal), signal + errors)
    assert outlying_prediction.low < 0 < outlying.low


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "f1"])
def test_perfect_score_interval_counts_positive_rows(name):
    y_true = (np.arange(400) < 4).astype(int)
    result = compute_interval(name, BINARY, make_rows(y_true), np.eye(2)[y_true])
    assert (result.low, result.high) == pytest.approx((compute_wilson_low(4), 1), abs=1e-4)


def test_rare_class_bounds_its_fraction_of_a_macro_average():
    y_true = np.repeat([0, 1, 2], [200, 200, 3])
    result = compute_interval("balanced_accuracy", MULTICLASS, make_rows(y_true), np.eye(3)[y_true])
    assert result.low == pytest.approx((2 + compute_wilson_low(3)) / 3, abs=1e-4)
    never_predicted = compute_interval(
        "balanced_accuracy", MULTICLASS, make_rows(y_true), np.eye(3)[y_true % 2]
    )
    assert never_predicted.high == pytest.approx((3 - compute_wilson_low(3)) / 3, abs=1e-4)


def test_perfect_score_interval_uses_effective_sample_size():
    y_true = np.arange(200) % 2
    for settings in ({"groups": np.arange(200) // 10}, {"weights": 1.0 * (np.arange(200) < 20)}):
        result = compute_interval(
            "accuracy", BINARY, make_rows(y_true, **settings), np.eye(2)[y_true]
        )
        assert result.low == pytest.approx(compute_wilson_low(20), abs=1e-4)


def test_log_loss_interval_covers_unseen_errors_and_an_outlier():
    y_true = np.arange(100) % 2
    y_pred = np.where(np.eye(2)[y_true], 0.999, 0.001)
    right = compute_wilson_low(100)
    expected = -right * np.log(0.999) - (1 - right) * np.log(0.001)
    assert compute_interval("log_loss", BINARY, make_rows(y_true), y_pred).high == pytest.approx(
        expected, rel=1e-3
    )
    y_true[0] = 1
    assert (
        compute_interval("log_loss", BINARY, make_rows(y_true), y_pred).low < -np.log(0.999) + 1e-9
    )


def test_autocorrelated_errors_are_covered():
    shocks = np.random.default_rng(0).normal(size=(150, 900)) * np.sqrt(1 - 0.99**2)
    series = lfilter([1], [1, -0.99], shocks)[:, 600:]
    intervals = [
        compute_error_interval("mae", 10 + item, groups=np.arange(300), timed=True)
        for item in series
    ]
    assert compute_coverage(intervals, 10) > 0.88


def test_serial_margin_matches_long_run_variance():
    series = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=4000))
    replicates = (series.sum() - series) / 3999
    assert compute_serial_margin(replicates) == pytest.approx(
        1.96 / (1 - 0.6) / np.sqrt(4000), rel=0.06
    )


def test_open_bounds_have_a_reason():
    errors = np.repeat([1.0, 9.0], 5)
    halves = np.arange(10) // 5
    one = compute_error_interval("mae", errors, groups=0 * halves)
    assert astuple(one) == (None, None, "there are too few groups to show how the score varies")
    two = compute_error_interval("mae", errors, groups=halves)
    assert astuple(two) == (0, None, "the score varies too much between so few groups")
    assert astuple(compute_error_interval("mae", 0 * errors))[:2] == (0, None)
    undefined = compute_interval("roc_auc", BINARY, make_rows(0 * halves), np.full((10, 2), 0.5))
    assert astuple(undefined) == (None, None, "the score is not defined on these rows")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in METRICS if name != "cost"])  # for two classes
def test_interval_contains_score_with_weights_groups_and_time(name):
    rng = np.random.default_rng(0)
    kind = METRICS[name].task
    labels = rng.integers(3, size=120)
    noise = rng.normal(size=(120, 3))
    task, y_true, y_pred = {
        "regression": (REGRESSION, 9 + labels + noise[:, 0], 9.0 + labels),
        "classification": (
            MULTICLASS,
            labels,
            (np.eye(3)[labels] + 3 * rng.dirichlet([1] * 3, 120)) / 4,
        ),
        "clustering": (Task("clustering"), noise + labels[:, None], labels),
    }[kind]
    plain = make_rows(y_true, weights=rng.integers(3, size=120).astype(float))
    grouped = make_rows(y_true, np.arange(120) // 4, plain.weights)
    for scoring_rows in (plain, grouped, replace(grouped, is_time_split=True)):
        result = compute_interval(name, task, scoring_rows, y_pred)
        lower_bound, upper_bound = METRICS[name].bounds
        value = Scorer(name, task).score(y_true, y_pred, plain.weights)
        assert lower_bound <= result.low < value < result.high <= upper_bound
