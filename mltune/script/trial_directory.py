"""A trial's directory: its log, its config, its checkpoint, and the result of its latest job."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mltune.core.jobs import FoldResult, Job, JobOutput
from mltune.storage.files import write_atomic

DIRECTORY_NAME = "trials"


@dataclass(frozen=True)
class TrialDirectory:
    path: Path

    @classmethod
    def for_trial(cls, run: Path, trial: int | str) -> TrialDirectory:
        return cls(run.absolute() / DIRECTORY_NAME / str(trial))

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def reports(self) -> Path:
        """The reports up to the checkpoint, for a script that resumes from it."""
        return self.path / "reports.jsonl"

    @property
    def _result(self) -> Path:
        return self.path / "result.json"

    def delete_state(self) -> None:
        self._result.unlink(missing_ok=True)
        self.clear_checkpoint()

    def clear_checkpoint(self) -> None:
        self.reports.unlink(missing_ok=True)
        shutil.rmtree(self.checkpoint, ignore_errors=True)

    def load_result(self, job: Job) -> JobOutput | None:
        """A job that ended just before a crash is not in the journal, but its result is here."""
        try:
            saved = json.loads(self._result.read_bytes())
        except OSError, ValueError:
            return None
        if saved["config"] != _format_config(job) or saved["budget"] < job.budgets[-1]:
            return None
        return JobOutput(FoldResult(**saved["result"]), np.reshape(saved["curve"], (-1, 3)))

    def prepare(self, job: Job) -> bool:
        """Returns whether `job` starts from the checkpoint of an interrupted job."""
        config = _format_config(job)
        if not self.config.is_file() or self.config.read_text("utf-8") != config:
            self.delete_state()
        was_interrupted = not self._result.exists()
        self._result.unlink(missing_ok=True)
        self.checkpoint.mkdir(parents=True, exist_ok=True)
        self.config.write_text(config, "utf-8")
        return was_interrupted and any(self.checkpoint.iterdir())

    def save_result(self, job: Job, output: JobOutput) -> None:
        saved = {
            "config": _format_config(job),
            "budget": job.budgets[-1],
            "result": vars(output.result),
            "curve": np.asarray(output.curve).tolist(),
        }
        write_atomic(self._result, json.dumps(saved), durable=False)


def _format_config(job: Job) -> str:
    return json.dumps(job.config, default=str, indent=1)
