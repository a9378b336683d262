"""A command that starts a Python interpreter."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_EXECUTABLE = re.compile(r"python[\d.]*t?(\.exe)?", re.IGNORECASE)
_OPTIONS_WITH_VALUE = ("-X", "-W")


class PythonCommand(NamedTuple):
    interpreter: list[str]  # the executable and its options
    argv: list[str]  # from the script, or from `-m`

    def get_import_directory(self, working_directory: Path) -> Path:
        """The first entry of `sys.path`."""
        if self.argv[0] == "-m":
            return working_directory
        return (working_directory / self.argv[0]).resolve().parent


def parse_python_command(argv: Sequence[str]) -> PythonCommand | None:
    """None unless `argv` is `python [OPTIONS] SCRIPT ...` or `python [OPTIONS] -m MODULE ...`."""
    if not _EXECUTABLE.fullmatch(Path(argv[0]).name):
        return None
    index = 1
    while index < len(argv) and argv[index].startswith("-") and argv[index] != "-m":
        if argv[index] == "-c":
            return None
        index += 2 if argv[index] in _OPTIONS_WITH_VALUE else 1
    return PythonCommand(list(argv[:index]), list(argv[index:])) if index < len(argv) else None
