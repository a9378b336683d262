import gzip
import json
import random
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import mltune
from mltune.core import limits
from mltune.core.exceptions import InputError
from mltune.tabular.io import delimited
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest
from mltune.tabular.io.sources import read_table
from tests.support import generate_table
from tests.tabular.io.support import (
    apply_schema,
    describe_columns,
    infer_schema,
    read_labelled,
    write_csv,
    write_file,
)

FRAME = generate_table(12).assign(n=range(12))
ARFF_HEAD = (
    "% note\n@relation t\n@attribute a numeric\n@attribute b real\n@attribute c real\n"
    "@attribute colour {red,green,blue}\n@attribute y real\n@attribute n integer\n@data\n"
)


def write_zstd(name):
    with pa.output_stream(name) as stream:
        stream.write(FRAME.to_csv(index=False).encode())


def write_parquet_parts(name):
    Path(name).mkdir()
    FRAME[:5].to_parquet(f"{name}/part-0.parquet", index=False)
    FRAME[5:].to_parquet(f"{name}/part-1.parquet", index=False)
    write_file(f"{name}/_SUCCESS", "")


def write_ods(name):
    def format_cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = [FRAME.columns, *FRAME.to_numpy()]
    body = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="t">{body}</table:table>')


WRITERS = {
    "t.ods": write_ods,
    **{
        f"t.csv.{suffix}": lambda name: FRAME.to_csv(name, index=False)
        for suffix in ("zip", "bz2", "xz", "tar.gz")
    },
    **{
        f"{layout}.json": lambda name, layout=layout: FRAME.to_json(name, orient=layout)
        for layout in ("records", "columns", "index", "split")
    },
    "t.csv.zst": write_zstd,
    "t.jsonl.gz": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "nested.json": lambda name: write_file(
        name, json.dumps({"n": 1, "rows": FRAME.to_dict("records")})
    ),
    "t.arff": lambda name: write_file(name, ARFF_HEAD + FRAME.to_csv(index=False, header=False)),
    "aligned.txt": lambda name: write_file(name, FRAME.to_string(index=False)),
    "t.feather": FRAME.to_feather,
    "parts": write_parquet_parts,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_cells(name):
    WRITERS[name](name)
    frame = read_table(Path(name), ReadOptions(), ColumnRequest(["y"])).frame
    pd.testing.assert_frame_equal(
        frame.reset_index(drop=True), FRAME, check_dtype=False, check_exact=True
    )


def test_arff_with_strings_dates_and_quotes():
    head = "@RELATION r\r\n@attribute 'my s' string\n@attribute d date \"yyyy-MM-dd\"\n"
    text = head + "@attribute\ty integer\n@data\nc,1970-01-02,1\n'é, b',?,2.5\n"
    columns = read_labelled(write_file("t.arff", text)).columns
    assert columns["my s"].levels == ("c", "é, b") and columns["d"].values[0] == 86_400
    assert columns["y"].values.tolist() == [1, 2.5]
    with pytest.raises(InputError, match="line 8"):
        read_labelled(write_file("t.arff", text + "5%,?,1,2\n"))


def test_polars_and_arrow_tables_train_and_predict():
    polars = pytest.importorskip("polars")
    frame = generate_table(40)
    run = mltune.train({"data": {"target": "y"}, "model": "linear"}, polars.from_pandas(frame))
    assert run.predict(pa.table(frame)).equals(run.predict(frame))
    with pytest.raises(InputError, match="A list is not a table"):
        run.predict([1])


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("t.dta", b"\x01\x02", "Stata"),
        ("t.csv", b"SQLite format 3\0damaged", "SQLite"),
        ("t.json", b"[1, 2]", "not a table"),
        ("t.jsonl", b'{"y": 1}\n{"y": }\n', "line 2: invalid JSON"),
        ("t.csv.xz", b"not packed", "cannot be read"),
    ],
)
def test_invalid_file_error_states_the_cause(name, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_labelled(write_file(name, content))


def test_nanosecond_times_are_truncated_to_microseconds():
    times = pa.array([1_000_000_007, 2_000_001_007], pa.time64("ns"))
    parquet.write_table(pa.table({"x": times, "y": [1, 2]}), "t.parquet")
    cells = read_labelled(Path("t.parquet")).raw.frame["x"]
    assert cells.tolist() == ["00:00:01", "00:00:02.000001"]


def test_invalid_utf8_in_feather_raises_input_error():
    FRAME.to_feather("t.feather", compression="uncompressed")
    path = write_file("t.feather", Path("t.feather").read_bytes().replace(b"green", b"gr\xffen"))
    with pytest.raises(InputError, match="cannot be read"):
        read_labelled(path)


def test_malformed_workbook_styles_raise_input_error():
    FRAME.to_excel("valid.xlsx", index=False)
    with zipfile.ZipFile("valid.xlsx") as source, zipfile.ZipFile("t.xlsx", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(b"<font>", b'<font numFmtId="9">'))
    with pytest.raises(InputError, match="not a readable workbook"):
        read_labelled(Path("t.xlsx"))


def test_archive_with_two_tables_raises_and_lists_them():
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in ("train.csv", "test.csv", "__MACOSX/._train.csv"):
            archive.writestr(name, "x,y\n1,2\n")
    with pytest.raises(InputError, match=r"contains train.csv, test.csv\. Extract"):
        read_labelled(Path("t.zip"))


def test_parquet_keeps_long_codes_and_far_dates_and_drops_binary():
    far = np.array(["9999-12-31"] * 3, "M8[us]")
    cells = {"code": [2**60, 2**60 + 1, None], "day": far, "blob": [b"\xff"] * 3, "y": [1, 2, 3]}
    parquet.write_table(pa.table(cells), "t.parquet", use_deprecated_int96_timestamps=True)
    table = read_labelled(Path("t.parquet"))
    assert table.columns["code"].levels == (str(2**60), str(2**60 + 1))
    assert table.columns["day"].values[0] == far[0].astype("M8[s]").astype(int)
    assert "blob" not in table.columns and "'blob'" in table.raw.notes[0].message


def test_workbook_skips_notes_sheet_and_fills_merged_cells():
    book = openpyxl.Workbook()
    for row in (["column", "meaning"], ["y", "the price"]):
        book.active.append(row)
    sheet = book.create_sheet("data")
    for row in (["shop", "y"], ["north", 1], [None, 2], ["south", 3]):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    book.save("t.xlsx")
    assert read_labelled(Path("t.xlsx")).columns["shop"].values.tolist() == [0, 0, 1]


def test_ids_that_start_with_a_hash_are_not_comments():
    text = "id,name,y\n" + "".join(f"#A{n},{'a, b' if n == 6 else 'a'},{n}\n" for n in range(9))
    with pytest.raises(InputError, match="line 8: 4 fields where the header has 3"):
        read_labelled(write_file("t.csv", text))


def test_notes_count_all_skipped_lines():
    notes = read_labelled(
        write_file("t.csv", "a,b,y\n" + "1,2,3\n4,5,6\n# a note\n,,\n" * 15)
    ).raw.notes
    assert "15 non-data lines, the first at line 4" in notes[-2].message
    assert "15 empty rows" in notes[-1].message


def test_line_length_limit_is_enforced_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCKS_PER_CHUNK", 1)
    cells = ["short"] * 4_000 + ["word " * 30_000, "last"]
    assert read_labelled(write_csv(cells)).raw.frame["x"].tolist() == cells
    write_file("t.csv.gz", gzip.compress(b"a" * 2**22, 1) * 250)
    tracemalloc.start()
    with pytest.raises(
        InputError, match=f"line 1: longer than the limit of {limits.LINE_CHARACTERS:,}"
    ):
        read_labelled(Path("t.csv.gz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


FRAGMENTS = [*"\0\n\r\t \"',;|#%$-+.:/<{}[]\\?eKT09é٣²\ufeff\u2028", "NA", "inf", "1e999", "9" * 30]
FRAGMENTS += [
    "null",
    "13/13/13",
    "99999999",
    "25:61",
    "0000-00-00",
    "Jan 1 00",
    "+99:00",
    "\\ud800",
]


def generate_fuzzed_files(seed, count):
    """Valid files in each text format, with a few fragments inserted or deleted."""
    frame = FRAME.assign(
        day=pd.date_range("2020-01-10", periods=12).strftime("%d/%m/%y %H:%M"),
        size=[f"{n},5K" for n in range(12)],
        lap=[f"{n + 20}:30" for n in range(12)],
    )
    valid_files = {
        "t.csv": frame.to_csv(index=False),
        "t.tsv": frame.to_csv(sep="\t"),
        "t.txt": FRAME.to_string(index=False),
        "t.json": frame.to_json(orient="split"),
        "t.jsonl": frame.to_json(orient="records", lines=True),
        "t.arff": ARFF_HEAD + FRAME.to_csv(index=False, header=False),
    }
    rng = random.Random(seed)
    for name in rng.choices(list(valid_files), [4, 2, 1, 1, 1, 1], k=count):
        text = valid_files[name]
        for _ in range(rng.randint(1, 4)):
            position = rng.randrange(len(text) + 1)
            deleted_count = rng.choice([0, 0, 0, 1, 3, 40, 2_000])
            text = (
                text[:position]
                + rng.choice(FRAGMENTS) * rng.choice([1, 1, 1, 2, 300])
                + text[position + deleted_count :]
            )
        yield write_file(name, text), frame


def check_table_or_input_error(path, schema):
    for read in (describe_columns, lambda path: apply_schema(schema, path)):
        try:
            read(path)
        except InputError as error:
            assert len(str(error)) < 5_000


@pytest.mark.filterwarnings("error")
def test_corrupted_files_give_a_table_or_input_error():
    schema = None
    for path, frame in generate_fuzzed_files(0, 20):
        schema = schema or infer_schema(frame)
        check_table_or_input_error(path, schema)
