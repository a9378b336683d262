"""Casts the text columns of an Arrow table that hold plain numbers, so they need no parsing."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltune.core.types import Array
from mltune.tabular.io.raw import normalize_name

PROBE_ROWS = 50
GROUP_CELLS = 100_000  # short columns are cast together, as each Arrow call has a fixed cost
MAX_EXACT_DIGITS = 15


@dataclass
class NumberConverter:
    text_keys: Collection[str]  # of the columns that stay text
    is_enabled: bool
    writes_na: bool = False  # a converted column had NA for a missing number

    def convert_table(self, table: Any) -> dict[str, Any]:
        """Returns each column as a NumPy array of floats, or as an Arrow array of text."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        names = [name for name in columns if normalize_name(name) not in self.text_keys]
        if not self.is_enabled or not len(table):
            return columns
        group_size = max(GROUP_CELLS // max(len(table), 1), 1)
        for start in range(0, len(names), group_size):
            group = names[start : start + group_size]
            converted = self._convert_group([columns[name] for name in group])
            columns.update(zip(group, converted, strict=True))
        return columns

    def _convert_group(self, columns: list[Any]) -> list[Any]:
        cells = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
        if len(columns) > 1:
            cells = cells.combine_chunks()
        numbers = self._cast_to_floats(cells)
        if numbers is None and len(columns) == 1:
            return columns
        if numbers is None:
            middle = len(columns) // 2
            return self._convert_group(columns[:middle]) + self._convert_group(columns[middle:])
        numbers = numbers.reshape(len(columns), -1)
        has_codes = _find_code_columns(cells, numbers)
        return [columns[i] if has_codes[i] else numbers[i] for i in range(len(columns))]

    def _cast_to_floats(self, cells: Any) -> Array | None:
        for has_na in (False, True):
            try:
                # A cast that fails is slow, so the first cells are tried first.
                for sample in (cells[:PROBE_ROWS], cells):
                    non_missing = (
                        pc.if_else(pc.equal(sample, "NA"), None, sample) if has_na else sample
                    )
                    numbers = pc.cast(non_missing, pa.float64())
            except pa.ArrowInvalid:
                continue
            self.writes_na |= has_na
            return numbers.to_numpy(zero_copy_only=False)
        return None


def _find_code_columns(cells: Any, numbers: Array) -> Array:
    """Leading zeros, and digits past a float's precision, would be lost in a number."""
    head = numbers[:, :PROBE_ROWS]
    has_fractions = (np.floor(head) < head).any(axis=1)
    if has_fractions.all():
        return ~has_fractions
    lengths = pc.binary_length(cells)
    is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 2))
    is_long = pc.greater(lengths, MAX_EXACT_DIGITS)
    is_suspect = pc.or_(is_padded, is_long)
    if not pc.any(is_suspect).as_py():
        return np.zeros(len(numbers), bool)
    is_code = pc.and_(is_suspect, pc.ascii_is_decimal(cells)).fill_null(False)
    return (
        is_code.to_numpy(zero_copy_only=False).reshape(numbers.shape).any(axis=1) & ~has_fractions
    )


def build_frame(columns: dict[str, Any], index: pd.Index) -> pd.DataFrame:
    numbers = {name: cells for name, cells in columns.items() if isinstance(cells, np.ndarray)}
    texts = {
        name: pd.array(cells, dtype="str") for name, cells in columns.items() if name not in numbers
    }
    if len(numbers) <= len(index):
        return pd.DataFrame(
            {name: texts.get(name, columns[name]) for name in columns}, index, copy=False
        )
    # pandas has a fixed cost for each block, so a wide table's numbers share one.
    block = pd.DataFrame(np.array(list(numbers.values())).T, index, list(numbers), copy=False)
    return pd.concat([block, pd.DataFrame(texts, index)], axis=1)[list(columns)] if texts else block


def has_line_break(cells: Any) -> bool:
    if isinstance(cells, np.ndarray):
        return False
    # Searching the value buffers is faster than a kernel that searches cell by cell.
    chunks = (chunk for chunk in cells.chunks if chunk.null_count < len(chunk))
    buffers = (chunk.buffers()[-1].to_pybytes() for chunk in chunks)
    return any(b"\n" in buffer or b"\r" in buffer for buffer in buffers)
