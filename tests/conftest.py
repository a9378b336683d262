import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
MEMORY_DIRECTORY = Path("/dev/shm")
MIN_FREE_BYTES = 4 * 2**30

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # as in the command; the default takes a tenth of the suite's time
# Idle OpenMP and BLAS threads would spin on the cores that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_configure(config):
    """Puts temporary files in memory, as `fsync` is slow. Set TMPDIR to keep them on disk."""
    if "TMPDIR" in os.environ or not os.access(MEMORY_DIRECTORY, os.W_OK):
        return
    is_executable = not os.statvfs(MEMORY_DIRECTORY).f_flag & os.ST_NOEXEC
    if is_executable and shutil.disk_usage(MEMORY_DIRECTORY).free >= MIN_FREE_BYTES:
        directory = tempfile.mkdtemp(dir=MEMORY_DIRECTORY)
        os.environ["TMPDIR"] = directory
        tempfile.tempdir = directory
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    """Gives each test a separate working directory, and so separate runs and a separate ledger."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLTUNE_LEDGER", raising=False)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data in ../shared/data, which is not part of the project")
    return SHARED
