"""The test behind "within noise" under a time split."""

import numpy as np
from scipy.signal import lfilter

from mltune.core.task import Task
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.evaluation.selection import assess_selection, find_worse_over_time
from mltune.tabular.metrics import METRICS, Scorer


def test_trial_that_loses_every_fold_is_not_within_noise():
    rng = np.random.default_rng(0)
    times = np.arange(600)
    folds = times // 120
    y_true = np.zeros(600)
    # One time block dominates the variance of the absolute differences.
    error_scales = [1, np.where(times < 550, 1.5, 1000), 1]
    predictions = [scale * rng.normal(size=600) for scale in error_scales]
    rows = ScoringRows(y_true, None, times, True, times)
    scorer = Scorer("mae", Task("regression"))
    selection = assess_selection(scorer, rows, [0, 1, 2], predictions.__getitem__, folds)
    assert selection.within_noise == [2]


def test_equal_trials_are_rarely_separated_under_autocorrelation():
    noise = np.random.default_rng(0).normal(0, 0.1, (2000, 32))
    block_costs = np.exp(lfilter([1], [1, -0.5], noise)[:, -12:])
    block_costs[0] = 1
    fold_costs = block_costs.reshape(-1, 6, 2).mean(2)
    assert find_worse_over_time(block_costs, fold_costs, METRICS["mae"]).mean() < 0.1
    block_costs[1:] *= 1.5
    fold_costs[1:] *= 1.5
    assert find_worse_over_time(block_costs, fold_costs, METRICS["mae"])[1:].mean() > 0.9
