"""Helpers that read a generated table, for training and for prediction."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.data.roles import build_feature, select_feature_columns
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.sources import read_chunks
from mltune.tabular.preprocessing.schema import Schema


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def write_csv(cells, name="t.csv", separator=","):
    """`cells` is a frame, or the cells of a column x next to a target y."""
    if not isinstance(cells, pd.DataFrame):
        cells = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) * 7 % 13})
    return write_file(name, cells.to_csv(index=False, sep=separator))


def read_labelled(source, **options):
    data = DataOptions(**{"target": "y"} | options)
    return LabelledTable.from_source(source, data)


def describe_columns(source, **options):
    table = read_labelled(source, **options)
    rows = np.arange(len(table.raw.frame))
    return select_feature_columns(table, DataOptions(target="y", **options), rows, with_text=False)[
        1
    ]


def infer_schema(source, **options):
    """Returns the schema of all columns but the target, after a JSON round trip."""
    table = read_labelled(source, **options)
    columns = [column for name, column in table.columns.items() if name != "y"]
    assert not any(column.error for column in columns)
    schema = Schema(tuple(map(build_feature, columns)), table.reading)
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def apply_schema(schema, source, **options):
    """Returns a model's input: the numbers and category codes of each row."""
    options = ReadOptions(**schema.reading.to_dict() | options)
    schema = schema.apply_overrides(options)
    parts = [
        schema.read(chunk, options) for chunk in read_chunks(source, options, schema.column_request)
    ]
    return np.concatenate([np.column_stack([*part.numeric, *part.codes]) for part in parts])
