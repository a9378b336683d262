"""No value from after a window's origin reaches its features or its forecasts."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from mltune.tabular.models import build_model, parse_model_options
from mltune.tabular.models.base import FitContext
from tests.tabular.series.support import HORIZON, generate_series, plan_forecast

FOLD_COUNT = 2
MODELS = [
    {"type": "naive"},
    {"type": "ets"},
    {"type": "theta"},
    {"type": "intermittent"},
    {"type": "lag_boosting", "trees": 5},
    {"type": "lag_boosting", "trees": 5, "strategy": "recursive"},
    {"type": "lag_mlp", "epochs": 1, "width": 8},
]


def compute_window_arrays(frame, origin_kind, fold_index):
    forecast = {"known": ["promo"], "series": ["shop"], "origin": origin_kind}
    plan = plan_forecast(frame, forecast, split={"folds": FOLD_COUNT})
    fold = plan.dataset.get_fold(fold_index)
    features = fold.validation.features
    panel = features.panel
    arrays = [features.get_numeric(), features.get_codes(), fold.validation.weights]
    arrays += [fold.train.target, fold.train.weights]
    arrays += [panel.target, panel.known.values, panel.past.values, panel.static.values]
    for config in MODELS:
        model = build_model(parse_model_options({"model": config}), plan.dataset.task, seed=0)
        model.advance(FitContext(fold, plan.scorer), budget=1)
        arrays.append(model.predict(features))
    return arrays


@settings(max_examples=4)
@given(
    seed=st.integers(0, 1000),
    fold_index=st.integers(0, FOLD_COUNT - 1),
    origin_kind=st.sampled_from(["common", "series"]),
)
def test_values_after_the_origin_change_nothing(seed, fold_index, origin_kind):
    rng = np.random.default_rng(seed)
    frame = generate_series(4, seed=seed)
    frame["weather"] = rng.choice(["rain", "sun"], len(frame))
    frame = frame[rng.random(len(frame)) > 0.1]
    ends = frame.groupby("shop")["date"].transform("max")
    if origin_kind == "common":
        ends = ends.max()
    is_later = frame["date"] > ends - pd.Timedelta(days=HORIZON * (1 + FOLD_COUNT - fold_index))
    changed = frame.copy()
    changed.loc[is_later, ["y", "visits"]] = rng.normal(0, 1000, (is_later.sum(), 2))
    changed.loc[is_later, "weather"] = rng.choice(["rain", "sun"], is_later.sum())

    expected = compute_window_arrays(frame, origin_kind, fold_index)
    actual = compute_window_arrays(changed, origin_kind, fold_index)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)
