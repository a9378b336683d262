"""Applies an ensemble's transformers to one row, with one pass for each type.

Every fold has its transformers, and for one row their time is the overhead of their NumPy calls.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mltune.core.types import Array
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.transformers.arithmetic import Arithmetic
from mltune.tabular.transformers.base import Transformer
from mltune.tabular.transformers.neighbours import Neighbours, StackedNeighbours
from mltune.tabular.transformers.target_means import TargetMeans


class StackedTransformers:
    def __init__(self, transformers: Sequence[Transformer]) -> None:
        self._transformers = transformers
        groups = defaultdict(list)
        for index, transformer in enumerate(transformers):
            groups[type(transformer)].append(index)
        self._groups = list(groups.values())
        order = [index for group in self._groups for index in group]
        bounds = np.cumsum([0, *(len(transformers[index].names) for index in order)]).tolist()
        slices = dict(zip(order, pairwise(bounds), strict=True))
        self._output_slices = [slice(*slices[index]) for index in range(len(transformers))]

    @cached_property
    def _stacks(self) -> list[Callable[[Features], Array]]:
        groups = ([self._transformers[index] for index in group] for group in self._groups)
        return [_build_stack(group) for group in groups]

    def transform(self, features: Features) -> list[Array]:
        """Returns each transformer's (columns, 1) outputs, for `features` with one row."""
        if not self._stacks:
            return []
        values = np.concatenate([stack(features) for stack in self._stacks])
        return [values[columns] for columns in self._output_slices]


def _build_stack(transformers: Sequence[Any]) -> Callable[[Features], Array]:
    def join_field(name: str) -> list[Any]:
        return [item for transformer in transformers for item in getattr(transformer, name)]

    match transformers[0]:
        case Arithmetic():
            return Arithmetic(join_field("names"), join_field("formulas")).transform
        case TargetMeans():
            return TargetMeans(*map(join_field, ("names", "keys", "levels", "tables"))).transform
        case Neighbours() if join_field("spaces"):
            return StackedNeighbours(transformers).transform
    return lambda features: np.concatenate([item.transform(features) for item in transformers])
