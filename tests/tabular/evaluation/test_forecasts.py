"""Naive forecasts for each series of a panel, and the search for its key columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

import mltune
from tests.support import invoke, prepare_spec

CUTOFF = "2024-03-11"


def make_panel(**level_counts):
    """One row for each day and combination of keys, with a weekly season and noise features."""
    rng = np.random.default_rng(0)
    levels = {name: range(count) for name, count in level_counts.items()}
    levels["day"] = pd.date_range("2024-01-01", periods=84)
    frame = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    series = np.arange(len(frame)) // 84
    scales = rng.uniform(10, 1000, series.max() + 1)[series]
    frame["y"] = (
        scales * (1 + frame["day"].dt.day_of_week / 7) + rng.normal(size=len(frame))
    ).round(2)
    for count in (2, 7, 30, 200):
        frame[f"noise_{count}"] = rng.integers(count, size=len(frame))
    return frame


def train_by_time(frame, **data):
    split = {"time": "day", "test": {"from": CUTOFF}, "validation": 0.2}
    spec = prepare_spec(frame, model="linear", metric="mae", split=split, data=data)
    return mltune.train(spec, out="run")


@pytest.mark.parametrize(
    ("level_counts", "dropped"),
    [({"k": 12}, []), ({"k": 5, "j": 4}, ["k"]), ({"k": 3, "j": 2, "i": 4}, ["j"])],
)
def test_forecasts_match_pandas_for_each_series(level_counts, dropped):
    frame = make_panel(**level_counts).assign(k=lambda frame: "s" + frame["k"].astype(str))
    keys = list(level_counts)
    run = train_by_time(frame.sample(frac=1, random_state=0), drop=dropped)
    assert sorted(run.summary["best"]["series"]) == sorted(keys)
    is_test = frame["day"] >= CUTOFF
    history = frame.assign(y=frame["y"].mask(is_test), weekday=frame["day"].dt.day_of_week)
    expected = {
        name: mean_absolute_error(frame["y"][is_test], history.groupby(by)["y"].ffill()[is_test])
        for name, by in (("last value", keys), ("last season", [*keys, "weekday"]))
    }
    assert run.evaluate()["forecasts"] == pytest.approx(expected)
    assert run.summary["best"]["forecasts"]["last season"] < 2
    assert "of each" in " ".join(invoke("evaluate", "run").stdout.split())


def test_key_is_found_with_gaps_and_unseen_series_use_the_pooled_forecast():
    frame = make_panel(k=20).sample(frac=0.4, random_state=0).sort_values("day")
    frame = frame[(frame["k"] > 0) | (frame["day"] >= CUTOFF)]
    run = train_by_time(frame)
    assert run.summary["best"]["series"] == ["k"]
    train = frame[frame["day"] < CUTOFF]
    test = frame[frame["day"] >= CUTOFF]
    pooled = train.groupby("day")["y"].mean().iloc[-1]
    y_pred = test["k"].map(train.groupby("k")["y"].last()).fillna(pooled)
    expected = mean_absolute_error(test["y"], y_pred)
    assert run.evaluate()["forecasts"]["last value"] == pytest.approx(expected)


def test_key_is_found_when_series_share_no_timestamps():
    frame = make_panel(k=10)
    frame["day"] += pd.to_timedelta(np.random.default_rng(1).permutation(len(frame)), "s")
    assert train_by_time(frame).summary["best"]["series"] == ["k"]


def test_independent_rows_with_repeated_dates_have_no_key():
    frame = make_panel(k=12).drop(columns="k")
    frame["leak"] = frame["y"] // 100
    assert "series" not in train_by_time(frame, drop=["leak"]).summary["best"]


def test_forecasts_are_omitted_if_the_test_file_lacks_a_dropped_key():
    frame = make_panel(k=12)
    is_test = frame["day"] >= CUTOFF
    frame[is_test].drop(columns="k").to_csv("test.csv", index=False)
    split = {"time": "day", "test": "test.csv", "validation": 0.2}
    run = mltune.train(
        prepare_spec(frame[~is_test], model="linear", split=split, data={"drop": ["k"]})
    )
    assert run.summary["best"]["series"] == ["k"]
    assert not run.evaluate().get("forecasts")
