"""Rows keep their partition, and the ledger recognises them, however their table is edited."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mltune
from mltune.storage.packing import unpack
from mltune.tabular.splitting.snapshot import TableSnapshot
from tests.support import generate_table, invoke, read_trials

ROW_COUNT = 400


def make_continuous_table(seed):
    return generate_table(2 * ROW_COUNT, seed=seed)


def make_coded_table(seed):
    """No cell is rare: only their combination identifies a row."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(6, size=(2 * ROW_COUNT, 9)), columns=[*"abcdefghi"])
    return frame.assign(y=np.where(frame["a"] + rng.normal(size=2 * ROW_COUNT) > 3, "yes", "no"))


def choose_feature(frame, rng):
    return rng.choice([name for name in frame.select_dtypes("number") if name != "y"])


def make_recomputation(function):
    def edit(frame, pool, rng):
        return frame.assign(**{(name := choose_feature(frame, rng)): function(frame[name])})

    return edit


def edit_cells(frame, pool, rng):
    name = choose_feature(frame, rng)
    return frame.assign(**{name: frame[name].mask(rng.random(len(frame)) < 0.1, 77)})


def append_rows(frame, pool, rng):
    appended = pool.drop(frame.index, errors="ignore").sample(60, random_state=rng)
    appended = appended.reindex(columns=frame.columns)
    return pd.concat([frame, appended.fillna(frame.iloc[0].to_dict())])


EDITS = {
    "add": lambda frame, _, rng: frame.assign(
        **{f"new{len(frame.columns)}": rng.normal(size=len(frame))}
    ),
    "drop": lambda frame, _, rng: frame.drop(columns=choose_feature(frame, rng)),
    "rename": lambda frame, *_: frame.rename(
        columns=lambda name: name if name == "y" else f"my {name}"
    ),
    "scale": make_recomputation(lambda column: column / 100 + 1),
    "square": make_recomputation(lambda column: (column - 1) ** 2),
    "edit": edit_cells,
    "append": append_rows,
    "remove": lambda frame, _, rng: frame[rng.random(len(frame)) < 0.8],
    "shuffle": lambda frame, _, rng: frame.sample(frac=1, random_state=rng),
    "reverse": lambda frame, *_: frame.iloc[:, ::-1],
}


def train_linear(frame, output_directory, data=(), **split):
    frame.to_csv(f"{output_directory}.csv", index=False)
    data = {"path": f"{output_directory}.csv", "target": "y", **dict(data)}
    model = {"type": "linear", "l2": 0.01 if output_directory.endswith("a") else 0.02}
    spec = {"data": data, "model": model, "split": {"validation": 0.2} | split}
    return mltune.train(spec, out=output_directory)


def read_test_rows(frame, output_directory):
    snapshot = TableSnapshot.from_state(unpack(Path(output_directory, "sides.npz").read_bytes()))
    return set(frame.index[snapshot.is_test])


@settings(max_examples=12)
@given(
    st.sampled_from([make_continuous_table, make_coded_table]),
    st.lists(st.sampled_from(sorted(EDITS)), min_size=1, max_size=3, unique=True),
    st.integers(0, 99),
)
def test_edits_preserve_test_rows_and_their_evaluation(make_table, edits, seed):
    directory = tempfile.mkdtemp(dir=".")
    os.environ["MLTUNE_LEDGER"] = f"{directory}/ledger.db"
    full_table = make_table(seed)
    rng = np.random.default_rng(seed)
    frame = edited = full_table[:ROW_COUNT]
    for name in edits:
        edited = EDITS[name](edited, full_table[ROW_COUNT:], rng)
    train_linear(frame, f"{directory}/a").evaluate()
    second = train_linear(edited, f"{directory}/b", {"drop": []}, independent=True)
    before = read_test_rows(frame, f"{directory}/a")
    after = read_test_rows(edited, f"{directory}/b")
    assert before & set(edited.index) == after & set(frame.index)
    assert len(after) == pytest.approx(0.2 * len(edited), rel=0.25)
    if set(edits) - {"shuffle", "reverse"}:
        with pytest.raises(mltune.TestRowsUsed):
            second.evaluate()


