"""Helpers that train one model on one fold, without a run."""

import numpy as np

from mltune.tabular.models import parse_model_options
from mltune.tabular.models.base import FitContext
from tests.support import prepare_plan

OUTLIER_THRESHOLD = 1e8


def prepare_model(frame, model, **sections):
    split = {"test": 0, "validation": 0.3, "independent": True}
    spec = {"data": {"target": "y"}, "split": split, "model": model}
    plan = prepare_plan(spec | sections, frame=frame)
    return parse_model_options(plan.space.to_config(())), FitContext(
        plan.dataset.get_fold(0), plan.scorer
    )


def fit_model(frame, model, **sections):
    options, context = prepare_model(frame, model, **sections)
    model = options.build(context.scorer.task, 0)
    return model, model.advance(context, options.get_budget(1)), context


def compute_r2(frame, model):
    """Returns the fitted model's R^2 on the validation rows that have no extreme outlier."""
    model, _, context = fit_model(frame, model)
    rows = context.fold.validation
    columns = [column[rows.features.index] for column in rows.features.numeric]
    rows = rows.take(np.all(np.array(columns) < OUTLIER_THRESHOLD, 0))
    return 1 - np.mean((model.predict(rows.features) - rows.target) ** 2) / rows.target.var()
