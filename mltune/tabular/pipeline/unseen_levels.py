"""The additional prediction error of a row whose category level is unseen in training.

The level's effect is unknown, so it is treated as a draw from the effects of the training levels.
Validation residuals already include this error for the fraction of them that had an unseen level.
"""

from collections.abc import Callable

import numpy as np

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.rows import Features

SAMPLED_LEVELS = 16
BATCH_CELLS = 200_000


def estimate_unseen_variance(
    predict: Callable[[Features], Array],
    features: Features,
    background_codes: list[Array],
    validated_fractions: Array,
) -> Array:
    """Return a variance for each row, which is 0 if all of its levels were seen.

    `background_codes` has a sample of training codes for each categorical column, and
    `validated_fractions` the fraction of validation rows whose level was unseen there.
    """
    variances = np.zeros(len(features))
    batch_size = BATCH_CELLS // (len(features.numeric) + len(features.codes) or 1) + 1
    for column, codes in enumerate(features.codes):
        rows = np.flatnonzero(codes[features.index] < 0)
        if not len(rows) or validated_fractions[column] >= 1:
            continue
        sample = np.sort(background_codes[column])
        sample = sample[get_subsample_slice(len(sample), SAMPLED_LEVELS)]
        levels, counts = np.unique(sample, return_counts=True)
        variant_codes = np.append(-1, levels)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            variants = features.take(batch.repeat(len(variant_codes))).materialize()
            variants.codes[column][:] = np.tile(variant_codes, len(batch))
            y_pred = predict(variants).reshape(len(batch), -1)
            variance = np.average((y_pred[:, 1:] - y_pred[:, :1]) ** 2, axis=1, weights=counts)
            variances[batch] += (1 - validated_fractions[column]) * variance
    return variances
