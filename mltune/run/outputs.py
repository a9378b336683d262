"""The human-readable files of a run directory, all derived from its journal."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltune.config import yaml12
from mltune.core.exceptions import InputError
from mltune.core.types import Json
from mltune.run.directory import RUN_FILES
from mltune.run.record import RunRecord
from mltune.storage.files import open_atomic, write_atomic
from mltune.storage.journal import JOURNAL_FILE, Journal
from mltune.storage.ledger import Ledger

_FORMULA = r"\s*[=+\-@\t\r]"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def find_formulas(texts: pd.Series) -> pd.Series:
    """Returns a mask of the texts that a spreadsheet would run if they were in a CSV file."""
    mask = _match_formulas(pa.array(texts, pa.large_string())).fill_null(False)
    return pd.Series(np.asarray(mask), texts.index)


def _match_formulas(texts: Any) -> Any:
    is_number = pc.match_substring_regex(texts, f"^{_NUMBER}$")
    return pc.and_not(pc.match_substring_regex(texts, f"^{_FORMULA}"), is_number)


def _enclose(prefix: str, texts: Any, suffix: str = "") -> Any:
    start, end, separator = pa.array([prefix, suffix, ""], texts.type)
    return pc.binary_join_element_wise(start, texts, end, separator)


def _format_cells(cells: pd.Series, escape_formulas: bool) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if cells.dtype.kind in "iuf":
        return pc.cast(pa.array(cells), pa.large_string())
    codes, distinct = pd.factorize(cells.astype("str"))
    # Not pandas' string methods, whose overhead is a sixth of a small run.
    texts = pa.array(distinct.tolist(), pa.large_string())
    if escape_formulas:
        texts = pc.if_else(_match_formulas(texts), _enclose("'", texts), texts)
    quoted = _enclose('"', pc.replace_substring(texts, '"', '""'), '"')
    texts = pc.if_else(pc.match_substring_regex(texts, '[",\r\n]'), quoted, texts)
    return texts.take(pa.array(codes, mask=codes < 0))


def write_csv(file: BinaryIO, tables: Iterable[pd.DataFrame], escape_formulas: bool = True) -> int:
    """Writes the tables as one, and returns the number of rows.

    pandas formats numbers slowly, and Arrow's own writer quotes all text.
    """
    row_count = 0
    comma = pa.scalar(",", pa.large_string())
    for index, table in enumerate(tables):
        names = _format_cells(table.columns.to_series(), escape_formulas)
        lines = [] if index else [",".join(names.to_pylist())]
        columns = (_format_cells(cells, escape_formulas) for _, cells in table.items())
        lines += pc.binary_join_element_wise(*columns, comma, null_handling="replace").to_pylist()
        file.write("\n".join([*lines, ""]).encode())
        row_count += len(table)
    return row_count


def write_spec(run_directory: Path, spec: Json, name: str = "spec.yaml") -> None:
    write_atomic(run_directory / name, yaml12.dump(spec))


def write_summary(record: RunRecord) -> None:
    text = json.dumps(record.summary.to_json(), indent=2)
    write_atomic(record.directory / "summary.json", text + "\n")


def write_results(record: RunRecord, journal: Journal) -> None:
    with open_atomic(record.directory / "trials.csv") as file:
        write_csv(file, [record.trials])
    with open_atomic(record.directory / "curves.csv") as file:
        write_csv(file, [_build_curve_table(journal)])
    if (best_spec := record.build_best_spec()) is not None:
        write_spec(record.directory, best_spec, "best.yaml")
    write_summary(record)


def _build_curve_table(journal: Journal) -> pd.DataFrame:
    curves = journal.read_joined_curves()
    lengths = [len(curve) for curve in curves.values()]
    keys = np.array(list(curves), int).reshape(-1, 2).repeat(lengths, 0)
    budget, loss, score = np.vstack([np.empty((0, 3)), *curves.values()]).T
    columns = {"trial": keys[:, 0], "fold": keys[:, 1]}
    columns["budget"] = budget if np.any(budget % 1) else budget.astype(int)
    return pd.DataFrame(columns | {"train_loss": loss, "validation": score})


def check_output_path(output: Path, records: Iterable[RunRecord], *inputs: Path) -> None:
    """Raises `InputError` if `output` is an input, the ledger or a file of any run."""
    target = output.resolve()
    protected_paths = [*inputs, Ledger.find().path]
    for record in records:
        protected_paths += record.list_input_paths()
    is_protected = target.is_file() and any(
        path.exists() and path.samefile(target) for path in protected_paths
    )
    if is_protected or _is_run_file(target):
        is_input = any(path.resolve() == target for path in inputs)
        description = "the input file" if is_input else "a file that a run needs"
        raise InputError(f"-o {output} is {description}. Give another name.")


def _is_run_file(path: Path) -> bool:
    return any(
        (directory / JOURNAL_FILE).is_file()
        and path.relative_to(directory).parts[0] in (*RUN_FILES, JOURNAL_FILE)
        for directory in path.parents[:2]
    )
