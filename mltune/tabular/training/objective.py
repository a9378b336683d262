"""Training and scoring a config on a fold of a table."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import import_module

import numpy as np

from mltune.core.cpu import limit_thread_local_pools
from mltune.core.exceptions import JobCancelled, MltuneError
from mltune.core.jobs import (
    METRIC_PREFIX,
    TRAIN,
    VALIDATION,
    FoldResult,
    Job,
    JobControl,
    JobOutput,
    Status,
)
from mltune.core.libraries import import_lightgbm
from mltune.core.parallel import ThreadCounter, map_in_threads
from mltune.core.requirements import Requirement
from mltune.core.task import ROW_FRACTION
from mltune.core.types import Array, Json
from mltune.storage.packing import CORRUPTION_ERRORS, pack, unpack
from mltune.tabular.dataset import Dataset
from mltune.tabular.metrics import Scorer
from mltune.tabular.models import build_model, parse_model_options
from mltune.tabular.models.base import FitContext, Model, ModelOptions, Progress
from mltune.tabular.models.kmeans import CLUSTER_SPACE
from mltune.tabular.pipeline.ensemble import Combiner
from mltune.tabular.pipeline.model import FinalModel, Member
from mltune.tabular.preprocessing.cache import CACHE_BYTES, EncodingCache
from mltune.tabular.preprocessing.encoder import encode_fold
from mltune.tabular.preprocessing.rows import Features, Fold, Rows
from mltune.tabular.spec.portfolio import load_learned_portfolio
from mltune.tabular.spec.portfolio_scaling import scale_config
from mltune.tabular.training.transformer_cache import TransformerCache
from mltune.tuning.objective import Goal, Objective, Workload

# The overhead of encoding, scoring and saving, in the units of `ModelOptions.work`.
JOB_WORK = 0.02
ROW_WORK = 1e-6
COLUMN_WORK = 1e-5
OUTPUT_WORK = 1e-7
COMPILER_POLL_SECONDS = 0.02
MAX_NOTE_LENGTH = 300
CACHED_TABLES = 3  # a large table's encodings may take this many times its own memory
PREDICTION_BLOCK_ROWS = 2**15  # for one thread
TIME_LIMIT_NOTE = "cut short by the time limit"
_imported_libraries: set[str] = set()
_import_lock = threading.Lock()


def build_goal(scorer: Scorer, require: Iterable[str] | None = None) -> Goal:
    return Goal(scorer.name, scorer.metric.sign, (), tuple(map(Requirement.parse, require or ())))


@dataclass
class TableObjective(Objective):
    """The state that all jobs of a run share. It holds no test rows."""

    dataset: Dataset
    scorer: Scorer
    seed: int
    require: tuple[str, ...] | None = None
    _folds: dict[int | None, Fold] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.goal = build_goal(self.scorer, self.require)
        self.folds = len(self.dataset.fold_rows)
        self._shape = self.dataset.shape
        table_bytes = 8 * self._shape.row_count * self._shape.count_encoded_columns(1)
        self._encodings = EncodingCache(max(CACHE_BYTES, CACHED_TABLES * table_bytes))
        self.transformer_cache = TransformerCache(self.dataset)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return TableObjective, (self.dataset, self.scorer, self.seed, self.require)

    def get_workload(self, config: Json) -> Workload:
        options = parse_model_options(config)
        shape = options.features.extend_shape(self._shape)
        calibration = load_learned_portfolio()["seconds_per_work"].get(options.type, 1)
        per_row = ROW_WORK + OUTPUT_WORK * (shape.output_count - 1)
        overhead = (
            JOB_WORK + per_row * shape.row_count + COLUMN_WORK * shape.count_encoded_columns(1)
        )

        def estimate_work(budget: float) -> float:
            return calibration * options.estimate_work(shape, budget) + overhead

        return Workload(
            options.get_budget,
            options.likely_budget,
            estimate_work,
            options.is_isolated,
            options.is_ready,
        )

    def scale_config(self, config: Json, factor: float) -> Json:
        return scale_config(config, factor, self._shape)

    def get_fold(self, fold_index: int | None) -> Fold:
        if fold_index not in self._folds:
            if fold_index is None:  # the search is over, so its encodings are freed
                self._encodings.clear()
            fold = replace(self.dataset.get_fold(fold_index), cache=self._encodings)
            self._folds.setdefault(fold_index, fold)
        return self._folds[fold_index]

    def prepare(self, job: Job) -> None:
        """Import the job's libraries under a lock: a concurrent import can be left incomplete."""
        options = parse_model_options(job.config)
        has_steps = bool(options.features.list_active(self._shape))
        if (key := f"{options.libraries} {has_steps}") not in _imported_libraries:
            while not options.is_ready():  # outside the lock, so that other families can start
                time.sleep(COMPILER_POLL_SECONDS)
            with _import_lock:
                options.import_libraries()
                if has_steps:
                    import_lightgbm()
                    import_module("scipy.spatial")
                _imported_libraries.add(key)

    def run(self, job: Job, control: JobControl) -> JobOutput:
        self.prepare(job)
        start = time.perf_counter()
        try:
            with np.errstate(all="ignore"), limit_thread_local_pools():
                output = self._train(job, self._build_context(job, control))
        except JobCancelled, MltuneError:
            raise
        except (Exception, SystemExit) as error:
            note = " ".join(f"{type(error).__name__}: {error}".split())[:MAX_NOTE_LENGTH]
            output = JobOutput(FoldResult("failed", note=note))
        return replace(output, result=replace(output.result, seconds=time.perf_counter() - start))

    def _build_context(self, job: Job, control: JobControl) -> FitContext:
        deadline = min(time.monotonic() + job.time_budget, job.deadline)
        dataset = self.dataset
        options = parse_model_options(job.config)
        fold, schema = self.transformer_cache.transform_fold(
            self.get_fold(job.fold), job.fold, options, control
        )
        validation_groups = None
        if dataset.groups is not None and job.fold is not None:
            validation_groups = dataset.groups[dataset.fold_rows[job.fold][1]]
        return FitContext(
            fold=fold,
            scorer=self.scorer,
            raise_if_cancelled=control.raise_if_cancelled,
            groups=validation_groups,
            schema=schema,
            feature_order=dataset.feature_order,
            get_thread_count=control.get_thread_count,
            is_past_deadline=lambda: time.monotonic() > deadline,
            validation_scores=job.validation_scores,
        )

    def _restore_model(self, options: ModelOptions, checkpoint: bytes | None) -> Model | None:
        try:
            state = unpack(checkpoint) if checkpoint else None
            return build_model(options, self.dataset.task, self.seed, state) if state else None
        except CORRUPTION_ERRORS:
            return None

    def _train(self, job: Job, context: FitContext) -> JobOutput:
        options = parse_model_options(job.config).replay_budgets(list(job.budgets[:-1]))
        model = self._restore_model(options, job.checkpoint)
        model = model or build_model(options, self.dataset.task, self.seed)
        progress = model.advance(context, job.budgets[-1])
        curve = np.array(progress.curve).reshape(-1, 3)
        note = TIME_LIMIT_NOTE if progress.timed_out else ""
        best_budget = progress.best_budget or progress.budget_spent
        diverged = FoldResult("diverged", progress.budget_spent, best_budget, note=note)
        if progress.diverged:
            return JobOutput(replace(diverged, note="the loss grew without bound"), curve)
        if context.fold.validation is None:
            result = replace(diverged, status="complete")
            return JobOutput(result, checkpoint=pack(model.to_state(resumable=False)))

        y_pred, validation_score, train_score = self._score_model(model, progress, context)
        if not np.isfinite(y_pred).all() or np.isinf(validation_score):
            return JobOutput(replace(diverged, note="its predictions are not finite"), curve)
        status: Status = "complete" if progress.finished else "pruned"
        scores = {VALIDATION: validation_score, TRAIN: train_score, **progress.fitted_parameters}
        if self.require and progress.finished:
            scores |= {
                METRIC_PREFIX + name: cost for name, cost in self._measure_costs(job, model).items()
            }
        # A model whose budget is a fraction of the rows restarts at each rung, with no checkpoint.
        needs_checkpoint = progress.finished or options.budget_unit != ROW_FRACTION
        return JobOutput(
            replace(diverged, status=status, scores=scores),
            curve if len(curve) else np.array([[progress.budget_spent, np.nan, validation_score]]),
            y_pred if progress.finished else None,
            pack(model.to_state(resumable=not progress.finished)) if needs_checkpoint else None,
        )

    def _measure_costs(self, job: Job, model: Model) -> dict[str, float]:
        steps = tuple(
            self.transformer_cache.get_transformers(job.fold, parse_model_options(job.config))
        )
        final_model = FinalModel(
            schema=self.dataset.schema,
            scorer=self.scorer,
            members=[Member(job.config, 1.0, pack(model.to_state(resumable=False)), steps)],
            probabilities=False,
            combiner=Combiner(),
            reference={},
        )
        return final_model.measure_costs(self.dataset.rows.features)

    def _score_model(
        self, model: Model, progress: Progress, context: FitContext
    ) -> tuple[Array, float, float]:
        """Return the validation predictions, the validation score and the training score."""
        fold = context.fold
        assert fold.validation is not None
        validation = fold.validation
        train = fold.train.take(fold.scored_training_rows)
        if self.dataset.task.kind == "clustering":
            # The silhouette takes the rows' coordinates as its `y_true`.
            points = encode_fold(fold, CLUSTER_SPACE)
            validation = replace(validation, target=points.validation)
            train = replace(train, target=points.train[fold.scored_training_rows])

        def score_rows(rows: Rows, y_pred: Array | None) -> tuple[Array, float]:
            if y_pred is None:
                y_pred = _predict_in_blocks(model, rows.features, context.get_thread_count)
            return y_pred, float(self.scorer.score(np.asarray(rows.target), y_pred, rows.weights))

        y_pred, validation_score = score_rows(validation, progress.validation)
        _, train_score = score_rows(train, progress.training)
        return y_pred, validation_score, train_score


def _predict_in_blocks(model: Model, features: Features, threads: ThreadCounter) -> Array:
    blocks = [block for _, block in features.iter_batches(PREDICTION_BLOCK_ROWS)]
    return np.concatenate(map_in_threads(model.predict, blocks, threads))
