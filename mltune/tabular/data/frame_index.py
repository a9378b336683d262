"""A DataFrame's index as a source of times or groups for the split. It is never a feature."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet

from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.io.frames import normalize_frame
from mltune.tabular.io.raw import RawTable
from mltune.tabular.parsing.columns import Column
from mltune.tabular.parsing.inference import infer_columns

# pandas stores an unnamed index level under this name, and the table reader skips it.
_STORED_LEVEL_PATTERN = r"__index_level_\d+__"
_SPEC_NAME_PATTERN = r"\(index( \d+)?\)"


def is_index_name(name: str) -> bool:
    """Whether `name` is `(index)`, or `(index 1)` and so on for the levels of a MultiIndex."""
    return re.fullmatch(_SPEC_NAME_PATTERN, name) is not None


def build_stored_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns `frame` as a run stores it, with its index where `read_index_columns` finds it."""
    levels = _extract_levels(frame.index)
    names = [f"__index_level_{index}__" for index in range(levels.shape[1])]
    return pd.concat([normalize_frame(frame), levels.set_axis(names, axis=1)], axis=1)


def read_index_columns(
    table: LabelledTable, source: pd.DataFrame | Path | None, only_candidates: bool = False
) -> list[Column]:
    """Returns the index levels of the DataFrame or Parquet file that `table` was read from.

    `only_candidates` omits levels that repeat a column, and unnamed integer levels, which
    are the row numbers that filtering or shuffling leaves.
    """
    if source is None:
        return []
    if isinstance(source, Path):
        levels = _read_stored_levels(source)
        level_names = [None] * levels.shape[1]
    else:
        levels = _extract_levels(source.index)
        level_names = list(source.index.names)
    selected = {}
    for index, (_, cells) in enumerate(levels.items()):
        is_row_number = level_names[index] is None and cells.dtype.kind in "iu"
        if only_candidates and (is_row_number or level_names[index] in table.columns):
            continue
        name = "(index)" if levels.shape[1] == 1 else f"(index {index + 1})"
        selected[name] = cells.iloc[table.raw.frame.index]
    if not selected:
        return []
    raw = RawTable(pd.DataFrame(selected), table.raw.source)
    return list(infer_columns(raw, table.reading).values())


def _extract_levels(index: pd.Index) -> pd.DataFrame:
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return pd.DataFrame(index=pd.RangeIndex(len(index)))
    levels = {}
    for position in range(index.nlevels):
        level = index.get_level_values(position)
        levels[str(position)] = level.to_timestamp() if isinstance(level, pd.PeriodIndex) else level
    return normalize_frame(pd.DataFrame(levels))


def _read_stored_levels(path: Path) -> pd.DataFrame:
    """Returns no columns unless `path` is a Parquet file."""
    if not path.is_file():
        return pd.DataFrame()
    try:
        schema = parquet.read_schema(path) if _has_parquet_signature(path) else pa.schema([])
    except pa.ArrowInvalid:
        return pd.DataFrame()
    names = [name for name in schema.names if re.fullmatch(_STORED_LEVEL_PATTERN, name)]
    if not names:
        return pd.DataFrame()
    return normalize_frame(parquet.read_table(path, columns=names).to_pandas(ignore_metadata=True))


def _has_parquet_signature(path: Path) -> bool:
    signature = b"PAR1"
    with path.open("rb") as file:
        return file.read(len(signature)) == signature
