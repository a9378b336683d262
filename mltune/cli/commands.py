"""Runs a command, and converts errors to messages and exit codes."""

import io
import logging
import pkgutil
import sys

from mltune.cli.output import Output
from mltune.cli.standard_output import translate_stdout_errors
from mltune.core.exceptions import MltuneError
from mltune.core.types import Json
from mltune.reporting import terminal, wording
from mltune.reporting.terminal import print_line

# Searched in order, so that `train` and `tune` import none of the other commands' code.
COMMAND_CLASSES = (
    "mltune.cli.fitting:FittingCommands",
    "mltune.cli.using:UsingCommands",
    "mltune.cli.monitoring:MonitoringCommands",
)


def load_command_class(name: str) -> type[Output]:
    """Imports the class that has the method `name`."""
    classes = map(pkgutil.resolve_name, COMMAND_CLASSES)
    return next(command_class for command_class in classes if hasattr(command_class, name))


def run_command(name: str, options: Json, start_time: float) -> None:
    translate_stdout_errors()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    commands = load_command_class(name)(
        as_json=options.pop("as_json", False),
        quiet=options.pop("quiet", False),
        start_time=start_time,
    )
    log = logging.getLogger("mltune")
    handler = _ConsoleHandler(commands)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        getattr(commands, name)(**options)
        print(end="", flush=True)  # so that a failed write is reported
    except MltuneError as error:
        terminal.create_console(stderr=True).print(
            wording.escape_control_characters(f"Error: {error}"), style="red", soft_wrap=True
        )
        sys.exit(error.exit_code)
    except MemoryError:
        print("Error: out of memory. Use fewer --workers, rows or columns.", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)


class _ConsoleHandler(logging.Handler):
    def __init__(self, commands: Output) -> None:
        super().__init__()
        self.err = commands.err

    def emit(self, record: logging.LogRecord) -> None:
        print_line(self.err, record.getMessage(), "dim")
