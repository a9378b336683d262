"""A forecast's score by step of the horizon and by series."""

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer
from mltune.tabular.series.backtest import Backtest

MAX_LISTED_SERIES = 1_000


def score_groups(scorer: Scorer, rows: ScoringRows, y_pred: Array, groups: Array) -> pd.Series:
    """Returns the score of each distinct value of `groups`, in their sorted order."""
    y_true = np.asarray(rows.y_true)
    scores = {}
    for group, indices in pd.Series(groups).groupby(groups).indices.items():
        weights = None if rows.weights is None else rows.weights[indices]
        scores[group] = scorer.score(y_true[indices], y_pred[indices], weights)
    return pd.Series(scores, dtype=float)


def score_by_horizon(
    scorer: Scorer, rows: ScoringRows, y_pred: Array, backtest: Backtest
) -> list[float | None]:
    """Returns a score for each step from 1 to the horizon; NaN for a step with no row."""
    horizon = backtest.windows[0].features.panel.horizon
    scores = score_groups(scorer, rows, y_pred, backtest.leads)
    return list(scores.reindex(range(1, horizon + 1)))


def rank_series(scorer: Scorer, rows: ScoringRows, y_pred: Array, backtest: Backtest) -> pd.Series:
    """Returns scores by series index, worst first."""
    scores = score_groups(scorer, rows, y_pred, backtest.series_indices)
    return scores.sort_values(ascending=scorer.metric.sign < 0, kind="stable")


def score_by_series(
    scorer: Scorer, rows: ScoringRows, y_pred: Array, backtest: Backtest
) -> dict[str, float | None]:
    """Returns scores by series name, worst first, for at most `MAX_LISTED_SERIES`."""
    scores = rank_series(scorer, rows, y_pred, backtest).iloc[:MAX_LISTED_SERIES]
    names = [backtest.series_names[index] for index in scores.index]
    return dict(zip(names, scores, strict=True))
