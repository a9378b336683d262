"""Detects a `split.test` file without the target, such as a competition's test table."""

from pathlib import Path

from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value
from mltune.tabular.io.raw import ColumnRequest, match_names
from mltune.tabular.io.sources import read_chunks
from mltune.tabular.spec.sections import TableSpec
from mltune.tabular.summary import TableSummary


def validate_test_file_labels(spec: TableSpec, table: TableSummary) -> None:
    """Raises `InputError` if the test file has other columns of `table`, but not the target."""
    target = spec.data.target
    if not isinstance(spec.split.test, str) or target is None:
        return
    path = Path(spec.split.test)
    options = spec.data.reading.drop_file_specific_keys()
    request = ColumnRequest(names=list(table.columns))
    header = next(read_chunks(path, options, request)).frame
    has_other_columns = any(match_names(list(table.columns), header))
    if has_other_columns and match_names([target], header)[0] is None:
        raise InputError(
            f"`split.test`: {path} is unlabelled, as it has no target column "
            f"{quote_value(target)}, so it cannot be scored. To predict its rows, use "
            "`mltune predict`, and set `split.test` to a fraction, or to 0 to train on every row."
        )
