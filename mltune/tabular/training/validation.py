"""Validation scores of the best trial and of an ensemble, and the error for a failed search."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from mltune.core.exceptions import MltuneError
from mltune.core.formatting import format_count
from mltune.core.jobs import TRAIN, Request
from mltune.core.types import Array, Json
from mltune.run.summary import BestTrial
from mltune.tabular.evaluation.diagnosis import diagnose
from mltune.tabular.evaluation.forecasts import build_history, compute_forecasts
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.evaluation.selection import Selection, assess_selection
from mltune.tabular.evaluation.series_keys import SeriesKey, find_series_key
from mltune.tabular.metrics import ALL_METRICS, Scorer
from mltune.tabular.models import get_target_transform, parse_model_options
from mltune.tabular.models.transformed import get_inner_metric
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.spec.plan import TablePlan
from mltune.tabular.summary import EnsembleMember, EnsembleSummary
from mltune.tuning.results import Results, TrialResult, average_defined
from mltune.tuning.study import Study


class ValidationScorer:
    def __init__(self, plan: TablePlan, study: Study) -> None:
        self.dataset = plan.dataset
        self.scorer = plan.scorer  # ranks the trials; its threshold may be "tune"
        self.results = study.results
        self.journal = study.journal
        self.rows = ScoringRows.from_validation(plan.dataset)
        fold_sizes = [len(validation_rows) for _, validation_rows in plan.dataset.fold_rows]
        self.folds = np.repeat(np.arange(len(fold_sizes)), fold_sizes)  # of each row

    def get_predictions(self, trial: int) -> Array:
        return self.journal.read_predictions(trial, len(self.dataset.task.classes))

    def get_family(self, trial: int) -> str:
        return self.results.configs[trial]["model"]["type"]

    def has_probabilities(self, trials: Iterable[int]) -> bool:
        options = (parse_model_options(self.results.configs[trial]) for trial in trials)
        lacks_probabilities = any(option.lacks_probabilities() for option in options)
        return bool(self.dataset.task.classes) and not lacks_probabilities

    @property
    def _forecast_times(self) -> Array | None:
        """Each row's time, if naive forecasts apply: to regression under a time split."""
        is_forecast = self.rows.is_time_split and self.dataset.task.kind == "regression"
        return self.dataset.groups if is_forecast and not self.dataset.series else None

    @cached_property
    def series_key(self) -> SeriesKey | None:
        times = self._forecast_times
        return None if times is None else find_series_key(self.dataset, times)

    def _get_series_ids(self, row_indices: Array) -> Array | None:
        return self.series_key.series_ids[row_indices] if self.series_key else None

    def summarize_best_trial(
        self, result: TrialResult, model: FinalModel, is_final_model: bool
    ) -> BestTrial:
        """`is_final_model` says that `model` consists of this trial alone."""
        trial = result.trial
        options = parse_model_options(self.results.configs[trial])
        fields: Json = {"metrics": {self.scorer.name: result.get_score()}}
        if model.out_of_fold is not None:
            selection = self._assess_selection()
            fields["metrics"] = self._score_best_trial(result, model, is_final_model)
            fields["baseline"] = self._score_constant()
            fields["forecasts"] = self._score_forecasts()
            if self.series_key:
                fields["series"] = [feature.name for feature in self.series_key.schema.features]
            if (forecast := self.dataset.summary.forecast) and forecast.series:
                fields["series"] = list(forecast.series)
            fields["within_noise"] = selection.within_noise
            fields["corrected"] = result.get_score() - selection.optimism
        if is_final_model:
            curve_metric = self.scorer.metric
            if get_target_transform(options):
                curve_metric = ALL_METRICS[get_inner_metric(self.scorer.name)]
            fields["diagnosis"] = diagnose(
                curve=self.journal.read_curves(trial)[trial, 0],
                metric=curve_metric,
                unit=options.budget_unit,
                stopped_early=result.folds[0].best < options.get_budget(1),
            )
            if options.has_coefficients:
                fields["coefficients"] = _average_coefficients(model)
        pauses = [options.get_budget(rung) for rung in self.results.list_pauses(Request(trial))]
        return summarize_trial(result, options.replay_budgets(pauses).to_config(), **fields)

    def summarize_ensemble(self, weights: dict[int, float], model: FinalModel) -> EnsembleSummary:
        members = [
            EnsembleMember(
                trial=trial,
                type=self.get_family(trial),
                weight=weight,
                validation=self.results.latest[trial].get_score(),
            )
            for trial, weight in weights.items()
        ]
        scores = self._score_folds(model.scorer, np.asarray(model.out_of_fold), model.probabilities)
        return EnsembleSummary(
            members=members,
            validation=scores[self.scorer.name],
            metrics=dict(scores),
            optimistic=False,
        )

    def _score_best_trial(
        self, result: TrialResult, model: FinalModel, is_final_model: bool
    ) -> dict[str, float]:
        """Return every metric, at the saved threshold and after the model's clipping."""
        trial_predictions = self.get_predictions(result.trial)
        y_pred = trial_predictions
        if is_final_model:
            y_pred = np.asarray(model.out_of_fold)
        scores = self._score_folds(model.scorer, y_pred, self.has_probabilities([result.trial]))
        is_cross_fitted = self.scorer.threshold == "tune" and self.scorer.metric.reads == "labels"
        if not is_cross_fitted and np.array_equal(y_pred, trial_predictions):
            scores[self.scorer.name] = result.get_score()  # equal, up to rounding error
        return scores

    def _score_folds(self, scorer: Scorer, y_pred: Array, probabilities: bool) -> dict[str, float]:
        """Return every metric's mean over the folds, as in the ranking of trials."""
        fold_scores = defaultdict(list)
        for fold in range(len(self.dataset.fold_rows)):
            mask = self.folds == fold
            scores = self.rows.take(mask).compute_all_scores(scorer, y_pred[mask], probabilities)
            for name, score in scores.items():
                fold_scores[name].append(score)
        return {name: average_defined(scores) for name, scores in fold_scores.items()}

    def _assess_selection(self) -> Selection:
        stored_trials = self.journal.get_prediction_sizes()
        trials = [
            result.trial
            for result in self.results.rank_trials()
            if result.trial in stored_trials and result.status == "complete" and result.feasible
        ]
        return assess_selection(self.scorer, self.rows, trials, self.get_predictions, self.folds)

    def _score_constant(self) -> float:
        scores = []
        for train_index, validation_index in self.dataset.fold_rows:
            train = self.dataset.rows.take(train_index)
            validation = self.dataset.rows.take(validation_index)
            constant = self.scorer.find_best_constant(np.asarray(train.target), train.weights)
            y_true = np.asarray(validation.target)
            scores.append(self.scorer.score_constant(constant, y_true, validation.weights))
        return average_defined(scores)

    def _score_forecasts(self) -> dict[str, float] | None:
        """Return the score of each naive forecast that is available in every fold."""
        if self.dataset.series:
            return {
                name: self._score_folds(self.scorer, y_pred, False)[self.scorer.name]
                for name, y_pred in self.dataset.build_backtest().compute_baselines().items()
            }
        if (times := self._forecast_times) is None:
            return None
        fold_scores = defaultdict(list)
        for train_index, validation_index in self.dataset.fold_rows:
            train = self.dataset.rows.take(train_index)
            validation = self.dataset.rows.take(validation_index)
            history = build_history(train, times[train_index], self._get_series_ids(train_index))
            y_true = np.asarray(validation.target)
            series_ids = self._get_series_ids(validation_index)
            predictions = compute_forecasts(history, times[validation_index], series_ids)
            for name, y_pred in predictions.items():
                fold_scores[name].append(self.scorer.score(y_true, y_pred, validation.weights))
        return {
            name: average_defined(scores)
            for name, scores in fold_scores.items()
            if len(scores) == len(self.dataset.fold_rows)
        }


