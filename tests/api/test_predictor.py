"""A loaded model in a service: threads, reason codes, memory and intervals."""

import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.core.cpu import get_blas_libraries, ignore_warnings, limit_blas_threads
from mltune.tabular.inspection import contributions
from mltune.tabular.models.network import NetworkModel
from mltune.tabular.pipeline.conformal import ErrorModel
from tests.support import generate_table, prepare_spec


def get_process_settings():
    return list(warnings.filters), [info["num_threads"] for info in get_blas_libraries().info()]


def test_eight_threads_give_the_predictions_of_one():
    run = mltune.tune(prepare_spec(search={"trials": 4}, features={"neighbours": 1}), out="run")
    run.export("model")
    frame = generate_table(240, seed=1)
    tables = [frame, frame[:7], *frame[:14].to_dict("records")] * 3
    expected = [run.predict_table(table, interval=0.9) for table in tables]
    model = mltune.load("model")
    with get_blas_libraries().limit(limits=1), ThreadPoolExecutor(8) as pool:
        settings = get_process_settings()
        results = list(pool.map(lambda table: model.predict_table(table, interval=0.9), tables))
        assert get_process_settings() == settings
    pd.testing.assert_frame_equal(pd.concat(results), pd.concat(expected), rtol=1e-6)


def test_other_threads_keep_their_settings_during_a_prediction(monkeypatch):
    run = mltune.train(prepare_spec(model="linear"))
    original_predict = NetworkModel.predict
    observations = []

    def observe():
        with pytest.raises(UserWarning):
            warnings.warn("from the host", stacklevel=1)
        return get_process_settings()[1]

    def predict(model, features):
        warnings.warn("from a library", stacklevel=1)
        with ThreadPoolExecutor(1) as pool:
            observations.append(pool.submit(observe).result())
        return original_predict(model, features)

    monkeypatch.setattr(NetworkModel, "predict", predict)
    with warnings.catch_warnings(action="error"), get_blas_libraries().limit(limits=2):
        run.predict(generate_table(5))
        assert observations == [get_process_settings()[1]]


@pytest.mark.parametrize("context", [ignore_warnings, limit_blas_threads])
def test_overlapping_threads_restore_the_settings(context):
    has_entered = threading.Event()
    may_exit = threading.Event()

    def hold_context():
        with context():
            has_entered.set()
            may_exit.wait()

    with get_blas_libraries().limit(limits=2):
        settings = get_process_settings()
        thread = threading.Thread(target=hold_context)
        with context():
            thread.start()
            has_entered.wait()
        may_exit.set()
        thread.join()
        assert get_process_settings() == settings


@pytest.mark.parametrize("class_count", [0, 3])
def test_reason_codes_are_the_largest_contributions(class_count):
    run = mltune.train(prepare_spec(generate_table(200, class_count), model="linear"))
    frame = generate_table(6, seed=1).drop(columns="y").round(2)
    frame.loc[0, "a"] = np.nan
    frame.to_csv("new.csv", index=False)
    codes = run.reason_codes("new.csv", top=2, keep="a")
    values = run.contributions(frame)[frame.columns]
    cells = pd.read_csv("new.csv", dtype=str).fillna("")
    assert codes["prediction"].tolist() == run.predict(frame).tolist()
    assert codes.columns[0] == "a" and codes.columns[-1] == "contribution_2"
    for index, row in codes.fillna("").iterrows():
        for rank, name in enumerate(values.loc[index].abs().nlargest(2).index, 1):
            assert row[f"column_{rank}"] == name
            assert row[f"value_{rank}"] == cells.loc[index, name]
            assert row[f"contribution_{rank}"] == pytest.approx(values.loc[index, name])
    Path("empty.csv").write_text(",".join(frame.columns) + "\n")
    assert list(run.reason_codes("empty.csv", top=2, keep="a")) == list(codes)
    assert run.reason_codes(frame.loc[1].to_dict(), top=99).columns[-1] == "contribution_4"
    with pytest.raises(mltune.InputError, match="`top` must be a positive integer; got 0"):
        run.reason_codes(frame, top=0)


def test_contributions_of_a_wide_row_are_batched(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 250))).add_prefix("c")
    spec = prepare_spec(frame.assign(y=frame["c0"]), model={"type": "linear", "l2": 1})
    run = mltune.train(spec)
    monkeypatch.setattr(contributions, "MAX_BATCH_CELLS", 2**16)
    tracemalloc.start()
    try:
        values = run.contributions(frame[:1])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12 * 2**20  # a mask of all hybrid rows alone has 16 MB
    # A linear model's Shapley value is its slope times the distance from the background's mean.
    centred = frame[:1].assign(c0=run._get_background().numeric[0].mean())
    expected = run.predict(frame[:1]).item() - run.predict(centred).item()
    assert values["c0"].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("row_count", [3_000, 20_000])
def test_high_level_interval_is_finite_and_covers(row_count):
    rng = np.random.default_rng(0)
    y_pred = rng.normal(size=row_count)
    error_model = ErrorModel.fit(y_pred, y_pred + rng.normal(size=row_count), None)
    low, high = error_model.predict_bounds(y_pred, None, 0.999)
    assert np.mean(high - low) == pytest.approx(2 * 3.29, rel=0.15)


def test_interval_covers_rows_with_an_unseen_level():
    rng = np.random.default_rng(0)

    def generate_shops(first_id, shop_count):
        ids = rng.integers(shop_count, size=1500)
        x = rng.normal(size=len(ids))
        y = x + 3 * rng.normal(size=shop_count)[ids] + 0.3 * rng.normal(size=len(ids))
        return pd.DataFrame({"shop": [f"s{first_id + n}" for n in ids], "x": x, "y": y})

    seen = generate_shops(0, 30)
    unseen = generate_shops(100, 500)
    run = mltune.train(prepare_spec(seen, model="linear") | {"split": {"independent": True}})
    output = run.predict_table(pd.concat([seen, unseen], ignore_index=True), interval=0.9)
    seen_output = output[: len(seen)]
    unseen_output = output[len(seen) :].reset_index(drop=True)
    assert (seen_output["high"] - seen_output["low"]).mean() == pytest.approx(1, abs=0.15)
    is_covered = unseen["y"].between(unseen_output["low"], unseen_output["high"])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.1)
