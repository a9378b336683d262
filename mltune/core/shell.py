"""Quoting of commands for the platform's shell."""

import re
import shlex
import sys


def format_shell_command(*argv: str) -> str:
    return " ".join(map(_quote_for_windows, argv)) if sys.platform == "win32" else shlex.join(argv)


def _quote_for_windows(argument: str) -> str:
    """Quotes for cmd. `subprocess.list2cmdline` would leave `rmse<0.5` unquoted."""
    if re.fullmatch(r"[\w./\\:=+-]+", argument):
        return argument
    # Backslashes are special only before a quote, which includes the closing one.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '\\"')
    return f'"{escaped}"'
