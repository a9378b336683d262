"""Preprocessing: from typed rows to the matrix that a model reads. Fitted on training rows only."""

import itertools
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from mltune.core.parallel import ThreadCounter, get_single_thread_count, map_in_threads
from mltune.core.task import TableShape
from mltune.core.types import Array, Json, get_field_values, get_subsample_slice
from mltune.tabular.preprocessing.rows import Features, Fold
from mltune.tabular.preprocessing.scaling import ColumnScaling, compress_outliers, fit_scalings
from mltune.tabular.preprocessing.schema import Schema
lazy from mltune.engine.knots import Positions

BLOCK_CELLS = 2**18
MIN_PRODUCT_SAMPLE_ROWS = 1000
PRODUCT_SAMPLE_CELLS = 20_000_000
MIN_PRODUCT_DEVIATION = 1e-12
SOFT_LIMIT = 3.0  # the asymptote of robustly scaled values
MIN_EMBEDDED_LEVEL_ROWS = 3  # a rarer level cannot learn a separate vector
EMBEDDED_LEVELS = 100_000


@dataclass(frozen=True)
class EncodingOptions:
    """`standard` and `robust` impute missing values and flag them; `trees` leaves NaN."""

    scaling: Literal["standard", "robust", "trees"]
    dtype: str = "float32"
    one_hot_levels: int = 32  # beyond these, the rarest share a column; 0 numbers the levels
    embed_levels: bool = False  # or instead, such a column is given to an embedding
    bins: int = 0  # numeric columns are also given to embeddings, with this many bins
    degree: int = 1
    centred: bool = True
    outlier_spreads: float = 1e3  # a column with a value further out is compressed; 0 for never
    numbered_levels: int = 0  # as `one_hot_levels`, where levels are numbered; 0 for no limit

    def count_dense_columns(self, shape: TableShape) -> int:
        products = (
            math.comb(shape.numeric_count + self.degree, self.degree) - 1 - shape.numeric_count
        )
        return products + shape.count_encoded_columns(self.one_hot_levels or 1)


