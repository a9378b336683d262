"""Memory and disk stay bounded on wide tables and with many classes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler

from mltune.storage.packing import pack, unpack
from mltune.tabular.models import forest
from mltune.tabular.preprocessing.cache import EncodingCache
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions, encode_fold
from mltune.tabular.preprocessing.rows import Features
from tests.tabular.models.fitting import fit_model


def make_multiclass_table():
    rng = np.random.default_rng(0)
    classes = np.arange(900) % 30
    x = rng.normal(size=(30, 5))[classes] + rng.normal(size=(900, 5)) / 2
    return pd.DataFrame(x).add_prefix("x").assign(y=[f"c{label}" for label in classes])


def reload_model(model):
    packed = pack(model.to_state(resumable=False))
    return model.options.build(model.task, 0, unpack(packed)), len(packed)


def test_multiclass_forest_is_compact_and_matches_scikit_learn():
    model, _, context = fit_model(
        make_multiclass_table(), {"type": "forest", "trees": 8, "row_share": 0.2}
    )
    (loaded, size) = reload_model(model)
    fold = context.fold
    data = encode_fold(fold, forest.ENCODING)
    sample_count = round(0.2 * len(fold.train))
    reference = RandomForestClassifier(8, min_samples_leaf=2, max_features=0.35, random_state=0)
    reference.set_params(max_samples=sample_count).fit(data.train, fold.train.target)
    expected = (8 * reference.predict_proba(data.validation) + 0.25 / 30) / 8.25
    np.testing.assert_allclose(loaded.predict(fold.validation.features), expected, atol=1e-6)
    assert size < 4 * 30 * sum(tree.get_n_leaves() for tree in reference.estimators_) * 0.7


def test_multiclass_booster_is_compact_and_matches_training_predictions():
    model, progress, context = fit_model(make_multiclass_table(), {"type": "boosting", "trees": 10})
    loaded, size = reload_model(model)
    y_pred = loaded.predict(context.fold.validation.features)
    np.testing.assert_allclose(y_pred, progress.validation, atol=1e-9)
    assert size < 25 * len(loaded._tree_sum.trees.roots) * 12


@dataclass(eq=False)
class Encoding:
    nbytes: int


def test_cache_evicts_least_recently_used_and_reuses_live_entries():
    cache = EncodingCache(100)
    built = []

    def get_encoding(key, size=40):
        return cache.get(key, lambda: built.append(key) or Encoding(size))

    for key in "abacab":
        get_encoding(key)
    assert built == [*"abcb"]
    in_use = get_encoding("d", 500)
    get_encoding("e")
    assert get_encoding("d") is in_use
    get_encoding("b")
    assert built == [*"abcbdeb"]


@pytest.mark.parametrize("block_cells", [50, 10**6])
def test_batched_columns_are_scaled_independently(block_cells, monkeypatch):
    monkeypatch.setattr("mltune.tabular.preprocessing.encoder.BLOCK_CELLS", block_cells)
    rng = np.random.default_rng(0)
    x = rng.normal(np.arange(40), np.arange(1, 41), (25, 40))
    x[rng.random(x.shape) < 0.05] = np.nan
    features = Features(tuple(x.T.copy()), (), np.arange(25))
    actual = Encoder.fit(EncodingOptions("standard", "float64"), features).transform(features)
    flags = np.isnan(x)[:, np.isnan(x).any(0)]
    expected = np.hstack([np.nan_to_num(StandardScaler().fit_transform(x)), flags])
    np.testing.assert_allclose(actual, expected, atol=1e-12)
