"""The cores that this process may use, and the threads and warnings of numeric libraries."""

import math
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import threadpoolctl

# Each library reads its variable once, when it is loaded. VECLIB is Apple's Accelerate.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# Captured before the command line applies SINGLE_THREAD_ENVIRONMENT.
_USER_THREAD_LIMITS = {name: os.environ.get(name) for name in SINGLE_THREAD_ENVIRONMENT}


def build_user_environment(threads: int | None) -> dict[str, str]:
    """Return the environment of user code: the user's thread limits, or else `threads`."""
    environment = {"PYTHONUNBUFFERED": "1", **os.environ}
    for name, user_limit in _USER_THREAD_LIMITS.items():
        environment.pop(name, None)
        if limit := user_limit or threads:
            environment[name] = str(limit)
    return environment


def count_usable_cores() -> int:
    # Not joblib's `cpu_count`: it imports some 100 modules, and reads only the root cgroup, so it
    # misses the quota of a systemd unit or a batch job.
    return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])


def _read_cpu_quotas() -> Iterator[int]:
    """Yield the quotas of this process's cgroup and its ancestors, in cores, rounded up."""
    if not PROCESS_CGROUPS.exists():
        return
    lines = os.fsdecode(PROCESS_CGROUPS.read_bytes()).splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:  # version 2
            root = CGROUP_ROOT
            files = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root = CGROUP_ROOT / "cpu"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        cgroup = PurePosixPath(path.lstrip("/"))
        for group in (cgroup, *cgroup.parents):
            # A container sees only some of the groups. No quota is "max", or -1 in version 1.
            with suppress(OSError, ValueError):
                text = " ".join((root / group / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


class _AccelerateController(threadpoolctl.LibController):
    """Apple's BLAS, which threadpoolctl lacks. From macOS 15, its limit is thread-local."""

    user_api = "blas"
    internal_api = "accelerate"
    filename_prefixes = ("accelerate",)
    check_symbols = ("BLASSetThreading",)
    MULTI_THREADED = 0
    SINGLE_THREADED = 1

    def get_num_threads(self) -> int:
        return 1 if self.dynlib.BLASGetThreading() == self.SINGLE_THREADED else count_usable_cores()

    def set_num_threads(self, count: int) -> None:
        self.dynlib.BLASSetThreading(self.SINGLE_THREADED if count == 1 else self.MULTI_THREADED)

    def get_version(self) -> None:
        return None


threadpoolctl.register(_AccelerateController)


@cache
def get_blas_libraries() -> Any:
    """Return a controller of NumPy's and SciPy's BLAS. Cached, as the lookup is slow."""
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":  # else SciPy's will start with one thread
        import scipy.linalg  # noqa: F401  (its BLAS has to be loaded to be found)

    return threadpoolctl.get_cached_controller().select(user_api="blas")


class _WarningSuppression:
    """Ignores the warnings of all threads. Reference-counted, so that threads may overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._filters = ExitStack()

    def __enter__(self) -> bool:
        """Return whether the caller is the first holder."""
        with self._lock:
            self._holder_count += 1
            is_first = self._holder_count == 1
            if is_first:
                self._filters.enter_context(warnings.catch_warnings(action="ignore"))
            return is_first

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                self._filters.close()


_WARNING_SUPPRESSION = _WarningSuppression()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread and ignore warnings, in the entire process: never for serving.

    Workers are then the only parallelism, which uses the cores better and is reproducible. Other
    threads also need `limit_thread_local_pools`.
    """
    # A search tries bad configs on purpose; their warnings would flood its output.
    with (
        _WARNING_SUPPRESSION as is_first,
        # A later thread would record the first one's limit as the value to restore.
        get_blas_libraries().limit(limits=1) if is_first else nullcontext(),
    ):
        yield


def limit_thread_local_pools() -> AbstractContextManager[object]:
    """Limit the loaded libraries whose thread count is thread-local. Other threads keep theirs."""
    libraries = threadpoolctl.get_cached_controller().select(
        internal_api=["openmp", "mkl", "accelerate"], threading_layer="openmp"
    )
    return libraries.limit(limits=1)


class _ThreadMatcher:
    """Replaces a filter's message pattern: it matches any warning of the creating thread."""

    pattern = "(?!)"  # for code that copies filters, as scikit-learn does: a copy matches nothing

    def __init__(self) -> None:
        self._thread_id = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self._thread_id


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """Ignore the calling thread's warnings.

    `warnings.catch_warnings` swaps the filters of the entire process, unless the interpreter has
    context-aware warnings. Overlapping threads then restore each other's filters, permanently.
    """
    if sys.flags.context_aware_warnings:
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    filters: Any = warnings.filters
    entry = ("ignore", _ThreadMatcher(), Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # `resetwarnings` has removed it
            filters.remove(entry)
        # Another thread's `catch_warnings` may have installed a copy of the list.
        filters = warnings.filters
        with suppress(ValueError):
            filters.remove(entry)
