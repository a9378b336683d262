"""Type inference and parsing of a column's cells."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from mltune.core.exceptions import InputError
from mltune.tabular.data.target import infer_task
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.parsing.dates import infer_last_year
from tests.support import prepare_plan
from tests.tabular.io.support import describe_columns, read_labelled, write_csv, write_file

NAN = np.nan
COUNTS = list(range(30))


def infer_column(cells, **options):
    return read_labelled(write_csv(cells), **options).columns["x"]


def get_remainders(column):
    return [
        column.remainders.levels[code] if code >= 0 else None for code in column.remainders.values
    ]


@pytest.mark.parametrize(
    ("cell", "value", "remainder"),
    [
        ("3+", 3, "#+"),
        ("< 0.5", 0.5, "<#"),
        ("≥20", 20, "≥#"),
        ("8-10", 8, "#-10"),
        ("50plus", 50, "# plus"),
        ("about 1,200.5 sq ft", 1200.5, "about # sq ft"),
        ("N.V.", NAN, "N.V."),
        ("null bhp", NAN, "null bhp"),
        ("***", NAN, "***"),
    ],
)
def test_a_mixed_cell_gives_its_number_and_its_remainder(cell, value, remainder):
    column = infer_column([*COUNTS, "", cell])
    np.testing.assert_array_equal(column.values, [*COUNTS, NAN, value])
    assert get_remainders(column) == ["#"] * 30 + [None, remainder] and column.error is None


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["698.62K", "1.2M", "950"], [698_620, 1_200_000, 950]),
        (["8.61 Lakh", "1.28 Cr"], [861_000, 12_800_000]),
        (["$2.5m", "$40m"], [2_500_000, 40_000_000]),
        (["2.5m", "40m"], [2.5, 40]),
        (["12 kilograms", "7 kilograms"], [12, 7]),
        (["26.898", "25.021", "1:29.401"], [26.898, 25.021, 89.401]),
        (["15:30", "12:00", "54:59", "1:02:03"], [930, 720, 3299, 3723]),
        (["1 days 02:00:00", "-1 days +23:00:00", "2 days, 0:00:01"], [93_600, -3600, 172_801]),
        (["2h 30m", "45 min", "PT1H5S"], [9000, 2700, 3605]),
    ],
)
def test_multipliers_units_and_durations_are_numbers(cells, values):
    column = infer_column(cells)
    assert column.values.tolist() == values and column.remainders is None


@pytest.mark.parametrize(
    "cells",
    [
        [f"town_{n}" for n in COUNTS],
        [f"Office work grade {n}" for n in COUNTS],
        ["1st", "2nd", "3rd"],
        ["0-9", "10-19", "20-29", "30+"],
        ["01234", "90210", "00501"],
        [str(2**60 + n) for n in COUNTS],
    ],
)
def test_labels_and_codes_with_digits_stay_categories(cells):
    assert sorted(infer_column(cells).levels) == sorted(cells)


@pytest.mark.parametrize(
    ("cell", "timestamp"),
    [
        ("20150401T000000", "2015-04-01"),
        ("20150401", "2015-04-01"),
        ("20150401133000", "2015-04-01 13:30"),
        ("20150401_1330", "2015-04-01 13:30"),
        ("2015-04-01T09:00:00-08:00", "2015-04-01 09:00"),
        ("Apr 1, 2015 9:00 PM EST", "2015-04-01 21:00"),
        ("Wed Apr 01 09:00:00 +0200 2015", "2015-04-01 09:00"),
        ("2015-Apr-01", "2015-04-01"),
        ("13/04/65", "1965-04-13"),
        ("13-Apr-65", "1965-04-13"),
        ("13/04/15", "2015-04-13"),
    ],
)
def test_dates_are_parsed_in_local_time(cell, timestamp):
    column = infer_column([cell, cell])
    assert column.rule.kind == "date" and column.values[0] == pd.Timestamp(timestamp).timestamp()


def test_two_digit_years_are_not_in_the_future_and_keep_their_order():
    column = infer_column(["04|65", "04|15"], date_format="%m|%y")
    assert column.values.tolist() == [pd.Timestamp(t).timestamp() for t in ("1965-04", "2015-04")]
    assert (
        max(infer_column([f"13/01/{n:02}" for n in range(100)]).values)
        < (date.today().year - 1969) * 31_557_600
    )
    assert infer_last_year(np.arange(22, 60), 2027) == 2021


def test_text_among_dates_is_a_remainder_and_mixed_orders_are_invalid():
    assert get_remainders(infer_column(["13/01/2020", "14/01/2020", "TBD"])) == ["#", "#", "TBD"]
    assert "line 4" in str(infer_column(["13/01/2020", "14/01/2020", "01/15/2020"]).error)


@pytest.mark.parametrize("codes", [[-9, -8, -7], [-999], [-200], [-99.9], [998, 999]])
def test_special_codes_become_distinct_remainders(codes):
    column = infer_column([*COUNTS, *codes, *codes])
    assert column.missing.tolist() == [False] * 30 + [True] * 2 * len(codes)
    assert get_remainders(column)[30:] == [*map(str, codes)] * 2
    assert infer_column([*COUNTS, *codes, *codes], missing=[]).remainders is None


@pytest.mark.parametrize("cells", [range(-9, 20), range(-10, 90, 10), range(100), [-9, 0]])
def test_bounds_of_a_regular_range_are_not_codes(cells):
    assert infer_column([*cells] * 2).remainders is None


def test_target_is_strict_except_for_codes_common_to_other_columns():
    frame = pd.DataFrame({"a": COUNTS * 2, "b": COUNTS * 2, "y": COUNTS * 2})
    with pytest.raises(InputError, match=r"line 2, column 'y': '3\+' is not a number"):
        prepare_plan({"data": {"target": "y", "path": write_csv(frame.replace({"y": {0: "3+"}}))}})
    with pytest.raises(InputError, match=r"data.missing: \[-999\]"):
        read_labelled(write_csv(frame.replace({"y": {0: -999}})))
    table = read_labelled(write_csv(frame.replace(0, -200)))
    assert (
        table.columns["y"].values.min() == 1
        and "2 rows with no target" in table.raw.notes[0].message
    )


def test_single_quotes_and_a_row_of_units_are_not_data():
    table = read_labelled(write_file("t.csv", "'a','b','y'\n'x, z','1',2\n'w','3',4\n"))
    assert table.columns["a"].levels == ("w", "x, z") and table.columns["b"].values[1] == 3
    table = read_labelled(write_file("t.csv", "a,b,y\nkg,m/s,EUR\n1,2,3\n4,5,6\n7,8,9\n"))
    assert (
        table.columns["y"].values.tolist() == [3, 6, 9] and "line 2" in table.raw.notes[0].message
    )


def test_roles_follow_values_and_not_names():
    rng = np.random.default_rng(0)
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "air_quality_index": rng.integers(200, 900, 200),
            "days_since_launch": rows,
            "n": rng.permutation(rows),
            "user_id": rows // 5,
            "description": [f"Sales and office work grade {n % 12}" for n in rows],
            "z": [f"one of many different remarks {n}" for n in rows],
            "title": ["one", "two"] * 100,
            "y": rows + rng.normal(0, 20, 200),
        }
    )
    roles = {
        name: (summary["type"], summary["role"])
        for name, summary in describe_columns(frame, text=["title"]).items()
    }
    assert roles == {
        "air_quality_index": ("number", "feature"),
        "days_since_launch": ("number", "feature"),
        "n": ("number", "identifier"),
        "user_id": ("category", "feature"),
        "description": ("category", "feature"),
        "z": ("text", "free text"),
        "title": ("text", "free text"),
        "y": ("number", "target"),
    }
    sorted_by_class = frame.assign(y=np.repeat(["b", "c", "a", "d"], 50))
    assert describe_columns(sorted_by_class)["days_since_launch"]["role"] == "identifier"


@pytest.mark.parametrize(
    ("generate_values", "task"),
    [
        (lambda rng: rng.integers(0, 17, 400), "regression"),
        (lambda rng: rng.poisson(1.5, 400), "regression"),
        (lambda rng: rng.integers(3, 10, 400), "regression"),
        (lambda rng: rng.integers(0, 10, 400), "classification"),
        (lambda rng: rng.integers(1, 4, 400), "classification"),
        (lambda rng: np.repeat([1, 2, 3, 4, 5, 6], [150, 10, 90, 5, 60, 12]), "classification"),
    ],
)
def test_counts_and_grades_are_regression_and_a_few_codes_are_classes(generate_values, task):
    values = generate_values(np.random.default_rng(0)).astype(float)
    assert infer_task(Column("y", ColumnFormat("number"), values))[0] == task
