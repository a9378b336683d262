"""Synthetic background rows for Shapley values, and rows that combine two rows' columns."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mltune.core.types import Array, Json, get_subsample_slice
from mltune.tabular.preprocessing.ngrams import Texts
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Schema

BACKGROUND_ROWS = 64
SAMPLE_ROWS = 6_400


def compute_background(features: Features, schema: Schema) -> Json:
    """Return each feature's values at even quantiles, independently shuffled: no row is real."""
    features = features.take(get_subsample_slice(len(features), SAMPLE_ROWS))
    rng = np.random.default_rng(0)
    numeric = features.get_numeric()
    ranks = ((np.arange(BACKGROUND_ROWS) + 0.5) * len(features) / BACKGROUND_ROWS).astype(int)
    names = [*schema.numeric_sources, *(feature.name for feature in schema.categorical)]
    arrays = [*numeric, *(codes[features.index] for codes in features.codes)]
    # The columns of one feature, such as a date's parts, come from the same rows.
    rows_by_feature: dict[str, tuple[Array, Array]] = {}
    columns = []
    for name, values in zip(names, arrays, strict=True):
        is_first_column = name not in rows_by_feature
        if is_first_column:
            rows_by_feature[name] = np.argsort(values)[ranks], rng.permutation(BACKGROUND_ROWS)
        quantile_rows, permutation = rows_by_feature[name]
        quantiles = values[quantile_rows]
        if is_first_column and (values % 1 > 0).any() and not np.isnan(values).any():
            quantiles = quantiles + values.mean() - quantiles.mean()  # centres a linear effect
        columns.append(quantiles[permutation])
    return {"numeric": columns[: len(numeric)], "codes": columns[len(numeric) :]}


def load_background(saved: Json, schema: Schema) -> Features:
    """Return the rows of `compute_background`, with every text cell missing."""
    return Features(
        numeric=tuple(saved["numeric"]),
        codes=tuple(saved["codes"]),
        index=np.arange(BACKGROUND_ROWS),
        texts=tuple(Texts(np.full(BACKGROUND_ROWS, -1), ()) for _ in schema.text_features),
    )


def concatenate_features(first: Features, second: Features) -> Features:
    """Return the rows of `first`, followed by those of `second`."""

    def concatenate_column(left: Array, right: Array) -> Array:
        return np.append(left[first.index], right[second.index])

    texts = []
    for left, right in zip(first.texts, second.texts, strict=True):
        right_codes = np.where(right.codes < 0, -1, right.codes + len(left.cells))
        # The appended -1 makes the missing code the first unique one.
        codes = np.append(concatenate_column(left.codes, right_codes), -1)
        used_codes, new_codes = np.unique(codes, return_inverse=True)
        cells = [*left.cells, *right.cells]
        texts.append(Texts(new_codes[:-1] - 1, [cells[code] for code in used_codes[1:]]))
    return Features(
        numeric=tuple(map(concatenate_column, first.numeric, second.numeric, strict=True)),
        codes=tuple(map(concatenate_column, first.codes, second.codes, strict=True)),
        index=np.arange(len(first) + len(second)),
        texts=tuple(texts),
    )


def swap_features(
    table: Features,
    schema: Schema,
    rows: Array,
    donor_rows: Array,
    swapped: dict[str, Array] | Collection[str],
) -> Features:
    """Return `rows` of `table`, with the `swapped` features taken from `donor_rows`.

    `swapped` holds feature names, or maps every feature name to a mask over `rows`.
    """

    def select_cells(name: str, column: Array) -> Array:
        is_swapped = swapped[name] if isinstance(swapped, dict) else name in swapped
        return column[table.index[np.where(is_swapped, donor_rows, rows)]]

    categorical_names = [feature.name for feature in schema.categorical]
    return Features(
        numeric=tuple(map(select_cells, schema.numeric_sources, table.numeric, strict=True)),
        codes=tuple(map(select_cells, categorical_names, table.codes, strict=True)),
        index=np.arange(len(rows)),
        texts=tuple(
            replace(texts, codes=select_cells(feature.name, texts.codes))
            for feature, texts in zip(schema.text_features, table.texts, strict=True)
        ),
    )
