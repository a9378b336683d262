"""How a model reads a group column that stays a feature, so that it also suits unseen groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mltune.core.types import Array
from mltune.tabular.data.frame_index import is_index_name
from mltune.tabular.data.labelled import LabelledTable, resolve_column
from mltune.tabular.data.options import DataOptions
from mltune.tabular.parsing.columns import Column
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.splitting.options import SplitOptions

MASKED_FRACTION = 0.2
UNKNOWN_LEVEL = -1
MAX_LABEL_DEVIATIONS = 2.0  # of the autocorrelation of group means, which is 0 for labels


def list_group_features(table: LabelledTable, options: SplitOptions) -> list[str]:
    """Returns the `split.group` columns that can be features while some values are held out."""
    if not options.group or not options.unseen_fraction or "group" in table.special_columns:
        return []
    names = [name for name in options.group_columns if not is_index_name(name)]
    return [resolve_column(table.raw, name, ("split", "group")) for name in names]


def categorize_integer_labels(
    data: DataOptions,
    columns: Sequence[Column],
    rows: Array,
    target: Array | None,
    is_classification: bool,
) -> DataOptions:
    """Returns `data` with those of the group `columns` as categories that hold integer labels.

    As a number, an unseen label would get its neighbours' effects. `target` is that of `rows`.
    """
    if target is None:
        return data
    if is_classification:
        target = target == np.bincount(target).argmax()
    names = [column.name for column in columns if _is_integer_label(column, rows, target)]
    return data.model_copy(update={"categorical": (*data.categorical, *names)})


def _is_integer_label(column: Column, rows: Array, target: Array) -> bool:
    """Neighbouring values of a quantity have similar mean targets, and those of a label do not."""
    if column.rule.kind != "number" or column.rule.unit:
        return False
    values = column.values[rows]
    is_present = ~np.isnan(values)
    if not is_present.any() or (values[is_present] % 1).any():
        return False
    _, indices, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    means = np.bincount(indices, target[is_present]) / counts
    deviations = means - means.mean()
    autocorrelation = deviations[1:] @ deviations[:-1] / (deviations @ deviations or 1)
    return bool(autocorrelation < MAX_LABEL_DEVIATIONS / np.sqrt(len(means)))


def mask_levels(rows: Rows, category_indices: Sequence[int]) -> Rows:
    """Returns `rows` with these categorical columns set to an unknown level in a fixed sample.

    Otherwise trees explain every group by its label, and learn nothing for an unseen one.
    """
    if not category_indices:
        return rows
    codes = list(rows.features.codes)
    is_masked = np.random.default_rng(0).random(len(codes[0])) < MASKED_FRACTION
    for index in category_indices:
        codes[index] = np.where(is_masked, UNKNOWN_LEVEL, codes[index])
    return replace(rows, features=replace(rows.features, codes=tuple(codes)))
