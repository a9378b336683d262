import numpy as np
import pandas as pd

from tests.support import prepare_plan

HORIZON = 5


def generate_series(series_count=3, step_count=60, frequency="D", seed=0):
    """`promo` is known, `region` is static, and `visits` is past-only."""
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2020-01-01", periods=step_count, freq=frequency)
    frame = pd.MultiIndex.from_product(
        [[f"shop {index}" for index in range(series_count)], dates], names=["shop", "date"]
    ).to_frame(index=False)
    sizes = np.repeat(np.arange(1, series_count + 1), step_count)
    promo = rng.integers(2, size=len(frame))
    season = np.tile(np.arange(step_count) % 7, series_count)
    y = sizes * (10 + season + 3 * promo + rng.normal(size=len(frame)))
    return frame.assign(region=sizes % 2, promo=promo, visits=2 * y + rng.random(len(y)), y=y)


def build_spec(forecast=None, **sections):
    forecast = {"horizon": HORIZON} | (forecast or {})
    return {"data": {"target": "y"}, "forecast": forecast, "model": "naive"} | sections


def plan_forecast(frame, forecast=None, **sections):
    return prepare_plan(build_spec(forecast, **sections), "train", frame)
