import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

import mltune
from mltune.run import table_files
from tests.support import COMMAND, generate_table, invoke, prepare_spec

IDS = ["-a1B_x9", "@alice", "=1+1", "007", "#N/A", "_x0041_", "a\x01b", "12345678901234567890"]


def train_run(classes=0, **sections):
    table = generate_table(120, classes)
    if classes == 2:
        table["y"] = (table["y"] == "k1").astype(int)
    rows = table[: len(IDS)].drop(columns="y").assign(id=IDS)
    rows.to_csv("new.csv", index=False)
    return mltune.train(prepare_spec(table, model="linear", **sections), out="run")


def read_output(name):
    if name.endswith(".parquet"):
        return pd.read_parquet(name)
    if name.endswith(".jsonl"):
        return pd.DataFrame(map(json.loads, Path(name).read_text().splitlines()))
    sheet = CalamineWorkbook.from_path(name).get_sheet_by_index(0, load_merged_cells=False)
    header, *rows = sheet.to_python()
    return pd.DataFrame(rows, columns=header)


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl", "out.xlsx"])
def test_typed_formats_keep_ids_exact(name):
    expected = train_run().predict("new.csv")
    for command in (["predict"], ["explain", "--top", 2]):
        invoke(*command, "run", "new.csv", "--keep", "id", "-o", name)
        output = read_output(name)
        assert output["id"].tolist() == IDS
        np.testing.assert_allclose(output["prediction"], expected, rtol=1e-12)
    assert list(output)[-3:] == ["column_2", "value_2", "contribution_2"]


def test_csv_stops_at_a_formula_unless_the_user_chooses():
    train_run()
    Path("out.csv").write_text("earlier")
    argv = ["predict", "run", "new.csv", "--keep", "id", "-o", "out.csv"]
    assert "'id', row 1" in invoke(*argv, code=2).stderr
    assert Path("out.csv").read_text() == "earlier"
    for choice, expected in (("raw", IDS[:3]), ("escape", [f"'{text}" for text in IDS[:3]])):
        invoke(*argv, "--formula-text", choice)
        assert pd.read_csv("out.csv")["id"].tolist()[:3] == expected


def test_unwritable_formats_leave_no_file(monkeypatch):
    train_run()
    monkeypatch.setattr(table_files, "XLSX_MAX_ROWS", 2)
    for name, message in (("out.xlsx", "at most 2 rows"), ("out.csv.gz", "not written")):
        assert message in invoke("predict", "run", "new.csv", "-o", name, code=2).stderr
    argv = ["predict", "run", "new.csv", "--keep", "id", "--keep", "id", "-o", "out.jsonl"]
    assert "'id' twice" in invoke(*argv, code=2).stderr
    assert not list(Path().glob("*out*"))


def predict_like(sample, *options, code=0):
    pd.DataFrame(sample).to_csv("sample.csv", index=False)
    argv = ["predict", "run", "new.csv", "--like", "sample.csv", "-o", "out.parquet", *options]
    return invoke(*argv, code=code).stderr


def test_like_follows_the_sample_ids_and_value_kind():
    expected = train_run(classes=2).predict_table("new.csv")[::-1]
    for values, options, source in [
        (0.5, [], "p_1"),
        ([0, 1] * 4, [], "prediction"),
        (0, [], "p_1"),
        (0, ["--like-values", "labels"], "prediction"),
    ]:
        messages = predict_like({"id": IDS[::-1], "Target": values}, *options)
        output = pd.read_parquet("out.parquet")
        assert output.to_dict("list") == {"id": IDS[::-1], "Target": expected[source].tolist()}
    assert "split.test=0" in messages


def test_like_matches_class_columns_and_row_numbers():
    expected = train_run(classes=3, split={"test": 0}).predict_proba("new.csv")
    messages = predict_like({"Row": range(1, 9), "is_k2": 0, "is_k0": 0, "is_k1": 0})
    output = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(output.iloc[:, 1:], expected[["k2", "k0", "k1"]])
    assert "split.test=0" not in messages


def test_like_rejects_a_sample_of_another_table():
    train_run()
    for sample, message in [
        ({"id": ["other", *IDS], "y": 0}, "lacks 1 id"),
        ({"key": range(5, 13), "y": 0}, "no column 'key'"),
        ({"id": IDS, "y": 0, "z": 0}, "one prediction"),
        ({"id": IDS}, "only the column"),
    ]:
        assert message in predict_like(sample, code=2)
    assert not Path("out.parquet").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_standard_output_error():
    train_run()
    with Path("/dev/full").open("wb") as output:
        argv = [*COMMAND, "predict", "run", "new.csv"]
        process = subprocess.run(argv, stdout=output, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1
    assert "Cannot write to standard output: No space left" in process.stderr
    assert "Traceback" not in process.stderr
