"""Cheap relevance scores for selecting among candidate columns."""

import numpy as np

from mltune.core.libraries import (
    get_lightgbm_thread_parameter,
    import_lightgbm,
    limit_lightgbm_threads,
)
from mltune.core.types import Array

BOOSTING_ROUNDS = 36
MAX_OUTPUTS = 3
PARAMETERS = {
    "learning_rate": 0.2,
    "num_leaves": 16,
    "min_data_in_leaf": 10,
    "max_bin": 31,
    "feature_fraction": 0.4,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def compute_split_gains(columns: Array, targets: Array) -> Array:
    """The total split gain of each of (columns, rows) in a small LightGBM model."""
    library = import_lightgbm()
    gains = np.zeros(len(columns))
    targets = targets[:, :MAX_OUTPUTS]
    parameters = PARAMETERS | get_lightgbm_thread_parameter()
    with limit_lightgbm_threads(1):
        dataset = library.Dataset(columns.T, params=parameters | {"feature_pre_filter": False})
        for target in targets.T:
            booster = library.train(
                parameters, dataset.set_label(target), BOOSTING_ROUNDS // len(targets.T)
            )
            gains += booster.feature_importance("gain")
    return gains


def compute_z_scores(columns: Array, targets: Array) -> Array:
    """Each column's correlation with each target, in standard errors: (columns, outputs)."""
    columns = columns - columns.mean(1, keepdims=True)
    targets = targets - targets.mean(0)
    standard_errors = np.sqrt(np.square(columns) @ np.square(targets))
    return columns @ targets / np.maximum(standard_errors, 1e-12)
