"""Random sequences of table edits, spec changes, `train` and `evaluate`.

The model of the ledger is a set of row numbers, which the table's index carries and no file has.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import mltune
from mltune.tabular.splitting.snapshot_ledger import read_snapshot

POOL_ROW_COUNT = 1_500
INITIAL_ROW_COUNT = 300
MIN_ROW_COUNT = 150
MIN_TEST_FRACTION = 0.02
MIN_DEVELOPMENT_FRACTION = 0.4
KEY_COLUMNS = ["subject", "site", "day", "y"]
SPLITS = [
    {},
    {"independent": True},
    {"independent": True, "seed": 1},
    {"independent": True, "test": 0.3},
    {"group": "subject"},
    {"group": "site"},
    {"group": "subject", "unseen": 0.75},
    {"time": "day"},
    {"time": "day", "group": "site"},
]


def make_pool(is_classification):
    rng = np.random.default_rng(0)
    pool = pd.DataFrame(rng.normal(size=(POOL_ROW_COUNT, 4)).round(3), columns=[*"abcd"])
    pool["subject"] = [f"p{number}" for number in rng.integers(60, size=POOL_ROW_COUNT)]
    pool["site"] = [f"s{number}" for number in rng.integers(25, size=POOL_ROW_COUNT)]
    pool["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(pool.index // 3, "D")
    signal = (pool["a"] + rng.normal(size=POOL_ROW_COUNT)).round(3)
    return pool.assign(y=np.where(signal > 0, "yes", "no") if is_classification else signal)


def list_features(table):
    return [name for name in table if name not in KEY_COLUMNS]


def append_rows(table, pool, rng):
    appended = pool.loc[table.index.max() + 1 :][: rng.choice([20, 150])]
    new_features = {name: rng.normal(size=len(appended)).round(3) for name in list_features(table)}
    return pd.concat([table, appended[KEY_COLUMNS].assign(**new_features)])


def remove_rows(table, pool, rng):
    return table[rng.random(len(table)) < 0.8] if len(table) > 2 * MIN_ROW_COUNT else table


def truncate_rows(table, pool, rng):
    return table.sort_index()[: max(len(table) // 2, MIN_ROW_COUNT)]


def shuffle_rows(table, pool, rng):
    return table.sample(frac=1, random_state=rng)


def add_column(table, pool, rng):
    return table.assign(**{f"x{rng.integers(10**6)}": rng.normal(size=len(table)).round(3)})


def drop_column(table, pool, rng):
    features = list_features(table)
    return table.drop(columns=rng.choice(features)) if len(features) > 1 else table


def rename_features(table, pool, rng):
    return table.rename(columns={name: f"{name}_new" for name in list_features(table)})


def rescale_features(table, pool, rng):
    return table.assign(**{name: table[name] * 2 + 1 for name in list_features(table)})


def edit_cells(table, pool, rng):
    name = rng.choice(list_features(table))
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < 0.1, 7.0)})


EDITS = [
    append_rows,
    remove_rows,
    truncate_rows,
    shuffle_rows,
    add_column,
    drop_column,
    rename_features,
    rescale_features,
    edit_cells,
]


class Command(NamedTuple):
    spec: dict
    run_directory: Path
    test_rows: frozenset


class Score(NamedTuple):
    test_rows: frozenset
    value: float


class LedgerMachine(RuleBasedStateMachine):
    @initialize(is_classification=st.booleans(), split=st.sampled_from(SPLITS))
    def create_project(self, is_classification, split):
        self.parent_directory = Path.cwd()
        os.chdir(tempfile.mkdtemp(dir="."))
        self.pool = make_pool(is_classification)
        self.table = self.pool[:INITIAL_ROW_COUNT]
        self.split = split
        self.l2 = 0.01
        self.commands = []
        self.scores = []
        self.train_model()

    def teardown(self):
        os.chdir(getattr(self, "parent_directory", "."))

    @rule(edits=st.lists(st.sampled_from(EDITS), min_size=1, max_size=2), seed=st.integers(0, 9))
    def edit_table(self, edits, seed):
        rng = np.random.default_rng([seed, len(self.commands)])
        for apply_edit in edits:
            self.table = apply_edit(self.table, self.pool, rng)
        self.train_model()

    @rule(split=st.sampled_from(SPLITS))
    def change_split(self, split):
        self.split = split
        self.train_model()

    @rule()
    def change_model(self):
        self.l2 *= 4
        self.train_model()

    def train_model(self):
        path = f"table{len(self.commands)}.csv"
        self.table.to_csv(path, index=False)
        spec = {
            "data": {"path": path, "target": "y"},
            "model": {"type": "linear", "l2": self.l2},
            "split": {"validation": 0.2} | self.split,
        }
        run = mltune.train(spec, workers=1)
        counts = run.summary["rows"]
        assert counts["test"] >= MIN_TEST_FRACTION * len(self.table)
        assert counts["development"] >= MIN_DEVELOPMENT_FRACTION * len(self.table)
        is_test = read_snapshot((run.folder / "sides.npz").read_bytes(), run.folder).is_test
        self.commands.append(Command(spec, run.folder, frozenset(self.table.index[is_test])))

    @precondition(lambda self: len(self.commands) > 1)
    @rule(data=st.data())
    def repeat_command(self, data):
        command = self.commands[data.draw(st.integers(0, len(self.commands) - 2))]
        assert mltune.train(command.spec, workers=1).folder == command.run_directory

    @rule(age=st.integers(0, 2))
    def evaluate_run(self, age):
        command = self.commands[max(len(self.commands) - 1 - age, 0)]
        run = mltune.load(command.run_directory)
        overlapping = [score for score in self.scores if score.test_rows & command.test_rows]
        try:
            result = run.evaluate()
        except mltune.TestRowsUsed:
            assert overlapping
            result = run.evaluate(reuse_test=True)
            scored_rows = frozenset().union(*(score.test_rows for score in overlapping))
            assert result["reused_rows"] == len(scored_rows & command.test_rows)
            assert result["look"] == len(overlapping) + 1
        else:
            if overlapping:  # only a recorded score may be shown again
                values = [
                    score.value for score in overlapping if score.test_rows == command.test_rows
                ]
                assert pytest.approx(result["value"]) in values
                return
            assert result["look"] == 1
        self.scores.append(Score(command.test_rows, result["value"]))


TestLedgerMachine = LedgerMachine.TestCase
TestLedgerMachine.settings = settings(max_examples=3, stateful_step_count=6)
