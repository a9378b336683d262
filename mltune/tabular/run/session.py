"""The tabular kind of objective: what a `Session` needs to tune models on a table."""

import logging
import sys
from dataclasses import replace
from pathlib import Path

from mltune.core.cpu import count_usable_cores, limit_blas_threads
from mltune.core.exceptions import InputError, MltuneError
from mltune.core.requirements import MODEL_COSTS
from mltune.executors import Workers
from mltune.run.directory import FRAME_FILE, PARTITIONS_FILE, get_default_directory
from mltune.run.kind import EvaluationOptions, ObjectiveKind, RunRequest, ScoredTestSet, SearchPlan
from mltune.run.resuming import get_stopping_limits
from mltune.storage.checkpoints import Checkpoints
from mltune.storage.files import open_atomic, write_atomic
from mltune.storage.journal import Journal
from mltune.storage.packing import pack
from mltune.tabular.data.frame_index import build_stored_frame
from mltune.tabular.io.frames import to_frame
from mltune.tabular.pipeline.finalizers import ALL_TRIALS
from mltune.tabular.pipeline.forecast import attach_history
from mltune.tabular.run import resuming
from mltune.tabular.run.leakage import confirm_known_columns
from mltune.tabular.run.ledger import find_ledger, withdraw_stale_score
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.reopening import restore_existing_plan
from mltune.tabular.run.state import TableState
from mltune.tabular.run.unlabelled_file import validate_test_file_labels
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.splitting.snapshot_ledger import record_snapshot
from mltune.tabular.training.final_fit import FinalFit, build_retention
from mltune.tabular.training.objective import TableObjective
from mltune.tabular.training.validation import build_no_result_error
from mltune.tuning.objective import Objective
from mltune.tuning.retention import Retention
from mltune.tuning.study import Study
lazy from mltune.tabular.run import scoring

log = logging.getLogger("mltune")

LIBRARIES = ("numpy", "scipy", "numba", "pandas", "scikit-learn")