def test_rows_are_recognised_with_every_feature_standardised_and_under_a_new_target():
    frame = generate_table(300, classes=2).drop(columns="colour")
    train_linear(frame, "a").evaluate()
    scaled = frame.assign(**{name: (frame[name] - 3) / 7 for name in "abc"})
    for name, edited in (("b", scaled), ("c", frame.assign(y=generate_table(300, seed=9)["y"]))):
        with pytest.raises(mltune.TestRowsUsed):
            train_linear(edited, name).evaluate()
        assert read_test_rows(edited, name) == read_test_rows(frame, "a")


def make_unrelated_table(kind, seed):
    rng = np.random.default_rng(seed)
    ids = np.arange(1, 1001)
    days = pd.date_range("2020-01-01", periods=1000)
    return {
        "ids": generate_table(1000, 2, seed).assign(id=ids),
        "rare labels": generate_table(1000, seed=seed).assign(
            id=ids, y=(rng.random(1000) < 0.03) * 1
        ),
        "few values": pd.DataFrame(
            {"id": ids, "a": rng.integers(3, size=1000), "y": rng.integers(2, size=1000)}
        ),
        "codes": make_coded_table(seed).assign(
            doubled=lambda frame: frame["a"] * 2, id=ids[: 2 * ROW_COUNT]
        ),
        "calendar": pd.DataFrame(
            {"id": ids, "day": days, "month": days.month, "off": days.day_of_year % 17 == 0}
        ).assign(y=rng.normal(size=1000)),
    }[kind]


@pytest.mark.parametrize("data", [{}, {"id": "id"}])
@pytest.mark.parametrize("kind", ["ids", "rare labels", "few values", "codes", "calendar"])
def test_unrelated_tables_get_first_evaluations(kind, data):
    for seed in (0, 1):
        run = train_linear(make_unrelated_table(kind, seed), f"run{seed}", data, independent=True)
        assert run.evaluate()["look"] == 1 and run.summary["follows"] is None


def test_binary_target_is_not_matched_with_an_unrelated_count_target():
    counts = np.random.default_rng(0).geometric(0.01, 1000) - 1
    train_linear(generate_table(1000).assign(y=counts), "counts", independent=True).evaluate()
    labelled = generate_table(600, seed=1).rename(columns=str.upper)
    labelled["y"] = (labelled.pop("Y") > 2).astype(int)
    run = train_linear(labelled, "labels", independent=True)
    assert run.evaluate()["look"] == 1 and run.summary["follows"] is None


@pytest.mark.parametrize("key", ["group", "time"])
@pytest.mark.parametrize("edit", ["renamed", "later rows"])
def test_group_and_time_partitions_are_reused(key, edit):
    full_table = generate_table(500).assign(unit=np.arange(500) // 10)
    train_linear(frame := full_table[:400], "a", **{key: "unit"}).evaluate()
    edited = frame.rename(columns={"unit": "u"}) if edit == "renamed" else full_table
    train_linear(edited, "b", **{key: "u" if edit == "renamed" else "unit"})
    moves_cutoff = key == "time" and edit == "later rows"
    expected = set() if moves_cutoff else read_test_rows(frame, "a")
    assert read_test_rows(edited, "b") & set(frame.index) == expected
    invoke("evaluate", "b", code=0 if moves_cutoff else 3)


def test_a_run_that_followed_a_table_repeats_from_its_run_directory(monkeypatch):
    train_linear(generate_table(), "a")
    second = train_linear(generate_table().assign(d=lambda frame: frame["a"] ** 2), "b")
    assert second.summary["follows"] == "a.csv"
    shutil.rmtree("runs")
    for name in ("spec", "best"):
        repeated_run = mltune.train(f"b/{name}.yaml", out=name)
        assert (
            read_trials(name) == read_trials("b")
            and repeated_run.summary["data_hash"] == second.summary["data_hash"]
        )
        shutil.rmtree("runs")
    assert "Permutation importance" in second.report().read_text()


def test_runs_with_and_without_a_column_are_compared():
    train_linear(generate_table(), "a", {"drop": ["a"]})
    train_linear(generate_table().assign(d=lambda frame: frame["a"] ** 2), "b")
    assert "better" in invoke("report", "a", "b").stdout
