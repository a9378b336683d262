"""Conversion of a fold to LightGBM's binned datasets."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mltune.core.libraries import import_lightgbm, limit_lightgbm_threads
from mltune.core.task import Task
from mltune.core.types import get_subsample_slice
from mltune.tabular.models.base import LOG_LINKS, MANY_COLUMNS, FitContext
from mltune.tabular.models.boosting_parameters import BoostingParameters
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions
from mltune.tabular.preprocessing.rows import Features, Rows

ENCODING = EncodingOptions("trees", one_hot_levels=0)
CELLS_PER_THREAD = 500_000  # with fewer, threads mostly wait for each other
DENSITY_SAMPLE_ROWS = 50
MIN_DENSITY = 0.25  # fraction of non-zero cells above which a table counts as dense


@dataclass
class BinnedFold:
    """A fold as LightGBM datasets, cached across trials."""

    encoder: Encoder
    datasets: list[Any]  # training, and validation if there is any
    centre: float
    scale: float
    max_threads: int
    nbytes: int
    lock: Any = field(default_factory=threading.Lock)


def _compute_target_scaling(
    options: BoostingParameters, task: Task, train: Rows
) -> tuple[float, float]:
    """Returns the centre and scale that map the best weighted constant to a raw score of 0."""
    if task.kind != "regression":
        return 0.0, 1.0
    target = np.asarray(train.target)
    weights = train.weights
    centre = np.average(target, weights=weights)
    if options.loss in LOG_LINKS:
        return 0.0, float(centre or 1)
    if level := options.quantile_level:
        centre = np.quantile(target, level, weights=weights, method="inverted_cdf")
    return float(centre), float(target.std() or 1)


def bin_fold(options: BoostingParameters, task: Task, context: FitContext) -> BinnedFold:
    """Encodes and bins the training and validation rows of `context.fold`."""
    fold = context.fold
    threads = context.get_thread_count
    recipe = replace(ENCODING, numbered_levels=options.max_levels or 0)
    encoder = Encoder.fit(recipe, fold.train.features, threads)
    centre, scale = _compute_target_scaling(options, task, fold.train)
    is_dense = _is_large_and_dense(encoder, fold.train.features)
    max_threads = len(fold.train) * encoder.dense_width // CELLS_PER_THREAD if is_dense else 1
    # `deterministic` does not cover sparse columns, which are summed in a block per thread.
    # Searching for columns to bundle is half the time of binning a wide table.
    enable_bundle = not is_dense or encoder.dense_width < MANY_COLUMNS
    layout = {"is_enable_sparse": not is_dense, "enable_bundle": enable_bundle}
    parameters = options.build_binning_parameters() | layout
    categories = list(range(len(encoder.centres), encoder.dense_width))
    sets: list[Any] = []
    for rows in filter(None, (fold.train, fold.validation)):
        dataset = import_lightgbm().Dataset(
            encoder.transform(rows.features, threads),
            (np.asarray(rows.target) - centre) / scale,
            weight=None if sets else options.compute_training_weights(rows),
            reference=sets[0] if sets else None,
            categorical_feature=categories,
            params=parameters,
        )
        with limit_lightgbm_threads(min(threads(), max_threads)):
            sets.append(dataset.construct())
    # One byte per cell, a label and initial scores per row, and the bins per column.
    width = encoder.dense_width
    outputs = len(task.classes) or 1
    bytes_per_row = width + 16 * outputs
    bytes_per_column = 8 * options.bins + 500
    nbytes = sum(dataset.num_data() * bytes_per_row + width * bytes_per_column for dataset in sets)
    return BinnedFold(
        encoder=encoder,
        datasets=sets,
        centre=centre,
        scale=scale,
        max_threads=max_threads,
        nbytes=nbytes,
    )


def _is_large_and_dense(encoder: Encoder, features: Features) -> bool:
    """Returns whether threads help. A mostly zero table gains more from sparse columns."""
    if len(features) * encoder.dense_width < 2 * CELLS_PER_THREAD:
        return False
    sample = encoder.transform(
        features.take(get_subsample_slice(len(features), DENSITY_SAMPLE_ROWS))
    )
    return bool(np.count_nonzero(sample) > MIN_DENSITY * sample.size)
