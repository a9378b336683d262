"""One row through stacked fold models, against the same row in a batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mltune
from tests.support import generate_table, prepare_spec

TRANSFORMERS = {"target_means": True, "crosses": 4, "arithmetic": 6, "neighbours": 2}
BOOSTING = {"type": "boosting", "trees": 10}
MLP = {"type": "mlp", "hidden": [8]}


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (BOOSTING, 3),
        (BOOSTING | {"target_transform": "log"}, 0),
        (MLP, 2),
        (MLP | {"target_transform": "sqrt"}, 0),
        ({"type": "linear"}, 0),
        ({"type": "gp"}, 0),
        ({"type": "sparse_linear"}, 3),
        ({"type": "sparse_linear"}, 0),
        ({"type": "kernel"}, 2),
    ],
)
def test_single_rows_match_a_batch_in_any_thread(model, classes):
    frame = generate_table(160, classes)
    frame["shop"] = [f"s{value}" for value in frame["a"].rank().astype(int) // 12]
    frame.loc[::7, "b"] = np.nan
    if not classes:
        frame["y"] += 12
    spec = prepare_spec(frame, model=model, features=TRANSFORMERS, final="best")
    spec["split"] = {"folds": 3, "independent": True}
    if model["type"] == "mlp":
        spec["optimizer"] = {"epochs": 3}
    run = mltune.train(spec)
    assert len(run._model.members) == 3
    predict = run.predict_proba if classes else run.predict
    frame.loc[1, "shop"] = "unseen"
    rows = frame[:16].to_dict("records")
    y_pred = np.concatenate([predict(row) for row in rows])
    np.testing.assert_allclose(y_pred, predict(frame[:16]), rtol=1e-5, atol=1e-5)
    with ThreadPoolExecutor(8) as executor:
        np.testing.assert_array_equal(np.concatenate(list(executor.map(predict, rows))), y_pred)