def summarize_trial(result: TrialResult, config: Json, **extra_fields: object) -> BestTrial:
    fields = {
        "trial": result.trial,
        "config": config,
        "train": result.get_score(TRAIN),
        "validation": result.get_score(),
        "validation_sd": result.score_sd,
    }
    return BestTrial.model_validate(fields | extra_fields)


def _average_coefficients(model: FinalModel) -> Json:
    """Return the members' mean coefficients by term; with several outputs, by term and class."""
    means: dict[str, Array] = {}
    for member, fitted_model in zip(model.members, model.models, strict=True):
        derived_names = tuple(name for step in member.transformers for name in step.names)
        schema = replace(model.schema, derived=derived_names)
        for term, values in fitted_model.get_coefficients(schema).items():
            means[term] = means.get(term, 0) + member.weight * values
    coefficients: Json = {}
    for term, values in means.items():
        if len(values) == 1:
            coefficients[term] = float(values[0])
        else:
            coefficients[term] = dict(zip(model.task.classes, values.tolist(), strict=True))
    return coefficients


def build_no_result_error(results: Results) -> MltuneError:
    """Return the error for a search with no complete, feasible trial."""
    if results.incumbent and not results.incumbent.feasible:
        return MltuneError(f"No trial meets `require`. The best {results.incumbent.note}.")
    failed = [result for result in results.rank_trials() if result.cost == math.inf]
    diverged = [result for result in failed if result.status == "diverged"]
    prefix = f"No trial succeeded, of {format_count(len(results.latest), 'trial')}"
    if not diverged:
        return MltuneError(f"{prefix}. Trial {failed[0].trial}: {failed[0].note}.")
    learning_rates = [
        section["learning_rate"]
        for result in diverged
        for section in results.configs[result.trial].values()
        if "learning_rate" in section
    ]
    message = f"{prefix}: {len(diverged)} diverged ({diverged[0].note})."
    if learning_rates:
        message += f" Lower `learning_rate`: try {min(learning_rates) / 10:.1g} or less."
    return MltuneError(message)
