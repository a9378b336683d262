"""Reason codes: the columns with the largest contributions to each row's prediction."""

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.inspection.contributions import compute_contributions
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import build_prediction_table
from mltune.tabular.preprocessing.rows import Features


def build_reason_codes(
    model: FinalModel, features: Features, background: Features, cells: pd.DataFrame, top: int
) -> pd.DataFrame:
    """Return the predictions, `base`, and `column_i`, `value_i` and `contribution_i` by rank.

    `cells` has the input cells of `features`, with the columns in the schema's order.
    """
    names = np.array([feature.name for feature in model.schema.features], object)
    contributions = compute_contributions(model, features, background)
    reasons = rank_contributions(contributions, names, cells, top)
    return pd.concat([build_prediction_table(model, features), reasons], axis=1)


def rank_contributions(
    contributions: pd.DataFrame, names: Array, cells: pd.DataFrame, top: int
) -> pd.DataFrame:
    """`contributions` has `base`, and ends with a column for each of `names`, as `cells` does."""
    values = contributions.iloc[:, -len(names) :].to_numpy(float)
    ranked_columns = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :top]
    rows = np.arange(len(values))
    # Text, as one output column holds the cells of input columns of any type.
    cell_texts = cells.astype("str").to_numpy(object)
    output = {"base": contributions["base"]}
    for rank, columns in enumerate(ranked_columns.T, 1):
        output[f"column_{rank}"] = pd.Series(names[columns], dtype="str")
        output[f"value_{rank}"] = pd.Series(cell_texts[rows, columns], dtype="str")
        output[f"contribution_{rank}"] = pd.Series(values[rows, columns])
    return pd.DataFrame(output)
