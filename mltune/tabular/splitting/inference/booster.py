"""Boosted trees through LightGBM's C API.

The `lightgbm` package imports scikit-learn and SciPy, which takes longer than a small run. Its
wrappers also cost more than the probes' fits on a small table.
"""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from mltune.core.exceptions import MltuneError
from mltune.core.libraries import load_lightgbm_library
from mltune.core.types import Array

# Constants of c_api.h
FLOAT32 = 0
FLOAT64 = 1
ROW_MAJOR = 1
PREDICT_NORMAL = 0
ALL_ITERATIONS = -1


def fit_predict_trees(
    x_train: Array,
    y_train: Array,
    x_query: Array,
    categorical_indices: Sequence[int],
    parameters: Mapping[str, object],
    round_count: int,
) -> Array:
    """Fits a booster to each column of `y_train`. Returns shape (query rows, outputs)."""
    settings = [f"{name}={value}" for name, value in parameters.items()]
    if categorical_indices:
        settings.append(f"categorical_feature={','.join(map(str, categorical_indices))}")
    configuration = " ".join(settings).encode()
    x_train = np.ascontiguousarray(x_train, np.float64)
    x_query = np.ascontiguousarray(x_query, np.float64)
    y_pred = np.empty((y_train.shape[1], len(x_query)))
    with _create_handle(
        "DatasetCreateFromMat", "DatasetFree", *_describe_matrix(x_train), configuration, None
    ) as dataset:
        for labels, output in zip(np.ascontiguousarray(y_train.T, np.float32), y_pred, strict=True):
            _call_api("DatasetSetField", dataset, b"label", labels.ctypes, len(labels), FLOAT32)
            with _create_handle("BoosterCreate", "BoosterFree", dataset, configuration) as booster:
                is_finished = ctypes.c_int()
                for _ in range(round_count):
                    _call_api("BoosterUpdateOneIter", booster, ctypes.byref(is_finished))
                _predict_into(output, booster, x_query, configuration)
    return y_pred.T


def _predict_into(output: Array, booster: ctypes.c_void_p, x: Array, configuration: bytes) -> None:
    first_iteration = 0
    output_length = ctypes.c_int64()
    _call_api(
        "BoosterPredictForMat",
        booster,
        *_describe_matrix(x),
        PREDICT_NORMAL,
        first_iteration,
        ALL_ITERATIONS,
        configuration,
        ctypes.byref(output_length),
        output.ctypes,
    )


def _describe_matrix(x: Array) -> tuple[object, ...]:
    """Returns the C arguments for `x`, which is a contiguous float64 matrix."""
    row_count, column_count = x.shape
    return x.ctypes, FLOAT64, row_count, column_count, ROW_MAJOR


@contextmanager
def _create_handle(
    constructor: str, destructor: str, *arguments: object
) -> Iterator[ctypes.c_void_p]:
    handle = ctypes.c_void_p()
    _call_api(constructor, *arguments, ctypes.byref(handle))
    try:
        yield handle
    finally:
        _call_api(destructor, handle)


def _call_api(name: str, *arguments: object) -> None:
    library = load_lightgbm_library()
    if getattr(library, f"LGBM_{name}")(*arguments):
        message = library.LGBM_GetLastError().decode(errors="replace")
        raise MltuneError(f"LightGBM failed in LGBM_{name} during split inference: {message}")
