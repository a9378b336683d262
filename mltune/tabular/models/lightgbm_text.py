"""Parser from LightGBM's model text to tree arrays."""

import re

import numpy as np

from mltune.core.types import Array
from mltune.engine.trees import BY_LEVEL, CUT, MISSING_GOES_RIGHT, Trees, build_split_nodes

# The bits of `decision_type`, as in LightGBM's tree.h.
CATEGORICAL = 1
DEFAULT_LEFT = 2
MISSING_IS_NAN = 8


def parse_trees(text: bytes, round_count: int, output_count: int) -> Trees:
    """Parses the first `round_count` boosting rounds, which have one tree per output."""

    def parse_field(key: bytes, dtype: type = int) -> Array:
        lines = b" ".join(re.findall(rb"\n%s=(.*)" % key, text))
        return np.fromstring(lines, dtype, sep=" ") if lines.strip() else np.zeros(0, dtype)

    def compute_offsets(counts: Array) -> Array:
        return np.cumsum(counts) - counts

    leaf_counts = parse_field(b"num_leaves")
    set_counts = parse_field(b"num_cat")
    decision_types = parse_field(b"decision_type")
    thresholds = parse_field(b"threshold", float)
    tree_indices = np.repeat(np.arange(len(leaf_counts)), leaf_counts - 1)
    first_node = compute_offsets(leaf_counts - 1)
    first_leaf = compute_offsets(leaf_counts)

    def parse_children(key: bytes) -> Array:
        children = parse_field(key)
        return children + np.where(
            children < 0, -first_leaf[tree_indices], first_node[tree_indices]
        )

    left = parse_children(b"left_child")
    right = parse_children(b"right_child")
    is_categorical = decision_types & CATEGORICAL > 0
    # In a column that was never missing in training, NaN counts as zero.
    missing_left = np.where(
        decision_types & MISSING_IS_NAN, decision_types & DEFAULT_LEFT, thresholds >= 0
    )
    flags = np.where(is_categorical, BY_LEVEL, np.where(missing_left, 0, MISSING_GOES_RIGHT))
    nodes = build_split_nodes(4 * parse_field(b"split_feature") + flags, thresholds, left, right)

    # A tree's boundaries start again at 0. A categorical split's threshold is its set's index.
    sizes = np.diff(parse_field(b"cat_boundaries"))
    sizes = sizes[sizes >= 0]
    sets = np.insert(parse_field(b"cat_threshold"), compute_offsets(sizes), sizes).astype(np.int32)
    set_indices = compute_offsets(set_counts)[tree_indices[is_categorical]] + thresholds[
        is_categorical
    ].astype(int)
    nodes[is_categorical, CUT] = compute_offsets(sizes + 1)[set_indices]

    roots = np.where(leaf_counts > 1, first_node, ~first_leaf)[: round_count * output_count]
    leaf_outputs = np.repeat(np.arange(len(leaf_counts)) % output_count, leaf_counts)
    values = parse_field(b"leaf_value", float)
    return Trees(roots, nodes, np.arange(len(leaf_outputs) + 1), leaf_outputs, values, sets)
