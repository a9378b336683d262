"""A run's summary, restated for an export whose decision threshold differs from the run's."""

from dataclasses import replace

import numpy as np

from mltune.core.types import Array
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.summary import TableRunSummary


def restate_summary(
    summary: TableRunSummary, model: FinalModel, y_true: Array, weights: Array | None
) -> TableRunSummary:
    """Return `summary` with no score that was computed at another threshold than `model`'s.

    Threshold-dependent validation scores are recomputed on the pooled out-of-fold predictions,
    whose targets are `y_true`. Such test scores are removed, as recomputing them would be a second
    test evaluation. `threshold` remains the run's.
    """
    scorers = [
        replace(model.scorer, name=name)
        for name in model.scorer.list_metric_names(model.probabilities)
    ]
    label_scores = {
        scorer.name: float(scorer.score(y_true, np.asarray(model.out_of_fold), weights))
        for scorer in scorers
        if scorer.metric.reads == "labels"
    }
    field = "ensemble" if summary.ensemble else "best"
    validation_scores = {
        "validation": label_scores.get(summary.metric, summary.validation),
        "metrics": summary.validation_metrics | label_scores,
    }
    test = None
    if summary.test is not None and summary.metric not in label_scores:
        metrics = {
            name: score for name, score in summary.test.metrics.items() if name not in label_scores
        }
        test = summary.test.model_copy(
            update={"metrics": metrics, "intervals": None, "confusion": None}
        )
    restated = getattr(summary, field).model_copy(update=validation_scores)
    return summary.model_copy(update={field: restated, "test": test})
