"""The seen and unseen subsets of a test set: which rows they are, their labels and their scores."""

from dataclasses import dataclass

import numpy as np

from mltune.core.types import Array
from mltune.run.summary import SubsetScore
from mltune.tabular.evaluation.interval import compute_confidence_interval
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer


@dataclass(frozen=True)
class Subset:
    label: str  # such as "seen values of 'patient'"
    is_seen: bool
    indices: Array  # into the test rows


@dataclass(frozen=True)
class TestSetLayout:
    __test__ = False  # not a pytest class

    score_of: str  # the label of the headline score
    headline_indices: Array | None = None  # None for all test rows
    subsets: tuple[Subset, ...] = ()


def build_layout(
    population: str, groups: str, is_seen: Array, headline_is_seen: bool | None
) -> TestSetLayout:
    """Divides the test rows by `is_seen`.

    Args:
        population: The label of the entire test set.
        groups: A noun phrase for the groups, such as "values of 'patient'".
        is_seen: For each test row, whether its group was trained on.
        headline_is_seen: The subset of the headline score, or None for all rows.
    """
    subsets = (
        Subset(f"unseen {groups}", is_seen=False, indices=np.flatnonzero(~is_seen)),
        Subset(f"seen {groups}", is_seen=True, indices=np.flatnonzero(is_seen)),
    )
    non_empty = [subset for subset in subsets if len(subset.indices)]
    if len(non_empty) == 1:
        return TestSetLayout(f"{population}, with {non_empty[0].label}")
    for subset in subsets:
        if subset.is_seen == headline_is_seen:
            return TestSetLayout(f"{population}, with {subset.label}", subset.indices, subsets)
    return TestSetLayout(f"{population}, with seen and unseen {groups}", None, subsets)


def score_subsets(
    layout: TestSetLayout, scorer: Scorer, rows: ScoringRows, y_pred: Array
) -> list[SubsetScore] | None:
    scores = []
    for subset in layout.subsets:
        subset_rows = rows.take(subset.indices)
        subset_pred = y_pred[subset.indices]
        value = scorer.score(np.asarray(subset_rows.y_true), subset_pred, subset_rows.weights)
        bounds = compute_confidence_interval(scorer, subset_rows, subset_pred, value)
        scores.append(
            SubsetScore(
                label=subset.label,
                seen=subset.is_seen,
                rows=len(subset.indices),
                value=value,
                low=bounds.low,
                high=bounds.high,
            )
        )
    return scores or None
