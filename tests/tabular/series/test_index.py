import numpy as np
import pandas as pd
import pytest

from mltune.core.exceptions import InputError
from mltune.tabular.series.frequency_inference import resolve_frequency
from tests.support import prepare_plan
from tests.tabular.series.support import build_spec, generate_series, plan_forecast


@pytest.mark.parametrize(
    ("alias", "name", "season"),
    [
        ("15min", "15min", 96),
        ("h", "hourly", 24),
        ("D", "daily", 7),
        ("B", "business_daily", 5),
        ("W-FRI", "weekly", 52),
        ("4W", "4w", 13),
        ("MS", "monthly", 12),
        ("ME", "monthly", 12),
        ("QE", "quarterly", 4),
        ("QS-FEB", "quarterly", 4),
        ("6MS", "6mo", 2),
        ("YE", "yearly", 1),
    ],
)
def test_frequency_continues_times_as_pandas_does(alias, name, season):
    dates = pd.date_range("1962-03-01", periods=60, freq=alias, unit="s")
    times = dates.to_numpy().astype(float)
    observed = np.delete(times[:40], [3, 4, 20])
    for stated_name in (None, name):
        frequency = resolve_frequency(stated_name, observed, np.zeros(len(observed), int), True)
        assert (frequency.name, frequency.main_season) == (name, season)
        steps = frequency.to_steps(times[:1]) + np.arange(len(times))
        np.testing.assert_array_equal(frequency.to_times(steps), times)
        np.testing.assert_array_equal(frequency.to_steps(times), steps)


def test_infers_keys_time_and_roles():
    frame = generate_series(6)
    frame["item"] = frame["shop"].str[-1].astype(int) // 2
    frame["shop"] = frame["region"].map({0: "east", 1: "west"})
    plan = plan_forecast(frame.drop(columns="region").assign(size=frame["item"] * 1.5 // 2))
    assert plan.spec.forecast.to_dict() == {
        "horizon": 5,
        "time": "date",
        "series": ["shop", "item"],
        "known": [],
        "frequency": "daily",
        "origin": "common",
    }
    roles = {name: column.role for name, column in plan.dataset.summary.columns.items()}
    assert (roles["size"], roles["promo"], roles["visits"]) == ("static", "past only", "past only")
    assert {feature.name for feature in plan.dataset.schema.features} == {
        "date",
        "shop",
        "item",
        "size",
    }


def test_series_that_end_at_different_times_have_separate_origins():
    frame = generate_series(5)
    frame["date"] += pd.to_timedelta(np.repeat(np.arange(5) * 20, 60), "D")
    plan = plan_forecast(frame)
    assert plan.spec.forecast.origin == "series"
    assert sorted(plan.manifest.test_indices) == list(frame.groupby("shop").tail(5).index)
    common = plan_forecast(frame, {"origin": "common"})
    assert sorted(common.manifest.test_indices) == list(frame.index[-5:])


@pytest.mark.parametrize(("names", "day_offset"), [(["1", "1a", "2"], 0), (["a", "b", "c"], 100)])
def test_infers_a_key_of_mixed_codes_or_with_no_shared_time(names, day_offset):
    frame = generate_series()[["date", "y"]].assign(shop=np.repeat(names, 60))
    frame["date"] += pd.to_timedelta(np.repeat(np.arange(3) * day_offset, 60), "D")
    assert plan_forecast(frame).history.list_series_names() == names


@pytest.mark.parametrize("series_count", [1, 3])
def test_duplicate_timestamps_are_an_error(series_count):
    frame = generate_series(series_count)
    duplicate = frame.iloc[[7]].assign(y=0.5, promo=1 - frame["promo"][7])
    with pytest.raises(InputError, match=r"duplicate timestamps in 1 row.*both at 2020-01-08"):
        plan_forecast(pd.concat([frame, duplicate], ignore_index=True))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (build_spec({"known": ["promos"]}), "no column 'promos'"),
        (build_spec({"known": ["y"]}), "is the target"),
        (build_spec({"horizon": 30}), "longest series spans 60 steps"),
        (build_spec({"frequency": "fortnightly"}), "an interval such as"),
        (build_spec({"frequency": "business_daily"}), "not a business day"),
        (build_spec(split={"test": 0.3}), "its last horizon"),
        (build_spec(split={"group": "shop"}), "rolling windows"),
        ({"data": {"target": "y"}, "metric": "mase"}, "scores a forecast"),
        ({"data": {"target": "y"}, "model": "ets", "split": {"time": "date"}}, "--horizon"),
    ],
)
def test_invalid_spec_is_explained(spec, message):
    with pytest.raises(InputError, match=message):
        prepare_plan(spec, "train", generate_series())
