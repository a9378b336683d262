"""A saved `ColumnFormat` and one cell determine that cell's value."""

import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import mltune
from mltune.cli import cli
from mltune.core.exceptions import InputError
from tests.support import generate_table, invoke
from tests.tabular.io.support import (
    apply_schema,
    infer_schema,
    read_labelled,
    write_csv,
    write_file,
)

DAYS = pd.date_range("2021-01-01 05:00", periods=40, freq="233h")
NUMBERS = np.random.default_rng(0).integers(1, 3_000_000, 40)
SPELLINGS = {
    "floats": NUMBERS % 9_000 / 1_000,
    "thousands commas": [f"{n:,}" for n in NUMBERS],
    "thousands dots": [f"{n:,}".replace(",", ".") for n in NUMBERS],
    "decimal commas": [str(n % 9_000 / 1_000).replace(".", ",") for n in NUMBERS],
    "percent": [f"{n % 100}%" for n in NUMBERS],
    "units": [f"{n % 50} kg" if n % 7 else "unknown" for n in NUMBERS],
    "bounds": [n % 5_000 / 1_000 if n % 4 else "<0.1" for n in NUMBERS],
    "multipliers": [f"{n % 900}{'KM'[n % 2]}" for n in NUMBERS],
    "durations": [f"{n % 60}:{n % 59:02}" for n in NUMBERS],
    "codes": [n % 50 if n % 5 else -999 for n in NUMBERS],
    "zip codes": [f"{n % 7 * 1_999:05}" for n in NUMBERS],
    "booleans": NUMBERS % 2 == 0,
    "labels": [["NA", "a", "B", "1.0", ""][n % 5] for n in NUMBERS],
    "day first": DAYS.strftime("%d/%m/%y"),
    "month first": DAYS.strftime("%m.%d.%Y"),
    "compact": DAYS.strftime("%Y%m%d"),
    "zones": [f"{day:%Y-%m-%dT%H:%M}+0{n % 3}:00" for day, n in zip(DAYS, NUMBERS, strict=True)],
}
TYPOS = ["12,50", "1.234", "1,234", "12/13/2023", "13.12.2023", "7 lb", "oops", "", "45000"]


def make_writer(method, name, **options):
    return lambda frame: getattr(frame, method)(name, **options) or Path(name)


FORMATS = [
    write_csv,
    lambda frame: write_csv(frame, "t.tsv", "\t"),
    lambda frame: write_csv(frame, separator=";"),
    lambda frame: frame,
    make_writer("to_csv", "t.csv.zip", index=False),
    make_writer("to_json", "t.jsonl", orient="records", lines=True),
    make_writer("to_excel", "t.xlsx", index=False),
    lambda frame: make_writer("to_parquet", "t.parquet")(frame.astype("str")),
    lambda frame: make_writer("to_feather", "t.feather")(
        frame.astype("str").reset_index(drop=True)
    ),
]


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(list(SPELLINGS)), min_size=1, max_size=3, unique=True),
    st.lists(st.integers(0, 39), min_size=1, max_size=5),
    st.sampled_from(FORMATS),
    st.none() | st.sampled_from(TYPOS),
)
def test_row_subsets_in_any_format_keep_their_values_or_raise(names, rows, save, typo):
    frame = pd.DataFrame({name: SPELLINGS[name] for name in names}).assign(k="k", y=NUMBERS)
    schema = infer_schema(write_csv(frame))
    expected = apply_schema(schema, write_csv(frame))[rows]
    subset = frame.iloc[rows]
    if typo is not None:
        subset = pd.concat([subset, frame.head(1).astype(object).assign(**{names[0]: typo})])
    try:
        actual = apply_schema(schema, save(subset))
    except InputError:
        assert typo is not None
        return
    assert len(actual) == len(subset)
    np.testing.assert_array_equal(actual[: len(rows)], expected)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_later_file_is_read_as_training_read_it(name):
    path = write_csv(SPELLINGS[name], separator="\t")
    schema = infer_schema(path)
    column = read_labelled(path).columns["x"]
    trained = schema.encode([column])
    expected = np.column_stack([*trained.numeric, *trained.codes])
    np.testing.assert_array_equal(apply_schema(schema, path), expected)
    one_row = write_csv(list(SPELLINGS[name])[2:3], separator="\t")
    np.testing.assert_array_equal(apply_schema(schema, one_row), expected[2:3])


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        ([True, False], [1, 0]),
        ([1, 0], ["TRUE", "false"]),
        (["yes", "no"], [True, False]),
        (["01234", "90210"], [1234, 90210]),
        ([1234, 90210], ["01234", "90210"]),
        (["45%", "7%"], [45, 7]),
        ([0.45, 0.07], ["45%", "7%"]),
        (["8 GB", "16 GB"], [8, 16]),
        (["5K", "1.2M"], [5_000, 1_200_000]),
        ([0.5, 1234.5], ["0,5", "1.234,5"]),
        (DAYS, DAYS.tz_localize("Asia/Tokyo")),
        (DAYS.tz_localize("Asia/Tokyo"), DAYS),
        (
            DAYS - pd.DateOffset(years=70),
            (DAYS - pd.DateOffset(years=70)).strftime("%d %b %y %H:%M"),
        ),
    ],
)
def test_spellings_of_one_value_agree(trained, later):
    schema = infer_schema(write_csv(trained))
    expected = apply_schema(schema, write_csv(trained))
    for source in (write_csv(later), pd.DataFrame({"x": later})):
        np.testing.assert_array_equal(apply_schema(schema, source), expected)


