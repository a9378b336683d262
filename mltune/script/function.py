"""Running a config through the user's function or generator."""

import inspect
import logging
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mltune.core.cpu import build_user_environment
from mltune.core.jobs import Job, JobControl, JobOutput
from mltune.core.types import Json
from mltune.core.user_code import load_function
from mltune.script.curve import UNNAMED, Curve, Failure
from mltune.script.objective import ScriptObjective
from mltune.script.output import LOG_BYTES
from mltune.script.slots import Slot
from mltune.script.standalone.call_function import (
    Trial,
    TrialStopped,
    call_function,
    convert_report,
)
from mltune.script.template import fill_placeholders
from mltune.script.trial_directory import TrialDirectory
from mltune.script.workspace import raise_if_shared_file_changed
lazy from mltune.script.pickling import pickle_function

__all__ = ["UNNAMED", "FunctionObjective"]

MAX_PAUSED_GENERATORS = 100  # an earlier one restarts if it is promoted
MAX_NOTE_LENGTH = 300
# These tell a child process about its slot.
DIRECTORY_VARIABLE = "MLTUNE_WORKING_DIRECTORY"
WORKSPACE_VARIABLE = "MLTUNE_WORKSPACE"


@dataclass
class FunctionObjective(ScriptObjective):
    function: Callable[..., Any] | None = None  # else the spec names it
    first_error: BaseException | None = None
    _paused: dict[int, tuple[Iterator[Any], Curve]] = field(default_factory=dict)
    _child_slots: dict[int, Slot] = field(default_factory=dict)

    def __getstate__(self) -> Json:
        return vars(self) | {
            "function": pickle_function(self.function),
            "_paused": {},
            "_child_slots": {},
        }

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state, function=pickle.loads(state["function"]))

    def prepare(self, job: Job) -> None:
        """Runs in a child process, which serves one worker."""
        if self.function is None:
            os.chdir(os.environ[DIRECTORY_VARIABLE])
            self.function = load_function(str(self.spec.objective.function), Path())

    def build_child_environment(self, slot: int) -> dict[str, str]:
        """`slot` is unique within one process only."""
        if slot not in self._child_slots:
            self._child_slots[slot] = self.slots.acquire()
        host_slot = self._child_slots[slot]
        variables = {
            name: fill_placeholders(text, {"worker": host_slot.index})
            for name, text in self.spec.objective.env.items()
        }
        variables[DIRECTORY_VARIABLE] = str(host_slot.working_directory.absolute())
        variables[WORKSPACE_VARIABLE] = str(host_slot.workspace or "")
        return build_user_environment(self.threads) | variables

    def _run(self, job: Job, control: JobControl, directory: TrialDirectory | None) -> JobOutput:
        start = time.perf_counter()
        new_curve = self.create_curve(job, bool(self.spec.objective.budget))
        generator, curve = self._paused.pop(job.trial, (None, new_curve))
        curve.job = job
        curve.stopped = False
        failure = None
        with _redirect_output(directory.log if directory and self.isolated else None):
            try:
                self.prepare(job)
                generator = generator or self._call(job, curve, directory)
                for report in generator or ():
                    curve.add_report(convert_report(report))
                    if curve.stopped or len(curve.values) == self.spec.objective.budget:
                        break
            except TrialStopped:
                generator = None
            except (Exception, SystemExit) as error:
                failure = self._record_error(job, error)
        if self.isolated and (workspace := os.environ.get(WORKSPACE_VARIABLE)):
            raise_if_shared_file_changed(Path(workspace))
        if generator and curve.stopped and not failure and job.budgets[-1] < self.full_budget:
            self._paused[job.trial] = generator, curve
            while len(self._paused) > MAX_PAUSED_GENERATORS:
                del self._paused[next(iter(self._paused))]
        if curve.stopped and generator is None:  # a library may wrap `TrialStopped`
            failure = None
        return curve.build_output(time.perf_counter() - start, failure)

    def _call(
        self, job: Job, curve: Curve, directory: TrialDirectory | None
    ) -> Iterator[Any] | None:
        """Returns the function's generator, if it is one."""
        assert self.function is not None
        budget = self.spec.objective.budget

        def on_report(report: Any) -> None:
            if len(curve.values) == budget:
                raise TrialStopped
            curve.add_report(convert_report(report))
            if curve.stopped:
                raise TrialStopped

        checkpoint = directory.checkpoint if directory else None
        trial = Trial(job.trial, self.get_seed(job), budget, checkpoint, on_report)
        # Each attempt gets its own dict, as the function may pop keys from it.
        result = call_function(self.function, dict(job.config), trial)
        if inspect.isgenerator(result):
            return result
        if result is not None or not curve.values:
            curve.add_result(convert_report(result))
        return None

    def _record_error(self, job: Job, error: BaseException) -> Failure:
        note = f"{type(error).__name__}: {error}"
        if self.isolated:
            traceback.print_exception(error)
        elif self.first_error is None:
            self.first_error = error
            logging.getLogger("mltune").warning(f"Trial {job.trial} raised {note}")
        return "failed", note[:MAX_NOTE_LENGTH]


@contextmanager
def _redirect_output(log_path: Path | None) -> Iterator[None]:
    """Only for a process that runs nothing else."""
    if log_path is None:
        yield
        return
    with log_path.open("a+b") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            with suppress(ValueError):  # the function has closed it
                sys.stdout.flush()
            if (size := file.seek(0, os.SEEK_END)) > 2 * LOG_BYTES:
                file.seek(size - LOG_BYTES)
                tail = file.read()
                file.truncate(LOG_BYTES)
                file.write(f"\n[{size - 2 * LOG_BYTES:,} bytes omitted]\n".encode() + tail)
