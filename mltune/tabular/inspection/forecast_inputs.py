"""What a forecast uses: permutation importance, and each input's part in each forecast."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.inspection.reason_codes import rank_contributions
from mltune.tabular.metrics import Scorer
from mltune.tabular.pipeline.forecast import ForecastRequest, build_forecast_table
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import prepend_columns
from mltune.tabular.series.history import History
from mltune.tabular.series.layout import SeriesLayout, decode_column
from mltune.tabular.series.windows import SeriesWindows

# Every permutation repeats the forecast of every sampled series.
MAX_PERMUTED_SERIES = 200
MAX_PERMUTED_COLUMNS = 40


def format_history_name(layout: SeriesLayout) -> str:
    return f"{layout.target.name} (history)"


def compute_forecast_importance(
    model: FinalModel, series: SeriesWindows, scorer: Scorer
) -> tuple[dict[str, float], int]:
    """Returns the importance by input in descending order, and the number of scored rows.

    `model` is that of the last validation window, on which the inputs are permuted.
    """
    origins = series.fold_origins[-1]
    history = series.history
    is_past = history.steps <= origins[history.series]
    candidates = np.intersect1d(history.series[is_past], history.series[~is_past])
    rng = np.random.default_rng(0)
    sample = np.sort(rng.permutation(candidates)[:MAX_PERMUTED_SERIES])
    history = history.select_series(sample)
    origins = origins[sample]
    leads = history.steps - origins[history.series]
    rows = np.flatnonzero((leads > 0) & (leads <= history.layout.horizon))
    weights = None
    if scorer.name == "mase":
        weights = 1 / history.build_panel(origins).scales[history.series[rows]]

    def compute_cost(inputs: History) -> float:
        y_pred = model.predict(inputs.build_features(model.schema, rows, origins))
        return float(scorer.compute_cost(history.target[rows], y_pred, weights))

    baseline_cost = compute_cost(history)
    layout = history.layout
    importance = {
        format_history_name(layout): compute_cost(_permute_target(history, leads <= 0, rng))
    }
    for attribute, features in (
        ("known", layout.known),
        ("past", layout.past),
        ("static", layout.static),
        ("key_codes", layout.keys),
    ):
        for position, feature in enumerate(features[:MAX_PERMUTED_COLUMNS]):
            values = getattr(history, attribute).copy()
            values[position] = rng.permutation(values[position])
            importance[feature.name] = compute_cost(replace(history, **{attribute: values}))
    changes = {
        name: float(np.nan_to_num(cost - baseline_cost)) for name, cost in importance.items()
    }
    return dict(sorted(changes.items(), key=lambda item: -item[1])), len(rows)


def _permute_target(history: History, is_past: Array, rng: np.random.Generator) -> History:
    """Shuffles the past values within each series, which keeps its mean and loses their order."""
    rows = np.flatnonzero(is_past)
    series = history.series[rows]
    target = history.target.copy()
    shuffled_rows = rows[np.lexsort((rng.random(len(rows)), series))]
    target[rows[np.argsort(series, kind="stable")]] = history.target[shuffled_rows]
    return replace(history, target=target)


def compute_forecast_contributions(model: FinalModel, request: ForecastRequest) -> pd.DataFrame:
    """Returns `base`, the history's contribution and each known column's; they sum to the forecast.

    `base` is the series' mean. The history takes it to the forecast with every known column at the
    series' median. The columns are then restored in both orders, whose mean is the Shapley value
    if interactions are at most pairwise.
    """
    history = request.history
    layout = history.layout
    rows = request.rows
    panel = request.features.panel
    series = request.features.series_indices
    past_known = pd.DataFrame(history.known[:, : rows[0]].T).groupby(history.series[: rows[0]])
    medians = past_known.quantile(0.5, interpolation="lower").reindex(series).to_numpy().T

    def predict_restored(positions: list[int]) -> Array:
        known = history.known.copy()
        known[:, rows] = medians
        known[positions] = history.known[positions]
        inputs = replace(history, known=known)
        return model.predict(inputs.build_features(model.schema, rows, panel.origins))

    positions = list(range(len(layout.known)))
    typical = predict_restored([])
    values = np.zeros((len(positions), len(rows)))
    for order in (positions, positions[::-1]):
        steps = [predict_restored(order[:count]) for count in range(1, len(order) + 1)]
        values[order] += np.diff([typical, *steps], axis=0) / 2
    means = pd.DataFrame(panel.target.T).mean().to_numpy()[series]
    base = np.where(np.isfinite(means), means, typical)
    names = [feature.name for feature in layout.known]
    headers = [f"{name} (column)" if name == "base" else name for name in names]
    leading_columns = {"base": base, format_history_name(layout): typical - base}
    return pd.DataFrame(leading_columns | dict(zip(headers, values, strict=True)))


def explain_forecast_rows(
    model: FinalModel, request: ForecastRequest, top: int | None
) -> pd.DataFrame:
    """Returns each row's labels and contributions; with `top`, its forecast and reason codes."""
    contributions = compute_forecast_contributions(model, request)
    if top is None:
        return prepend_columns(request.labels, contributions)
    history = request.history
    cells = pd.DataFrame({format_history_name(history.layout): [None] * len(request.rows)})
    for feature, values in zip(history.layout.known, history.known[:, request.rows], strict=True):
        column = decode_column(feature, values)
        texts = np.array([*column.levels, None], object)
        cells[feature.name] = texts[column.values] if feature.rule.kind == "text" else values
    reasons = rank_contributions(contributions, np.array(cells.columns, object), cells, top)
    return pd.concat([build_forecast_table(model, request, None), reasons], axis=1)
