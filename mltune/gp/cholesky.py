"""Cholesky factorisation that releases the GIL, so that other workers keep running.

SciPy's Python wrappers of LAPACK hold the GIL, and NumPy's support only double precision. The
routines are therefore called at the addresses that `scipy.linalg.cython_lapack` exports.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.linalg import cython_lapack

from mltune.core.types import Array

_UPPER = b"U"  # Fortran's upper triangle is C's lower one
_NON_UNIT_DIAGONAL = b"N"
_JITTERS = (0, 1e-9, 1e-6, 1e-3, 1)  # relative to the first diagonal element


@cache
def _load_routine(name: str) -> Any:
    capsule = ctypes.py_object(cython_lapack.__pyx_capi__[name])
    api = ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p)(("PyCapsule_GetName", api))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(get_pointer(capsule, get_name(capsule)))


def _call_lapack(name: str, matrix: Array, *arguments: object) -> None:
    """Calls the LAPACK routine `name` in the precision of `matrix`, with integers by reference.

    Callers pass 0 for the `info` output where the routine cannot fail.
    """
    c_arguments = (
        ctypes.byref(ctypes.c_int(argument)) if isinstance(argument, int) else argument
        for argument in arguments
    )
    _load_routine({"f": "s", "d": "d"}[matrix.dtype.char] + name)(_UPPER, *c_arguments)


def compute_lower_factor(build_lower_triangle: Callable[[], Array]) -> Array:
    """Factorises the C-ordered result of `build_lower_triangle` in place, in its lower triangle.

    After a failure, calls `build_lower_triangle` again and adds more jitter to the diagonal.
    """
    for jitter in _JITTERS:
        matrix = build_lower_triangle()
        row_count = len(matrix)
        info = ctypes.c_int()
        matrix.flat[:: row_count + 1] += jitter * matrix[0, 0]
        _call_lapack("potrf", matrix, row_count, matrix.ctypes, row_count, ctypes.byref(info))
        if not info.value:
            return matrix
    raise np.linalg.LinAlgError("the kernel matrix is not positive definite")


def solve_cholesky(factor: Array, y: Array) -> Array:
    """Returns K^-1 y, for the lower Cholesky `factor` of K and `y` of shape (n, k)."""
    solution = np.array(y, factor.dtype, order="F")
    row_count, column_count = y.shape
    _call_lapack(
        "potrs",
        factor,
        row_count,
        column_count,
        factor.ctypes,
        row_count,
        solution.ctypes,
        row_count,
        0,
    )
    return np.ascontiguousarray(solution)


def invert_triangular(factor: Array) -> Array:
    """Inverts the C-ordered lower triangular `factor` in place."""
    _call_lapack(
        "trtri", factor, _NON_UNIT_DIAGONAL, len(factor), factor.ctypes, max(len(factor), 1), 0
    )
    return factor


def compute_inverse_factor(covariance: Array) -> Array:
    """The inverse of the lower Cholesky factor."""

    def build_lower_triangle() -> Array:
        source = np.ascontiguousarray(covariance)
        row_count = len(covariance)
        target = np.zeros((row_count, row_count), source.dtype)
        _call_lapack(
            "lacpy",
            source,
            row_count,
            row_count,
            source.ctypes,
            row_count,
            target.ctypes,
            row_count,
        )
        return target

    return invert_triangular(compute_lower_factor(build_lower_triangle))
