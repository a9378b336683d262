"""Statistics of the training table that are saved with a final model."""

import numpy as np

from mltune.core.types import Array, Json
from mltune.tabular.dataset import Dataset
from mltune.tabular.evaluation.forecasts import build_history
from mltune.tabular.evaluation.series_keys import SeriesKey
from mltune.tabular.evaluation.weighting import sample_by_weight
from mltune.tabular.metrics import Scorer
from mltune.tabular.models.kmeans import CLUSTER_SPACE
from mltune.tabular.pipeline.conformal import ErrorModel
from mltune.tabular.preprocessing.background import compute_background
from mltune.tabular.preprocessing.bins import Profile
from mltune.tabular.preprocessing.encoder import Encoder
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.preprocessing.schema import Schema

BACKGROUND_SAMPLE_ROWS = 6_400


def build_background(rows: Rows, schema: Schema) -> Json:
    """Return the background rows of Shapley values, which follow the weighted distribution."""
    if rows.weights is not None:
        rows = rows.take(sample_by_weight(rows.weights, BACKGROUND_SAMPLE_ROWS))
    return compute_background(rows.features, schema)


def build_reference(
    dataset: Dataset, scorer: Scorer, out_of_fold: Array | None, series_key: SeriesKey | None
) -> Json:
    """`series_key` is for the naive forecasts of a panel."""
    rows = dataset.rows
    # Unweighted: drift compares it with new rows, which have no weights.
    profile = Profile.from_features(rows.features)
    reference: Json = {"ranges": rows.features.compute_ranges(), "profile": vars(profile)}
    if rows.target is None or out_of_fold is None:
        # The feature space in which silhouettes are computed.
        return reference | {"space": Encoder.fit(CLUSTER_SPACE, rows.features).to_state()}
    reference["constant"] = scorer.find_best_constant(rows.target, rows.weights)
    reference["background"] = build_background(rows, dataset.schema)
    if dataset.task.kind == "regression":
        validation = rows.take(dataset.validation_rows)
        error_model = ErrorModel.fit(
            y_pred=out_of_fold,
            y_true=np.asarray(validation.target),
            rows=(profile, validation.features),
            weights=validation.weights,
        )
        reference["errors"] = vars(error_model)
        folds = map(dataset.get_fold, range(len(dataset.fold_rows)))
        unseen_counts = sum(fold.count_unseen_rows() for fold in folds)
        reference["unseen_fractions"] = np.asarray(unseen_counts) / len(validation)
        reference["non_negative"] = dataset.shape.non_negative_target
        if dataset.summary.scope == "time" and dataset.groups is not None:
            series_ids = series_key.series_ids if series_key else None
            reference["history"] = build_history(rows, dataset.groups, series_ids)
            if series_key:
                reference["history"]["key_schema"] = series_key.schema.to_json()
    return reference
