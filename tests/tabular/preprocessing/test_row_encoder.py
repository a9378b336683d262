"""The fast paths for one row give exactly the encodings of a batch."""

import numpy as np
import pytest

from mltune.tabular.models.sparse_linear import SparseEncoder
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions
from mltune.tabular.preprocessing.row_encoder import RowEncoder
from mltune.tabular.preprocessing.rows import Features

RECIPES = [
    EncodingOptions("standard", "float64"),
    EncodingOptions("robust", one_hot_levels=4, embed_levels=True, bins=8),
    EncodingOptions("trees", one_hot_levels=0),
    EncodingOptions("robust", bins=4, centred=False),
]


def generate_features(seed, numeric_count, categorical_count):
    """The columns have missing values, an outlier code, a constant and, for seed 1, new levels."""
    rng = np.random.default_rng(seed)
    numeric = rng.normal(scale=1 + seed, size=(4, 60))
    numeric[0, ::7] = np.nan
    numeric[1, ::11] = 999_999_999
    numeric[2] = 5 + seed * numeric[2].round()
    codes = rng.integers(-seed, [[3 + seed], [12 + seed]], size=(2, 60), dtype=np.int32)
    return Features(numeric[:numeric_count], codes[:categorical_count], np.arange(60))


@pytest.mark.parametrize("column_counts", [(4, 2), (4, 0), (0, 2)])
def test_row_encoder_matches_separate_encoders(column_counts):
    train = generate_features(0, *column_counts)
    new = generate_features(1, *column_counts)
    input_indices = [np.arange(column_counts[0])[::step] for step in (1, -1, 2, 1)]

    def select_columns(features, indices):
        return Features(features.numeric[indices], features.codes, features.index)

    encoders = [
        Encoder.fit(recipe, select_columns(train, indices))
        for recipe, indices in zip(RECIPES, input_indices, strict=True)
    ]
    row_encoder = RowEncoder(encoders, input_indices)
    rows = list(map(row_encoder.transform, new.numeric.T, new.codes.T, strict=True))
    for encoder, indices in zip(encoders, input_indices, strict=True):
        actual = np.concatenate([row[id(encoder)] for row in rows])
        expected = encoder.transform(select_columns(new, indices))
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("column_counts", [(4, 2), (0, 2)])
def test_sparse_row_matches_its_batch(column_counts):
    encoder = SparseEncoder.fit(generate_features(0, *column_counts), pairs=False)
    new = generate_features(1, *column_counts)
    rows = [encoder.transform(row).toarray() for _, row in new.iter_batches(1)]
    np.testing.assert_allclose(np.concatenate(rows), encoder.transform(new).toarray(), atol=1e-7)
