"""Objectives without data, for the tests of executors."""

import importlib
import os
import sys
import time

from mltune.core.jobs import FoldResult, JobOutput
from mltune.tuning.objective import Objective


class Echo(Objective):
    """Reports how many jobs this instance has run."""

    job_count = 0

    def prepare(self, job):
        pass

    def run(self, job, control):
        self.job_count += 1
        return JobOutput(FoldResult("complete", self.job_count))


class Endless(Echo):
    def run(self, job, control):
        while True:
            control.raise_if_cancelled()
            time.sleep(0.01)


class KillsWorker(Echo):
    """A job with the key `crash` exits its process. The others outlast it."""

    def run(self, job, control):
        time.sleep(0.1 if job.config.get("crash") else 0.6)
        if job.config.get("crash"):
            os._exit(1)
        return JobOutput(FoldResult("complete"))


class Unloadable(Echo):
    """Fails to unpickle, as on a machine that lacks mltune."""

    def __reduce__(self):
        return importlib.import_module, ("not_installed_here",)


class ReadsInput(Echo):
    def run(self, job, control):
        import scipy.linalg  # noqa: F401  (on Windows, this is what would hang)

        return JobOutput(FoldResult("complete", note=sys.stdin.read()))
