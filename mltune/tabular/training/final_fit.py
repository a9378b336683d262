"""Builds the final model from a study's results."""

import math
from collections.abc import Hashable
from dataclasses import replace
from statistics import median_high

import numpy as np

from mltune.core.exceptions import MltuneError
from mltune.core.jobs import Job, Request
from mltune.core.notes import Note
from mltune.core.types import Array, Json, get_subsample_slice
from mltune.storage.checkpoints import COMPLETE, Checkpoints
from mltune.storage.packing import is_intact
from mltune.tabular.models import parse_model_options
from mltune.tabular.pipeline.ensemble import (
    ROUNDS,
    Candidates,
    Combiner,
    EnsembleSelector,
    cross_validate_ensemble,
)
from mltune.tabular.pipeline.finalizers import FINALIZERS, WITHOUT_REFIT
from mltune.tabular.pipeline.model import FinalModel, Member
from mltune.tabular.pipeline.reference import build_reference
from mltune.tabular.spec.plan import TablePlan
from mltune.tabular.spec.portfolio_validation import (
    MIN_REFIT_SECONDS_PER_ROW,
    SMALL_ROW_COUNT,
    compute_core_seconds,
)
from mltune.tabular.summary import ModelSummary
from mltune.tabular.training.transformer_cache import TransformerCache
from mltune.tabular.training.validation import ValidationScorer
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.retention import Retention
from mltune.tuning.study import Study

CANDIDATES_PER_FAMILY = 10
TYPICAL_MEMBER_COUNT = 7
# After a holdout, a member that misses the refit's deadline loses little, so fewer are waited for.
RESERVED_HOLDOUT_REFITS = 3
# An ensemble is selected on this many validation predictions, and on fewer when cross-fitted.
ENSEMBLE_CELLS = 50_000
CROSS_FIT_CELLS = 6_000
MIN_CROSS_FIT_ROWS = 500
CROSS_FIT_FOLDS = 3
# A finished run keeps checkpoints and predictions up to a multiple of its model's size plus this.
SPARE_BYTES = 15 * 2**20
CHECKPOINT_SIZE_FACTOR = 1.4
PREDICTION_SIZE_FACTOR = 0.5
CLIPPING_MARGIN = 0.25  # beyond each bound of the target, as a fraction of its range
# Time estimates for the work after the search.
SECONDS_PER_CELL = {"values": 3e-9, "probabilities": 2e-8, "labels": 2e-8, "ranks": 8e-8}
SECONDS_PER_SCORE_CALL = 3e-5
SECONDS_PER_OUTPUT = 5e-7  # to compute every metric
SECONDS_PER_COLUMN = 1e-4  # to profile the table
OVERHEAD_SECONDS = 0.3
OVERHEAD_FRACTION = 0.01  # of `search.time`
# The refit's deadline, as a multiple of `search.time`. An ensemble member's refit matters less.
REFIT_DEADLINE_FACTOR = 1.06
OPTIONAL_REFIT_DEADLINE_FACTOR = 1.03


def build_retention(plan: TablePlan, checkpoints: Checkpoints) -> Retention:
    if not FINALIZERS[str(plan.spec.final)].select_ensemble:
        return Retention(checkpoints)
    initial_configs = [plan.space.to_config(point) for point in plan.initial_points]

    def get_group(config: Json) -> Hashable:
        # The initial configs were chosen for diversity, so later near-duplicates never evict them.
        return config["model"]["type"], config in initial_configs

    return Retention(checkpoints, CANDIDATES_PER_FAMILY, get_group)


def build_refit_job(results: Results, trial: int) -> Job:
    """Return a job that trains on all rows, up to the median of the folds' best budgets."""
    result = results.latest[trial]
    config = results.configs[trial]
    budget = median_high(fold.best for fold in result.folds)
    scores = {name: result.get_score(name) for name in result.folds[0].scores}
    return Job(
        config,
        None,
        (budget,),
        isolated=parse_model_options(config).is_isolated,
        validation_scores=scores,
    )


