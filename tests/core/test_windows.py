"""Windows-specific behaviour, simulated so that it is tested on every platform."""

import ntpath
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from mltune.core import shell as quoting
from mltune.core.exceptions import MltuneError
from mltune.core.jobs import Job
from mltune.executors.local import LocalWorkers
from mltune.run.directory import lock_directory, remove_run
from mltune.storage import files
from tests.jobs import ReadsInput


@pytest.mark.parametrize(
    ("path", "expected"), [(r"C:\p\data\t.csv", "../../data/t.csv"), (r"D:\t.csv", "D:/t.csv")]
)
def test_relative_path_uses_forward_slashes_across_drives(path, expected, monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath))
    assert files.get_relative_path(path, r"C:\p\runs\a") == expected


@pytest.mark.parametrize(
    ("platform", "argument", "expected"),
    [
        ("win32", r"runs\a-1", r"runs\a-1"),
        ("win32", "rmse<0.5", '"rmse<0.5"'),
        ("win32", "my runs\\", r'"my runs\\"'),
        ("win32", 'a="b"', r'"a=\"b\""'),
        ("linux", "my runs", "'my runs'"),
    ],
)
def test_shell_command_is_quoted_for_platform(platform, argument, expected, monkeypatch):
    monkeypatch.setattr(quoting, "sys", SimpleNamespace(platform=platform))
    assert quoting.format_shell_command("mltune", argument) == f"mltune {expected}"


def test_remove_run_tolerates_undeletable_lock_file(monkeypatch):
    run_directory = Path("run")
    unlink = Path.unlink

    def unlink_except_lock(path, **options):
        if path.name == "run.lock":
            raise PermissionError
        unlink(path, **options)

    run_directory.mkdir()
    (run_directory / "run.db").touch()
    with lock_directory(run_directory), monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_except_lock)
        remove_run(run_directory)
    assert not (run_directory / "run.db").exists()
    assert sys.platform != "win32" or not run_directory.exists()


def test_sharing_violation_error_names_file():
    error = PermissionError(13, "Access is denied", ".draft", 5, "trials.csv")
    error.winerror = 5
    with (
        pytest.raises(MltuneError, match=r"program that has trials\.csv open"),
        files.translate_storage_errors(Path("run")),
    ):
        raise error


def test_child_process_does_not_expose_requests_on_stdin():
    with closing(LocalWorkers(ReadsInput(), 1)) as workers:
        result = workers.submit(Job({}, 0, (1,), timeout=30)).result().result
    assert (result.status, result.note) == ("complete", "")
