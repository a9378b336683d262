"""The entry points of each library, with example arguments that fix their types."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mltune.engine.descent import run_steps
from mltune.engine.knots import fill_positions
from mltune.engine.layout import allocate_workspace, build_layout
from mltune.engine.network import fill_gradient, fill_outputs
from mltune.engine.optimizers import UpdateRule
from mltune.engine.shuffle import fill_permutation
from mltune.engine.trees import Trees, add_leaves


def list_entry_points(library: str) -> dict[Callable[..., Any], tuple[Any, ...]]:
    doubles = np.zeros(1)
    indices = np.zeros(1, np.int64)
    dtype = np.dtype("float64" if library == "float64" else "float32")
    vector = np.zeros(1, dtype)
    matrix = np.zeros((1, 1), dtype)
    if library == "trees":
        int32s = np.zeros(1, np.int32)
        trees = Trees(int32s, int32s[:, None], int32s, int32s, doubles, int32s)
        return {add_leaves: (trees, matrix, matrix, indices[:, None], doubles[:, None])}
    net = build_layout(1, [], 1, loss="squared")
    work = allocate_workspace(net, dtype)
    data = (matrix, vector, vector)
    forward_entry = {fill_outputs: (net, vector, work, matrix, indices, doubles, 0)}
    if library == "float64":
        return forward_entry | {fill_gradient: (net, vector, work, data, indices, 0, vector)}
    vectors = (vector, vector, matrix)
    counts = (0, 0, 0, 0)
    blocks = np.zeros((1, 1), np.int64)
    table = np.zeros((1, 1))
    return forward_entry | {
        run_steps: (net, UpdateRule(), work, data, vectors, indices, doubles, counts, blocks),
        fill_permutation: (indices, 0, 0),
        fill_positions: (doubles, indices, doubles, table, np.zeros(1, np.uint64), table),
    }
