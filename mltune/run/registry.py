"""The registered kinds of objective, and opening a run of any of them."""

import glob
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError
from mltune.run.directory import PathLike, check_is_run, find_run
from mltune.run.kind import ObjectiveKind, RunRequest
from mltune.run.record import RunRecord, read_state
from mltune.run.state import RunState
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import JOURNAL_FILE, Journal

SPEC_SUFFIXES = (".yaml", ".yml", ".json")


class KindEntry(NamedTuple):
    spec_section: str | None  # a spec with this section is of this kind; None for the default
    reference: str  # "module:class", as in an entry point; imported on first use


# By the value of `RunState.kind`.
KINDS = {
    "tabular": KindEntry(None, "mltune.tabular.run.session:TabularKind"),
    "script": KindEntry("objective", "mltune.script.session:ScriptKind"),
}
DEFAULT_KIND = "tabular"


def load_kind(name: str) -> type[ObjectiveKind[Any, Any]]:
    if name not in KINDS:
        raise InputError(f"The run has the unknown kind of objective {name!r}. Upgrade mltune.")
    kind_type: type[ObjectiveKind[Any, Any]] = pkgutil.resolve_name(KINDS[name].reference)
    return kind_type


def get_kind_name(document: SpecDocument) -> str:
    names = (name for name, entry in KINDS.items() if entry.spec_section in document.values)
    return next(names, DEFAULT_KIND)


def plan_request(request: RunRequest) -> ObjectiveKind[Any, Any]:
    """Raises `InputError`, with the location in the spec, if the request is invalid."""
    with request.document.locate_errors():
        return load_kind(get_kind_name(request.document))(request)


def build_record(run_directory: Path, journal: Journal) -> RunRecord:
    state = read_state(RunState, run_directory, journal)
    return load_kind(state.kind).record_type.from_journal(run_directory, journal)


def read_record(run_directory: Path) -> RunRecord:
    check_is_run(run_directory)
    with (
        translate_storage_errors(run_directory / JOURNAL_FILE),
        Journal.open_for_reading(run_directory) as journal,
    ):
        return build_record(run_directory, journal)


def find_record(path: PathLike, document: SpecDocument | None) -> RunRecord:
    """`path` is a run directory, or the file of `document` if that has exactly one run."""

    def matches_document(run_directory: Path) -> bool:
        if document is None:
            return True
        record = read_record(run_directory)
        if record.state.kind != get_kind_name(document):
            return False
        with document.locate_errors():
            return load_kind(record.state.kind).matches_document(record, document)

    return read_record(find_run(path, matches_document))


def find_run_directories(patterns: Sequence[PathLike]) -> list[Path]:
    """`runs/*` also matches the ledger and other files; and on Windows, no shell expands it."""
    paths = [
        Path(match)
        for pattern in map(str, patterns)
        for match in sorted(glob.glob(pattern)) or [pattern]
    ]
    candidates = [path for path in paths if not _is_unrelated(path)]
    return [find_run(path) for path in candidates or paths]


def _is_unrelated(path: Path) -> bool:
    if path.is_dir():
        return not (path / JOURNAL_FILE).exists()
    return path.is_file() and path.suffix.lower() not in SPEC_SUFFIXES


@contextmanager
def open_runs(patterns: Sequence[PathLike]) -> Iterator[list[tuple[RunRecord, Journal]]]:
    """Yields a consistent snapshot of every run, even of one that is being written."""
    with ExitStack() as stack:
        runs = []
        for run_directory in find_run_directories(patterns):
            check_is_run(run_directory)
            stack.enter_context(translate_storage_errors(run_directory))
            journal = stack.enter_context(Journal.open_for_reading(run_directory, copy=True))
            runs.append((build_record(run_directory, journal), journal))
        yield runs
