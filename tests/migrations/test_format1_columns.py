"""Runs, ledgers and models of format 1. The recorded hashes were made by version 0.1.0."""

import numpy as np
import pandas as pd

from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.splitting.fingerprints import hash_rows
from mltune.tabular.splitting.identity import RowIdentity, read_identity_columns
from tests.tabular.io.support import apply_schema, read_labelled, write_csv

RECORDED_HASHES = {
    "plain": 1466409794108919645,
    "bounds": 12179141139392544614,
    "unit": 13145105327554647107,
    "units": 17645170378050754105,
    "thousands": 10467256760833390493,
    "codes": 4323812998297745938,
    "zip": 5078051277818843856,
    "laps": 205624396258003549,
    "compact": 11401566153925338188,
    "eight digits": 12615052334811575225,
    "zones": 11063309396493531084,
    "born": 1922213594095357258,
    "quoted": 15656996544171753140,
    "y": 10194826431293949840,
}
RECORDED_FINGERPRINTS = 17259039830322913970


def make_mixed_format_table():
    rows = np.arange(24)
    days = pd.date_range("1950-01-13 09:00", periods=24, freq="400D")
    return pd.DataFrame(
        {
            "plain": rows / 7,
            "bounds": [f"{n}+" if n % 5 == 0 else n for n in rows],
            "unit": [f"{n} kg" for n in rows],
            "units": [f"{n} {'kg' if n % 3 else 'lb'}" for n in rows],
            "thousands": [f"{n}K" for n in rows],
            "codes": np.where(rows % 6, rows, -9),
            "zip": [f"{n % 4 * 3_001:05}" for n in rows],
            "laps": [f"{n + 20}:30" for n in rows],
            "compact": days.strftime("%Y%m%dT%H%M%S"),
            "eight digits": days.strftime("%Y%m%d"),
            "zones": days.strftime("%Y-%m-%d %H:%M+09:00"),
            "born": days.strftime("%d/%m/%y"),
            "quoted": [f"'{n % 3}'" for n in rows],
            "y": ["NA", *(f"{n * n}K" for n in rows[1:])],
        }
    )


def test_rows_keep_their_fingerprints_however_their_columns_are_now_typed():
    table = read_labelled(write_csv(make_mixed_format_table()))
    columns = read_identity_columns(table)
    assert {
        name: int(hash_rows([column]).sum()) for name, column in columns.items()
    } == RECORDED_HASHES
    assert int(RowIdentity(table).fingerprints.sum()) == RECORDED_FINGERPRINTS
    assert [name for name in columns if columns[name] is table.columns[name]] == ["plain", "unit"]


def test_a_saved_rule_keeps_utc_its_century_and_its_percentages():
    rules = {
        "zoned": {"kind": "date"},
        "born": {"kind": "date", "date_order": "day"},
        "share": {"kind": "number", "decimal": "."},
        "label": {"kind": "text"},
    }
    features = [
        {"name": name, "rule": rule, "levels": ["'a'", "'b'"] * (name == "label"), "parts": []}
        for name, rule in rules.items()
    ]
    cells = {"zoned": "1970-01-01T09:00+09:00", "born": "01/02/68", "share": "45%", "label": "'b'"}
    values = apply_schema(
        Schema.from_json({"features": features, "reading": {}}), write_csv(pd.DataFrame([cells]))
    )
    assert values.tolist() == [[0, pd.Timestamp("2068-02-01").timestamp(), 45, 2]]
