"""Libraries that are slow to import, and may lack a system library."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from mltune.core.exceptions import MltuneError


@cache
def read_library_version(distribution: str) -> str:
    """Cached, as parsing the metadata takes a twentieth of a small run."""
    return version(distribution)


@contextmanager
def _translate_lightgbm_load_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MltuneError(
            f"LightGBM cannot load a system library ({error}). Install the OpenMP runtime: "
            "`apt install libgomp1`, `dnf install libgomp` or `brew install libomp`."
        ) from None


def import_lightgbm() -> ModuleType:
    with _translate_lightgbm_load_error():
        import lightgbm
    return lightgbm


@cache
def load_lightgbm_library() -> ctypes.CDLL:
    """Loads LightGBM's shared library without its package, which imports scikit-learn."""
    package = find_spec("lightgbm")
    if package is None or package.origin is None:
        raise MltuneError("LightGBM is not installed. Run `pip install lightgbm`.")
    spec = spec_from_file_location("libpath", Path(package.origin).with_name("libpath.py"))
    assert spec and spec.loader
    module = module_from_spec(spec)
    with _translate_lightgbm_load_error():
        spec.loader.exec_module(module)
    library = module._LIB
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library


@cache
def import_skops() -> ModuleType:
    """Imports `skops.io`, whose scan of scikit-learn would otherwise import PyTorch and Dask."""
    names = (f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask", "cupy"))
    skipped: dict[str, Any] = {name: None for name in names if name not in sys.modules}
    sys.modules.update(skipped)
    try:
        return import_module("skops.io")
    finally:
        for name in skipped:
            sys.modules.pop(name, None)


@cache
def _get_lightgbm_openmp() -> Any:
    """Returns LightGBM's library handle, if it resolves the symbols of the OpenMP runtime.

    Returns None on Windows, where a handle does not resolve the symbols of dependencies.
    """
    library = getattr(import_lightgbm().basic, "_LIB", None)
    return library if hasattr(library, "omp_set_num_threads") else None


def get_lightgbm_thread_parameter() -> dict[str, int]:
    """Returns the `num_threads` parameter to pass to every LightGBM call.

    LightGBM stores a positive value in a process-wide variable, which concurrent jobs would
    overwrite. With 0 it uses the OpenMP limit of the calling thread.
    """
    return {"num_threads": 0 if _get_lightgbm_openmp() else 1}


@contextmanager
def limit_lightgbm_threads(count: int, initial_count: int = 1) -> Iterator[None]:
    """Limits LightGBM calls from the current thread to `count` threads.

    A booster partitions rows on `initial_count` threads, the limit at its creation, unless OpenMP's
    dynamic adjustment is enabled.
    """
    if not (openmp := _get_lightgbm_openmp()):
        yield
        return
    previous_count = openmp.omp_get_max_threads()
    was_dynamic = openmp.omp_get_dynamic()
    openmp.omp_set_num_threads(count)
    openmp.omp_set_dynamic(count < initial_count)
    try:
        yield
    finally:
        openmp.omp_set_num_threads(previous_count)
        openmp.omp_set_dynamic(was_dynamic)
