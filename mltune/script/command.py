"""Running a config through the user's command."""

import json
import math
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from mltune.core.cpu import build_user_environment
from mltune.core.jobs import Job, JobControl, JobOutput
from mltune.core.types import Json
from mltune.executors import watchdog
from mltune.script.arguments import build_argv, find_flag_keys
from mltune.script.config_template import render_template
from mltune.script.curve import Curve, Failure
from mltune.script.import_profile import PROFILE_OPTIONS, ImportProfile
from mltune.script.interpreter import PythonCommand, parse_python_command
from mltune.script.metrics.files import MetricFile
from mltune.script.metrics.reader import CommandReader, FunctionReader, OutputReader
from mltune.script.objective import ScriptObjective
from mltune.script.output import Log, read_log_tail
from mltune.script.preload import ForkServer
from mltune.script.process import STDERR, TERMINAL_COLUMNS, Launcher, RunningProcess
from mltune.script.slots import Slot
from mltune.script.standalone import call_function
from mltune.script.template import (
    fill_placeholders,
    find_placeholders,
    flatten_config,
    split_command,
)
from mltune.script.trial_directory import TrialDirectory
from mltune.script.workspace import raise_if_shared_file_changed
from mltune.tuning.space import Space


@dataclass
class CommandObjective(ScriptObjective):
    def __post_init__(self) -> None:
        super().__post_init__()
        options = self.spec.objective
        self.enforces_timeouts = True
        self._argv_template = []
        if options.command is not None:
            self._argv_template = split_command(options.command, ("objective", "command"))
        self._fields = find_placeholders([*self._argv_template, *options.env.values()])
        self.counts_units = bool(options.budget) and "budget" not in self._fields

    def close(self) -> None:
        self.slots.wait_until_idle()
        super().close()

    def run_logged(
        self, job: Job, control: JobControl, trial_directory: TrialDirectory, path: Path
    ) -> tuple[Curve, Failure | None]:
        """Runs the command once, and logs to `path`."""
        options = self.spec.objective
        with self.slots.borrow() as slot, path.open("ab", 0) as file:
            values = self._get_values(job, trial_directory, slot)
            argv = self._build_argv(job, values)
            environment = {
                name: fill_placeholders(text, values) for name, text in options.env.items()
            }
            python = self._parse_python(argv)
            profile = None
            if self.run_directory and options.preload and python:
                launch = partial(self._fork, slot, control, python, environment)
            else:
                if self.run_directory and python and job.trial == 1:
                    profile = ImportProfile()
                    argv = [*python.interpreter, *PROFILE_OPTIONS, *python.argv]
                launch = partial(self._spawn, slot, argv, environment)
            reader = self._create_reader(job, trial_directory, slot, values)
            start = time.perf_counter()
            failure = _watch_process(launch, job, control, Log(file), reader, profile)
            if profile and python and not failure:
                directory = python.get_import_directory(slot.working_directory)
                profile.save(trial_directory.path, time.perf_counter() - start, directory)
            if slot.workspace is not None:
                raise_if_shared_file_changed(slot.workspace)
            curve = reader.finish(has_succeeded=failure is None)
        if failure and failure[0] == "failed" and (last_lines := read_log_tail(path, 1)):
            failure = "failed", f"{failure[1]}: {last_lines[0].strip()}"
        return curve, failure

    def _run(self, job: Job, control: JobControl, directory: TrialDirectory | None) -> JobOutput:
        assert directory is not None
        start = time.perf_counter()
        curve, failure = self.run_logged(job, control, directory, directory.log)
        if failure is None and not (self.counts_units and curve.stopped):
            directory.reports.unlink(missing_ok=True)
        return curve.build_output(time.perf_counter() - start, failure)

    @cached_property
    def _flag_keys(self) -> set[str]:
        return find_flag_keys(Space(self.spec.space))

    def _build_argv(self, job: Job, values: Json) -> list[str]:
        return build_argv(self._argv_template, values, job.config, self._fields, self._flag_keys)

    def _parse_python(self, argv: list[str]) -> PythonCommand | None:
        return parse_python_command(argv)

    def _get_values(self, job: Job, directory: TrialDirectory, slot: Slot) -> Json:
        """The value of each placeholder. A key of the space overrides a built-in name."""
        built_in = {
            "checkpoint": directory.checkpoint,
            "config": self._write_template(job, directory) or directory.config,
            "budget": int(job.budgets[-1]),
            "worker": slot.index,
            "trial": job.trial,
            "seed": self.get_seed(job),
        }
        return built_in | dict(flatten_config(job.config))

    def _write_template(self, job: Job, directory: TrialDirectory) -> Path | None:
        options = self.spec.objective
        if options.template is None:
            return None
        template = Path(options.folder or ".", options.template)
        path = directory.path / f"config.fill_placeholders{template.suffix}"
        path.write_text(render_template(template, job.config), "utf-8")
        return path

    def _create_reader(
        self, job: Job, directory: TrialDirectory, slot: Slot, values: Json
    ) -> OutputReader:
        options = self.spec.objective
        files = {
            name: MetricFile(
                slot.working_directory,
                fill_placeholders(source.file, values),
                source.column or name,
            )
            for name, source in (options.metrics or {}).items()
            if source.file is not None
        }
        can_resume = self.run_directory is not None and "checkpoint" in self._fields
        reports_path = directory.reports if can_resume else None
        curve = self.create_curve(job, self.counts_units)
        return CommandReader(curve, options, files, self.run_directory, reports_path)

    def _extend_environment(self, environment: dict[str, str]) -> dict[str, str]:
        terminal_size = {"COLUMNS": str(TERMINAL_COLUMNS)}
        return build_user_environment(self.threads) | terminal_size | environment

    def _spawn(
        self, slot: Slot, argv: list[str], environment: dict[str, str], stdout: int, stderr: int
    ) -> watchdog.Process:
        return watchdog.start_process(
            argv,
            self._extend_environment(environment),
            cwd=slot.working_directory,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )

    def _fork(
        self,
        slot: Slot,
        control: JobControl,
        command: PythonCommand,
        environment: dict[str, str],
        stdout: int,
        stderr: int,
    ) -> watchdog.Process:
        if slot.fork_server is None or not slot.fork_server.is_alive:
            slot.fork_server = ForkServer(
                command,
                self.spec.objective.preload or (),
                slot.working_directory,
                self._extend_environment(environment),
                control.raise_if_cancelled,
            )
        return slot.fork_server.fork(command.argv, environment, stdout, stderr)


