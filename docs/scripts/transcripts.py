"""Runs the commands of the guides, and refreshes the output that they quote.

    python -m docs.scripts.transcripts [GUIDE ...]

A code block with `title="NAME"` is written to that file. In a `console` block, a line that starts
with `$ ` is run. Each paragraph below it is replaced by the paragraph of the real output that
starts with the same word. A final line `...` limits a paragraph to its current length.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from mltune.cli import cli

ROOT = Path(__file__).resolve().parents[2]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
ELLIPSIS = "..."
PRINT_EXIT_CODE = "echo $?"
_CODE_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
_PROGRESS_LINE = re.compile(r"^\d+ trials?, \d+ s\b.*\n", re.MULTILINE)  # only on a slow machine


@contextlib.contextmanager
def enter_example_directory() -> Iterator[None]:
    """Changes to a temporary directory that holds only a copy of experiments/."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        contextlib.chdir(directory),
        mock.patch.dict(os.environ, COLUMNS="88", PATH=path),
    ):
        os.environ.pop("MLTUNE_LEDGER", None)
        shutil.copytree(ROOT / "experiments", "experiments")
        yield


def run_command(command: str) -> tuple[str, int]:
    """Returns the output of both streams, and the exit code."""
    program, *arguments = shlex.split(command)
    if program == "mltune":
        with mock.patch("mltune.cli.START_TIME", time.monotonic()):  # as in a new process
            result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        return _PROGRESS_LINE.sub("", result.output), result.exit_code
    if program != "python":
        raise ValueError(f"expected `mltune` or `python`, got: {command}")
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    return process.stdout + process.stderr, process.returncode


def split_paragraphs(text: str) -> list[list[str]]:
    stripped_text = "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")
    return [part.splitlines() for part in re.split(r"\n{2,}", stripped_text) if part]


def _refresh_paragraph(quoted_lines: list[str], output: str) -> str:
    first_word = quoted_lines[0].split()[0]
    for lines in split_paragraphs(output):
        if lines[0].split()[0] != first_word:
            continue
        if quoted_lines[-1] == ELLIPSIS and len(lines) >= len(quoted_lines):
            return "\n".join([*lines[: len(quoted_lines) - 1], ELLIPSIS])
        return "\n".join(lines)
    raise ValueError(f"no paragraph starts with {first_word!r} in:\n{output}")


def _refresh_transcript(transcript: str) -> str:
    """A command may fail only if the next one prints its exit code."""
    steps = [step.partition("\n") for step in re.split(r"(?m)^\$ ", transcript)[1:]]
    next_commands = [command for command, _, _ in steps[1:]] + [""]
    exit_code = 0
    text = ""
    for (command, _, quoted_output), next_command in zip(steps, next_commands, strict=True):
        if command == PRINT_EXIT_CODE:
            text += f"$ {command}\n{exit_code}\n"
            continue
        output, exit_code = run_command(command)
        if exit_code and next_command != PRINT_EXIT_CODE:
            raise ValueError(f"`{command}` exited with {exit_code}:\n{output}")
        quoted_paragraphs = split_paragraphs(quoted_output)
        excerpt = "\n\n".join(_refresh_paragraph(lines, output) for lines in quoted_paragraphs)
        text += f"$ {command}\n{excerpt}\n" if excerpt else f"$ {command}\n"
    return text


def refresh_guide(guide: Path) -> str:
    """Returns the text of `guide` with the current output of its commands."""

    def refresh_block(match: re.Match[str]) -> str:
        language, file_name, content = match.groups()
        if file_name:
            Path(file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(file_name).write_text(content)
        if language == "console":
            return f"```console\n{_refresh_transcript(content)}```"
        return match[0]

    text = guide.read_text()
    with enter_example_directory():
        return _CODE_BLOCK.sub(refresh_block, text)


if __name__ == "__main__":
    for guide_path in [Path(argument).resolve() for argument in sys.argv[1:]] or GUIDES:
        guide_path.write_text(refresh_guide(guide_path))
