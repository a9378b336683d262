"""Stata, SAS and SPSS files. Value labels replace their codes."""

import io
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from mltune.core.cpu import ignore_warnings
from mltune.core.exceptions import InputError
from mltune.tabular.io.files import TableFile
from mltune.tabular.io.frames import read_frame
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable

STATISTICAL_FORMATS = {
    ".dta": "Stata",
    ".sas7bdat": "SAS",
    ".xpt": "SAS",
    ".sav": "SPSS",
    ".zsav": "SPSS",
}
_XPORT_ZERO = 16.0**-65  # pandas decodes an IBM floating-point zero as this


def read_statistical(
    file: TableFile, options: ReadOptions, request: ColumnRequest
) -> Iterator[RawTable]:
    format_name = STATISTICAL_FORMATS[file.suffix]
    if format_name == "SPSS" and not find_spec("pyreadstat"):
        raise InputError(f"{file.source} is an SPSS file: run `pip install 'mltune-cli[spss]'`.")
    content = file.read_bytes()
    try:
        with ignore_warnings():
            frame = _load_frame(content, file.suffix, options.encoding)
    except Exception as error:  # these readers raise many types for a damaged file
        raise InputError(
            f"{file.source} is not a readable {format_name} file: {str(error)[:300]}. "
            "Export it again, or as CSV."
        ) from None
    yield read_frame(frame, file.source, request)


def _load_frame(content: bytes, suffix: str, encoding: str) -> pd.DataFrame:
    if suffix == ".dta":
        return pd.read_stata(io.BytesIO(content))
    if suffix == ".xpt":
        frame = pd.read_sas(io.BytesIO(content), format="xport", encoding=encoding)
        return frame.replace(_XPORT_ZERO, 0.0)
    if suffix == ".sas7bdat":
        encoding = "infer" if encoding == "utf-8" else encoding  # the file declares its own
        return pd.read_sas(io.BytesIO(content), format="sas7bdat", encoding=encoding)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"table{suffix}")
        path.write_bytes(content)
        return pd.read_spss(path)