def test_decimal_commas_make_thousands_in_another_column_ambiguous():
    schema = infer_schema(
        write_csv(pd.DataFrame({"a": [0.5, 1.5], "b": ["1,200", "7"], "y": [1, 2]}))
    )
    assert apply_schema(schema, write_file("new.csv", "a;b\n0,5;7\n")).tolist() == [[0.5, 7]]
    with pytest.raises(InputError, match="'0,5' has"):
        apply_schema(schema, path := write_file("new.csv", "a;b\n0,5;1.200\n"))
    assert apply_schema(schema, path, decimal=",").tolist() == [[0.5, 1200]]


def test_workbook_percentages_match_csv():
    book = openpyxl.Workbook()
    for row in (["x", "y"], [0.45, 1], [1.5, 2], [2.07, 3]):
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).number_format = "0%"
    book.save("t.xlsx")
    files = [Path("t.xlsx"), write_csv(["45%", "150%", "207%"])]
    for trained in files:
        np.testing.assert_array_equal(
            *(apply_schema(infer_schema(trained), path) for path in files)
        )


@pytest.mark.parametrize(
    ("trained", "cell"),
    [
        (["1,200", "3,400.5"], "12,50"),
        (["13/02/2023", "01/02/2023"], "12/13/2023"),
        (["13/02/2023", "01/02/2023", "TBD"], "12/13/2023"),
        (["2023-02-13", "2023-02-01"], "01/02/2023"),
        (["2023-02-13", "2023-02-01", "TBD"], "45000"),
        (["8GB", "16GB"], "1TB"),
        ([5, 7], "5K"),
        ([5, 7], "yes"),
        ([5, 7], "inf"),
        ([5, 7, 8, -999, -999], "oops"),
        (["45%", "7%"], "0.45"),
    ],
)
def test_invalid_cell_raises_with_its_line(trained, cell):
    schema = infer_schema(write_csv(trained))
    with pytest.raises(InputError, match=f"line 3, column 'x': '{cell}'"):
        apply_schema(schema, write_csv([trained[0], cell]))


@pytest.mark.parametrize("line", ["1;2;3", "#6,1", "1,2", "1,2,3,4,5"])
def test_malformed_line_raises_and_is_not_skipped(line):
    schema = infer_schema(write_csv(pd.DataFrame({"a": [1, 2], "b": [3, 4], "y": [5, 6]})))
    with pytest.raises(InputError, match=r"line 3: . fields? where the header has 3"):
        apply_schema(schema, write_file("new.csv", f"a,b,y\n1,2,3\n{line}\n4,5,6\n7,8,9\n"))


def test_an_empty_row_is_a_row():
    schema = infer_schema(write_csv([1, 2]))
    assert len(apply_schema(schema, write_file("new.csv", "x\n1\n\n2\n"))) == 3
    schema = infer_schema(write_file("t.csv", "1,2,3\n4,5,6\n"), header=False, target="column_3")
    assert len(apply_schema(schema, write_file("new.csv", ",,3\n4,5,6\n"))) == 2


def test_predict_reads_standard_input_and_suggested_options_work():
    frame = generate_table(40).assign(day=DAYS.strftime("%d/%m/%Y"))
    mltune.train({"data": {"target": "y"}, "model": "linear"}, frame, out="run")
    expected = invoke("predict", "run", write_csv(frame)).stdout
    assert CliRunner().invoke(cli, ["predict", "run", "-"], frame.to_csv()).stdout == expected
    for changed in (
        frame.assign(day=DAYS.strftime("%m/%d/%Y")),
        frame.assign(a=["1,234", *(str(a).replace(".", ",") for a in frame["a"][1:])])
        .drop(columns=["b", "c"])
        .assign(b=0, c=0),
        frame.assign(a=["it's gone", *frame["a"][1:]]),
    ):
        error_output = invoke("predict", "run", write_csv(changed), code=2).stderr
        option = shlex.split(error_output[error_output.index("--set") :].strip().removesuffix("."))
        actual = invoke("predict", "run", "t.csv", *option).stdout
        assert len(actual.splitlines()) == 41 and (actual == expected) == changed["a"].equals(
            frame["a"]
        )


@pytest.mark.parametrize("target", ["{:.0f}K", "{:.0f} kg"])
def test_mixed_columns_are_shown_learned_from_and_scored(target):
    level = np.arange(80) % 4
    frame = generate_table(80).assign(n=np.array(["0", "1", "2", "2+"])[level])
    path = write_csv(frame.assign(y=[target.format(y) for y in 10 * level + 50 + 2 * frame["a"]]))
    assert "#+" in invoke("init", path, "--target", "y").stdout
    run = mltune.train({"data": {"path": path, "target": "y"}, "model": "linear"})
    assert run.evaluate()["metrics"]["r2"] > 0.99
