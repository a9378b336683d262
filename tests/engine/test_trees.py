import numpy as np
import pytest

from mltune.core.libraries import import_lightgbm
from mltune.engine.trees import CUT, LEFT, TEST, TreeSum, concatenate_trees
from mltune.tabular.models.lightgbm_text import parse_trees


def train_booster(classes, seed, rounds=12):
    """A booster with numeric and categorical splits, and inputs with NaN and unseen levels."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(1500, 2)), rng.integers([90, 3], size=(1500, 2))])
    x[::5, 0] = np.nan
    y = np.nan_to_num(x[:, 0], nan=3) + x[:, 1] + np.sin(x[:, 2]) + (x[:, 3] == 1)
    parameters = {"verbosity": -1, "min_data_per_group": 3, "cat_smooth": 1, "num_threads": 1}
    if classes > 1:
        y = y.argsort().argsort() * classes // len(y)
        parameters = parameters | {"objective": "multiclass"}
    rows = import_lightgbm().Dataset(x.astype(np.float32), y, categorical_feature=[2, 3])
    booster = import_lightgbm().train(parameters | {"num_class": classes}, rows, rounds)
    x[::3, 1] = np.nan
    x[::11, 2] = rng.integers(90, 500, len(x[::11]))
    return booster, x.astype(np.float32)


@pytest.mark.parametrize("classes", [1, 3])
def test_tree_sum_matches_lightgbm_for_any_row_count(classes):
    first, x = train_booster(classes, 0)
    second, _ = train_booster(classes, 1)
    parts = [
        parse_trees(booster.model_to_string().encode(), 9, classes) for booster in (first, second)
    ]
    expected = sum(
        booster.predict(x, raw_score=True, num_iteration=9) for booster in (first, second)
    )
    tree_sum = TreeSum(concatenate_trees(parts), 4, classes)
    actual = tree_sum(x)
    np.testing.assert_allclose(actual, expected.reshape(len(x), -1), atol=1e-12)
    for rows in (0, 1, 65):
        np.testing.assert_array_equal(tree_sum(x[:rows]), actual[:rows])


@pytest.mark.parametrize(
    ("field", "index", "value"),
    [
        ("roots", 0, 10**6),
        ("nodes", (1, LEFT), 0),
        ("nodes", (1, LEFT), -(10**6)),
        ("nodes", (0, TEST), 16),
        ("nodes", (slice(None), CUT), 10**6),
        ("sets", 0, 10**6),
        ("sets", 0, -1),
        ("leaf_starts", -1, 10**6),
        ("outputs", 0, 1),
    ],
)
def test_out_of_bounds_index_raises(field, index, value):
    trees = parse_trees(train_booster(1, 0, 2)[0].model_to_string().encode(), 2, 1)
    getattr(trees, field)[index] = value
    with pytest.raises(ValueError, match="outside"):
        TreeSum(trees, 4, 1)
