import contextlib
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mltune
from mltune.core.exceptions import InputError
from mltune.tabular.io import delimited
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest
from mltune.tabular.io.sources import read_table
from mltune.tabular.parsing.inference import infer_columns
from tests.support import generate_table, prepare_plan

DAY = pd.Timestamp("2024-02-13").timestamp()


def generate_dated_table():
    frame = generate_table(90)
    frame["c"] = frame["c"].mask(frame["c"] > 1)
    return frame.assign(day=pd.date_range("2024-01-01", periods=90), price=np.arange(90) * 1234.5)


def write_text(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def make_writer(method, name, **options):
    return lambda frame: getattr(frame, method)(name, **options) or name


def make_csv_writer(transform=lambda text: text, name="t.csv", **options):
    return lambda frame: write_text(name, transform(frame.to_csv(**{"index": False} | options)))


DIALECTS = {
    "semicolons and decimal commas": make_csv_writer(sep=";", decimal=","),
    "quoted decimal commas": make_csv_writer(decimal=","),
    "tabs": make_csv_writer(sep="\t", name="t.tsv"),
    "gzip": make_csv_writer(lambda text: gzip.compress(text.encode()), "t.csv.gz"),
    "bom and crlf": make_csv_writer(lambda text: "\ufeff" + text, lineterminator="\r\n"),
    "padding": make_csv_writer(lambda text: text.replace(",", " , ")),
    "upper case": make_csv_writer(str.upper),
    "title": make_csv_writer(lambda text: "Export, 2024\n\n" + text),
    "padded title": make_csv_writer(lambda text: "Export,,,,,,\n" + text),
    "empty rows": make_csv_writer(lambda text: text.replace("\n", "\n\n,,,,,,\n", 5)),
    "trailing separators": make_csv_writer(lambda text: text.replace("\n", ",\n")),
    "footnote": make_csv_writer(lambda text: text + "Source: made up\n"),
    "totals": make_csv_writer(lambda text: text + "Total,1,2,,3,,4\n"),
    "row names": make_csv_writer(lambda text: text[1:], index=True),
    "index": make_csv_writer(index=True),
    "question marks": make_csv_writer(na_rep="?"),
    "NA": make_csv_writer(na_rep="NA"),
    "day first": make_csv_writer(date_format="%d/%m/%Y"),
    "month first": make_csv_writer(date_format="%m/%d/%y"),
    "month names": make_csv_writer(date_format="%d %b %Y"),
    "money": lambda frame: make_csv_writer()(
        frame.assign(price=frame["price"].map("${:,.2f} ".format))
    ),
    "shuffled": lambda frame: make_csv_writer()(frame.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "parquet": make_writer("to_parquet", "t.parquet"),
    "excel": make_writer("to_excel", "t.xlsx", index=False, startrow=2),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_rows_of_the_dataframe(dialect):
    frame = generate_dated_table()
    expected = prepare_plan({"data": {"target": "y"}}, frame=frame).dataset
    actual = prepare_plan({"data": {"target": "y", "path": DIALECTS[dialect](frame)}}).dataset
    assert actual.summary.data_hash == expected.summary.data_hash
    assert actual.schema.numeric_names[-1].lower() == "price"


def test_trials_and_predictions_do_not_depend_on_the_dialect():
    model = {"type": "boosting", "trees": 5, "leaves": {"int": [2, 9]}}
    frame = generate_dated_table()
    spec = {"model": model, "search": {"trials": 2}, "split": {"validation": 0.3}}
    first = mltune.tune(spec | {"data": {"target": "y"}}, frame)
    second = mltune.tune(
        spec | {"data": {"target": "y", "path": DIALECTS["shuffled"](frame)}}, out="b"
    )
    assert first.trials.drop(columns="seconds").equals(second.trials.drop(columns="seconds"))
    for dialect in ("semicolons and decimal commas", "upper case", "month names", "excel"):
        assert second.predict(DIALECTS[dialect](frame)).equals(first.predict(frame))


def infer_column(cells, separator=",", **overrides):
    frame = pd.DataFrame({"x": cells, "y": "k"})
    path = Path(make_csv_writer(sep=separator)(frame))
    options = ReadOptions(**overrides)
    return infer_columns(read_table(path, options, ColumnRequest(["y"])), options)["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "-1,000,000"], [1234.5, 12, -1e6]),
        (["1.234,5 €", "7 €", "1 000 €"], [1234.5, 7, 1000]),
        (["$65,548 ", "($1,200)", "-$5"], [65548, -1200, -5]),
        (["45%", "−3.5 %", "NA", " ", "n/a"], [45, -3.5, np.nan, np.nan, np.nan]),
        (["8GB", "16 GB"], [8, 16]),
        (["1e3", "+.5", "1'000"], [1000, 0.5, 1000]),
        (["13/02/2024", "14/2/2024 06:00"], [DAY, DAY + 30 * 3600]),
        (
            ["Feb 13, 2024", "2024-02-13T00:00:00+01:00", "2/13/2024 1:00 PM"],
            [DAY, DAY, DAY + 46800],
        ),
        (["18.00.00", "06:30", "1:15 pm"], [18, 6.5, 13.25]),
    ],
)
def test_formatted_numbers_dates_and_times_are_parsed(cells, values):
    column = infer_column(cells)
    assert column.error is None
    np.testing.assert_array_equal(column.values, values)


@pytest.mark.parametrize(
    ("cells", "separator", "expected_parts", "setting", "value"),
    [
        (["1,234", "12"], ",", ["line 2", "'1,234'", "data.decimal"], {"decimal": "."}, 1234),
        (["1.234", "12"], ";", ["line 2", "'1.234'", "data.decimal"], {"decimal": ","}, 1234),
        (
            ["01/02/1970", "03/04/1970"],
            ",",
            ["data.date_format"],
            {"date_format": "%m/%d/%Y"},
            86400,
        ),
        (["1", "2", "inf"], ",", ["line 4", "finite"], {"missing": ["inf"]}, 1),
    ],
)
def test_ambiguous_cell_error_names_the_resolving_key(
    cells, separator, expected_parts, setting, value
):
    assert all(part in str(infer_column(cells, separator).error) for part in expected_parts)
    resolved = infer_column(cells, separator, **setting)
    assert (resolved.error, resolved.values[0]) == (None, value)


def test_na_among_text_is_a_level():
    column = infer_column(["NA", "None", "EU", ""])
    assert column.levels == ("EU", "NA", "None") and column.missing.sum() == 1
    frame = generate_table(80).assign(y=["NA", "None", "EU", ""] * 20)
    summary = prepare_plan(
        {"data": {"path": make_csv_writer()(frame), "target": "y"}}
    ).dataset.summary.to_json()
    assert len(summary["classes"]) == 3 and summary["columns"]["y"]["missing"] == 20


ROWS = "".join(f"{i},{i % 7}.5,{i * i}\n" for i in range(30))


@pytest.mark.parametrize(
    ("content", "expected_parts", "setting"),
    [
        (ROWS, ["looks like data", "data.header"], {"header": False, "target": "column_3"}),
        (
            "a,b,y\n" + ROWS + "1,2\n" + ROWS,
            ["line 32", "data.skip_rows: [32]"],
            {"skip_rows": [32]},
        ),
        (
            ("a,b,y\n" + ROWS + "Café 1,2,3\n").encode("cp1252"),
            ["line 32", "data.encoding"],
            {"encoding": "cp1252", "drop": ["a"]},
        ),
        (("a,b,y\n" + ROWS).encode("utf-16"), ["line 1", "data.encoding"], {"encoding": "utf-16"}),
        ("a,b,y\n" + ROWS + "1,3,-9999\n" * 3, ["-9999", "data.missing"], {"missing": [-9999]}),
        ("a:b:y\n" + ROWS.replace(",", ":"), ["data.separator"], {"separator": ":"}),
        ('a,b,y\n1,2,"3\n' + ROWS, ["line 2", "quote"], None),
        ("a,a,y\n" + ROWS, ["2 columns are named 'a'"], None),
        ("a,b,z\n" + ROWS, ["no column 'y'", "a, b, z"], None),
        ("a,b,y\n", ["no rows"], None),
        ("", ["empty"], None),
    ],
    ids=range(11),
)
def test_unreadable_file_error_states_cause_and_working_remedy(content, expected_parts, setting):
    data = {"path": write_text("t.csv", content), "target": "y"}
    with pytest.raises(InputError) as error:
        prepare_plan({"data": data})
    assert all(
        part in str(error.value)
        for part in ["t.csv" if setting != {"missing": [-9999]} else "", *expected_parts]
    )
    if setting:
        assert prepare_plan({"data": data | setting}).dataset.summary.rows.total >= 30


def test_a_column_that_turns_to_text_in_a_later_block_keeps_its_spelling(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCKS_PER_CHUNK", 1)
    assert infer_column(["007"] * 9_000 + ["x7"] * 12_000).levels == ("007", "x7")
    floats = np.arange(20_000) / 8
    np.testing.assert_array_equal(infer_column(floats).values, floats)


@settings(max_examples=25)
@given(st.text('ay1-.,;"\t\n\r $%/:é\0', max_size=12), st.integers(0, 150))
def test_any_text_is_a_table_or_a_clear_error(noise, position):
    text = "a,b,y\n" + ROWS[:150]
    with contextlib.suppress(InputError):
        data = {
            "path": write_text("t.csv", text[:position] + noise + text[position:]),
            "target": "y",
        }
        assert prepare_plan({"data": data}).dataset.summary.rows.total > 5


@pytest.mark.parametrize(
    ("name", "options", "rows", "numbers", "missing"),
    [
        ("winequality-red.csv", {"target": "quality"}, 1599, 12, 0),
        ("synchronous_machine.csv", {"target": "If"}, 557, 5, 0),
        ("AirQualityUCI.csv", {"target": "C6H6(GT)"}, 1959, 13, 2275),
        ("Consumo_cerveja.csv", {"target": "Consumo de cerveja (litros)"}, 365, 6, 0),
        ("adult-test.csv", {"target": "column_15", "header": False}, 2000, 6, 286),
        ("Advertising.csv", {"target": "Sales"}, 200, 5, 0),
        ("Telco-Customer-Churn.csv", {"target": "Churn"}, 2000, 4, 5),
        ("laptop_price.csv", {"target": "Price_euros", "encoding": "cp1252"}, 1303, 5, 0),
        (
            "Algerian_forest_fires_dataset_UPDATE.csv",
            {"target": "Classes", "skip_rows": [171]},
            243,
            13,
            0,
        ),
        ("NFL_fandom_data-google_trends.csv", {"target": "Trump 2016 Vote%"}, 207, 8, 0),
        ("special-elections.csv", {"target": "Clinton Margin Improvement Over Obama"}, 200, 4, 4),
        (
            "Real estate valuation data set.xlsx",
            {"target": "Y house price of unit area"},
            414,
            8,
            0,
        ),
        ("penguins-raw.csv", {"target": "Species"}, 344, 7, 336),
        ("credit-g.arff", {"target": "class"}, 1000, 7, 0),
        ("housing.data", {"target": "column_14", "header": False}, 506, 14, 0),
        ("loan-train.csv", {"target": "Loan_Status"}, 614, 6, 149),
    ],
)
def test_public_files(shared, name, options, rows, numbers, missing):
    spec = {"data": {"path": shared / "wild" / name} | options, "split": {"independent": True}}
    summary = prepare_plan(spec).dataset.summary.to_json()
    columns = summary["columns"].values()
    assert summary["rows"]["total"] == rows
    assert sum(column["type"] == "number" for column in columns) == numbers
    assert sum(column["missing"] for column in columns) == missing


def test_prediction_file_decimal_separator_overrides_the_saved_one():
    run = mltune.train({"data": {"target": "y"}, "model": "linear"}, generate_table())
    new = pd.DataFrame({"a": [1.234], "b": [0.5], "c": [0.25], "colour": ["red"]})
    assert run.predict(make_csv_writer(sep=";", decimal=",")(new)).equals(run.predict(new))
