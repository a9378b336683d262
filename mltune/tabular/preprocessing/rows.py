"""Typed rows, as models receive them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.cache import EncodingCache, Sized
from mltune.tabular.preprocessing.ngrams import Texts

TRAINING_SCORE_ROWS = 10_000
MAX_ROWS_TO_CONCATENATE = 63  # for so few rows, copying all_columns column is faster than selecting
Columns = tuple[Array, ...] | Array  # separate arrays, or the rows of a matrix


def _gather_rows(columns: Columns, index: Array, dtype: type) -> Array:
    if isinstance(columns, np.ndarray):
        return columns.take(index, 1)
    values: Array = np.empty((len(columns), len(index)), dtype)
    for column, out in zip(columns, values, strict=True):
        out[:] = column.take(index, mode="clip")
    return values


@dataclass(frozen=True)
class Features:
    """A selection of rows from shared columns, so that folds cost no copies.

    Numbers are NaN where missing. Code 0 is a missing category, and -1 an unseen level.
    """

    numeric: Columns
    codes: Columns
    index: Array
    texts: tuple[Texts, ...] = ()
    derived: tuple[Array, ...] = ()  # a (columns, rows) array per transformer; not indexed
    encodings: dict[int, Array] | None = None  # precomputed by `RowEncoder`, by encoder id

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Array | slice) -> Features:
        derived = tuple(block[:, rows] for block in self.derived)
        return Features(self.numeric, self.codes, self.index[rows], self.texts, derived)

    def iter_batches(self, size: int) -> Iterator[tuple[slice, Features]]:
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            yield rows, self.take(rows) if len(self) > size else self

    def materialize(self) -> Features:
        """Copy the rows into contiguous matrices, which many models can then read quickly."""
        texts = tuple(replace(column, codes=column.codes[self.index]) for column in self.texts)
        numeric = _gather_rows(self.numeric, self.index, float)
        return Features(numeric, self.get_codes(), np.arange(len(self)), texts, self.derived)

    @property
    def number_count(self) -> int:
        return len(self.numeric) + sum(map(len, self.derived))

    def get_numeric(self, columns: slice | None = None) -> Array:
        """Return a (columns, rows) copy, of `numeric` and then `derived`."""
        numeric = self.numeric
        derived = self.derived
        if columns:
            starts = accumulate(map(len, derived), initial=len(numeric))
            derived = tuple(
                block[max(columns.start - start, 0) : max(columns.stop - start, 0)]
                for block, start in zip(derived, starts, strict=False)
            )
        values = _gather_rows(numeric[columns] if columns else numeric, self.index, float)
        return np.concatenate([values, *derived]) if derived else values

    def get_codes(self) -> Array:
        """Return a (columns, rows) copy of `codes`."""
        return _gather_rows(self.codes, self.index, np.int32)

    def get_columns(self, indices: list[int]) -> Array:
        """Return a (columns, rows) copy. `indices` number `numeric`, and then `codes`."""
        if (
            isinstance(self.numeric, np.ndarray)
            and self.numeric.shape[1] <= MAX_ROWS_TO_CONCATENATE
        ):
            return np.concatenate([self.numeric, self.codes]).take(self.index, 1).take(indices, 0)
        all_columns = (*self.numeric, *self.codes)
        return _gather_rows(tuple(all_columns[index] for index in indices), self.index, float)

    def compute_ranges(self) -> Array:
        """Return (numeric columns, 2): the minimum and the maximum."""
        columns = (column[self.index] for column in self.numeric)
        ranges = [(np.fmin.reduce(column), np.fmax.reduce(column)) for column in columns]
        return np.array(ranges).reshape(-1, 2)


@dataclass(frozen=True)
class Rows:
    features: Features
    target: Array | None  # values, or class numbers; None in clustering
    weights: Array | None

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Array | slice) -> Rows:
        return Rows(
            features=self.features.take(rows),
            target=None if self.target is None else self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
        )


@dataclass
class Fold:
    """Training and validation rows, and the encodings that trials on them share."""

    train: Rows
    validation: Rows | None
    cache: EncodingCache = field(default_factory=EncodingCache)  # the folds of a run share one
    key: Hashable = field(default_factory=object)  # equal for folds with equal contents

    @property
    def scored_training_rows(self) -> slice:
        return get_subsample_slice(len(self.train), TRAINING_SCORE_ROWS)

    def get_cached[Cached: Sized](self, key: Hashable, build: Callable[[], Cached]) -> Cached:
        return self.cache.get((self.key, key), build)

    def count_unseen_rows(self) -> Array:
        """For each categorical column, count the validation rows with an unseen level."""
        columns = self.train.features.codes
        if self.validation is None:
            return np.zeros(len(columns), int)
        train = self.train.features.index
        validation = self.validation.features.index
        counts = [(~np.isin(codes[validation], codes[train])).sum() for codes in columns]
        return np.array(counts, int)