class TabularKind(ObjectiveKind[TableState, TableRecord]):
    state_type = TableState
    record_type = TableRecord
    removes_rejected_run = True  # a model may reject its input only when it trains

    def __init__(self, request: RunRequest) -> None:
        super().__init__(request)
        self._frame = None if request.data is None else to_frame(request.data)
        spec = parse_spec(request.document.values)
        directory = request.output_directory
        self._ledger = request.ledger or find_ledger(spec, *filter(None, [directory]))
        plan = make_plan(spec, request.command, self._frame, self._ledger)
        data = plan.spec.data
        name = request.document.name or data.sample or Path(data.path or "table").name.split(".")[0]
        self.plan = restore_existing_plan(plan, spec, self._frame, name, directory)
        self.directory = directory or get_default_directory(name, self.plan.identity)
        self.search_plan = SearchPlan(
            run_directory=self.directory,
            space=self.plan.space,
            options=self.plan.spec.search,
            seed=self.plan.spec.seed,
            initial_points=self.plan.initial_points,
        )

    def list_metric_names(self) -> list[str]:
        plan = self.plan
        names = plan.scorer.list_metric_names(plan.probabilities, plan.spec.forecast is not None)
        return names if plan.spec.forecast else [*names, *MODEL_COSTS]

    def check_has_test_set(self) -> None:
        if self.plan.spec.split.test == 0:
            raise InputError("--evaluate needs test rows, and `split.test` is 0.")
        validate_test_file_labels(self.plan.spec, self.plan.dataset.summary)

    def build_objective(self) -> TableObjective:
        plan = self.plan
        self._objective = TableObjective(
            plan.dataset, plan.scorer, plan.spec.seed, plan.spec.require
        )
        return self._objective

    def create_workers(self, objective: Objective) -> Workers:
        count = self.request.worker_count
        return self._create_worker_pool(objective, count_usable_cores() if count is None else count)

    def describe_difference(self, state: TableState) -> str | None:
        return resuming.describe_difference(state, self.plan)

    def has_artifacts(self) -> bool:
        return (self.directory / "model").exists()

    def create_state(self, journal: Journal) -> TableState:
        self._store_frame(overwrite=True)
        write_atomic(self.directory / PARTITIONS_FILE, pack(self.plan.snapshot.to_state()))
        return resuming.create_state(self.plan, journal)

    def update_state(self, state: TableState, is_finished: bool) -> TableState:
        self._store_frame(overwrite=False)
        self._save_snapshot()
        spec = self.plan.spec
        state = resuming.update_spec(
            state, spec, self.directory, self._ledger, keep_limits=is_finished
        )
        if spec.data.known:
            state = confirm_known_columns(state, spec.data.known)
        self.search_plan = replace(self.search_plan, options=parse_spec(state.spec).search)
        return state

    def _store_frame(self, overwrite: bool) -> None:
        """`evaluate` and best.yaml read the table again, so a DataFrame is stored in the run."""
        if self._frame is None:
            return
        path = (self.directory / FRAME_FILE).absolute()
        if overwrite or not path.exists():
            with open_atomic(path) as file:
                build_stored_frame(self._frame).to_parquet(file)
        data = self.plan.spec.data.model_copy(update={"path": str(path)})
        self.plan = replace(self.plan, spec=self.plan.spec.model_copy(update={"data": data}))

    def _save_snapshot(self) -> None:
        try:
            record_snapshot(self._ledger, self.plan.snapshot)
        except InputError:
            raise
        except MltuneError as error:  # only `evaluate` requires a writable ledger
            log.warning(f"Later versions of this table may be split anew. {error}")

    def build_retention(self) -> Retention:
        checkpoints = Checkpoints(self.directory)
        if self.plan.spec.final == ALL_TRIALS:
            return Retention(checkpoints, per_group=sys.maxsize)
        return build_retention(self.plan, checkpoints)

    def run_search(self, study: Study) -> str:
        self._final_fit = FinalFit(self.plan, study, self._objective.transformer_cache)
        with limit_blas_threads():
            return study.search(self._final_fit.estimate_seconds)

    def finalize(self, study: Study, stop_reason: str) -> None:
        journal = study.journal
        model_directory = self.directory / "model"
        model_summary = None
        if best_trial := study.results.best_trial:
            with limit_blas_threads():
                model, model_summary = self._final_fit.build(best_trial)
                if self.plan.history:
                    model = attach_history(model, self.plan.dataset, self.plan.history)
            state = TableState.read_required(journal)
            # A crash must not leave one model with the summary of another.
            model.save(model_directory, lambda: state.save(journal, final=None))
            limits = get_stopping_limits(self.plan.spec.search)
            current_state = withdraw_stale_score(state, self.directory)
            current_state.save(journal, final=model_summary, limits=limits)
        retention = study.retention
        paused = retention.paused if stop_reason == "time" else ()
        retention.checkpoints.keep_only(retention.candidates, paused)
        if model_summary is not None:
            model_bytes = sum(path.stat().st_size for path in model_directory.iterdir())
            self._final_fit.enforce_storage_limit(model_summary, model_bytes)

    def list_libraries(self, study: Study) -> list[str]:
        model_types = {config["model"]["type"] for config in study.results.configs.values()}
        return [*LIBRARIES, "lightgbm"] if "boosting" in model_types else list(LIBRARIES)

    def handle_no_result(self, study: Study) -> MltuneError:
        return build_no_result_error(study.results)

    @classmethod
    def prepare_evaluation(
        cls, record: TableRecord, journal: Journal, options: EvaluationOptions
    ) -> bool:
        return scoring.prepare_evaluation(record, journal, options)

    @classmethod
    def score_test_set(
        cls, record: TableRecord, journal: Journal, options: EvaluationOptions
    ) -> ScoredTestSet | None:
        validate_test_file_labels(record.spec, record.state.table)
        return scoring.score_test_set(record, journal, options)

    @classmethod
    def clean_up_evaluation(cls, record: TableRecord) -> None:
        scoring.delete_unused_checkpoints(record)
