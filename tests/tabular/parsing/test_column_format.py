"""A `ColumnFormat` loads from every stored format version."""

import json
from dataclasses import asdict

from mltune.tabular.parsing.column import ColumnFormat

FORMAT_1_FIELDS = {
    "kind": "number",
    "decimal": ",",
    "date_order": None,
    "unit": "kg",
    "na_is_missing": False,
}


def test_format_1_fields_get_defaults():
    assert ColumnFormat.from_json(FORMAT_1_FIELDS) == ColumnFormat("number", ",", unit="kg")


def test_format_2_field_is_renamed_and_round_trips():
    column_format = ColumnFormat.from_json(FORMAT_1_FIELDS | {"both_marks": True, "codes": [-9]})
    assert column_format.mixed_separators
    assert column_format.codes == (-9,)
    assert ColumnFormat.from_json(json.loads(json.dumps(asdict(column_format)))) == column_format
