"""Multithreaded fits are bit-identical to single-threaded fits."""

import itertools
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mltune.core.cpu import limit_blas_threads
from mltune.core.libraries import (
    get_lightgbm_thread_parameter,
    import_lightgbm,
    limit_lightgbm_threads,
)
from mltune.core.parallel import map_in_threads
from mltune.storage.packing import pack
from tests.tabular.models.fitting import prepare_model

requires_openmp = pytest.mark.skipif(
    get_lightgbm_thread_parameter()["num_threads"] == 1, reason="LightGBM has one thread here"
)


def make_partly_sparse_table(rows=4000):
    """LightGBM would put the sparse columns in one group, and sum it in a block for each thread."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 12))
    x[:, 6:] *= rng.random((rows, 6)) < 0.15
    frame = pd.DataFrame(x).add_prefix("x")
    # Gradients of very different sizes, whose sums then depend on their order.
    y = x.sum(1) * np.exp(4 * rng.normal(size=rows))
    return frame.assign(y=y, w=np.exp(6 * rng.normal(size=rows)), shop=rng.choice([*"abc"], rows))


@pytest.mark.parametrize(
    "model",
    [
        {"type": "boosting", "trees": 4, "leaves": 6},
        {"type": "forest", "trees": 6, "max_depth": 4},
        {"type": "kernel", "block_rows": 200, "focus": 0},
    ],
    ids=lambda model: model["type"],
)
def test_saved_model_is_independent_of_thread_count(model, monkeypatch):
    monkeypatch.setattr("mltune.tabular.models.boosting_binning.CELLS_PER_THREAD", 1000)
    monkeypatch.setattr("mltune.tabular.preprocessing.encoder.BLOCK_CELLS", 4000)
    options, context = prepare_model(
        make_partly_sparse_table(), model, data={"target": "y", "weight": "w"}
    )

    def fit_and_pack(counts):
        threads = itertools.cycle(counts).__next__
        trained = options.build(context.scorer.task, 0)
        uncached_context = replace(context, fold=replace(context.fold), get_thread_count=threads)
        with limit_blas_threads():
            trained.advance(uncached_context, options.get_budget(1))
        return pack(trained.to_state(resumable=False))

    assert fit_and_pack([1]) == fit_and_pack([2]) == fit_and_pack([3, 1, 2, 2, 1])


@requires_openmp
def test_lightgbm_thread_limit_is_per_thread():
    get_limit = import_lightgbm().basic._LIB.OMP_NUM_THREADS
    barrier = threading.Barrier(2)
    observed_limits = {}

    def run_job(count):
        with limit_lightgbm_threads(count):
            parameters = get_lightgbm_thread_parameter() | {"verbosity": -1}
            import_lightgbm().Dataset(np.eye(3), np.ones(3), params=parameters).construct()
            barrier.wait(10)
            observed_limits[count] = get_limit()

    map_in_threads(run_job, [1, 3], lambda: 2)
    assert observed_limits == {1: 1, 3: 3}


def test_threaded_map_respects_thread_limit_and_order():
    barrier = threading.Barrier(3)
    started = []
    finished = []

    def generate_items():
        for item in range(9):
            assert len(started) - len(finished) < 3
            started.append(item)
            yield item

    def square(item):
        barrier.wait(10)
        finished.append(item)
        return item**2

    assert map_in_threads(square, generate_items(), lambda: 3) == [item**2 for item in range(9)]


def test_threaded_map_propagates_error():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda item: 1 / 0, itertools.count(), lambda: 2)
