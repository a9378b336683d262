"""`forest`: scikit-learn's random forests and extra trees, stored as plain arrays."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
lazy from sklearn import tree

from mltune.core.options import Count, Fraction, NonNegativeInt
from mltune.core.parallel import get_single_thread_count, map_in_threads
from mltune.core.task import TableShape, Task
from mltune.core.types import Array, Json
from mltune.migrations.model_states import add_target_scale
from mltune.tabular.models.base import FitContext, Model, Progress, check_size
from mltune.tabular.models.monotone import Constrainable
from mltune.tabular.preprocessing.encoder import (
    Encoder,
    EncodingOptions,
    encode_fold,
)
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.scaling import compute_robust_scale
lazy from mltune.engine.trees import (
    Trees,
    TreeSum,
    build_split_nodes,
    concatenate_trees,
    round_down,
)

ENCODING = EncodingOptions("standard", one_hot_levels=0)
MIN_THREADED_ROWS = 2_000  # smaller trees spend their time in Python, holding the GIL
MAX_DENSE_CLASSES = 4  # with more, most of a leaf's probabilities are zero, and are not stored
MAX_ROWS_PER_TREE = 50_000
MIN_THREADED_CELLS = 1_000_000
WIDE_TABLE_COLUMNS = 100  # above this, the columns per split grow as the square root of the width


class ForestOptions(Constrainable):
    trees: Count = 200
    max_depth: NonNegativeInt = 0
    min_leaf_rows: Count = 2
    column_share: Fraction = 0.35
    row_share: Fraction = 1.0
    extra_trees: bool = False

    budget_unit: ClassVar[str] = "trees"

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        model: Json = {"row_share": min(1.0, float(f"{MAX_ROWS_PER_TREE / shape.row_count:.1g}"))}
        if (width := ENCODING.count_dense_columns(shape)) > WIDE_TABLE_COLUMNS:
            model["column_share"] = round(3.5 / width**0.5, 3)
        return {"model": model}

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        max_fraction = min(
            1.0, 3 * cls.get_defaults(user_config, shape)["model"].get("column_share", 1)
        )
        ranges = {
            "min_leaf_rows": {"log_int": [1, 30]},
            "column_share": {"uniform": [round(max_fraction / 10, 4), round(max_fraction, 4)]},
            "extra_trees": {"choice": [False, True]},
        }
        return {"model": ranges}

    @property
    def samples_rows(self) -> bool:
        return not self.extra_trees or self.row_share < 1

    def get_budget(self, rung_denominator: int) -> int:
        return max(self.trees // rung_denominator, 1)

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        rows = shape.row_count * self.row_share
        columns = ENCODING.count_dense_columns(shape) * self.column_share
        # The search for the best split sums over all classes at every row.
        seconds_per_cell = 2e-8 if self.extra_trees else 4e-8 * (1 + (shape.output_count - 1) / 50)
        return float(
            spent * (rows * np.log2(rows + 2) * (columns / 2 + 1) * seconds_per_cell + 2e-3)
        )

    def check(self, shape: TableShape) -> None:
        super().check(shape)
        leaves = min(
            shape.row_count * self.row_share / self.min_leaf_rows,
            2.0 ** min(self.max_depth or 60, 60),
        )
        bytes_per_leaf = 28 + min(4 * shape.output_count, 16 * self.min_leaf_rows)
        training_bytes = 16 * leaves * shape.output_count  # one tree, as scikit-learn holds it
        check_size(shape, ENCODING, self.trees * leaves * bytes_per_leaf + training_bytes, "trees")

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return ForestModel(self, task, seed, state)

    @property
    def compiled_code(self) -> tuple[str, ...]:
        return ("trees",)

    def import_libraries(self) -> None:
        import sklearn.tree  # noqa: F401

        super().import_libraries()


# Serialized trees. A node's left child is the next node. A leaf has column -1, and `right` is then
# the index of its values. `roots` has the index of every tree's first node.
_Batch = dict[str, Array]


def _downcast(values: Array) -> Array:
    """Converts `values` to the smallest signed integer type that holds them."""
    return values.astype(np.min_scalar_type(-int(values.max(initial=0)) - 1))


def _flatten_tree(tree: Any, seen_classes: Array, output_count: int) -> _Batch:
    """Serializes a scikit-learn tree whose outputs are `seen_classes`."""
    columns = tree.feature.clip(-1)
    right = tree.children_right.copy()
    is_leaf = columns < 0
    right[is_leaf] = np.arange(is_leaf.sum())
    leaves = np.zeros((is_leaf.sum(), output_count), np.float32)
    leaves[:, seen_classes] = tree.value[is_leaf, 0]
    thresholds = round_down(tree.threshold)
    batch = {"columns": _downcast(columns), "cuts": thresholds, "right": _downcast(right)}
    batch["roots"] = np.zeros(1, np.int64)
    if output_count <= MAX_DENSE_CLASSES:
        return batch | {"leaves": leaves}
    cells = np.flatnonzero(leaves)
    return batch | {"cells": _downcast(cells), "values": leaves.ravel()[cells]}


def _decode_batch(batch: _Batch, output_count: int) -> Trees:
    columns = batch["columns"].astype(np.int32)
    right = batch["right"].astype(np.int32)
    splits = np.flatnonzero(columns >= 0)
    if not ((splits < right[splits]) & (right[splits] < len(columns))).all():
        raise ValueError("a child index is outside the tree")
    node_ids = ~right
    node_ids[splits] = np.arange(len(splits))
    left_children = node_ids[splits + 1]
    right_children = node_ids[right[splits]]
    nodes = build_split_nodes(
        4 * columns[splits], batch["cuts"][splits], left_children, right_children
    )
    values = batch["leaves"].ravel() if "leaves" in batch else batch["values"]
    cells = np.arange(len(values)) if "leaves" in batch else batch["cells"].astype(int)
    starts = cells.searchsorted(output_count * np.arange(len(columns) - len(splits) + 1))
    return Trees(node_ids[batch["roots"]], nodes, starts, cells % output_count, values)


class ForestModel(Model):
    def __init__(self, options: ForestOptions, task: Task, seed: int, state: Json | None) -> None:
        self.options = options
        self.task = task
        self.seed = seed
        self.batches: list[_Batch] = []
        self.centre = 0.0
        self.scale = 1.0
        self._tree_sum: TreeSum | None = None
        if state:
            state = add_target_scale(state)
            self.encoder = Encoder.from_state(state["encoder"])
            self.batches = state["batches"]
            self.centre = state["centre"]
            self.scale = state["scale"]
            self._tree_sum = self._build_tree_sum()  # detects a corrupt file at load time

    def _build_tree_sum(self) -> TreeSum:
        output_count = len(self.task.classes) or 1
        trees = concatenate_trees([_decode_batch(batch, output_count) for batch in self.batches])
        return TreeSum(trees, self.encoder.dense_width, output_count)

    @property
    def tree_count(self) -> int:
        return sum(len(batch["roots"]) for batch in self.batches)

    def _fit_tree(
        self,
        x: Array,
        y: Array,
        probabilities: Array | None,
        directions: list[int] | None,
        seed: int,
    ) -> _Batch:
        """Fits the tree that scikit-learn's forest would fit with `seed`.

        That forest validates and scans all rows per tree; this copies only the sampled rows.
        """
        options = self.options
        class_count = len(self.task.classes)
        weights = probabilities
        if options.samples_rows:
            count = max(1, round(options.row_share * len(y)))
            drawn = np.random.RandomState(seed).choice(len(y), count, p=probabilities)
            rows, weights = np.unique(drawn, return_counts=True)
            x = np.asfortranarray(x[rows])
            y = y[rows]
        family = "ExtraTree" if options.extra_trees else "DecisionTree"
        estimator = getattr(tree, family + ("Classifier" if class_count else "Regressor"))(
            max_depth=options.max_depth or None,
            min_samples_leaf=options.min_leaf_rows,
            max_features=options.column_share,
            random_state=seed,
            monotonic_cst=directions,
        )
        estimator.fit(x, y, weights, check_input=False)
        return _flatten_tree(
            estimator.tree_, getattr(estimator, "classes_", np.zeros(1, int)), class_count or 1
        )

    def advance(self, context: FitContext, budget: float) -> Progress:
        data = encode_fold(context.fold, ENCODING, context.get_thread_count)
        train = context.fold.train
        if train.target is None:
            raise ValueError("`forest` requires a target")
        self.encoder = data.encoder
        weights = self.options.compute_training_weights(train)
        y = train.target
        if not self.task.classes:
            # Leaves are float32, and scikit-learn splits no node whose variance is under 2e-16.
            self.centre, self.scale = compute_robust_scale(y)
            y = (y - self.centre) / self.scale
        probabilities = None if weights is None else weights / weights.sum()
        directions = self.options.get_directions(context, data.train.shape[1])
        # A split reads one column at a time.
        x = data.train if self.options.samples_rows else np.asfortranarray(data.train)

        def generate_seeds() -> Iterator[int]:
            drawn = np.random.RandomState(self.seed).randint(2**31 - 1, size=int(budget))
            for index in range(self.tree_count, int(budget)):
                context.raise_if_cancelled()
                if index and context.is_past_deadline():
                    return
                yield int(drawn[index])

        is_large = (
            len(y) * self.options.row_share >= MIN_THREADED_ROWS
            or data.train.size > MIN_THREADED_CELLS
        )
        self.batches += map_in_threads(
            lambda seed: self._fit_tree(x, y, probabilities, directions, seed),
            generate_seeds(),
            context.get_thread_count if is_large else get_single_thread_count,
        )
        self._tree_sum = None
        timed_out = self.tree_count < int(budget)
        finished = timed_out or self.tree_count >= self.options.trees
        return Progress(self.tree_count, finished, timed_out=timed_out)

    def predict(self, features: Features) -> Array:
        self._tree_sum = self._tree_sum or self._build_tree_sum()
        totals = self._tree_sum(self.encoder.transform(features))
        if not self.task.classes:
            return totals[:, 0] / len(self._tree_sum.trees.roots) * self.scale + self.centre
        # A class that no tree voted for is unlikely, not impossible: its log loss must be finite.
        totals += 0.25 / totals.shape[1]
        return totals / totals.sum(1, keepdims=True)

    def to_state(self, resumable: bool) -> Json:
        target = {"centre": self.centre, "scale": self.scale}
        return target | {"encoder": self.encoder.to_state(), "batches": self.batches}
