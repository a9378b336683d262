"""The script kind of objective: what a `Session` needs to tune a command or a function."""

import hashlib
import json
import logging
import shutil
import time
from dataclasses import replace
from pathlib import Path

from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError, MltuneError
from mltune.core.formatting import format_key_path, format_list
from mltune.core.notes import Note
from mltune.executors import Workers
from mltune.executors.local import InlineWorkers
from mltune.run.directory import get_default_directory
from mltune.run.kind import (
    EvaluationOptions,
    ObjectiveKind,
    RunRequest,
    ScoredTestSet,
    SearchAbortedError,
    SearchPlan,
)
from mltune.run.resuming import find_differing_keys
from mltune.script import evaluation, failures, notes
from mltune.script.objective import ScriptObjective
from mltune.script.options import parse_script_spec
from mltune.script.outage import Outage, OutageDetector
from mltune.script.plan import (
    CONCURRENCY_KEYS,
    ScriptPlan,
    get_identity_keys,
    hash_script_code,
    make_script_plan,
    serialize_spec,
)
from mltune.script.record import ScriptRecord, ScriptState, read_script_state
from mltune.script.trial_directory import DIRECTORY_NAME, TrialDirectory
from mltune.storage.journal import Journal
from mltune.tuning.objective import Objective
from mltune.tuning.strategies import get_strategy
from mltune.tuning.study import Study

log = logging.getLogger("mltune")

# A cluster's size is unknown when planning; any count above 1 gives the same concurrency keys.
ASSUMED_CLUSTER_WORKERS = 2


