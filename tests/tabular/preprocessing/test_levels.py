import numpy as np
import pytest

from mltune.tabular.preprocessing.levels import LevelIndex, hash_levels
from mltune.tabular.preprocessing.rows import Features


@pytest.mark.parametrize("row_count", [1, 40, 30_000])
def test_levels_of_several_keys_are_numbered_as_a_dict_would(row_count):
    rng = np.random.default_rng(row_count)
    keys = [[0], [2], [0, 1], [1, 2, 0]]

    def generate_features(count):
        numeric = rng.integers(50, size=count) * 1.0, rng.choice([0.0, -0.0, 1, np.nan], count)
        return Features(numeric, (rng.integers(-1, 300, count, np.int32),), np.arange(count))

    def list_key_values(features, key):
        columns = np.nan_to_num(np.vstack([features.numeric, features.codes]), nan=-7)
        return list(map(tuple, columns[key].T))

    train = generate_features(900)
    new = generate_features(row_count)
    unique = [np.unique(hash_levels(train, key), return_index=True) for key in keys]
    index = LevelIndex(keys, [levels for levels, _ in unique])
    start = 0
    for key, (_, first_rows), numbers in zip(
        keys, unique, index.lookup(new.materialize()), strict=True
    ):
        train_values = list_key_values(train, key)
        expected = {train_values[row]: number for number, row in enumerate(first_rows)}
        assert (numbers - start).tolist() == [
            expected.get(value, len(expected)) for value in list_key_values(new, key)
        ]
        start += len(expected) + 1
