from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.core.exceptions import InputError
from tests.support import invoke, invoke_json
from tests.tabular.series.support import HORIZON, build_spec, generate_series

SEASON = 7


def train_forecaster(frame, forecast=None, out="run", **sections):
    return mltune.train(build_spec(forecast, **sections), frame, out, workers=1)


def pivot_target(frame, column="y"):
    return frame.pivot(index="date", columns="shop", values=column)


def compute_seasonal_errors(wide, start):
    """Returns the absolute errors of seasonal naive from row `start`, and each series' scale."""
    errors = wide.diff(SEASON).abs()
    return errors.iloc[start : start + HORIZON], errors.iloc[:start].mean()


def test_scores_match_pandas():
    frame = generate_series()
    run = train_forecaster(frame.sample(frac=1, random_state=0))
    wide = pivot_target(frame)
    windows = (compute_seasonal_errors(wide, start) for start in range(30, 55, HORIZON))
    validation = np.mean([(errors / scales).mean(axis=None) for errors, scales in windows])
    assert run.summary["validation"] == pytest.approx(validation)

    test = run.evaluate()
    errors, scales = compute_seasonal_errors(wide, 55)
    actual = wide.iloc[55:]
    totals = actual + wide.shift(SEASON).iloc[55:]
    assert test["value"] == pytest.approx((errors / scales).mean(axis=None))
    assert test["low"] < test["value"] < test["high"]
    assert test["metrics"]["mae"] == pytest.approx(errors.mean(axis=None))
    assert test["metrics"]["wape"] == pytest.approx(errors.sum(axis=None) / actual.sum(axis=None))
    assert test["metrics"]["smape"] == pytest.approx((2 * errors / totals).mean(axis=None))
    assert test["by_horizon"] == pytest.approx(list((errors / scales).mean(axis=1)))
    assert test["by_series"] == pytest.approx((errors / scales).mean().to_dict())
    last_value = ((actual - wide.iloc[54]).abs() / scales).mean(axis=None)
    assert test["forecasts"] == pytest.approx(
        {"last value": last_value, "last season": test["value"]}
    )


def test_forecast_follows_the_saved_or_a_newer_history():
    frame = generate_series(step_count=80)
    wide = pivot_target(frame)
    run = train_forecaster(frame[frame["date"] < wide.index[60]])

    def assert_forecast_starts(start, history=None):
        forecast = pivot_target(run.forecast(history=history), "prediction")
        assert list(forecast.index) == list(wide.index[start : start + HORIZON])
        np.testing.assert_allclose(forecast, wide.shift(SEASON).iloc[start : start + HORIZON])

    assert_forecast_starts(60)
    assert_forecast_starts(70, frame[frame["date"] < wide.index[70]])
    assert_forecast_starts(62, frame[frame["date"].isin(wide.index[60:62])])
    assert_forecast_starts(40, frame[frame["date"] < wide.index[40]])

    future = frame[frame["date"].isin(wide.index[60:65])].sample(frac=1, random_state=0)
    expected = frame.groupby("shop")["y"].shift(SEASON)[future.index]
    pd.testing.assert_series_equal(run.predict(future), expected, check_names=False)
    with pytest.raises(InputError, match="beyond the horizon of 5 steps after 2020-02-29"):
        run.predict(frame[frame["date"] == wide.index[65]])

    scores = mltune.evaluate(run, frame)
    windows = (compute_seasonal_errors(wide, start) for start in range(55, 80, HORIZON))
    expected_score = np.mean([(errors / scales).mean(axis=None) for errors, scales in windows])
    assert scores["test"]["value"] == pytest.approx(expected_score)