class ScriptKind(ObjectiveKind[ScriptState, ScriptRecord]):
    state_type = ScriptState
    record_type = ScriptRecord

    def __init__(self, request: RunRequest, plan: ScriptPlan | None = None) -> None:
        """`plan` replaces the request's spec for a Python callable, which needs no directory."""
        super().__init__(request)
        self.plan = plan or _plan_document(request)
        self.objective: ScriptObjective | None = None
        self._code = self.plan.hash_code()
        self._identity = self.plan.compute_identity(self._code)
        self.directory = request.output_directory
        if self.directory is None and plan is None:
            self.directory = self._find_default_directory(request.document.name or "script")
        self.search_plan = SearchPlan(
            run_directory=self.directory,
            space=self.plan.space,
            options=self.plan.spec.search,
            seed=self.plan.spec.seed,
            initial_points=self.plan.initial_points,
        )
        self._outage_detector = OutageDetector()
        self._has_result = False
        self._start_timestamp = time.time()

    def _find_default_directory(self, name: str) -> Path:
        """Returns the directory of the run with this identity whose dependencies are unchanged."""
        digest = self._identity
        while True:
            directory = get_default_directory(name, digest)
            state = read_script_state(directory)
            changed_files = self.plan.find_changed_files(state.dependencies) if state else {}
            if not changed_files:
                return directory
            digest = hashlib.sha256(json.dumps([digest, changed_files]).encode()).hexdigest()

    def check_has_test_set(self) -> None:
        if self.plan.spec.objective.test is None:
            raise InputError("--evaluate needs a command in `objective.test`.")

    def build_objective(self) -> ScriptObjective:
        on_cluster = self.request.cluster is not None
        self.objective = self.plan.build_objective(self.directory, on_cluster)
        return self.objective

    def create_workers(self, objective: Objective) -> Workers:
        if self.plan.function and self.objective and not self.objective.isolated:
            return InlineWorkers(objective)
        return self._create_worker_pool(objective, self.plan.workers)

    def is_replaceable(self, journal: Journal) -> bool:
        return not any(journal.read_jobs())

    def describe_difference(self, state: ScriptState) -> str | None:
        changed_files = [path[0] for path in find_differing_keys(state.code, self._code)]
        changed_files = changed_files or [*self.plan.find_changed_files(state.dependencies)]
        if changed_files:
            return f"{format_list(changed_files)} has changed since"
        if state.identity == self._identity:
            return None
        old_keys = get_identity_keys(parse_script_spec(state.spec))
        paths = find_differing_keys(old_keys, get_identity_keys(self.plan.spec))
        return f"the spec differs in {format_list(map(format_key_path, paths)) or 'its order'}"

    def create_state(self, journal: Journal) -> ScriptState:
        """Checkpoints are kept only if the same program was interrupted in its first trial."""
        replaced = ScriptState.read(journal)
        journal.delete_search()
        if self.directory and replaced and self.describe_difference(replaced):
            shutil.rmtree(self.directory / DIRECTORY_NAME, ignore_errors=True)
        return ScriptState(
            identity=self._identity,
            command=self.plan.command,
            spec={},
            code=self._code,
            dependencies=self.plan.find_dependencies(self.request.spec_file),
            has_directory=self.directory is not None,
            is_python_call=self.plan.function is not None,
        )

    def update_state(self, state: ScriptState, is_finished: bool) -> ScriptState:
        if is_finished:
            return state
        search = self.plan.spec.search
        if state.spec:  # a new run has none yet
            old = parse_script_spec(state.spec).search
            # Promotions replay only under the concurrency with which they were made.
            if old.never_waits or (old.rungs > 1 and get_strategy(old).schedule.prunes):
                concurrency = {key: getattr(old, key) for key in CONCURRENCY_KEYS}
                search = search.model_copy(update=concurrency)
        self.search_plan = replace(self.search_plan, options=search)
        spec = serialize_spec(self.plan.spec.model_copy(update={"search": search}))
        return state.model_copy(update={"spec": spec, "winner": None, "smoothed": None})

    def run_search(self, study: Study) -> str:
        try:
            stop_reason = study.search()
            if stop_reason != "time" and self._should_detect_outages(study):
                self._outage_detector.check_finished_study(study)
            return stop_reason
        except Outage as error:
            outage = error
        except KeyboardInterrupt:
            if not self._has_result:
                self._exclude_outputs(study.journal)
            raise
        finally:
            study.dispatcher.cancel_jobs()
            if self.objective is not None:
                self.objective.close()
        if outage.control_trial is None:
            return "failures"
        study.journal.delete_last_jobs(len(outage.failures))
        raise SearchAbortedError("failures", failures.build_outage_error(outage, self.directory))

    def observe_study(self, study: Study) -> None:
        if study.results.incumbent and not self._has_result:
            self._has_result = True
            self._exclude_outputs(study.journal)
            shows_steps = self.plan.command == "train"
            metric = study.results.goal.name
            if self.directory and (
                message := notes.describe_metric(metric, self.directory, shows_steps)
            ):
                log.info(message)
        if self._should_detect_outages(study):
            self._outage_detector.check_study(study)

    def _should_detect_outages(self, study: Study) -> bool:
        """A Python call has no run to resume, unless it has a directory and a result."""
        return self.plan.function is None or bool(self.directory and study.results.incumbent)

    def _exclude_outputs(self, journal: Journal) -> None:
        """A file that the first trial writes is an output, and not a dependency."""
        state = ScriptState.read_required(journal)
        outputs = self.plan.find_outputs(state.dependencies, self._start_timestamp)
        inputs = {name: value for name, value in state.dependencies.items() if name not in outputs}
        state.save(journal, dependencies=inputs)

    def finalize(self, study: Study, stop_reason: str) -> None:
        record = self.read_record(self.directory or Path(), study.journal)
        best_trial, smoothed_score = record.find_smoothed_best() or (None, None)
        run_notes = self._collect_notes(study, record.state)
        record.state.save(
            study.journal, winner=best_trial, smoothed=smoothed_score, notes=run_notes
        )

    def _collect_notes(self, study: Study, state: ScriptState) -> tuple[Note, ...]:
        options = self.plan.spec.objective
        journal = study.journal
        has_code_changed = (
            any(note.message == notes.CODE_CHANGED for note in state.notes)
            or self.plan.hash_code() != self._code
            or self.plan.find_changed_files(state.dependencies)
        )
        messages = [notes.CODE_CHANGED] if has_code_changed else []
        messages += notes.describe_failing_options(
            self.plan.space, journal.read_points(), study.results
        )
        if options.score is None and options.budget:
            messages += notes.describe_best_step(study.results, journal.read_curves())
        if self.directory:
            messages += notes.describe_trial_files(options, self.directory)
        return tuple(map(Note.warning, messages))

    def read_record(self, run_directory: Path, journal: Journal) -> ScriptRecord:
        record = ScriptRecord.from_journal(run_directory, journal)
        return replace(record, live_space=self.plan.space)

    def handle_no_result(self, study: Study) -> MltuneError:
        error = failures.build_no_result_error(study.results, self.directory, self.plan)
        if self.directory and study.results.incumbent is None:
            failures.discard_search(study.results, study.journal, self.directory)
        return error

    def clean_up_search(self, record: ScriptRecord) -> None:
        """Keeps every complete trial: an extension may find noise, and then prefer any of them."""
        if self.directory is None:
            return
        keeps_paused = record.state.stop_reason == "time"
        for result in record.ranked:
            if result.status != "complete" and not (keeps_paused and result.is_paused):
                TrialDirectory.for_trial(record.directory, result.trial).delete_state()

    @classmethod
    def matches_document(cls, record: ScriptRecord, document: SpecDocument) -> bool:
        return record.state.code == hash_script_code(parse_script_spec(document.values))

    @classmethod
    def score_test_set(
        cls, record: ScriptRecord, journal: Journal, options: EvaluationOptions
    ) -> ScoredTestSet:
        return ScoredTestSet(evaluation.score_best_trial(record, options))


def _plan_document(request: RunRequest) -> ScriptPlan:
    worker_count = request.worker_count
    if worker_count is None:
        worker_count = ASSUMED_CLUSTER_WORKERS if request.cluster else 1
    spec = parse_script_spec(request.document.values)
    return make_script_plan(spec, request.command, worker_count)
