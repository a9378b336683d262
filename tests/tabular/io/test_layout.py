"""Dialects, and the lines around a table. The reference is the generated table itself."""

import csv
import io
import random
from dataclasses import dataclass

import pandas as pd
import pytest

from mltune.core.exceptions import InputError
from mltune.tabular.io import delimited
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest
from mltune.tabular.io.sources import read_chunks, read_table
from tests.tabular.io.support import write_file

CELL_GENERATORS = {
    "amount": lambda rng: f"{rng.uniform(-50, 50):.2f}",
    "count": lambda rng: str(rng.randrange(1, 900)),
    "day": lambda rng: f"2020-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
    "color": lambda rng: rng.choice(["red", "green", "blue"]),
    "city": lambda rng: rng.choice(["Austin, TX", "Paris; FR", "New York", "Oslo"]),
    "part": lambda rng: rng.choice(['12" pipe', 'the "big" one', "bolt", '"Great', "it's"]),
    "note": lambda rng: rng.choice(["late\nagain", "ok", "", ""]),
    "extra": lambda rng: rng.choice(["", "", "7"]),
}
TITLES = [
    "Monthly report",
    "# exported by instrument 7, firmware 2.1",
    "Latitude (degrees): 45.000",
    "Station,Oslo",
    'The "final" figures for price, by region',
    "",
]
FOOTNOTES = ["Source: national statistics", "# end of data", "(c) Some Agency, 2001-2025", ""]


@dataclass
class GeneratedFile:
    text: str
    names: list[str]
    rows: list[list[str]]


def format_row(row, separator, quoting):
    if quoting == "none":
        return separator.join(row)
    if quoting in ("padded", "backslash"):
        escape = '\\"' if quoting == "backslash" else '""'
        cells = [
            '"' + cell.replace('"', escape) + '"' if set(cell) & {separator, '"', "\n"} else cell
            for cell in row
        ]
        return (f"{separator} " if quoting == "padded" else separator).join(cells)
    output = io.StringIO()
    mode = csv.QUOTE_ALL if quoting == "all" else csv.QUOTE_MINIMAL
    csv.writer(output, delimiter=separator, quoting=mode).writerow(row)
    return output.getvalue().removesuffix("\r\n")


def generate_file(seed):
    rng = random.Random(seed)
    separator, quoting = rng.choice(
        [(s, q) for s in ",;\t|" for q in ("minimal", "all", "padded", "backslash")]
        + [("\t", "none"), ("   ", "none")] * 3
    )
    kinds = list(CELL_GENERATORS)
    if separator == "   ":
        kinds = kinds[:4]
    elif quoting == "none":
        kinds.remove("note")
    kinds = rng.sample(kinds, rng.randint(2, 4))
    target_index = rng.randrange(len(kinds) + 1)
    names = [*kinds[:target_index], "price", *kinds[target_index:]]
    generators = [CELL_GENERATORS.get(name, CELL_GENERATORS["amount"]) for name in names]
    row_count = rng.choice([30, 80, 600])
    rows = [[generate(rng) for generate in generators] for _ in range(row_count)]
    omits_trailing_fields = rng.random() < 0.2

    def format_data_row(row):
        while omits_trailing_fields and not row[-1]:
            row = row[:-1]
        return format_row(row, separator, quoting)

    header = format_row(names, separator, quoting)
    body = [format_data_row(row) for row in rows]
    if rng.random() < 0.3:
        body.insert(rng.randrange(5, row_count), rng.choice(["# paused", "", header]))
    units = [format_row([f"[{name[0]}u]" for name in names], separator, quoting)]
    has_units = rng.random() < 0.3 and {"amount", "count", "day"} & set(names)
    lines = rng.sample(TITLES, rng.choice([0, 0, 1, 3]))
    lines += [header, *(units if has_units else []), *body]
    lines += rng.sample(FOOTNOTES, rng.choice([0, 0, 1, 3]))
    line_end = rng.choice(["\n", "\n", "\r\n"])
    return GeneratedFile(line_end.join(lines) + line_end, names, rows)


def read_cells(path, request, **options):
    frame = pd.concat(table.frame for table in read_chunks(path, ReadOptions(**options), request))
    return list(frame.columns), frame.fillna("").map(str.strip).to_numpy().tolist()


def check_generated_file(seed):
    """Returns the number of errors, from one read for training and one for prediction."""
    generated = generate_file(seed)
    path = write_file("t.txt", generated.text)
    features = [name for name in generated.names if name != "price"]
    error_count = 0
    for request in (
        ColumnRequest(["price"], as_text=generated.names),
        ColumnRequest(features, as_text=generated.names, every_row=True),
    ):
        try:
            assert read_cells(path, request) == (generated.names, generated.rows), seed
        except InputError as error:
            assert "t.txt, line " in str(error), seed
            error_count += 1
    return error_count


