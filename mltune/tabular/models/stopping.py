"""Cross-fitted early stopping: no row is scored at a stopping point that it helped select.

The validation rows are divided into PART_COUNT parts, and PART_COUNT + 1 stopping rules observe one
training run. Rule k uses every part except k, and supplies only part k's predictions. The last rule
uses all rows: it ends training and selects the saved model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mltune.core.types import Array
from mltune.tabular.models.base import PART_COUNT, FitContext

RULES = np.arange(PART_COUNT + 1)


@dataclass
class EarlyStopping:
    patience: int  # 0 never stops, and keeps the latest model
    probabilities: bool
    curve: list[list[float]] = field(default_factory=list)  # budget, loss, validation score
    best_costs: Array = field(default_factory=lambda: np.full(len(RULES), np.inf))
    best_at: Array = field(default_factory=lambda: np.zeros(len(RULES), int))
    snapshots: dict[str, Array] = field(default_factory=dict)  # predictions at each `best_at`

    @property
    def stopped(self) -> Array:
        since_best = (self.curve[-1][0] if self.curve else 0) - self.best_at
        return since_best >= (self.patience or np.inf)

    def observe(self, context: FitContext, budget: int, loss: float, y_pred: Array | None) -> Array:
        """Records the validation predictions at a budget. Returns whether each rule improved."""
        validation = context.fold.validation
        score = np.nan
        costs = np.full(len(RULES), np.nan)
        if validation is not None and validation.target is not None and y_pred is not None:
            scorer = context.scorer
            criterion = context.scorer.get_smooth_scorer(self.probabilities)
            if self.patience:
                visible_rows = context.validation_parts != RULES[:, None]
                weights = visible_rows * (1.0 if validation.weights is None else validation.weights)
                costs = criterion.compute_cost(validation.target, y_pred, weights)
                score = scorer.metric.sign * costs[-1]
            if not self.patience or criterion != scorer:
                score = scorer.score(validation.target, y_pred, validation.weights)
            self.snapshots[str(budget)] = y_pred
        # Without a score, the latest budget is the best. A stopped rule never restarts, because
        # whether training continues also depends on the part that the rule excludes.
        improved = ((costs < self.best_costs) | np.isnan(costs)) & ~self.stopped
        self.curve.append([budget, loss, float(score)])
        self.best_at = np.where(improved, budget, self.best_at)
        self.best_costs = np.where(improved, np.fmin(costs, self.best_costs), self.best_costs)
        self.snapshots = {
            key: snapshot for key, snapshot in self.snapshots.items() if int(key) in self.best_at
        }
        return improved


def select_cross_fitted_predictions(
    context: FitContext, runs: Sequence[EarlyStopping]
) -> Array | None:
    """Returns cross-fitted validation predictions. `runs` has the best run of every rule."""
    if not all(run.snapshots for run in runs):
        return None
    *part_predictions, final_predictions = (
        run.snapshots[str(run.best_at[rule])] for rule, run in enumerate(runs)
    )
    pooled = final_predictions.copy()
    for part, y_pred in enumerate(part_predictions):
        rows = context.validation_parts == part
        pooled[rows] = y_pred[rows]
        if context.scorer.metric.reads == "ranks" and not np.array_equal(y_pred, final_predictions):
            # Confidence grows with training, so ranks across parts need a common scale: each
            # prediction becomes the same quantile of the saved model's predictions.
            for column, (part_sorted, final_sorted) in enumerate(
                np.sort([y_pred.T, final_predictions.T]).swapaxes(0, 1)
            ):
                pooled[rows, column] = final_sorted[part_sorted.searchsorted(y_pred[rows, column])]
            pooled[rows] /= pooled[rows].sum(1, keepdims=True)
    return pooled
