"""Recovers a run's table from a file that has gained rows since the run."""

import numpy as np

from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.recognition import Recognition
from mltune.tabular.splitting.snapshot import TableSnapshot


def drop_added_rows(
    table: LabelledTable, snapshot: TableSnapshot, data: DataOptions
) -> LabelledTable:
    """Return the rows of `table` that `snapshot` has. The caller verifies them by their digest."""
    row_count = len(table.raw.frame)
    original_count = len(snapshot.ids)
    if row_count <= original_count:
        return table
    identity = RowIdentity(table)
    recognition = Recognition(identity.fingerprints, identity.select_comparable_columns)
    recognition.search([snapshot], lambda: True)
    is_original = recognition.versions[0].match.rows >= 0 if recognition.versions else None
    if is_original is None or is_original.sum() != original_count:
        # An added row may duplicate an original one. Rows are usually appended.
        is_original = np.arange(row_count) < original_count
    return table.select_rows(is_original, data)