class FinalFit:
    def __init__(self, plan: TablePlan, study: Study, transformer_cache: TransformerCache) -> None:
        self.transformer_cache = transformer_cache
        self.plan = plan
        self.study = study
        self.results = study.results
        self.validation = ValidationScorer(plan, study)
        self.method = str(plan.spec.final)
        self.finalizer = FINALIZERS[self.method]
        self.notes: list[Note] = []

    @property
    def refits(self) -> bool:
        """Whether the members are refitted on all rows.

        Fold models lack the latest rows under a time split, and some levels of a group column
        that is also a feature. Otherwise a refit is as accurate as their mean, and several times
        smaller and faster, and it is more accurate than a holdout's model; unless there are few
        rows, or its time is better spent on trials.
        """
        row_count = len(self.plan.dataset.rows)
        core_seconds = compute_core_seconds(self.plan.spec.search)
        is_affordable = len(self.study.retention.candidates) >= TYPICAL_MEMBER_COUNT
        if self.results.folds == 1 and core_seconds < math.inf:
            is_affordable = core_seconds >= MIN_REFIT_SECONDS_PER_ROW * row_count
        is_advisable = self._has_biased_folds or (row_count >= SMALL_ROW_COUNT and is_affordable)
        return self.finalizer.refits(is_advisable)

    @property
    def _has_biased_folds(self) -> bool:
        return self.validation.rows.is_time_split or bool(self.plan.dataset.group_categories)

    def estimate_seconds(self, fold_seconds: float) -> float:
        """Estimate the duration of `build`. One fold of the incumbent takes `fold_seconds`."""
        results = self.results
        dataset = self.plan.dataset
        candidates = self.study.retention.candidates
        row_count = len(self.validation.folds)
        seconds = OVERHEAD_SECONDS + OVERHEAD_FRACTION * (self.plan.spec.search.time or 0)
        seconds += SECONDS_PER_OUTPUT * row_count * dataset.shape.output_count
        seconds += SECONDS_PER_COLUMN * dataset.shape.count_encoded_columns(1)
        if self.finalizer.select_ensemble:
            metric_input = self.plan.scorer.get_smooth_scorer(True).metric.reads
            cells = min(row_count, ENSEMBLE_CELLS)
            cells += CROSS_FIT_FOLDS * min(row_count, CROSS_FIT_CELLS)
            scoring_seconds = (CROSS_FIT_FOLDS + 1) * SECONDS_PER_SCORE_CALL
            scoring_seconds += cells * SECONDS_PER_CELL[metric_input]
            seconds += ROUNDS * len(candidates) * scoring_seconds
        if not self.refits:
            return seconds
        # The ensemble's members are not yet known, so the best trials serve as an estimate.
        is_optional_holdout = results.folds == 1 and not self._has_biased_folds
        member_count = RESERVED_HOLDOUT_REFITS if is_optional_holdout else TYPICAL_MEMBER_COUNT
        member_seconds = [
            results.seconds[trial] / results.folds for trial in candidates[:member_count]
        ]
        mean_train_rows = sum(len(train) for train, _ in dataset.fold_rows) / results.folds
        parallel_seconds = sum(member_seconds) / self.study.workers.count
        refit_seconds = max(fold_seconds, parallel_seconds, *member_seconds)
        return seconds + refit_seconds * len(dataset.rows) / mean_train_rows

    def build(self, best: TrialResult) -> tuple[FinalModel, ModelSummary]:
        """Return the final model, and a summary scored from its out-of-fold predictions."""
        validation = self.validation
        dataset = self.plan.dataset
        scorer = self.plan.scorer
        weights = {best.trial: 1.0}
        combiner = Combiner(bounds=self._compute_clipping_bounds(best))
        out_of_fold = None
        if self.finalizer.select_ensemble:
            weights, combiner, out_of_fold = self._select_ensemble(
                self.finalizer.select_ensemble, combiner
            )
        members = self._refit_members(weights) if self.refits else self._load_members(weights)
        if (y_true := validation.rows.y_true) is not None:
            y_pred = combiner.combine(weights.values(), map(validation.get_predictions, weights))
            scorer = scorer.tune_threshold(y_true, y_pred, validation.rows.weights)
            if out_of_fold is None:
                out_of_fold = y_pred
        model = FinalModel(
            schema=dataset.schema,
            scorer=scorer,
            members=members,
            probabilities=validation.has_probabilities(weights),
            combiner=combiner,
            reference=build_reference(dataset, scorer, out_of_fold, validation.series_key),
            out_of_fold=out_of_fold,
        )
        ensemble = (
            validation.summarize_ensemble(weights, model)
            if self.finalizer.select_ensemble
            else None
        )
        return model, ModelSummary(
            final=self.method,
            best=validation.summarize_best_trial(best, model, set(weights) == {best.trial}),
            ensemble=ensemble,
            threshold=None if dataset.task.positive is None else float(scorer.threshold),
            notes=tuple(self.notes),
        )

    def enforce_storage_limit(self, summary: ModelSummary, model_bytes: int) -> None:
        """Enforce the storage limit. An extended run retrains whatever was deleted."""
        study = self.study
        best_trial = summary.best.trial
        member_trials = (
            [member.trial for member in summary.ensemble.members] if summary.ensemble else []
        )
        ranked_trials = [result.trial for result in self.results.rank_trials()]
        by_priority = dict.fromkeys(
            [best_trial, *member_trials, *study.retention.candidates, *ranked_trials]
        )

        def find_over_limit(sizes: dict[int, int], size_factor: float) -> list[int]:
            trials = [trial for trial in by_priority if trial in sizes]
            totals = np.cumsum([sizes[trial] for trial in trials])
            max_bytes = size_factor * model_bytes + SPARE_BYTES
            return [trial for trial, total in zip(trials, totals, strict=True) if total > max_bytes]

        checkpoints = study.retention.checkpoints
        # The report needs one fold of the best trial, and `explain` one of each refitted member.
        protected = {best_trial, *member_trials} if self.refits else {best_trial}
        for trial in find_over_limit(checkpoints.get_sizes(), CHECKPOINT_SIZE_FACTOR):
            fold_count = self.results.folds - 1 if trial in protected else self.results.folds
            for fold in range(fold_count):
                checkpoints.delete(trial, fold)
        over_limit = find_over_limit(study.journal.get_prediction_sizes(), PREDICTION_SIZE_FACTOR)
        study.journal.delete_predictions(set(over_limit) - {best_trial})

    def _list_candidates(self) -> list[int]:
        """Return the ensemble's candidates; under a time limit, those that need no retraining."""
        trials = self.study.retention.candidates
        available = set(self.study.journal.get_prediction_sizes())
        if self.plan.spec.search.time and not self.refits:
            available &= {trials[0], *self.study.retention.checkpoints.get_sizes()}
        return [trial for trial in trials if trial in available]

    def _compute_clipping_bounds(
        self, best: TrialResult
    ) -> tuple[float | None, float | None] | None:
        """Return the bounds of each member's regression predictions."""
        if self.plan.dataset.task.kind != "regression":
            return None
        target = np.asarray(self.plan.dataset.rows.target)
        low = float(target.min())
        high = float(target.max())
        if self.plan.dataset.series:  # a trend leaves the range of the training target
            return (0, None) if low >= 0 else None
        if self.finalizer.select_ensemble:
            # The user did not choose the members, so none may extrapolate far.
            margin = CLIPPING_MARGIN * (high - low)
            return max(low - margin, 0) if low >= 0 else low - margin, high + margin
        # A single linear model is not clipped, so that it equals its reported coefficients.
        is_linear = parse_model_options(self.results.configs[best.trial]).has_coefficients
        return (0, None) if low >= 0 and not is_linear else None

    def _select_ensemble(
        self, select_ensemble: EnsembleSelector, clipping: Combiner
    ) -> tuple[dict[int, float], Combiner, Array]:
        """Return weights by trial (descending), the combiner, and cross-fitted predictions."""
        validation = self.validation
        trials = self._list_candidates()
        candidates = Candidates(
            predictions=[
                clipping.transform_member(validation.get_predictions(trial)) for trial in trials
            ],
            families=[validation.get_family(trial) for trial in trials],
            scorer=self.plan.scorer.get_smooth_scorer(validation.has_probabilities(trials)),
            rows=validation.rows,
        )
        cells_per_row = max(len(self.plan.dataset.task.classes) // 2, 1)
        sample = get_subsample_slice(len(validation.folds), ENSEMBLE_CELLS // cells_per_row)
        weights, combiner = select_ensemble(candidates.take(sample))
        if self.results.folds >= CROSS_FIT_FOLDS:
            folds = validation.folds % CROSS_FIT_FOLDS
        else:
            folds = validation.rows.assign_blocks(CROSS_FIT_FOLDS)
        max_rows = max(CROSS_FIT_CELLS // cells_per_row, MIN_CROSS_FIT_ROWS)
        out_of_fold = cross_validate_ensemble(select_ensemble, candidates, folds, max_rows)
        order = np.argsort(-weights, kind="stable")
        trial_weights = {trials[index]: float(weights[index]) for index in order if weights[index]}
        return trial_weights, combiner._replace(bounds=clipping.bounds), out_of_fold

    def _load_members(
        self, weights: dict[int, float], last_fold_only: bool = False
    ) -> list[Member]:
        """Return the fold models of the trials in `weights`, retraining missing checkpoints."""
        study = self.study
        folds = range(self.results.folds)
        # Cluster labels differ between folds, so they cannot be averaged.
        if last_fold_only or self.plan.dataset.task.kind == "clustering":
            folds = folds[-1:]
        members = []
        for trial, weight in weights.items():
            config = self.results.configs[trial]
            states = {
                fold: study.retention.checkpoints.load(trial, fold, COMPLETE) for fold in folds
            }
            missing = [fold for fold, packed in states.items() if not is_intact(packed)]
            workload = study.objective.get_workload(config)
            jobs = [
                study.dispatcher.build_job(Request(trial), fold, config, workload)
                for fold in missing
            ]
            for fold, output in zip(missing, study.run_jobs(jobs), strict=True):
                if output is None or output.checkpoint is None:
                    raise MltuneError(
                        f"The checkpoint of trial {trial}, fold {fold} is missing, and retraining "
                        "it failed."
                    )
                states[fold] = output.checkpoint
            for fold, packed in states.items():
                members.append(self._build_member(config, weight / len(folds), fold, packed))
        return members

    def _build_member(
        self, config: Json, weight: float, fold: int | None, packed: bytes | None
    ) -> Member:
        steps = tuple(
            step
            for step in self.transformer_cache.get_transformers(fold, parse_model_options(config))
            if step.names
        )
        return Member(config, weight, packed or b"", steps, fold)

    def _refit_members(self, weights: dict[int, float]) -> list[Member]:
        """Refit each trial on all rows. If that fails or times out, use its fold models."""
        results = self.results
        search = self.plan.spec.search
        is_time_split = self.validation.rows.is_time_split
        is_optional = bool(self.finalizer.select_ensemble) and not is_time_split
        # Longest job first, so that the workers finish together.
        trials = sorted(weights, key=lambda trial: -results.seconds[trial])
        jobs = [
            replace(build_refit_job(results, trial), timeout=search.trial_timeout)
            for trial in trials
        ]
        deadline_factor = OPTIONAL_REFIT_DEADLINE_FACTOR if is_optional else REFIT_DEADLINE_FACTOR
        deadline = deadline_factor * (search.time or math.inf)
        outputs = dict(zip(trials, self.study.run_jobs(jobs, deadline), strict=True))
        members = []
        for trial, weight in weights.items():
            output = outputs[trial]
            if output and output.checkpoint:
                config = results.configs[trial]
                members.append(self._build_member(config, weight, None, output.checkpoint))
                continue
            if output or not is_optional:
                reason = "ran out of time"
                if output:
                    reason = f"{output.result.status} ({output.result.note})"
                self.notes.append(
                    Note.warning(
                        f"The refit of trial {trial} {reason}; its validated model is used."
                    )
                )
            # An extended run may have deleted its other folds, and has no time to retrain them.
            checkpoints = self.study.retention.checkpoints
            lacks_folds = is_optional and not checkpoints.load(trial, 0, COMPLETE)
            members += self._load_members({trial: weight}, is_time_split or lacks_folds)
            if not self.finalizer.select_ensemble:
                self.method = WITHOUT_REFIT
        return members
