import numpy as np
import pytest
from scipy import integrate, stats

import mltune
from mltune.tuning.samplers.acquisition import compute_log_expected_improvement
from tests.support import prepare_spec

SPACE = {
    "rate": {"log": [1e-5, 1]},
    "depth": {"int": [1, 9]},
    "kind": {"choice": ["a", "b", "c"]},
}


def compute_loss(config):
    return (
        (np.log10(config["rate"]) + 1.7) ** 2
        + (config["depth"] - 7) ** 2 / 9
        + (config["kind"] != "c")
    )


def test_bayes_finds_a_mixed_optimum_that_random_search_misses():
    def compute_median_best(strategy):
        return np.median(
            [
                mltune.minimize(compute_loss, SPACE, strategy, 25, seed).best_value
                for seed in range(3)
            ]
        )

    assert compute_median_best("bayes") < 0.02 < compute_median_best("random")


def test_maximize_mirrors_minimize():
    minimized = mltune.minimize(compute_loss, SPACE, trials=9)
    maximized = mltune.maximize(lambda config: -compute_loss(config), SPACE, trials=9)
    assert (maximized.best_config, maximized.best_value) == (
        minimized.best_config,
        -minimized.best_value,
    )
    assert list(maximized.trials["value"]) == sorted(maximized.trials["value"], reverse=True)


def test_failures_are_recorded_and_avoided():
    def compute_loss_or_raise(config):
        if config["x"] > 0.6:
            raise ValueError("out of range")
        return (config["x"] - 0.3) ** 2

    trials = mltune.minimize(compute_loss_or_raise, {"x": {"uniform": [0, 1]}}, trials=25).trials
    assert 1 <= (trials["status"] == "failed").sum() <= 4
    assert trials["note"].iloc[-1] == "ValueError: out of range"
    with pytest.raises(mltune.MltuneError, match="ZeroDivisionError"):
        mltune.minimize(lambda config: 1 / 0, SPACE, trials=3)


@pytest.mark.parametrize("z", [3, 0, -0.99, -1.01, -8, -30])
def test_log_expected_improvement_matches_integration(z):
    integral = integrate.quad(lambda t: t * np.exp(z * t - t * t / 2), 0, 60, points=[1])[0]
    actual = compute_log_expected_improvement(np.array([0.0]), np.array([2.0]), 2.0 * z)[0]
    assert actual == pytest.approx(np.log(2 * integral) + stats.norm.logpdf(z))


def test_first_trial_is_the_default_config_of_the_model():
    model = {"type": "forest", "trees": 3, "column_share": {"uniform": [0.1, 1]}}
    trials = mltune.tune(
        prepare_spec(model=model, search={"strategy": "bayes", "trials": 2})
    ).trials
    assert trials.set_index("trial")["model.column_share"][1] == 0.35
