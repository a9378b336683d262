"""The test score of a separate file: rejected files, intervals, baselines and residuals."""

import numpy as np
import pytest

import mltune
from tests.peers import FEATURES, make_survey
from tests.support import invoke, prepare_spec


def train_linear(test, frame=None, output_directory="run", l2=0.01, split=(), **sections):
    test.to_csv("test.csv", index=False)
    spec = prepare_spec(
        make_survey(121) if frame is None else frame,
        data={"features": FEATURES},
        split={"test": "test.csv", "validation": 0.25, **dict(split)},
        model={"type": "linear", "l2": l2},
        **sections,
    )
    return mltune.train(spec, out=output_directory)


def make_independent_table(row_count, seed):
    return make_survey(row_count, seed=seed)[[*FEATURES, "y"]]


def test_a_test_file_must_begin_after_the_last_training_timestamp():
    test = make_survey(40, seed=1).assign(step=range(120, 160))
    run = train_linear(test, split={"time": "step"})
    with pytest.raises(mltune.InputError, match="1 test row no later than"):
        run.evaluate()
    test[1:].to_csv("test.csv", index=False)
    result = run.evaluate()
    assert (result["rows"], result["look"]) == (39, 1)


def test_autocorrelated_errors_widen_the_interval_of_a_time_split():
    rng = np.random.default_rng(0)
    autocorrelated = np.repeat([1, 4, 1, 4, 4, 1], 100) + rng.uniform(0, 0.1, 600)
    test = make_survey(600, seed=1).assign(step=range(200, 800))

    def compute_margin(errors, output_directory):
        run = train_linear(
            test, output_directory=output_directory, split={"time": "step"}, metric="mae"
        )
        test.assign(y=run.predict(test) + errors).to_csv("test.csv", index=False)
        result = run.evaluate(reuse_test=True)
        assert result["value"] == pytest.approx(autocorrelated.mean())
        return result["value"] - result["low"]

    assert compute_margin(autocorrelated, "autocorrelated") > 3 * compute_margin(
        rng.permutation(autocorrelated), "scattered"
    )


@pytest.mark.parametrize(
    ("metric", "constant", "power"), [("mse", np.mean, 2), ("mae", np.median, 1)]
)
def test_the_baseline_is_the_best_constant_for_the_training_rows(metric, constant, power):
    frame = make_independent_table(121, 0)
    test = make_independent_table(50, 1)
    frame["y"] = np.exp(frame["y"] / 2) - 1
    result = train_linear(test, frame, metric=metric).evaluate()
    expected = np.mean(np.abs(test["y"] - constant(frame["y"])) ** power)
    assert result["baseline"] == pytest.approx(expected)


def test_residuals_are_actual_minus_predicted():
    test = make_independent_table(50, 1)
    test["y"] += 3
    run = train_linear(test, make_independent_table(121, 0))
    residuals = run.evaluate()["residuals"]
    expected = test["y"] - run.predict(test)
    for name in ("min", "median", "mean", "max"):
        assert residuals[name] == pytest.approx(expected.agg(name))


def test_evaluate_gates_on_the_test_score_and_not_the_validation_score():
    test = make_independent_table(50, 1)
    test["y"] += 3
    assert train_linear(test, make_independent_table(121, 0)).summary["best"]["validation"] < 2
    invoke("evaluate", "run", "--require", "rmse<2", code=4)
    invoke("evaluate", "run", "--require", "rmse<4")


def test_the_same_config_trained_on_other_rows_is_another_model():
    test = make_independent_table(50, 1)
    train_linear(test, make_independent_table(121, 2), "first").evaluate()
    with pytest.raises(mltune.TestRowsUsed):
        train_linear(test, make_independent_table(121, 3), "second").evaluate()


def test_every_further_model_is_counted_as_another_evaluation():
    frame = make_independent_table(121, 0)
    test = make_independent_table(50, 1)
    runs = [train_linear(test, frame, f"run-{l2}", l2) for l2 in (1, 2, 3)]
    assert [run.evaluate(reuse_test=True)["look"] for run in runs] == [1, 2, 3]
