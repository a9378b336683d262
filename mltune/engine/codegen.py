"""Optimises LLVM IR and emits machine code."""

from collections.abc import Collection
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from mltune.engine.processor import HOST, Processor
from mltune.engine.tiles import generate_tile_routines
lazy from mltune.engine.lowering import lower_library


def optimise_module(module: Any, exported: Collection[str], processor: Processor = HOST) -> Any:
    """Optimises `module` in place, and returns the target machine that can emit the module."""
    machine = processor.create_target_machine()
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = True
    tuning.loop_unrolling = False  # it doubles compile time with no speedup
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine


def compile_library(library: str) -> bytes:
    module, symbols = lower_library(library)
    if library != "trees":
        routines = generate_tile_routines(HOST.vectors, np.dtype(library).itemsize)
        module.link_in(llvm.parse_assembly(routines))
    return optimise_module(module, symbols).emit_object(module)
