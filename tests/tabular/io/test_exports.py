"""Flags, periods, tokens and file formats of agencies, instruments and statistical packages."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from mltune.core.exceptions import InputError
from mltune.tabular.data.identifiers import infer_text_role
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.data.summary import ColumnSummary
from mltune.tabular.io.raw import ColumnRequest
from mltune.tabular.io.sources import read_chunks
from tests.tabular.io.support import (
    apply_schema,
    infer_schema,
    read_labelled,
    write_csv,
    write_file,
)

FRAME = pd.DataFrame({"x": [1.5, 2.5, 4.0], "color": ["red", "blue", "red"], "y": [3, 1, 2]})


def read_target(cells):
    return read_labelled(write_csv(pd.DataFrame({"x": 1, "y": [*range(70, 90), *cells]})))


def test_flagged_targets_keep_their_numbers_and_placeholders_are_missing():
    table = read_target(["84.2 b", "71.5*", "80 ep", "75 (p)", ":", ": c", "---"])
    assert table.columns["y"].values[20:].tolist() == [84.2, 71.5, 80, 75]
    assert "after 4 target values" in table.raw.notes[0].message


@pytest.mark.parametrize("cell", ["<75", "75+", "80000 g"])
def test_bounds_and_other_units_are_not_flags(cell):
    assert cell in str(read_target([cell]).columns["y"].error)


def test_a_later_file_may_have_flags_that_training_did_not():
    values = apply_schema(infer_schema(write_csv([1.5, 2.5])), write_csv(["7.1*", "..", "2"]))
    np.testing.assert_array_equal(values.ravel(), [7.1, np.nan, 2])


@pytest.mark.parametrize(
    ("frequency", "period_format"),
    [("Q", None), ("W", None), ("Q", "Q%q %Y"), ("M", "%YM%m"), ("M", "%m/%Y"), ("W", "%G-W%V")],
)
def test_periods_are_their_first_day(frequency, period_format):
    periods = pd.period_range("2015-01-05", periods=14, freq=frequency)
    source = periods.start_time if frequency == "W" else periods
    texts = source.strftime(period_format) if period_format else periods.astype(str)
    column = read_labelled(write_csv(list(texts))).columns["x"]
    assert column.values.tolist() == [start.timestamp() for start in periods.start_time]


@pytest.mark.parametrize(
    ("name", "unit", "origin", "first"),
    [("created_at", "s", "unix", 1_600_000_000), ("Order Date", "D", "1899-12-30", 45_000)],
)
def test_numeric_columns_with_date_names_are_dates(name, unit, origin, first):
    numbers = np.arange(5) + first
    frame = pd.DataFrame({name: numbers, "salary": numbers, "y": range(5)})
    dates = pd.to_datetime(numbers, unit=unit, origin=origin)
    expected = np.column_stack([[date.timestamp() for date in dates], numbers])
    columns = read_labelled(write_csv(frame)).columns
    np.testing.assert_array_equal(columns[name].values, expected[:, 0])
    np.testing.assert_array_equal(columns["salary"].values, expected[:, 1])
    schema = infer_schema(frame)
    date_file = write_csv(frame.assign(**{name: dates}))
    np.testing.assert_array_equal(apply_schema(schema, date_file), apply_schema(schema, frame))
    table = LabelledTable.from_source(frame, DataOptions(target="y"), time=name, time_values=["2"])
    assert table.read_required("time").values.tolist() == numbers.tolist()


def test_year_month_numbers_are_dates_only_if_every_month_is_valid():
    months = pd.date_range("1899-11-01", periods=16, freq="MS")
    numbers = months.strftime("%Y%m").astype(int)
    frame = pd.DataFrame({"Date": numbers, "month": numbers + 5, "y": range(16)})
    columns = read_labelled(write_csv(frame)).columns
    assert columns["Date"].values.tolist() == [month.timestamp() for month in months]
    assert columns["month"].values.tolist() == frame["month"].tolist()
    schema = infer_schema(frame)
    np.testing.assert_array_equal(
        apply_schema(schema, write_csv(frame.assign(Date=months))), apply_schema(schema, frame)
    )
    with pytest.raises(InputError, match="'190013' is not a date"):
        apply_schema(schema, write_csv(frame.assign(Date=190013)))


def test_full_width_digits_are_numbers():
    cells = ["\uff11\uff12", "\uff13\uff0e\uff15", "\uff17"]
    assert read_labelled(write_csv(cells)).columns["x"].values.tolist() == [12, 3.5, 7]


@pytest.mark.parametrize(
    ("template", "role"),
    [
        ("{deck}/{n}/P", "free text"),
        ("https://a.org/{deck}/{n}", "free text"),
        ("C-{n}", "identifier"),
    ],
)
def test_compound_codes_give_tokens_and_prefixed_numbers_do_not(template, role):
    cells = [template.format(deck="ABC"[n % 3], n=n) for n in range(60)]
    assert infer_text_role(read_labelled(write_csv(cells)).columns["x"]) == role


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        FRAME[["color"]].to_sql("colors", connection, index=False)
        FRAME.to_sql('the "facts"', connection, index=False)


def write_arrow_stream(path):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_nested_json(path):
    outputs = {"months": [{"n": n} for n in range(12)], "hourly": FRAME.to_dict("records")}
    write_file(path, json.dumps({"inputs": {"site": {"height": 2}}, "outputs": outputs}))


WRITERS = {
    "t.db": write_sqlite,
    "t.arrow": write_arrow_stream,
    "t.json": write_nested_json,
    "t.dta": lambda path: FRAME.astype({"color": "category"}).to_stata(path, write_index=False),
    "t.sav": lambda path: pytest.importorskip("pyreadstat").write_sav(FRAME, path),
    "t.xpt": lambda path: pytest.importorskip("pyreadstat").write_xport(
        FRAME, path, file_format_version=5
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_give_the_written_table(name):
    WRITERS[name](name)
    pd.testing.assert_frame_equal(read_labelled(Path(name)).raw.frame, FRAME, check_dtype=False)


def test_a_query_selects_rows_and_cannot_write():
    write_sqlite("t.db")
    content = Path("t.db").read_bytes()
    query = 'SELECT x, y FROM "the ""facts""" WHERE y > 1'
    assert read_labelled(Path("t.db"), query=query).columns["y"].values.tolist() == [3, 2]
    for statement in ("DROP TABLE colors", "ATTACH 'new.db' AS new", "VACUUM INTO 'new.db'"):
        with pytest.raises(InputError, match="one SELECT statement"):
            read_labelled(Path("t.db"), query=statement)
    assert Path("t.db").read_bytes() == content
    assert not Path("new.db").exists()
    with pytest.raises(InputError, match=r"several tables with 'color'.*data\.table"):
        read_labelled(Path("t.db"), target="color")