@dataclass
class ExternalFunctionObjective(CommandObjective):
    """A function with `objective.python` or `objective.preload`, which runs as a command."""

    def _build_argv(self, job: Job, values: Json) -> list[str]:
        options = self.spec.objective
        assert self.run_directory is not None
        directory = self.get_directory(self.run_directory, job)
        trial = {
            "trial": job.trial,
            "seed": self.get_seed(job),
            "budget": options.budget,
            "checkpoint": str(directory.checkpoint),
        }
        arguments = [str(options.function), str(directory.config), json.dumps(trial)]
        return [options.python or sys.executable, call_function.__file__, *arguments]

    def _parse_python(self, argv: list[str]) -> PythonCommand:
        return PythonCommand(argv[:1], argv[1:])

    def _create_reader(
        self, job: Job, directory: TrialDirectory, slot: Slot, values: Json
    ) -> OutputReader:
        return FunctionReader(self.create_curve(job, self.counts_units))


def _watch_process(
    launch: Launcher,
    job: Job,
    control: JobControl,
    log: Log,
    reader: OutputReader,
    profile: ImportProfile | None,
) -> Failure | None:
    try:
        running = RunningProcess(launch)
    except (OSError, ValueError) as error:
        return "failed", f"it cannot be started ({error})"
    deadline = time.monotonic() + (job.timeout or math.inf)
    try:
        with running:
            for stream, chunk in running.read_chunks():
                control.raise_if_cancelled()
                output = profile.filter_chunk(chunk) if profile and stream == STDERR else chunk
                log.write(output)
                reader.feed(stream, output)
                if reader.curve.stopped:
                    return None
                if time.monotonic() > deadline:
                    return "timeout", f"stopped after {job.timeout:g} s (search.trial_timeout)"
    finally:
        log.finish()
    exit_code = running.process.wait()
    if exit_code < 0:
        return "failed", f"killed ({signal.strsignal(-exit_code)})"
    return ("failed", f"exit code {exit_code}") if exit_code else None
