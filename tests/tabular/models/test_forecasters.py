"""The forecasting families and their features, on panels that are built directly."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mltune.core.task import Task
from mltune.storage.packing import pack, unpack
from mltune.tabular.metrics import Scorer
from mltune.tabular.models import MODELS, parse_model_options
from mltune.tabular.models.base import FitContext
from mltune.tabular.models.forecast_lag_model import sample_cells
from mltune.tabular.models.panel_model import ForecasterOptions
from mltune.tabular.models.series_smoothing import (
    Smoothing,
    States,
    forecast_ets,
    forecast_theta,
    forecast_tsb,
    run_smoothing,
)
from mltune.tabular.series.baselines import forecast_seasonal_naive
from mltune.tabular.series.frequency import DAY, Frequency
from mltune.tabular.series.panel import Covariates, Panel
from mltune.tabular.transformers.lag_features import LagFeatures
from mltune.tabular.transformers.lag_history import RollingMeans, TargetHistory

REGRESSION = Task("regression")
HORIZON = 9
LENGTH = 90
SERIES_COUNT = 8
WEEKLY_PROFILE = np.array([0, 1, 3, 2, 6, 9, -5.0])
QUARTERLY_TEXT = "30 21 29 31 40 24 34 37 43 29 38 40 49 31 42 45 52 36 45 50 58 38 50 53"
QUARTERLY = np.array([QUARTERLY_TEXT.split()], float)
BOOSTING = {"type": "lag_boosting", "trees": 40, "learning_rate": 0.2, "rows": 2000}
MLP = {"type": "lag_mlp", "width": 32, "rows": 2000, "epochs": 15}
LAG_MODELS = [
    BOOSTING,
    BOOSTING | {"strategy": "recursive", "scaling": "level", "static": True},
    MLP | {"static": True},
    MLP | {"strategy": "recursive"},
]
SEASONAL_MODELS = [{"type": "ets"}, {"type": "ets", "transform": "log"}, {"type": "theta"}]
ALL_MODELS = [*LAG_MODELS, *SEASONAL_MODELS, {"type": "naive"}, {"type": "intermittent"}]


def format_model_id(model):
    return "-".join(str(model[key]) for key in ("type", "strategy", "transform") if key in model)


def generate_panel(promotion_effect=0.0):
    """Returns weekly series whose magnitudes span 1 to 10,000, and their next values."""
    rng = np.random.default_rng(0)
    shape = (SERIES_COUNT, LENGTH + HORIZON)
    promotions = rng.random(shape) < 0.3
    profile = WEEKLY_PROFILE[np.arange(shape[1]) % 7]
    values = 30 + profile + promotion_effect * promotions + rng.normal(0, 0.5, shape)
    values *= np.geomspace(1, 1e4, SERIES_COUNT)[:, None]
    panel = Panel(
        frequency=Frequency("second", DAY),
        horizon=HORIZON,
        origins=np.full(SERIES_COUNT, 18_000),
        target=values[:, :LENGTH],
        known=Covariates(("promotion",), (0,), promotions[None].astype(np.float32)),
        past=Covariates(("visits",), (0,), rng.random((1, SERIES_COUNT, LENGTH), np.float32)),
        static=Covariates(("id",), (SERIES_COUNT,), np.arange(SERIES_COUNT, dtype="f")[None]),
    )
    return panel, values[:, LENGTH:]


def fit_forecaster(model, panel, metric="mase"):
    forecaster = parse_model_options({"model": model}).build(REGRESSION, 0)
    forecaster.fit(panel, FitContext(None, Scorer(metric, REGRESSION)), 1)
    return forecaster


def compute_mase(panel, y_true, y_pred):
    return np.mean(np.abs(y_true - y_pred) / panel.scales[:, None])


def test_every_forecasting_family_is_tested():
    families = {name for name, options in MODELS.items() if issubclass(options, ForecasterOptions)}
    assert {model["type"] for model in ALL_MODELS} == families


def test_rolling_means_match_pandas():
    values = np.random.default_rng(0).normal(size=(3, 40))
    values[values > 0.3] = np.nan
    expected = pd.DataFrame(values.T).rolling(4, min_periods=1).mean().to_numpy().T
    actual = RollingMeans(values).compute(np.arange(3)[:, None], np.arange(40), 4)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_appended_history_equals_observed_history():
    values = np.random.default_rng(0).poisson(1, (3, 20)).astype(float)
    values[1, 12:15] = np.nan
    observed = TargetHistory(values, 0, 4)
    appended = TargetHistory(values[:, :15], 5, 4)
    for index in range(15, 20):
        appended.set_column(index, values[:, index])
    arguments = (np.arange(3)[:, None], np.arange(20), 6)
    for name in ("levels", "magnitudes", "changes", "seasonal_changes", "zeros"):
        expected = getattr(observed, name).compute(*arguments)
        np.testing.assert_allclose(getattr(appended, name).compute(*arguments), expected)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, LENGTH - HORIZON - 1), st.sampled_from(LAG_MODELS), st.integers(0, 99))
def test_training_rows_ignore_values_after_their_origin(origin, model, seed):
    rng = np.random.default_rng(seed)
    panel, _ = generate_panel()
    panel.target[rng.random(panel.target.shape) < 0.2] = np.nan
    target = panel.target.copy()
    target[:, origin + 1 :] = rng.choice([np.nan, -7, 0, 1e6], target[:, origin + 1 :].shape)
    past_values = panel.past.values.copy()
    past_values[:, :, origin + 1 :] = 99
    changed_panel = replace(panel, target=target, past=replace(panel.past, values=past_values))
    lag_settings = parse_model_options({"model": model}).build_settings(panel)
    series, offsets = np.indices((SERIES_COUNT, HORIZON)).reshape(2, -1)

    def build_matrix(source):
        features = LagFeatures(source, lag_settings)
        cells = features.locate_cells(series, np.full(len(series), origin), origin + 1 + offsets)
        rows = features.build_rows(cells)
        return np.vstack([rows.features.numeric, rows.features.codes, rows.centres, rows.scales])

    np.testing.assert_array_equal(build_matrix(changed_panel), build_matrix(panel))


@pytest.mark.parametrize("max_rows", [500, 100_000])
def test_sampled_cells_are_distinct_and_capped(max_rows):
    panel, _ = generate_panel()
    features = LagFeatures(panel, parse_model_options({"model": MLP}).build_settings(panel))
    cells = sample_cells(features, max_rows, 0, np.random.default_rng(0))
    available_rows = SERIES_COUNT * sum(LENGTH - lead for lead in range(1, HORIZON + 1))
    assert len(set(zip(*cells, strict=True))) == len(cells.times)
    assert len(cells.times) == pytest.approx(min(max_rows, available_rows), rel=0.15)
    assert set(cells.times - cells.origins) == set(range(1, HORIZON + 1))


@pytest.mark.parametrize("model", LAG_MODELS, ids=format_model_id)
def test_lag_models_learn_a_known_column(model):
    panel, y_true = generate_panel(promotion_effect=10)
    naive_error = compute_mase(panel, y_true, forecast_seasonal_naive(panel, 7))
    error = compute_mase(panel, y_true, fit_forecaster(model, panel).forecast(panel))
    assert error < 0.4 * naive_error


@pytest.mark.parametrize("model", SEASONAL_MODELS, ids=format_model_id)
def test_local_models_keep_the_phase_of_an_ended_series(model):
    panel, y_true = generate_panel()
    panel.target[::2, -10:] = np.nan
    panel.target[1::2, 40:45] = np.nan
    assert compute_mase(panel, y_true, fit_forecaster(model, panel).forecast(panel)) < 0.9


@pytest.mark.parametrize("model", ALL_MODELS, ids=format_model_id)
def test_saved_model_forecasts_irregular_series(model):
    panel, _ = generate_panel()
    panel.target[0] = np.nan  # new
    panel.target[1, :-1] = np.nan  # one value
    panel.target[2, 30:] = np.nan  # ended
    panel.target[3] = 0
    panel.target[4] *= -1
    panel.target[5, ::3] = np.nan
    forecaster = fit_forecaster(model, panel)
    forecasts = forecaster.forecast(panel)
    assert np.isfinite(forecasts).all()
    for index in (1, 2, 4, 5):
        ratios = forecasts[index] / np.nanmean(panel.target[index])
        assert np.abs(ratios - 1).max() < 0.5, index
    np.testing.assert_array_equal(forecasts[3], 0)
    state = unpack(pack(forecaster.to_state(resumable=False)))
    restored = parse_model_options({"model": model}).build(REGRESSION, 0, state)
    np.testing.assert_array_equal(restored.forecast(panel), forecasts)


@pytest.mark.parametrize("length", [1, 2, 5])
@pytest.mark.parametrize("model", ALL_MODELS, ids=format_model_id)
def test_short_history_gives_forecasts_of_its_magnitude(model, length):
    panel, _ = generate_panel()
    short_panel = replace(
        panel,
        target=panel.target[:, -length:],
        known=replace(panel.known, values=panel.known.values[:, :, -length - HORIZON :]),
        past=replace(panel.past, values=panel.past.values[:, :, -length:]),
    )
    for training_panel in (panel, short_panel) if length == 5 else (short_panel,):
        forecasts = fit_forecaster(model, training_panel).forecast(short_panel)
        assert np.abs(forecasts / short_panel.target[:, -1:] - 1).max() < 1


def test_models_that_share_a_panel_do_not_affect_each_other():
    panel, _ = generate_panel()
    forecasters = [fit_forecaster(model, panel) for model in LAG_MODELS]
    shared_forecasts = [forecaster.forecast(panel) for forecaster in forecasters]
    for model, forecasts in zip(LAG_MODELS, shared_forecasts, strict=True):
        expected = fit_forecaster(model, replace(panel)).forecast(replace(panel))
        np.testing.assert_array_equal(forecasts, expected)


def test_naive_matches_the_baseline():
    panel, _ = generate_panel()
    panel.target[np.random.default_rng(0).random(panel.target.shape) < 0.3] = np.nan
    forecasts = fit_forecaster({"type": "naive"}, panel).forecast(panel)
    np.testing.assert_array_equal(forecasts, forecast_seasonal_naive(panel, 7))


def test_smoothing_matches_statsmodels():
    """The reference is `ETSModel.smooth` of statsmodels 0.15, with known initial states."""
    parameters = Smoothing(*np.array([[0.3], [0.05], [0.2], [0.9]]))
    initial = States(np.array(27.0), np.array(1.0), np.array([6, -7, 0, 1.0])[:, None, None])
    states, squared_errors = run_smoothing(QUARTERLY, parameters, initial)
    assert squared_errors.item() == pytest.approx(124.40119745077297)
    assert (states.level + 0.9 * states.trend + states.seasonal[0]).item() == pytest.approx(
        58.37492
    )


def test_ets_is_close_to_statsmodels():
    """The reference is the maximum-likelihood ETS(A, Ad, A) of statsmodels 0.15."""
    expected = [60.191, 42.233, 52.753, 55.985, 63.261, 45.233]
    np.testing.assert_allclose(forecast_ets(QUARTERLY, 6, 4, True)[0], expected, rtol=0.04)


def test_theta_matches_the_mean_of_two_theta_lines():
    """The original definition (Assimakopoulos and Nikolopoulos 2000), on a smooth series."""
    times = np.arange(40)
    values = 50 + 0.8 * times + 9 * np.sin(times / 5)
    line = np.polynomial.Polynomial.fit(times, values, 1)
    # The series is smooth, so the best smoothing of the doubled residuals is their last value.
    expected = (line(np.arange(40, 46)) + 2 * values[-1] - line(39)) / 2
    np.testing.assert_allclose(forecast_theta(values[None], 6, 1)[0], expected)


def test_tsb_matches_statsforecast():
    """The reference is `TSB(0.2, 0.2)` of statsforecast 2.0."""
    values = np.array([[0, 3, 0, 0, 1, 0, 0, 0, 4, 2, 0, 0, 5, 0.0]])
    assert forecast_tsb(values, 1, 0.2, is_median=False).item() == pytest.approx(1.10093101)
    assert forecast_tsb(values, 1, 0.2, is_median=True).item() == 0
