import math

import numpy as np

import mltune
from mltune.core.jobs import Outcome
from mltune.tuning.pruning import compute_cautious_cutoffs, compute_cutoffs, estimate_final_costs

INCUMBENT_CURVE = tuple(np.linspace(3, 1, 27))


def build_outcome(curve):
    return Outcome(curve[-1], len(curve) == 27, len(curve), tuple(curve))


def test_cutoffs_need_a_finished_trial_and_never_fall_below_the_incumbent():
    others = [build_outcome([2.0]), build_outcome([2.1, 2.0])]
    assert compute_cutoffs(others, 3) == ()
    assert (
        np.array(compute_cutoffs([build_outcome(INCUMBENT_CURVE), *others], 5)) >= INCUMBENT_CURVE
    ).all()


def test_quantile_rule_overrides_a_slow_reference_early_in_the_budget():
    slow = build_outcome(np.linspace(9, 1.5, 27))
    pruned_early = [build_outcome([cost]) for cost in (3.2, 3.4, 3.6, 3.8)]
    assert compute_cutoffs([build_outcome(INCUMBENT_CURVE), slow], 3)[0] == 9
    assert compute_cutoffs([build_outcome(INCUMBENT_CURVE), slow, *pruned_early], 8)[0] == 3.6
    pruned_late = [build_outcome([cost] * 9) for cost in (3.2, 3.4, 3.6, 3.8)]
    assert (
        compute_cutoffs([build_outcome(INCUMBENT_CURVE), slow, *pruned_late], 8)[3]
        > slow.curve[3] - 0.5
    )


def test_every_third_trial_has_a_tripled_grace_period():
    grace_units = [
        compute_cutoffs([build_outcome(INCUMBENT_CURVE)], trial).count(math.inf) + 1
        for trial in (2, 4, 10, 28)
    ]
    assert grace_units == [1, 3, 9, 27]


def test_pruned_trial_is_estimated_no_better_than_the_incumbent():
    outcomes = [
        build_outcome(INCUMBENT_CURVE),
        build_outcome([2.0]),
        build_outcome([5.0, 4.5, INCUMBENT_CURVE[2] + 1]),
        Outcome(math.inf, False),
    ]
    costs, depths = estimate_final_costs(outcomes)
    np.testing.assert_allclose(costs, [1, 1, 1.7, math.inf])
    np.testing.assert_allclose(depths, [0, 1, 2 / 3, 0])


def test_small_search_keeps_slow_starters_and_halves_the_epochs():
    def train(config):
        # A higher rate leads for the first epochs, and levels off at a higher loss.
        rate = config["rate"]
        for epoch in range(1, 28):
            yield rate + 3 * math.exp(-rate * epoch)

    space = {"rate": {"log": [0.02, 20]}}
    trials = mltune.minimize(train, space, trials=12, budget=27).trials.sort_values("trial")
    assert trials["budget"].sum() <= 0.5 * 12 * 27
    # The cutoffs of a large search stop every slow starter here, so the first trial wins.
    assert trials.loc[trials["status"] == "complete", "value"].min() < trials["value"].iloc[0] / 2


def test_unspent_budget_extends_the_grace_period_and_overspending_cancels_it():
    frugal = [build_outcome(INCUMBENT_CURVE), *[build_outcome([5.0])] * 3]
    assert compute_cautious_cutoffs(frugal, 5).count(math.inf) == 13
    wasteful = [build_outcome(INCUMBENT_CURVE)] * 4
    assert compute_cautious_cutoffs(wasteful, 5) == compute_cutoffs(wasteful, 5)
