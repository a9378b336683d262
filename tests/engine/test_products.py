"""The products' loops run as plain Python here, on the real tiles of each vector width."""

import ctypes
import re
from functools import cache

import llvmlite.binding as llvm
import numpy as np
import pytest

from mltune.engine import products
from mltune.engine.codegen import optimise_module
from mltune.engine.layout import allocate_workspace, build_layout
from mltune.engine.native import load_machine_code
from mltune.engine.processor import Processor
from mltune.engine.products import broadcast_row, multiply_matrices, transpose_view, view_buffer
from mltune.engine.tiles import ROUTINES, generate_tile_routines

PROCESSORS = {
    "avx2": Processor("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"),
    "avx512": Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f"),
    "neon": Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
}


@cache
def compile_tiles_for_host(vectors, itemsize):
    """LLVM splits vectors that are wider than the machine's."""
    module = llvm.parse_assembly(generate_tile_routines(vectors, itemsize))
    return load_machine_code(optimise_module(module, ROUTINES).emit_object(module))


def view_matrix(array):
    return view_buffer(array.ravel(), 0, *array.shape)


def generate_shapes(rng):
    """Every width and every height up to a few tiles, then sizes above each block limit."""
    for columns in range(1, 140):
        yield 1 + columns % 29, rng.integers(1, 20), columns
    yield from [(300, 9, 70), (9, 300, 70), (50, 270, 130), (260, 3, 50), (5, 600, 2)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROCESSORS)
def test_products_match_numpy_without_out_of_bounds_writes(name, dtype, monkeypatch):
    vectors = PROCESSORS[name].vectors
    loader = compile_tiles_for_host(vectors, np.dtype(dtype).itemsize)
    monkeypatch.setattr(products, "VECTORS", vectors)
    for routine, (_, count) in ROUTINES.items():
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)
        monkeypatch.setattr(products, routine, prototype(loader.get_function_address(routine)))
    rng = np.random.default_rng(0)
    for rows, depth, columns in generate_shapes(rng):
        sizes = (rows, depth), (depth, columns), columns
        a, b, biases = (rng.integers(-5, 5, size).astype(dtype) for size in sizes)
        scratch = allocate_workspace(build_layout(rows, [], 1, loss="squared"), dtype).scratch
        outputs = np.full((7, rows, columns), np.nan, dtype)
        start = broadcast_row(biases, rows, columns)
        outputs[5] = biases
        multiply_matrices(view_matrix(a), view_matrix(b), start, view_matrix(outputs[1]), scratch)
        multiply_matrices(
            view_matrix(a),
            transpose_view(view_matrix(b.T.copy())),
            start,
            view_matrix(outputs[3]),
            scratch,
        )
        multiply_matrices(
            transpose_view(view_matrix(a.T.copy())),
            view_matrix(b),
            view_matrix(outputs[5]),
            view_matrix(outputs[5]),
            scratch,
        )
        assert (outputs[1::2] == a @ b + biases).all() and np.isnan(outputs[::2]).all()


@pytest.mark.parametrize(
    ("name", "register", "accumulator_count"),
    [("avx2", "ymm", 12), ("avx512", "zmm", 24), ("neon", ".4s", 24)],
)
def test_tiles_use_expected_registers_without_spills(name, register, accumulator_count):
    processor = PROCESSORS[name]
    module = llvm.parse_assembly(generate_tile_routines(processor.vectors, 4))
    assembly = optimise_module(module, ROUTINES, processor).emit_assembly(module)
    loops = re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)+?)\t(?:j\w+|b\.\w+)\t\1$", assembly)
    products = [re.findall(r"\t(?:vfmadd|fmla).*", body) for _, body in loops]
    assert max(sum(register in line for line in lines) for lines in products) == accumulator_count
    for (_, body), lines in zip(loops, products, strict=True):
        assert not (lines and re.search(r"\(%rsp\)|\[sp", body)), body
