"""The fast path for a single row must agree with the batch parser."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.core.exceptions import InputError
from mltune.tabular.io.frames import read_frame
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.parsing.column import ColumnFormat, normalize_level
from mltune.tabular.parsing.single_row import get_single_row
from mltune.tabular.preprocessing.schema import Feature, Schema
from tests.support import generate_table, prepare_spec

LEVELS = ("red", "M", "m", "12", "NA", "True", "Dark Blue", "2024-01-31")
REMAINDERS = ("#", "<#", "-9", "# lb", "# nm@ 2000rpm")
FEATURES = [
    Feature("x", ColumnFormat("text"), LEVELS),
    Feature("x", ColumnFormat("text", na_is_missing=True), LEVELS, worded=True),
    Feature("x", ColumnFormat("number")),
    Feature("x", ColumnFormat("number", ".", boolean=True)),
    Feature("x", ColumnFormat("number", ",")),
    Feature("x", ColumnFormat("number", ".", unit="kg", mixed=True, codes=(-9.0,)), REMAINDERS),
    Feature("x", ColumnFormat("number", ".", percent="signs")),
    Feature("x", ColumnFormat("number", ".", percent="fraction", unit="kg")),
    Feature("x", ColumnFormat("number", ".", duration=True, multipliers=True)),
    Feature("x", ColumnFormat("date", date_order="day", last_year=2027), parts=("elapsed", "hour")),
    Feature("x", ColumnFormat("date", local_time=True), parts=("elapsed",)),
    Feature("x", ColumnFormat("date", date_order="month"), parts=("elapsed",)),
    Feature("x", ColumnFormat("time")),
    Feature("x", ColumnFormat("number", ".", mixed=True, multipliers=True), REMAINDERS),
]
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
COMMON = ["", "?", "NA", "new", "12", 12, 0.5, None, np.nan, pd.NA, "2024-01-31"]
CELLS = {
    "text": [
        *("red", "RED", " red", "red\n", "'red'", "dark blue.", "M", "m", "12.0", "012", "7"),
        *(12.0, True, np.int64(12), date(2024, 1, 31)),
    ],
    "number": [
        *("1.234", "1,234", "-9", "0.5", "50%", "<1", "5K", "1:30", "1.234 KG", "-9 kg", "<3 kg"),
        *("23.4 lb", "7 lb", "-9 lb", "190Nm@ 2000rpm", "3 lakh", "5 pct%", "0.5 kg", "2min"),
        *("\uff17", 0, -9, 7, 1e31, np.float32(0.1), 2**53 + 1, True),
    ],
    "date": [
        *("2024-02-30", "2024-01-31 10:30", "20240131T103000", "31/01/24", "2024-01-02"),
        *("1/2/2024", "31-01-2024", "01.31.2024", "2024-01-3\u0661", "\u0667/1/2024"),
        *(pd.NaT, date(2024, 1, 31), pd.Timestamp("2024-01-31 10:30"), NOON),
        NOON.astimezone(timezone(timedelta(hours=2))),
    ],
    "time": ["1:30", "\u0667:1\u0667"],
}
EXPLICIT_OPTIONS = ReadOptions(missing=("7", "new"), date_format="%Y-%d-%m")
CASES = [(feature, ReadOptions()) for feature in FEATURES] + [
    (FEATURES[n], EXPLICIT_OPTIONS) for n in (0, 2, 9)
]


def get_contents(features):
    texts = [text.cells[text.codes[0]] if text.codes[0] >= 0 else "" for text in features.texts]
    return features.get_numeric(), features.get_codes(), texts


@pytest.mark.parametrize(("feature", "options"), CASES)
def test_read_cell_matches_batch_parser(feature, options):
    schema = Schema((feature,), options)
    parsed_count = 0
    for cell in COMMON + CELLS[feature.rule.kind]:
        if (fast_result := schema.read_row(get_single_row({"x": cell}))) is not None:
            batch_result = schema.read(
                read_frame(pd.DataFrame([{"x": cell}]), "", schema.column_request), options
            )
            np.testing.assert_equal(
                get_contents(fast_result), get_contents(batch_result), err_msg=repr(cell)
            )
            parsed_count += 1
    assert parsed_count >= 5


@pytest.mark.parametrize("column_format", [ColumnFormat("text"), ColumnFormat("number")])
@pytest.mark.parametrize(
    ("cell", "dtype"),
    [(0.1, "float32"), (0.1, "Float32"), (2**53 + 1, "int64"), (12, "Int8"), (12, "category")],
)
def test_a_frame_of_one_row_keeps_its_columns_types(column_format, cell, dtype):
    schema = Schema((Feature("x", column_format, ("0.1", "12", str(2**53 + 1))),), ReadOptions())
    frame = pd.DataFrame({"x": pd.Series([cell], dtype=dtype), "other": 0.5})
    batch_result = schema.read(read_frame(frame, "", schema.column_request), schema.reading)
    fast_result = schema.read_row(get_single_row(frame))
    assert fast_result is not None or (column_format.kind, cell) == ("text", 0.1)
    np.testing.assert_equal(get_contents(fast_result or batch_result), get_contents(batch_result))


def test_normalize_level_matches_arrow_lowercasing():
    levels = ["ΟΔΟΣ", "İZMİR", "STRAßE", "ÉTÉ", "ДОМА"]
    assert list(map(normalize_level, levels)) == pd.Series(levels, dtype="str").str.lower().tolist()


def test_single_row_prediction_matches_batch_prediction(caplog):
    frame = generate_table(400, classes=3)
    frame["shop"] = np.random.default_rng(0).integers(12, size=400)
    frame["note"] = [
        f"a {y} and {c} thing, number {i}"
        for i, (y, c) in enumerate(frame[["y", "colour"]].to_numpy())
    ]
    frame.loc[::7, "a"] = np.nan
    frame.loc[::9, "note"] = None
    steps = {"text": True, "target_means": True, "crosses": 4, "arithmetic": 6, "neighbours": 1}
    for model in ("boosting", "forest", "mlp", "sparse_linear"):
        run = mltune.train(
            prepare_spec(frame, model=model, features=steps, final="best"), out=model
        )
        expected = run.predict_proba(frame)
        labels = run.predict(frame)
        for index, row in frame[:10].to_dict("index").items():
            np.testing.assert_allclose(run.predict_proba(row), expected.loc[[index]], rtol=1e-6)
            pd.testing.assert_series_equal(run.predict(frame.loc[[index]]), labels.loc[[index]])
    with caplog.at_level("INFO", "mltune"):
        run.predict([row | {"colour": "mauve", "b": 1e6}])
    assert "colour (1)" in caplog.text and "b (1)" in caplog.text
    with pytest.raises(InputError, match=r"row 1, column .b.: .much. is not a number"):
        run.predict(row | {"b": "much"})
