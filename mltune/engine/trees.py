"""Predictions of decision trees that are stored as plain arrays.

Many (tree, row) pairs descend one level at a time, so loads are independent and no branch depends
on a row. This is faster than LightGBM's traversal.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.native import LIBRARIES, PackedArguments

U = np.uint64
MAX_PAIRS = 1024
BLOCK_ROWS = 64
# A node is four words. The first is its column, times four, plus these flags.
TEST, CUT, LEFT, RIGHT = range(4)
MISSING_GOES_RIGHT = 1
BY_LEVEL = 2
# The rows of the `work` buffer.
PAIR_NODE, PAIR_ROW, ACTIVE_PAIRS = range(3)


class Trees(NamedTuple):
    """A root or a child is the index of a node, or ~n for leaf n."""

    roots: Array
    nodes: Array  # (nodes, 4); CUT holds a float's bits or, BY_LEVEL, an index into `sets`
    leaf_starts: Array  # leaf n has the `outputs` and `values` from entry n to entry n + 1
    outputs: Array
    values: Array
    sets: Array = np.zeros(0, np.int32)  # of levels that go left: a count of words, and their bits


def round_down(cuts: Array) -> Array:
    """Rounds down to float32, so that float32 inputs branch as they do for the exact `cuts`."""
    with np.errstate(over="ignore"):
        rounded = cuts.astype(np.float32)
        return np.nextafter(rounded, np.float32(-np.inf), out=rounded, where=rounded > cuts)


def build_split_nodes(tests: Array, cuts: Array, left: Array, right: Array) -> Array:
    words = tests, round_down(cuts).view(np.int32), left, right
    return np.stack(words, 1, dtype=np.int32, casting="unsafe")


def concatenate_trees(parts: Sequence[Trees]) -> Trees:
    roots = []
    nodes = []
    starts = [np.zeros(1, int)]
    offsets = np.zeros(4, int)
    for part in parts:
        node_offset, leaf_offset, value_offset, set_offset = offsets
        roots.append(part.roots + np.where(part.roots < 0, -leaf_offset, node_offset))
        shifted_nodes = part.nodes.copy()
        shifted_nodes[:, LEFT:] += np.where(shifted_nodes[:, LEFT:] < 0, -leaf_offset, node_offset)
        shifted_nodes[:, CUT] += set_offset * (shifted_nodes[:, TEST] & BY_LEVEL > 0)
        nodes.append(shifted_nodes)
        starts.append(part.leaf_starts[1:] + value_offset)
        offsets += len(part.nodes), len(part.leaf_starts) - 1, len(part.values), len(part.sets)
    return Trees(
        roots=np.concatenate(roots),
        nodes=np.concatenate(nodes),
        leaf_starts=np.concatenate(starts),
        outputs=np.concatenate([part.outputs for part in parts]),
        values=np.concatenate([part.values for part in parts]),
        sets=np.concatenate([part.sets for part in parts]),
    )


def _are_indices_valid(trees: Trees, width: int, outputs: int) -> bool:
    roots = trees.roots
    nodes = trees.nodes
    starts = trees.leaf_starts
    sets = trees.sets
    children = nodes[:, LEFT:]
    leaf_count = len(starts) - 1
    set_offsets = nodes[nodes[:, TEST] & BY_LEVEL > 0, CUT]

    def is_in_range(values: Array, low: int, end: int) -> bool:
        return bool(low <= values.min(initial=low) and values.max(initial=low - 1) < end)

    return (
        is_in_range(roots, -leaf_count, len(nodes))
        and is_in_range(children, -leaf_count, len(nodes))
        and bool(((children < 0) | (children > np.arange(len(nodes))[:, None])).all())  # no cycle
        and is_in_range(nodes[:, TEST], 0, 4 * width)
        and is_in_range(starts, 0, min(len(trees.outputs), len(trees.values)) + 1)
        and is_in_range(trees.outputs, 0, outputs)
        and is_in_range(set_offsets, 0, len(sets))
        and is_in_range(set_offsets + sets[set_offsets].view(np.uint32).astype(int), 0, len(sets))
    )


class TreeSum:
    """The sum of the trees' leaves, for rows of `width` float32 columns."""

    def __init__(self, trees: Trees, width: int, outputs: int) -> None:
        dtypes = (np.int32,) * 4 + (np.float64, np.int32)
        trees = Trees(*map(np.ascontiguousarray, trees, dtypes, strict=True))
        self.trees = trees
        if not _are_indices_valid(trees, width, outputs):  # compiled code has no bounds checks
            raise ValueError("a tree has an index outside its arrays")
        self._output_count = outputs
        self._packed_arguments = PackedArguments(trees, trees.nodes.view(np.float32))

    def __call__(self, x: Array) -> Array:
        totals = np.zeros((len(x), self._output_count))
        work = np.empty((3, MAX_PAIRS), np.int64)
        LIBRARIES["trees"].call(add_leaves, self._packed_arguments, x, work, totals)
        return totals


@compiled
def _descend_to_leaves(trees: Trees, cuts: Array, x: Array, work: Array, count: int) -> None:
    """`work` has rows for each pair's node and input row, and the `count` pairs not at a leaf."""
    while count:
        active_count = 0
        for index in range(U(count)):
            pair = U(work[ACTIVE_PAIRS, index])
            node = U(work[PAIR_NODE, pair])
            test = trees.nodes[node, TEST]
            value = x[U(work[PAIR_ROW, pair]), U(test >> 2)]
            if test & BY_LEVEL:
                start = U(trees.nodes[node, CUT])
                level = U(value)
                is_listed = level >> U(5) < U(trees.sets[start])
                word = trees.sets[start + is_listed * (U(1) + (level >> U(5)))] * is_listed
                branch = 1 - (word >> np.int64(level & U(31)) & 1)
            else:
                branch = (value > cuts[node, CUT]) | (math.isnan(value) & test)
            child = trees.nodes[node, U(LEFT + branch)]
            work[PAIR_NODE, pair] = child
            work[ACTIVE_PAIRS, U(active_count)] = pair
            active_count += child >= 0
        count = active_count


@compiled
def add_leaves(trees: Trees, cuts: Array, x: Array, work: Array, totals: Array) -> None:
    """Adds leaf values to `totals` in tree order, so a row's sum is independent of other rows."""
    trees_per_block = MAX_PAIRS // max(min(len(x), BLOCK_ROWS), 1)
    for first_tree in range(0, len(trees.roots), trees_per_block):
        for first_row in range(0, len(x), BLOCK_ROWS):
            pair_count = 0
            active_count = 0
            for root in trees.roots[first_tree : first_tree + trees_per_block]:
                for row in range(first_row, min(first_row + BLOCK_ROWS, len(x))):
                    work[PAIR_NODE, U(pair_count)] = root
                    work[PAIR_ROW, U(pair_count)] = row
                    work[ACTIVE_PAIRS, U(active_count)] = pair_count
                    pair_count += 1
                    active_count += root >= 0
            _descend_to_leaves(trees, cuts, x, work, active_count)
            for pair in range(U(pair_count)):
                leaf = U(~work[PAIR_NODE, pair])
                output_row = U(work[PAIR_ROW, pair])
                for entry in range(U(trees.leaf_starts[leaf]), U(trees.leaf_starts[leaf + U(1)])):
                    totals[output_row, U(trees.outputs[entry])] += trees.values[entry]
