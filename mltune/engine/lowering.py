"""Lowers Python to LLVM IR with numba. Importing this registers the engine's functions."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import llvmlite.binding as llvm
from numba import njit, typeof, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from mltune.engine import products
from mltune.engine.entries import list_entry_points
from mltune.engine.jit import COMPILED
from mltune.engine.native import pack_arguments
from mltune.engine.tiles import ROUTINES

OPTIONS = {
    # Full fastmath would also assume that nothing is NaN, and drop the checks for divergence.
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "_nrt": False,  # nothing allocates, so the code needs no part of numba to run
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}

for _function in COMPILED:
    register_jitable(**OPTIONS)(_function)
for _name, (_, _argument_count) in ROUTINES.items():
    setattr(
        products, _name, types.ExternalFunction(_name, types.void(*[types.int64] * _argument_count))
    )
    llvm.add_symbol(_name, 1)  # numba's own machine code never runs, but has to link
# Generating that code takes a quarter of numba's time. If numba has no methods of these
# names, compiling is slower and gives the same result.
codegen.JITCodeLibrary._finalize_specific = lambda library: None
codegen.JITCPUCodegen.set_env = lambda *arguments: None


def _emit_unpack(context: Any, builder: Any, numba_type: Any, words: Iterator[Any]) -> Any:
    """Emits code that decodes a value written by `native.pack_arguments`."""
    if isinstance(numba_type, types.BaseTuple):
        members = [_emit_unpack(context, builder, member, words) for member in numba_type]
        return context.make_tuple(builder, numba_type, members)
    if isinstance(numba_type, types.Float):
        return builder.bitcast(next(words), context.get_value_type(numba_type))
    if not isinstance(numba_type, types.Array):
        return context.cast(builder, next(words), types.int64, numba_type)
    array = context.make_array(numba_type)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [next(words) for _ in range(numba_type.ndim)]
    strides = [cgutils.intp_t(numba_type.dtype.bitwidth // 8)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    return populate_array(array, data, shape, strides, strides[-1], None)._getvalue()


def _compile_entry(function: Callable[..., Any], example_arguments: tuple[Any, ...]) -> Any:
    numba_type = typeof(example_arguments)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = (builder.load(cgutils.gep(builder, arguments[0], index)) for index in count())
        return _emit_unpack(context, builder, numba_type, words)

    unpack = intrinsic(lambda typing, words: (numba_type(words), emit))

    def call_with_result(words: Any) -> float:
        return function(*unpack(words))

    def call_without_result(words: Any) -> float:
        function(*unpack(words))
        return 0.0

    entry = call_with_result if function.__annotations__["return"] else call_without_result
    return njit(types.float64(types.CPointer(types.int64)), **OPTIONS)(entry)


def lower_library(library: str) -> tuple[Any, list[str]]:
    """Returns `library` as one LLVM module without the tile routines, and its entry symbols."""
    linked_module = llvm.parse_assembly("")
    symbols = []
    for function, example_arguments in list_entry_points(library).items():
        entry = _compile_entry(function, example_arguments)
        ((signature, result),) = entry.overloads.items()
        module = llvm.parse_assembly(entry.inspect_llvm(signature))
        symbols.append(pack_arguments(function, example_arguments)[0])
        module.get_function(result.fndesc.mangled_name).name = symbols[-1]
        linked_module.link_in(module)
    return linked_module, symbols