def test_irregular_series_get_finite_forecasts():
    frame = generate_series(6)
    step = frame.groupby("shop").cumcount()
    frame.loc[frame["shop"] == "shop 0", "y"] = 0.0
    frame.loc[frame["shop"] == "shop 1", "y"] *= -1
    frame.loc[(frame["shop"] == "shop 2") & (step % 3 == 0), "y"] = np.nan
    is_ended = (frame["shop"] == "shop 3") & (step > 20)
    is_short = (frame["shop"] == "shop 4") & (step < 57)
    models = [{"type": "ets"}, {"type": "lag_boosting", "trees": 5}, {"type": "linear"}]
    spec = build_spec(model={"choice": models}, search={"strategy": "grid"}, split={"folds": 2})
    run = mltune.tune(spec | {"final": "all"}, frame[~is_ended & ~is_short], "run", workers=1)
    assert np.isfinite(run.evaluate()["value"])
    future = pd.DataFrame({"shop": [*frame["shop"].unique(), "new"], "date": "2020-03-02"})
    forecast = run.forecast(future, interval=0.9)
    assert list(forecast["shop"]) == list(future["shop"])
    assert (forecast["low"] < forecast["prediction"]).all()
    assert (forecast["prediction"] < forecast["high"]).all()
    assert forecast["prediction"][1] < 0
    assert len(run.forecast()) == 6 * HORIZON


def test_intervals_of_random_walks_cover_and_widen():
    series_count = 300
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(series_count, 50)).cumsum(1) * rng.lognormal(size=(series_count, 1))
    frame = pd.DataFrame(
        {"id": np.repeat(range(series_count), 50), "step": np.tile(range(50), series_count)}
    ).assign(y=walks.ravel())
    run = train_forecaster(frame[frame["step"] < 41], {"horizon": 9}, split={"test": 0})
    forecast = run.forecast(interval=0.9).merge(frame)
    is_covered = forecast["y"].between(forecast["low"], forecast["high"])
    assert is_covered.groupby(forecast["step"]).mean().between(0.85, 0.95).all()
    widths = (forecast["high"] - forecast["low"]).groupby(forecast["step"]).mean()
    assert widths[49] / widths[41] == pytest.approx(3, rel=0.15)


def test_commands_with_a_known_column():
    frame = generate_series(step_count=125)
    is_future = frame.groupby("shop").cumcount() >= 120
    frame[~is_future].to_csv("sales.csv", index=False)
    frame.to_csv("all.csv", index=False)
    frame.loc[is_future, ["shop", "date", "promo"]].to_csv("future.csv", index=False)
    frame.loc[is_future, ["shop", "date"]].to_csv("incomplete.csv", index=False)
    settings = ["forecast.known=[promo]", "model={type: lag_boosting, trees: 40}", "split.folds=2"]
    overrides = [f"--set={setting}" for setting in settings]
    invoke("init", "sales.csv", "--target", "y", "--horizon", HORIZON, *overrides)
    invoke("train", "sales.yaml", "--out", "run", "--workers", 1)

    assert "future values of its known columns" in invoke("predict", "run", code=2).output
    assert "'promo'" in invoke("predict", "run", "incomplete.csv", code=2).output
    forecast = invoke("predict", "run", "future.csv").stdout
    invoke("export", "run", "-o", "model")
    assert invoke("predict", "model", "future.csv").stdout == forecast

    importance = invoke_json("explain", "run")["importance"]
    assert importance["promo"] > abs(importance["visits"])
    model = mltune.load("model")
    contributions = model.contributions("future.csv")[["base", "y (history)", "promo"]]
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict("future.csv"))

    test = invoke_json("evaluate", "run")["test"]
    assert test["value"] < test["forecasts"]["last season"]
    invoke("report", "run")
    assert "Largest: shop 2" in Path("run/report.html").read_text()
    invoke("export", "run", "-o", "refitted", "--all-rows")
    assert invoke_json("evaluate", "refitted", "--data", "all.csv")["rows"]["scored"] == 15
    summary = invoke_json("refit", "run", "--data", "all.csv", "--out", "new", "--workers", 1)
    assert summary["columns"]["visits"]["role"] == "past only"
    assert summary["rows"]["development"] == len(frame)
