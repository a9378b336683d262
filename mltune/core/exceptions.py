"""User-facing exceptions. Each defines the exit code of the command."""

from mltune.core.formatting import KeyPath, format_key_path


class MltuneError(Exception):
    """No trial succeeded, or the run cannot continue."""

    exit_code = 1


class InputError(MltuneError):
    """A spec, table, option or run directory that is invalid."""

    exit_code = 2


class SpecKeyError(InputError):
    """An invalid value at the key `path`. `SpecDocument.locate_errors` adds the file and line.

    A key can occur in several sections of a `choice`. `section` holds keys and values that identify
    the one with the error.
    """

    def __init__(
        self, path: KeyPath, message: str, section: dict[str, object] | None = None
    ) -> None:
        super().__init__(path, message)
        self.path = path
        self.message = message
        self.section = section or {}

    def __str__(self) -> str:
        return f"{format_key_path(self.path)}: {self.message}" if self.path else self.message


class TestRowsUsed(MltuneError):
    """Another model was already scored on these test rows."""

    exit_code = 3
    __test__ = False  # or pytest would collect it wherever users import it


class RequirementNotMet(MltuneError):
    """A metric violates a `--require` condition."""

    exit_code = 4


class JobCancelled(Exception):
    """Raised inside a job whose result is no longer needed."""