def test_structs_and_coordinates_are_flattened():
    records = [{"p": {"y": n, "q": {"r": n / 2}}, "at": [n, -n]} for n in range(3)]
    parquet.write_table(pa.Table.from_pylist(records).select(["p"]), "t.parquet")
    assert list(read_labelled(Path("t.parquet"), target="p.y").columns) == ["p.y", "p.q.r"]
    path = write_file("t.geojson", json.dumps({"type": "FeatureCollection", "features": records}))
    assert read_labelled(path, target="p.y").columns["at.1"].values.tolist() == [0, -1, -2]


def test_partition_codes_keep_zeros_and_delta_tables_raise():
    FRAME.assign(c=["00501", "90210", "00501"]).to_parquet("parts", partition_cols=["c"])
    assert read_labelled(Path("parts")).columns["c"].levels == ("00501", "90210")
    Path("parts/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        read_labelled(Path("parts"))


def test_hidden_sheets_are_skipped_and_uncached_formulas_are_reported():
    book = openpyxl.Workbook()
    for sheet, cell in ((book.active, 0), (book.create_sheet("data"), "=1+1")):
        for row in (["x", "y"], [cell, 1], [cell, 2]):
            sheet.append(row)
    book.worksheets[0].sheet_state = "hidden"
    book.active = 1
    book.save("t.xlsx")
    with pytest.raises(InputError, match=r"sheet 'data'\), cell A2: .* no cached values"):
        read_labelled(Path("t.xlsx"))


@pytest.mark.parametrize(
    ("name", "options", "labelled_count", "row_count"),
    [
        ("steak.csv", {"target": "Do you eat steak?"}, 539, 550),
        ("starwars.csv", {"target": "Gender", "encoding": "cp1252"}, 1046, 1186),
        ("kosis.xlsx", {"target": "계"}, 846, 846),
        ("inverters.csv", {"target": "Pso"}, 3264, 3264),
        ("bikes.csv", {"target": "Berri 1", "encoding": "cp1252"}, 310, 310),
        ("heathrow.txt", {"target": "tmax"}, 877, 877),
        ("co2.txt", {"target": "column_4", "header": False}, 787, 787),
        ("pvgis.csv", {"target": "T2m"}, 8760, 8760),
        ("pvgis.json", {"target": "T2m"}, 3000, 3000),
        ("eurostat.tsv", {"target": "2019"}, 2010, 2500),
        ("quakes.geojson", {"target": "properties.mag"}, 1000, 1000),
        ("auto.dta", {"target": "price"}, 74, 74),
        ("chinook.sqlite", {"target": "UnitPrice"}, 3503, 3503),
    ],
)
def test_public_exports(shared, name, options, labelled_count, row_count):
    path = shared / "exports" / name
    table = read_labelled(path, **options)
    assert len(table.raw.frame) == labelled_count
    assert table.columns[options["target"]].error is None
    features = [column for column in table.columns if column != options["target"]]
    chunks = list(read_chunks(path, table.reading, ColumnRequest(features, every_row=True)))
    assert sum(len(chunk.frame) for chunk in chunks) == row_count
    assert set(features) <= set(chunks[0].frame)


def test_a_stored_run_keeps_the_types_that_it_inferred():
    numbers = np.arange(40)
    frame = pd.DataFrame(
        {
            "time": 1_700_000_000_000 + numbers,
            "quarter": [f"{2000 + n}Q1" for n in numbers],
            "cabin": [f"{'AB'[n % 2]}/{n}" for n in numbers],
            "y": numbers,
        }
    )
    types = {"time": "number", "quarter": "category", "cabin": "text"}
    table = read_labelled(frame)
    table.restore_types(
        {name: ColumnSummary(type=kind, missing=0, role="feature") for name, kind in types.items()},
        formats={},
    )
    assert table.columns["time"].values.tolist() == frame["time"].tolist()
    assert table.columns["quarter"].levels == tuple(frame["quarter"])
    assert infer_text_role(table.columns["cabin"]) == "identifier"
