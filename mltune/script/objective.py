"""What a command and a function have in common as objectives."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

from mltune.core.jobs import Job, JobControl, JobOutput
from mltune.core.types import Json
from mltune.script.curve import Curve
from mltune.script.options import ScriptSpec
from mltune.script.slots import SlotPool
from mltune.script.trial_directory import DIRECTORY_NAME, TrialDirectory
from mltune.tuning.objective import Objective, Workload

CONTROL_DIRECTORY = "control"
WORKERS_DIRECTORY = "workers"


@dataclass
class ScriptObjective(Objective):
    spec: ScriptSpec
    run_directory: Path | None
    isolated: bool = False
    threads: int | None = None  # for each process, if several run at once

    def __post_init__(self) -> None:
        options = self.spec.objective
        self.goal = options.goal
        self.runs_user_code = True
        self.full_budget = options.budget or 1
        shared_directory = None
        if self.run_directory is not None and self.threads is not None:
            shared_directory = self.run_directory / DIRECTORY_NAME / WORKERS_DIRECTORY
        isolates = options.folder is not None and options.isolate is not False
        self.slots = SlotPool(Path(options.folder or "."), shared_directory, isolates)

    def get_workload(self, config: Json) -> Workload:
        full = self.full_budget
        return Workload(lambda rung: max(full // rung, 1), full, float, self.isolated)

    def get_seed(self, job: Job) -> int:
        return self.spec.seed + job.trial - 1

    def create_curve(self, job: Job, counts_units: bool) -> Curve:
        scores_best = self.spec.objective.score == "best"
        return Curve(self.goal, job, self.full_budget, counts_units, scores_best)

    @staticmethod
    def get_directory(run_directory: Path, job: Job) -> TrialDirectory:
        """A job without a fold is a control run, which must not touch its trial's directory."""
        return TrialDirectory.for_trial(
            run_directory, CONTROL_DIRECTORY if job.fold is None else job.trial
        )

    def run(self, job: Job, control: JobControl) -> JobOutput:
        if self.run_directory is None:
            return self._run_with_retries(job, control, None)
        directory = self.get_directory(self.run_directory, job)
        if job.fold is None:
            directory.delete_state()
        if (output := directory.load_result(job)) is not None:
            return output
        if directory.prepare(job):
            output = self._run(job, control, directory)
            if output.result.status == "failed":  # the checkpoint may be partly written
                directory.clear_checkpoint()
                directory.prepare(job)
                output = None
        output = output or self._run_with_retries(job, control, directory)
        if output.result.status not in ("failed", "timeout"):  # those may be tried again
            directory.save_result(job, output)
        return output

    def _run_with_retries(
        self, job: Job, control: JobControl, directory: TrialDirectory | None
    ) -> JobOutput:
        seconds = 0.0
        for _ in range(1 + (self.spec.objective.retries or 0)):
            output = self._run(job, control, directory)
            seconds += output.result.seconds
            if output.result.status != "failed":
                break
        return replace(output, result=replace(output.result, seconds=seconds))

    def close(self) -> None:
        self.slots.close()

    @abstractmethod
    def _run(
        self, job: Job, control: JobControl, directory: TrialDirectory | None
    ) -> JobOutput: ...
