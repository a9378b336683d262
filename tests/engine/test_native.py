"""The machine code cache and the compiler process, tested on the smallest library."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import mltune
from mltune.core.exceptions import MltuneError
from mltune.engine import cache, native
from mltune.engine.native import LIBRARIES, Library
from mltune.engine.trees import MAX_PAIRS, Trees, add_leaves
from mltune.tabular.models import parse_model_options

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs owners, modes and process groups")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty cache directory, and an empty temporary directory as its fallback."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("MLTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "cache"


def run_python(script, **options):
    env = os.environ | {"PYTHONPATH": str(Path(mltune.__file__).parents[1])}
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, **options)


def predict_stump(library, x):
    integer_fields = ([0], [[0, 0, ~0, ~1]], [0, 1, 2], [0, 0])
    trees = Trees(*(np.array(field, "i4") for field in integer_fields), np.array([3.0, 7.0]))
    totals = np.zeros((len(x), 1))
    work = np.zeros((3, MAX_PAIRS), int)
    library.call(add_leaves, trees, trees.nodes.view("f"), x, work, totals)
    return totals.ravel().tolist()


def write_cache_file(code):
    path = cache.find_writable_path("trees")
    cache.write_code(path, "trees", code)
    return path


@posix_only
def test_compiler_replaces_corrupt_cache_file_after_parent_is_killed(cache_directory):
    write_cache_file(b"code").write_bytes(b"")
    script = f"""if True:
        import glob, os, signal, time
        from mltune.engine.native import LIBRARIES
        assert not LIBRARIES["trees"].is_ready()
        while not glob.glob({str(cache_directory / "*.lock")!r}):
            time.sleep(0.01)
        os.killpg(0, signal.SIGKILL)"""
    assert run_python(script, start_new_session=True, timeout=120).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 120
    while cache.read_code("trees") is None and time.monotonic() < deadline:
        time.sleep(0.05)
    library = Library("trees")
    assert library.is_ready() and predict_stump(library, np.array([[-1], [1]], "f")) == [3, 7]


@posix_only
def test_library_compiles_without_writable_cache(cache_directory):
    for blocked in (cache_directory, Path(tempfile.gettempdir(), f"mltune-{os.geteuid()}")):
        blocked.touch()
    assert predict_stump(Library("trees"), np.array([[1], [0]], "f")) == [7, 3]


def test_read_code_rejects_corrupt_or_mismatched_file(cache_directory):
    path = write_cache_file(b"some code")
    intact = path.read_bytes()
    assert cache.read_code("trees") == b"some code"
    cache.find_writable_path("float32").write_bytes(intact)
    assert cache.read_code("float32") is None
    for damaged in (b"", intact[:-1], intact[:-1] + b"!"):
        path.write_bytes(damaged)
        assert cache.read_code("trees") is None


@posix_only
def test_read_code_rejects_file_writable_by_other_users(cache_directory, monkeypatch):
    path = write_cache_file(b"code")
    path.chmod(0o664)
    assert cache.read_code("trees") is None
    path.chmod(0o600)
    cache_directory.chmod(0o777)
    assert cache.read_code("trees") is None
    fallback = write_cache_file(b"private code")
    assert fallback.parent != cache_directory and cache.read_code("trees") == b"private code"
    if os.geteuid() == 0:
        os.chown(fallback, 12345, -1)
        assert cache.read_code("trees") is None


def test_eviction_deletes_only_oldest_cache_files(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_FILES", 2)
    cache_directory.mkdir(0o700)
    names = ["engine-notes.txt", f"engine-{'a' * 16}-trees.bin", f"engine-{'b' * 16}-trees.bin"]
    for age, name in enumerate(names):
        (cache_directory / name).touch()
        os.utime(cache_directory / name, (age, age))
    path = write_cache_file(b"code")
    assert {entry.name for entry in cache_directory.iterdir()} == {names[0], names[2], path.name}


def test_is_ready_does_not_block_and_failed_compilation_is_retried(cache_directory, monkeypatch):
    release = threading.Event()
    requested = []

    def fail_compilation(library):
        requested.append(library)
        release.wait(60)
        raise MltuneError("no memory")

    monkeypatch.setattr(native, "_compile_in_subprocess", fail_compilation)
    monkeypatch.setitem(LIBRARIES, "trees", Library("trees"))
    forest = parse_model_options({"model": {"type": "forest"}})
    assert not forest.is_ready() and not forest.is_ready()
    assert parse_model_options({"model": {"type": "boosting"}}).is_ready()
    assert parse_model_options(
        {"model": {"type": "linear"}, "optimizer": {"type": "exact"}}
    ).is_ready()
    release.set()
    for _ in range(2):
        with pytest.raises(MltuneError, match="no memory"):
            LIBRARIES["trees"].load()
    assert requested == ["trees", "trees"]


def test_call_rejects_wrong_dtype_or_layout():
    for x in (np.zeros((2, 1)), np.zeros(2, "f"), np.zeros((2, 4), "f")[:, ::2]):
        with pytest.raises(TypeError):
            predict_stump(LIBRARIES["trees"], x)


def test_command_with_warm_cache_skips_unused_imports():
    LIBRARIES["float32"].load()
    script = """if True:
        import os, sys
        from mltune.cli import main
        os._exit = lambda code: print(code, *sys.modules, file=sys.stderr)
        sys.argv[1:] = "train --set data.sample=iris --set optimizer.epochs=2 --quiet".split()
        main()"""
    code, *modules = run_python(script, text=True).stderr.split()
    assert code == "0" and "mltune.engine.native" in modules
    assert not {"numba", "scipy", "sklearn", "matplotlib", "jinja2", "lightgbm"} & set(modules)
