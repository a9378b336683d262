"""The parts of split inference that avoid slow imports, against the libraries that they replace."""

import lightgbm
import numpy as np
import pytest

from mltune.core.exceptions import MltuneError
from mltune.tabular.splitting.inference import clusters
from mltune.tabular.splitting.inference.booster import fit_predict_trees
from mltune.tabular.splitting.inference.probe import PARAMETERS


@pytest.mark.parametrize("categorical_indices", [[], [0, 2]])
def test_trees_match_the_lightgbm_package(categorical_indices):
    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.integers(12, size=(300, 4)), float)
    y = np.sin(x[:, :2] * x[:, 2:]) + rng.normal(0, 0.1, (300, 2))
    x[::7, 1] = np.nan
    y_pred = fit_predict_trees(x[:200], y[:200], x[200:], categorical_indices, PARAMETERS, 5)
    for labels, output in zip(y[:200].T, y_pred.T, strict=True):
        dataset = lightgbm.Dataset(x[:200], labels.copy(), categorical_feature=categorical_indices)
        expected = lightgbm.train(PARAMETERS, dataset, 5).predict(x[200:])
        np.testing.assert_array_equal(output, expected)


def test_lightgbm_error_is_reported():
    x = np.ones((9, 1))
    with pytest.raises(MltuneError, match="num_leaves"):
        fit_predict_trees(x, x, x, [], PARAMETERS | {"num_leaves": 0}, 1)


@pytest.mark.parametrize("point_count", [1, 5, 300])
@pytest.mark.parametrize("radius", [0.05, 0.15, 0.4])
def test_dense_components_match_scipy(point_count, radius, monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(point_count, 2)) + rng.integers(3, size=(point_count, 1)) * 3
    keys = rng.permutation(point_count).astype(np.uint64)
    labels = clusters.label_components(points, radius, keys)
    monkeypatch.setattr(clusters, "MAX_DENSE_POINTS", 0)
    np.testing.assert_array_equal(labels, clusters.label_components(points, radius, keys))