@dataclass
class Encoder:
    """Columns of the matrix: numbers, their products, missing flags, one-hot levels, positions."""

    recipe: EncodingOptions
    centres: Array
    scales: Array
    flagged: Array  # numeric columns that had missing values in training
    slots: list[Array]  # per categorical column, each code's frequency rank from 1; 0 if never seen
    knots: list[Array]  # with `bins`, per numeric column; empty if it is not embedded
    product_centres: Array
    product_scales: Array
    compressed: list[Any] = field(default_factory=list)  # (column, median, spread)

    @classmethod
    def fit(
        cls,
        recipe: EncodingOptions,
        features: Features,
        threads: ThreadCounter = get_single_thread_count,
    ) -> Encoder:
        step = max(BLOCK_CELLS // max(len(features), 1), 1)

        def fit_batch(start: int) -> list[ColumnScaling]:
            return fit_scalings(features.get_numeric(slice(start, start + step)), recipe)

        batches = map_in_threads(fit_batch, range(0, features.number_count, step), threads)
        columns = [column for batch in batches for column in batch]
        flags_missing = recipe.scaling != "trees"
        encoder = cls(
            recipe=recipe,
            centres=np.array([column.centre for column in columns]),
            scales=np.array([column.scale for column in columns]),
            flagged=np.flatnonzero([column.has_missing and flags_missing for column in columns]),
            slots=[_rank_levels(codes[features.index], recipe) for codes in features.codes],
            knots=[column.knots for column in columns if column.knots is not None],
            product_centres=np.zeros(1),
            product_scales=np.ones(1),
            compressed=[
                (index, *column.compression)
                for index, column in enumerate(columns)
                if column.compression
            ],
        )
        if terms := encoder.product_terms:
            row_count = max(MIN_PRODUCT_SAMPLE_ROWS, PRODUCT_SAMPLE_CELLS // len(terms))
            sample = features.take(get_subsample_slice(len(features), row_count))
            products = encoder._compute_products(encoder._scale_numeric(sample)[0])
            encoder.product_centres = products.mean(1) * recipe.centred
            deviations = np.sqrt(np.mean((products - encoder.product_centres[:, None]) ** 2, 1))
            encoder.product_scales = np.where(deviations > MIN_PRODUCT_DEVIATION, deviations, 1.0)
        return encoder

    @property
    def product_terms(self) -> list[tuple[int, ...]]:
        columns = range(len(self.centres))
        return [
            term
            for degree in range(2, self.recipe.degree + 1)
            for term in itertools.combinations_with_replacement(columns, degree)
        ]

    def _is_embedded(self, slots: Array) -> bool:
        return self.recipe.embed_levels and slots.max() > self.recipe.one_hot_levels

    @property
    def knot_counts(self) -> list[int]:
        return [len(knots) for knots in self.knots if len(knots)]

    @property
    def embedded_levels(self) -> list[int]:
        return [int(slots.max()) + 1 for slots in self.slots if self._is_embedded(slots)]

    @cached_property
    def dense_width(self) -> int:
        one_hot = (int(slots.max()) for slots in self.slots if not self._is_embedded(slots))
        categories = sum(one_hot) if self.recipe.one_hot_levels else len(self.slots)
        return len(self.centres) + len(self.product_terms) + len(self.flagged) + categories

    def list_column_names(self, schema: Schema) -> list[tuple[str, str | None]]:
        """Name each number, missing flag and one-hot level, with its source feature if any."""
        names = [*schema.numeric_names, *schema.derived]
        sources = [*schema.numeric_sources, *[None] * len(schema.derived)]
        flags = [(f"{names[index]} is missing", None) for index in self.flagged]
        columns = [*zip(names, sources, strict=True), *flags]
        for feature, slots in zip(schema.categorical, self.slots, strict=True):
            for codes in (np.flatnonzero(slots == slot) for slot in range(1, slots.max() + 1)):
                level = ("(missing)", *feature.levels)[codes[0]]
                name = f"{feature.name} = {level if len(codes) == 1 else '(a rare level)'}"
                columns.append((name, feature.name))
        return columns

    @cached_property
    def _compression(self) -> tuple[Array, Array, Array]:
        columns, medians, spreads = np.array(self.compressed).T
        return columns.astype(int), medians[:, None], spreads[:, None]

    def _scale_numeric(self, features: Features) -> tuple[Array, Array]:
        """Return (columns, rows) arrays: after scaling and imputation, and before."""
        raw = features.get_numeric()
        if self.compressed:
            columns, medians, spreads = self._compression
            raw[columns] = compress_outliers(raw.take(columns, 0), medians, spreads)
        scaled = raw - self.centres[:, None]
        scaled /= self.scales[:, None]
        if self.recipe.scaling != "trees":
            scaled[np.isnan(scaled)] = 0
        if self.recipe.scaling == "robust":
            scaled = apply_soft_limit(scaled)
        return scaled, raw

    def _compute_products(self, scaled: Array) -> Array:
        products_by_term: dict[tuple[int, ...], Array] = {
            (index,): column for index, column in enumerate(scaled)
        }
        for term in (terms := self.product_terms):
            products_by_term[term] = products_by_term[term[:-1]] * scaled[term[-1]]
        products = np.array([products_by_term[term] for term in terms])
        return (products - self.product_centres[:, None]) / self.product_scales[:, None]

    @cached_property
    def matrix_width(self) -> int:
        return self.dense_width + len(self.knot_counts) + len(self.embedded_levels)

    @cached_property
    def _positions(self) -> Callable[[Array], Array] | None:
        if not self.knot_counts:
            return None
        return Positions(self.knots, self.centres)

    @cached_property
    def level_cells(self) -> LevelCells:
        dense_offset = len(self.centres) + len(self.product_terms) + len(self.flagged)
        embedded_offset = self.dense_width + len(self.knot_counts)
        columns = []
        values = []
        for slots in self.slots:
            ranks = np.append(0, slots)  # code -1 comes first
            if self._is_embedded(slots):
                columns.append(np.full(len(ranks), embedded_offset))
                values.append(ranks)
                embedded_offset += 1
            elif self.recipe.one_hot_levels:
                columns.append(dense_offset + np.maximum(ranks - 1, 0))
                values.append(np.minimum(ranks, 1))
                dense_offset += int(slots.max())
            else:
                columns.append(np.full(len(ranks), dense_offset))
                values.append(ranks)
                dense_offset += 1
        sizes = np.array([len(entries) for entries in values])[:, None]
        stops = np.cumsum(sizes, 0)
        return LevelCells(
            firsts=stops - sizes + 1,
            lasts=stops - 1,
            columns=np.concatenate(columns),
            values=np.concatenate(values).astype(self.recipe.dtype),
        )

    def transform(
        self, features: Features, threads: ThreadCounter = get_single_thread_count
    ) -> Array:
        if features.encodings and id(self) in features.encodings:
            return features.encodings[id(self)]
        matrix = np.zeros((len(features), self.matrix_width), self.recipe.dtype)
        width = self.matrix_width or 1
        step = max(min(2048, 4 * BLOCK_CELLS // width), BLOCK_CELLS // width, 32)
        with np.errstate(over="ignore"):
            if len(matrix) <= step:
                self._fill_matrix(features, matrix)
            else:
                map_in_threads(
                    lambda rows: self._fill_matrix(features.take(rows), matrix[rows]),
                    [slice(start, start + step) for start in range(0, len(matrix), step)],
                    threads,
                )
        return matrix

    def _fill_matrix(self, features: Features, out: Array) -> None:
        scaled, raw = self._scale_numeric(features)
        columns = out.T
        offset = len(scaled)
        columns[:offset] = scaled
        if self.recipe.degree > 1 and len(scaled):
            products = self._compute_products(scaled)
            columns[offset : offset + len(products)] = products
            offset += len(products)
        if len(self.flagged):
            columns[offset : offset + len(self.flagged)] = np.isnan(raw.take(self.flagged, 0))
        if self._positions:
            positions = self._positions(raw)
            columns[self.dense_width : self.dense_width + len(positions)] = positions
        if self.slots:
            cells = self.level_cells
            entries = np.minimum(features.get_codes() + cells.firsts, cells.lasts)
            columns[cells.columns[entries], np.arange(len(out))] = cells.values[entries]

    def to_state(self) -> Json:
        return get_field_values(self) | {"recipe": asdict(self.recipe)}

    @classmethod
    def from_state(cls, state: Json) -> Encoder:
        field_values: Json = state | {"recipe": EncodingOptions(**state["recipe"])}
        return cls(**field_values)


class LevelCells(NamedTuple):
    """For each code of each categorical column, the cell of the matrix's row that it sets."""

    firsts: Array  # (categorical columns, 1): the entry of code 0
    lasts: Array  # the entry of codes above those in training
    columns: Array
    values: Array


def apply_soft_limit(scaled: Array) -> Array:
    return scaled / np.sqrt(1 + np.square(scaled / SOFT_LIMIT))


def _rank_levels(codes: Array, recipe: EncodingOptions) -> Array:
    """Rank levels by descending frequency. The last entry, 0, serves every unseen code."""
    counts = np.append(np.bincount(codes[codes >= 0]), 0)  # a masked training row has code -1
    ranks = np.argsort(np.argsort(-counts, kind="stable")) + 1
    max_rank = recipe.one_hot_levels or recipe.numbered_levels or len(counts)
    if recipe.embed_levels and np.count_nonzero(counts) > max_rank:
        max_rank = min(int((counts >= MIN_EMBEDDED_LEVEL_ROWS).sum()) + 1, EMBEDDED_LEVELS)
    return np.where(counts > 0, np.minimum(ranks, max_rank), 0).astype(np.int32)


@dataclass(frozen=True)
class Encoded:
    encoder: Encoder
    train: Array
    validation: Array | None

    @property
    def nbytes(self) -> int:
        return self.train.nbytes + (0 if self.validation is None else self.validation.nbytes)


def encode_fold(
    fold: Fold, recipe: EncodingOptions, threads: ThreadCounter = get_single_thread_count
) -> Encoded:
    def build_encoding() -> Encoded:
        encoder = Encoder.fit(recipe, fold.train.features, threads)
        validation = None
        if fold.validation is not None:
            validation = encoder.transform(fold.validation.features, threads)
        return Encoded(encoder, encoder.transform(fold.train.features, threads), validation)

    return fold.get_cached(recipe, build_encoding)
