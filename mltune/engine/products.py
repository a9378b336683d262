"""Matrix products, in panels of columns that stay in cache (Goto and van de Geijn 2008).

BLAS spends a third of a small product on packing its operands. Here they are packed only where
that is faster.
"""

from typing import Any, NamedTuple

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.layout import BLOCK_ROWS, CACHE_LINE, PANEL_BYTES
from mltune.engine.processor import HOST, ROW_VECTORS

VECTORS = HOST.vectors
MIN_PANEL_COLUMNS = 4  # narrower outputs are computed as dot products
MIN_PACKING_REUSE = 48  # an operand is packed if it is used for this many rows or columns
CONFLICT_STRIDE_BYTES = 1024  # strides this large map to few cache sets
PREFETCH_LINES = 8

# The compiler supplies these from `tiles`.
multiply_panel: Any = None
copy_panel: Any = None
transpose_square: Any = None
prefetch: Any = None


class Matrix(NamedTuple):
    """A strided view. numba would compile a function again for each native array layout."""

    values: Array
    rows: int
    columns: int
    row_stride: int
    column_stride: int


@compiled
def view_buffer(values: Array, start: int, rows: int, columns: int) -> Matrix:
    return Matrix(values[start : start + rows * columns], rows, columns, columns, 1)


@compiled
def broadcast_row(row: Array, rows: int, columns: int) -> Matrix:
    return Matrix(row, rows, columns, 0, 1)


@compiled
def transpose_view(view: Matrix) -> Matrix:
    return Matrix(view.values, view.columns, view.rows, view.column_stride, view.row_stride)


@compiled
def _view_submatrix(view: Matrix, row: int, column: int, rows: int, columns: int) -> Matrix:
    start = row * view.row_stride + column * view.column_stride
    return Matrix(view.values[start:], rows, columns, view.row_stride, view.column_stride)


@compiled
def _pack_row_major(view: Matrix, scratch: Array) -> Matrix:
    """Copies a transposed view to contiguous rows. The last squares overlap their neighbours."""
    itemsize = view.values.itemsize
    square_width = VECTORS.square_size // itemsize
    if view.rows < square_width or view.columns < square_width:
        for row in range(view.rows):
            for column in range(view.columns):
                scratch[row * view.columns + column] = view.values[
                    row + column * view.column_stride
                ]
    else:
        for column in range(0, view.columns, square_width):
            for row in range(0, view.rows, square_width):
                i = min(row, view.rows - square_width)
                j = min(column, view.columns - square_width)
                source = view.values.ctypes.data + (j * view.column_stride + i) * itemsize
                target = scratch.ctypes.data + (i * view.columns + j) * itemsize
                transpose_square(source, view.column_stride, target, view.columns)
    return Matrix(scratch, view.rows, view.columns, view.columns, 1)


@compiled
def _multiply_block(a: Matrix, b: Matrix, start: Matrix, out: Matrix, scratch: Array) -> None:
    itemsize = out.values.itemsize
    lanes = VECTORS.size // itemsize
    max_width = VECTORS.panel_size // itemsize
    column = 0
    single_row_width = ROW_VECTORS * lanes
    while column < out.columns:
        remaining_columns = out.columns - column
        width = min(remaining_columns, max_width)
        if 0 < remaining_columns - width < lanes:
            width -= lanes  # so that the last panel is at least one vector wide
        if (
            a.rows == 1
            and b.column_stride == 1
            and (
                remaining_columns == single_row_width
                or remaining_columns >= single_row_width + lanes
            )
        ):
            width = single_row_width
        panel = _view_submatrix(b, 0, column, b.rows, width)
        if b.column_stride != 1:
            panel = _pack_row_major(panel, scratch)
        elif (
            width == max_width
            and a.rows >= MIN_PACKING_REUSE
            and b.rows * b.row_stride * itemsize > PANEL_BYTES // 2
        ):
            copy_panel(b.rows, panel.values.ctypes.data, b.row_stride, scratch.ctypes.data)
            panel = Matrix(scratch, b.rows, width, width, 1)
        multiply_panel(
            a.rows,
            a.columns,
            width,
            a.values.ctypes.data,
            a.row_stride,
            a.column_stride,
            panel.values.ctypes.data,
            panel.row_stride,
            start.values.ctypes.data + column * itemsize,
            start.row_stride,
            out.values.ctypes.data + column * itemsize,
            out.row_stride,
        )
        column += width


@compiled
def prefetch_rows(array: Array, rows: Array) -> None:
    """Prefetches the first `PREFETCH_LINES` cache lines of each of `rows`."""
    row_bytes = array.strides[0]
    last_offset = min(row_bytes, PREFETCH_LINES * CACHE_LINE) - array.itemsize
    for offset in range(0, last_offset + CACHE_LINE, CACHE_LINE):
        for row in rows[:BLOCK_ROWS]:
            prefetch(array.ctypes.data + row * row_bytes + min(offset, last_offset))


@compiled
def _multiply_by_dot_products(a: Matrix, b: Matrix, start: Matrix, out: Matrix) -> None:
    for column in range(out.columns):
        right = b.values[column * b.column_stride :]
        for row in range(out.rows):
            left = a.values[row * a.row_stride :]
            total = start.values[row * start.row_stride + column]
            for k in range(a.columns):
                total += left[k] * right[k]
            out.values[row * out.row_stride + column] = total


@compiled
def multiply_matrices(a: Matrix, b: Matrix, start: Matrix, out: Matrix, scratch: Array) -> None:
    """out = start + a @ b. `a` and `b` may be transposed; `start` may be broadcast or `out`."""
    if out.columns < MIN_PANEL_COLUMNS and a.column_stride == 1 and b.row_stride == 1:
        _multiply_by_dot_products(a, b, start, out)
        return
    itemsize = out.values.itemsize
    max_depth = min(BLOCK_ROWS, CACHE_LINE, PANEL_BYTES // VECTORS.panel_size)
    for k in range(0, a.columns, max_depth):
        depth = min(a.columns - k, max_depth)
        right = _view_submatrix(b, k, 0, depth, out.columns)
        for row in range(0, out.rows, BLOCK_ROWS):
            rows = min(out.rows - row, BLOCK_ROWS)
            left = _view_submatrix(a, row, k, rows, depth)
            if (
                a.column_stride * itemsize >= CONFLICT_STRIDE_BYTES
                and out.columns >= MIN_PACKING_REUSE
            ):
                left = _pack_row_major(left, scratch[PANEL_BYTES // itemsize :])
            partial_sums = _view_submatrix(out if k else start, row, 0, rows, out.columns)
            _multiply_block(
                left, right, partial_sums, _view_submatrix(out, row, 0, rows, out.columns), scratch
            )
