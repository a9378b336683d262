"""The vector routines of `products`, generated as LLVM IR for any vector width.

numba's loops cannot keep a tile of sums in registers, which is what makes a product fast. Every
argument is an integer: a count, an address, or a step in elements.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, groupby
from typing import Any

from llvmlite import ir

from mltune.engine.layout import CACHE_LINE
from mltune.engine.processor import ROW_VECTORS, VectorRegisters

WORD = ir.IntType(64)
LANE = ir.IntType(32)
EDGE_TILE_ROWS = 4  # the height of the tile for the last rows
MAX_TILE_ROWS = 8  # each row takes one of x86's few general registers


class _RoutineBuilder(ir.IRBuilder):
    """Builds one function, on vectors of one element type."""

    def __init__(self, module: ir.Module, name: str, argument_count: int, itemsize: int) -> None:
        function = ir.Function(
            module, ir.FunctionType(ir.VoidType(), [WORD] * argument_count), name
        )
        super().__init__(function.append_basic_block())
        self.element = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        self.itemsize = itemsize
        self.arguments = function.args

    def cast_pointer(self, address: Any) -> Any:
        return self.inttoptr(address, self.element.as_pointer())

    def offset_pointer(self, pointer: Any, count: Any, step: Any = 1) -> Any:
        count, step = (WORD(value) if isinstance(value, int) else value for value in (count, step))
        return self.gep(pointer, [self.mul(count, step)])

    def load_vector(self, pointer: Any, lanes: int) -> Any:
        vector = ir.VectorType(self.element, lanes)
        return self.load(self.bitcast(pointer, vector.as_pointer()), align=self.itemsize)

    def store_vector(self, value: Any, pointer: Any) -> None:
        self.store(value, self.bitcast(pointer, value.type.as_pointer()), self.itemsize)

    def shuffle_lanes(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(LANE, len(lanes))(lanes))

    def prefetch(self, pointer: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, LANE, LANE, LANE])
        function = self.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        self.call(function, [pointer, LANE(0), LANE(3), LANE(1)])  # read, high locality, data cache

    def allocate_variable(self, value: Any) -> Any:
        with self.goto_entry_block():
            self.position_at_start(self.block)
            slot = self.alloca(value.type)
        self.store(value, slot)
        return slot

    @contextmanager
    def emit_loop(self, start: Any, end: Any, step: int = 1) -> Iterator[Any]:
        """for index in range(start, end, step)"""
        preheader = self.block
        body = self.append_basic_block()
        exit_block = self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, end), body, exit_block)
        self.position_at_end(body)
        index = self.phi(WORD)
        yield index
        next_index = self.add(index, WORD(step))
        index.add_incoming(start, preheader)
        index.add_incoming(next_index, self.block)
        self.cbranch(self.icmp_signed("<", next_index, end), body, exit_block)
        self.position_at_end(exit_block)


def _emit_tile(
    builder: _RoutineBuilder,
    first_row: Any,
    row_increments: list[Any],
    columns: list[Any],
    lanes: int,
) -> None:
    """out = start + a @ b for a few rows, and for the vectors that begin at `columns`.

    Each row after `first_row` is the previous one plus its entry in `row_increments`, 1 or 0. All
    loads precede all stores, so rows may repeat and vectors may overlap: edges need no extra code.
    """
    (
        _,
        depth,
        _,
        a,
        a_row_stride,
        a_column_stride,
        b,
        b_row_stride,
        start,
        start_row_stride,
        out,
        out_row_stride,
    ) = builder.arguments

    def compute_row_pointers(address: Any, step: Any) -> list[Any]:
        top = builder.offset_pointer(builder.cast_pointer(address), first_row, step)
        return list(
            accumulate(
                row_increments,
                lambda row, increment: builder.offset_pointer(row, increment, step),
                initial=top,
            )
        )

    accumulators = [
        [
            builder.allocate_variable(
                builder.load_vector(builder.offset_pointer(row, column), lanes)
            )
            for column in columns
        ]
        for row in compute_row_pointers(start, start_row_stride)
    ]
    a_rows = compute_row_pointers(a, a_row_stride)
    out_rows = compute_row_pointers(out, out_row_stride)
    for row in out_rows:
        for column in columns[:: max(CACHE_LINE // (lanes * builder.itemsize), 1)]:
            builder.prefetch(builder.offset_pointer(row, column))
    with builder.emit_loop(WORD(0), depth) as k:
        b_pointer = builder.offset_pointer(builder.cast_pointer(b), k, b_row_stride)
        right = [
            builder.load_vector(builder.offset_pointer(b_pointer, column), lanes)
            for column in columns
        ]
        for row, row_accumulators in zip(a_rows, accumulators, strict=True):
            scalar = builder.load_vector(builder.offset_pointer(row, k, a_column_stride), 1)
            left = builder.shuffle_lanes(scalar, scalar, [0] * lanes)
            for vector, accumulator in zip(right, row_accumulators, strict=True):
                term = builder.fmul(left, vector, flags=["contract"])
                builder.store(
                    builder.fadd(builder.load(accumulator), term, flags=["contract"]), accumulator
                )
    for row, row_accumulators in zip(out_rows, accumulators, strict=True):
        for column, accumulator in zip(columns, row_accumulators, strict=True):
            builder.store_vector(builder.load(accumulator), builder.offset_pointer(row, column))


def _emit_panel_tiles(builder: _RoutineBuilder, height: int, vector_count: int, lanes: int) -> None:
    """Covers a panel of `vector_count` vectors with full-height tiles, then edge tiles."""
    row_count, _, width = builder.arguments[:3]
    columns = [*(WORD(j * lanes) for j in range(vector_count - 1)), builder.sub(width, WORD(lanes))]
    full_tile_rows = WORD(0)
    if height > EDGE_TILE_ROWS:
        full_tile_rows = builder.sub(row_count, builder.urem(row_count, WORD(height)))
        # Two edge tiles may waste less than a full tile and an edge tile.
        use_edge_tiles = builder.icmp_unsigned(
            "<",
            builder.sub(row_count, builder.add(full_tile_rows, WORD(1))),
            WORD(2 * EDGE_TILE_ROWS - height),
        )
        use_edge_tiles = builder.and_(
            use_edge_tiles, builder.icmp_signed(">", full_tile_rows, WORD(0))
        )
        full_tile_rows = builder.select(
            use_edge_tiles, builder.sub(full_tile_rows, WORD(height)), full_tile_rows
        )
        with builder.emit_loop(WORD(0), full_tile_rows, height) as row:
            _emit_tile(builder, row, [1] * (height - 1), columns, lanes)
    with builder.emit_loop(full_tile_rows, row_count, EDGE_TILE_ROWS) as row:
        row_exists = [
            builder.icmp_signed("<", builder.add(row, WORD(i)), row_count)
            for i in range(1, EDGE_TILE_ROWS)
        ]
        _emit_tile(builder, row, [builder.zext(flag, WORD) for flag in row_exists], columns, lanes)


def _emit_multiply_panel(builder: _RoutineBuilder, vectors: VectorRegisters) -> None:
    max_lanes = vectors.size // builder.itemsize

    def get_tile_shape(width: int) -> tuple[int, int]:
        lanes = min(max_lanes, 2 ** (width.bit_length() - 1))
        return -(-width // lanes), lanes

    end = builder.append_basic_block()
    switch = builder.switch(builder.arguments[2], end)
    for (vector_count, lanes), widths in groupby(
        range(1, vectors.panel_size // builder.itemsize + 1), get_tile_shape
    ):
        builder.position_at_end(block := builder.append_basic_block())
        for width in widths:
            switch.add_case(WORD(width), block)
        # Besides the accumulators, registers hold a row of b and one value of a.
        height = min((vectors.registers - vector_count - 1) // vector_count, MAX_TILE_ROWS)
        _emit_panel_tiles(
            builder, height if lanes >= min(max_lanes, 8) else EDGE_TILE_ROWS, vector_count, lanes
        )
        builder.branch(end)
    # A single row uses a wider panel, or it would have too few accumulators to hide latency.
    builder.position_at_end(block := builder.append_basic_block())
    switch.add_case(WORD(ROW_VECTORS * max_lanes), block)
    _emit_tile(builder, WORD(0), [], [WORD(j * max_lanes) for j in range(ROW_VECTORS)], max_lanes)
    builder.branch(end)
    builder.position_at_end(end)


def _emit_copy_panel(builder: _RoutineBuilder, vectors: VectorRegisters) -> None:
    rows, source, source_stride, target = builder.arguments
    width = vectors.panel_size // builder.itemsize
    with builder.emit_loop(WORD(0), rows) as row:
        values = builder.load_vector(
            builder.offset_pointer(builder.cast_pointer(source), row, source_stride), width
        )
        builder.store_vector(
            values, builder.offset_pointer(builder.cast_pointer(target), row, width)
        )


def _emit_transpose_square(builder: _RoutineBuilder, vectors: VectorRegisters) -> None:
    source, source_stride, target, target_stride = builder.arguments
    square_width = vectors.square_size // builder.itemsize
    rows = [
        builder.load_vector(
            builder.offset_pointer(builder.cast_pointer(source), i, source_stride), square_width
        )
        for i in range(square_width)
    ]
    # Swaps the off-diagonal blocks of successively smaller squares.
    for size in (size for size in (4, 2, 1) if size < square_width):
        upper = [square_width + k - size if k & size else k for k in range(square_width)]
        lower = [square_width + k if k & size else k + size for k in range(square_width)]
        for i in (i for i in range(square_width) if not i & size):
            pair = rows[i], rows[i + size]
            rows[i] = builder.shuffle_lanes(*pair, upper)
            rows[i + size] = builder.shuffle_lanes(*pair, lower)
    for i, row in enumerate(rows):
        builder.store_vector(
            row, builder.offset_pointer(builder.cast_pointer(target), i, target_stride)
        )


def _emit_prefetch(builder: _RoutineBuilder, vectors: VectorRegisters) -> None:
    builder.prefetch(builder.cast_pointer(builder.arguments[0]))


# Maps each name in `products` to its emitter and its argument count.
ROUTINES = {
    "multiply_panel": (_emit_multiply_panel, 12),
    "copy_panel": (_emit_copy_panel, 4),
    "transpose_square": (_emit_transpose_square, 4),
    "prefetch": (_emit_prefetch, 1),
}


def generate_tile_routines(vectors: VectorRegisters, itemsize: int) -> str:
    module = ir.Module()
    for name, (emit, argument_count) in ROUTINES.items():
        builder = _RoutineBuilder(module, name, argument_count, itemsize)
        emit(builder, vectors)
        builder.ret_void()
    return str(module)
