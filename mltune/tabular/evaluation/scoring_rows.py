"""Rows on which predictions are scored, and the blocks in which they are resampled."""

from dataclasses import dataclass, replace

import numpy as np

from mltune.core.types import Array
from mltune.tabular.dataset import Dataset
from mltune.tabular.metrics import Scorer

# Few and long, so that neighbouring blocks are close to independent.
TIME_BLOCKS = 12


@dataclass(frozen=True)
class ScoringRows:
    y_true: Array | None
    weights: Array | None
    groups: Array | None
    is_time_split: bool  # whether `groups` holds times rather than group codes
    hashes: Array  # by which rows are paired across runs
    scales: Array | None = None  # in a forecast, the denominators of MASE

    @classmethod
    def from_validation(cls, dataset: Dataset) -> ScoringRows:
        """Return the validation rows of all folds, in the order of the stored predictions."""
        index = dataset.validation_rows
        rows = dataset.rows.take(index)
        return cls(
            y_true=rows.target,
            weights=rows.weights,
            groups=None if dataset.groups is None else dataset.groups[index],
            is_time_split=dataset.summary.scope == "time",
            hashes=dataset.row_keys[index],
            scales=None if dataset.scales is None else dataset.scales[index],
        )

    def take(self, rows: Array | slice) -> ScoringRows:
        return ScoringRows(
            y_true=None if self.y_true is None else self.y_true[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            is_time_split=self.is_time_split,
            hashes=self.hashes[rows],
            scales=None if self.scales is None else self.scales[rows],
        )

    def weight_for_metric(self, metric_name: str) -> ScoringRows:
        """In a forecast, MASE weights each row by 1 / scale, and other metrics are unweighted."""
        if self.scales is None:
            return self
        return replace(self, weights=1 / self.scales if metric_name == "mase" else None)

    def compute_all_scores(
        self, scorer: Scorer, y_pred: Array, probabilities: bool
    ) -> dict[str, float]:
        """Return every reported metric."""
        y_true = np.asarray(self.y_true)
        if self.scales is None:
            return scorer.compute_all_scores(y_true, y_pred, self.weights, probabilities)
        return {
            name: float(
                replace(scorer, name=name).score(
                    y_true, y_pred, self.weight_for_metric(name).weights
                )
            )
            for name in scorer.list_metric_names(probabilities, is_forecast=True)
        }

    def assign_blocks(self, max_blocks: int) -> Array:
        """Return each row's resampling block. A group or a time is never divided."""
        if self.groups is None:
            return np.arange(len(self.hashes)) % max_blocks
        groups, group_indices = np.unique(self.groups, return_inverse=True)
        if not self.is_time_split:
            return group_indices % max_blocks
        return group_indices * min(max_blocks, TIME_BLOCKS, len(groups)) // len(groups)

    def apply_counts(self, counts: Array) -> Array:
        if self.scales is not None:  # MASE divides by the number of rows, not by their weights
            with np.errstate(invalid="ignore"):
                counts = counts / counts.mean(-1, keepdims=True)
        return counts.astype(float) if self.weights is None else counts * self.weights
