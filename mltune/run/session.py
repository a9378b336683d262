"""`train` and `tune`: from a plan to a finished run, whether new, resumed or extended."""

import logging
import platform
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from mltune import __version__
from mltune.core.exceptions import InputError
from mltune.core.libraries import read_library_version
from mltune.executors import Workers
from mltune.run.directory import (
    check_output_directory,
    lock_directory,
    remove_run,
    remove_temporary_files,
)
from mltune.run.kind import ObjectiveKind, SearchAbortedError
from mltune.run.outputs import write_results, write_spec
from mltune.run.record import RunRecord
from mltune.run.resuming import is_extension
from mltune.run.state import RunState, Stage
from mltune.run.warm_start import load_earlier_runs
from mltune.storage.files import get_relative_path, translate_storage_errors
from mltune.storage.journal import Journal
from mltune.tuning.objective import Objective
from mltune.tuning.study import Study

log = logging.getLogger("mltune")


class Session:
    """Runs one planned command, for any kind of objective.

    Attributes:
        record: The latest written results, also after a failure or an interrupt.
    """

    def __init__(
        self, kind: ObjectiveKind[Any, Any], observer: Callable[[Study], None] | None = None
    ) -> None:
        self.kind = kind
        self.record: RunRecord | None = None
        self._observer = observer
        self._directory = kind.search_plan.run_directory
        if self._directory is not None:
            check_output_directory(self._directory)

    def run(self) -> RunRecord:
        with self.kind.request.document.locate_errors():
            objective = self.kind.build_objective()
            with closing(self.kind.create_workers(objective)) as workers:
                if self._directory is not None:
                    return self._run_in_directory(self._directory, objective, workers)
                with closing(Journal.create_in_memory()) as journal:
                    state = self._prepare_state(journal, None, is_finished=False)
                    return self._search(journal, state, objective, workers)

    def _run_in_directory(
        self, directory: Path, objective: Objective, workers: Workers
    ) -> RunRecord:
        with translate_storage_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            with lock_directory(directory):
                remove_temporary_files(directory)
                previous = self._read_previous_state(directory)
                is_finished = previous is not None and self._is_finished(previous, directory)
                try:
                    with Journal.open_for_writing(directory) as journal:
                        state = self._prepare_state(journal, previous, is_finished)
                        if not is_finished:
                            return self._search(journal, state, objective, workers)
                        log.info("This run is finished; these are its results.")
                        state.save(journal)
                        return self._write_outputs(journal)
                except InputError:
                    if previous is None and self.kind.removes_rejected_run:
                        _remove_run_without_jobs(directory)
                    raise

    def _read_previous_state(self, directory: Path) -> RunState | None:
        """Returns the state to resume. Raises `InputError` if it belongs to a different run."""
        with Journal.open_for_reading(directory) as journal:
            state = self.kind.state_type.read(journal)
            if state is None and (other := RunState.read(journal)):
                raise InputError(
                    f"{directory} holds a {other.kind} run. Give --out another directory."
                )
            if state is None or self.kind.is_replaceable(journal):
                return None
        difference: str | None = f"it was made by `{state.command}`"
        if state.command == self.kind.request.command:
            difference = self.kind.describe_difference(state)
        if difference:
            raise InputError(
                f"{directory} holds a different run: {difference}. Give --out another directory."
            )
        return state

    def _is_finished(self, state: RunState, directory: Path) -> bool:
        """Whether the run finished under stopping limits that cover this command's."""
        return (
            state.stage != Stage.SEARCHING
            and not is_extension(state, self.kind.search_plan.options, directory)
            and self.kind.has_artifacts()
        )

    def _prepare_state(
        self, journal: Journal, previous: RunState | None, is_finished: bool
    ) -> RunState:
        state: RunState = previous or self.kind.create_state(journal)
        state = self.kind.update_state(state, is_finished)
        spec_files = set(state.spec_files)
        if self._directory is not None and (spec_file := self.kind.request.spec_file):
            spec_files.add(get_relative_path(spec_file, self._directory))
        return state.model_copy(update={"spec_files": sorted(spec_files)})

    def _search(
        self, journal: Journal, state: RunState, objective: Objective, workers: Workers
    ) -> RunRecord:
        study = self._build_study(journal, objective, workers)
        if trial_count := len(study.results.latest):
            log.info(f"Resuming after {trial_count:,} trials.")
        # An evaluated run gets here only to rebuild a deleted model.
        stage = Stage.EVALUATED if state.test else Stage.SEARCHING
        state.save(journal, stage=stage, stop_reason="unfinished", seconds=None)
        if self._directory is not None:
            write_spec(self._directory, state.spec)
        try:
            stop_reason = self.kind.run_search(study)
            self.kind.finalize(study, stop_reason)
        except KeyboardInterrupt:
            study.dispatcher.cancel_jobs()
            self._end_search(study, "interrupted", Stage.SEARCHING)
            raise
        except SearchAbortedError as abort:
            self._end_search(study, abort.stop_reason, Stage.SEARCHING)
            raise abort.error from None
        if study.results.best_trial is None:
            self._end_search(study, stop_reason, Stage.SEARCHING)
            raise self.kind.handle_no_result(study)
        record = self._end_search(study, stop_reason, Stage.FINISHED)
        self.kind.clean_up_search(record)
        return record

    def _build_study(self, journal: Journal, objective: Objective, workers: Workers) -> Study:
        plan = self.kind.search_plan
        return Study(
            objective=objective,
            space=plan.space,
            options=plan.options,
            workers=workers,
            seed=plan.seed,
            initial_points=plan.initial_points,
            journal=journal,
            retention=self.kind.build_retention(),
            started=self.kind.request.start_time,
            earlier_runs=load_earlier_runs(plan.options, plan.space, journal),
            observer=self._notify_observers,
        )

    def _notify_observers(self, study: Study) -> None:
        if self._observer is not None:
            self._observer(study)
        self.kind.observe_study(study)

    def _end_search(self, study: Study, stop_reason: str, stage: Stage) -> RunRecord:
        versions = {"python": platform.python_version(), "mltune": __version__}
        versions |= {name: read_library_version(name) for name in self.kind.list_libraries(study)}
        state = self.kind.state_type.read_required(study.journal)
        state.save(
            study.journal,
            stage=Stage.EVALUATED if state.test else stage,
            stop_reason=stop_reason,
            seconds=study.get_elapsed_seconds(),
            versions=versions,
        )
        return self._write_outputs(study.journal)

    def _write_outputs(self, journal: Journal) -> RunRecord:
        self.record = self.kind.read_record(self._directory or Path(), journal)
        if self._directory is not None:
            write_results(self.record, journal)
        return self.record


def _remove_run_without_jobs(directory: Path) -> None:
    with Journal.open_for_reading(directory) as journal:
        has_jobs = any(journal.read_jobs())
    if not has_jobs:
        remove_run(directory)