def test_generated_files_give_the_clean_table_or_an_error_with_a_line():
    assert sum(map(check_generated_file, range(40))) <= 2


def read_frame(text, target="y", **options):
    return read_table(
        write_file("t.csv", text), ReadOptions(**options), ColumnRequest([target])
    ).frame


def test_a_blank_before_a_quote_does_not_shift_the_header():
    rows = "".join(f'{n}, {n}000, {n + 20}, "Austin, TX"\n' for n in range(1, 30))
    frame = read_frame("id, y, area, city\n" + rows)
    assert frame.iloc[0].tolist() == [1, 1000, 21, "Austin, TX"]


def test_an_unquoted_separator_in_every_row_shows_both_readings():
    text = "code,y,city\n" + "".join(f"{n},{n}.5,Austin, TX\n" for n in range(1, 30))
    with pytest.raises(InputError, match=r"two readings: 'code' is '1.5' if .* otherwise '1'"):
        read_frame(text)
    assert read_frame(text, header=True)["code"].iloc[0] == 1.5


@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_after_the_first_chunk_lose_no_rows(separator, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCKS_PER_CHUNK", 1)
    texts = ["dull film"] * 2_000
    texts[1_700] = '"Great film'
    texts[1_760] = 'size 12"'
    rows = [["n", "text", "y"], *([str(n), text, f"{n}.5"] for n, text in enumerate(texts))]
    frame = read_frame("\n".join(map(separator.join, rows)))
    assert frame["text"].tolist() == texts
    assert frame["n"].tolist() == list(range(2_000))


def test_quotes_around_complete_rows_in_a_quoted_file_show_both_readings():
    text = "n,text,y\n" + '1,"a, b",2\n' * 5 + '2,"open,3\n3,plain,4\n4,close",5\n'
    with pytest.raises(InputError, match=r"two readings\. With quoting, lines 7 to 9 are one row"):
        read_frame(text)
    assert len(read_frame(text, quote='"')) == 6


def test_a_survey_subheader_names_the_columns_that_the_header_does_not():
    header = "id,y,Drinks?,,Smokes?,Runs?,Swims?\n,Response,Tea,Coffee" + ",Response" * 3
    answers = [f"{n},{('Yes', 'No')[n % 2]},Tea,{'Coffee' * (n % 2)},No,No,No" for n in range(40)]
    frame = read_frame("\n".join([header, *answers]))
    assert len(frame) == 40
    assert list(frame.columns[:4]) == ["id", "y", "Drinks? Tea", "Drinks? Coffee"]


def test_duplicate_names_take_their_group_from_the_row_above():
    text = "region,Men,,Women,\n,count,age,count,age\nnorth,1,2,3,4\nsouth,5,6,7,8\n"
    expected = ["region", "Men count", "Men age", "Women count", "Women age"]
    assert list(read_frame(text, "Women age").columns) == expected


def test_predict_skips_totals_unless_training_saw_the_label():
    path = write_file("t.csv", "sex,n,y\nMale,1,2\nFemale,3,4\nTotal,4,6\n,,\nSource: a census,,\n")
    assert len(read_cells(path, ColumnRequest(["sex"], ["n", "y"], every_row=True))[1]) == 2
    request = ColumnRequest(["sex"], ["n", "y"], every_row=True, levels={"sex": ["Total"]})
    assert len(read_cells(path, request)[1]) == 3


def test_headerless_table_starts_below_prose_of_the_same_width():
    rows = "".join(f"{1600 + n} {n / 4} {n / 8}\n" for n in range(30))
    frame = read_frame("Last update: 7/94\nNotes\n\n" + rows, "column_3", header=False)
    assert frame["column_1"].tolist() == list(range(1600, 1630))


def test_a_single_text_column_is_not_split():
    lines = ["good film, really", "bad film", "fine plot", "dull cast"]
    path = write_file("t.csv", "\n".join(["text", *lines]))
    assert read_cells(path, ColumnRequest(["text"], every_row=True))[1] == [
        [line] for line in lines
    ]


def test_missing_inner_field_raises_in_a_ragged_file():
    text = "a,label,y,note\n" + "1,x,2,ok\n3,z,4\n" * 10
    assert read_frame(text)["note"].isna().sum() == 10
    with pytest.raises(InputError, match="line 22: 3 fields"):
        read_frame(text + "5,6,ok\n")
