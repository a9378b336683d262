import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mltune.core.exceptions import InputError
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.dataset_loading import SplitTable, load_dataset
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.splitter import Splitter
from tests.support import generate_table

SCHEMES = st.sampled_from([{"validation": 0.1}, {"validation": 0.35}, {"folds": 2}, {"folds": 5}])


def split_frame(frame, kind="regression", data=(), **keys):
    options = SplitOptions(**keys if "folds" in keys else {"validation": 0.2} | keys)
    data = DataOptions(target="y", **dict(data))
    labelled = LabelledTable.from_source(frame, data, group=options.group, time=options.time)
    return Splitter(RowIdentity(labelled), data, options, kind).split(options).split


def list_fold_partitions(split):
    return [
        (split.development[train], split.development[validation], split.test)
        for train, validation in split.folds
    ]


@settings(max_examples=30)
@given(
    st.integers(20, 150),
    st.floats(0, 0.5),
    SCHEMES,
    st.sampled_from([None, "group", "time"]),
    st.integers(0, 9),
)
def test_partitions_are_disjoint_and_complete(row_count, test_fraction, scheme, split_key, seed):
    unit = np.random.default_rng(seed).integers(0, row_count // 2, row_count)
    frame = generate_table(row_count, 3, seed).assign(unit=unit)
    try:
        split = split_frame(
            frame,
            "classification",
            test=test_fraction,
            **scheme,
            **({split_key: "unit"} if split_key else {}),
        )
    except InputError:
        assume(False)
    assert sorted([*split.development, *split.test]) == list(range(row_count))
    for train, validation, test in list_fold_partitions(split):
        units = [
            set(unit[partition] if split_key else partition)
            for partition in (train, validation, test)
        ]
        assert units[0] and units[1] and sum(map(len, units)) == len(set.union(*units))
        if split_key == "time":
            assert max(units[0]) < min(units[1]) and max(units[1]) < min(units[2], default=np.inf)
        else:
            assert len(train) + len(validation) + len(test) == row_count
    if "folds" in scheme and split_key != "time":
        assert sorted(
            np.concatenate([validation for _, validation, _ in list_fold_partitions(split)])
        ) == sorted(split.development)


def test_split_is_stratified():
    frame = generate_table(1000).assign(y=np.repeat(["a", "b", "c"], [900, 80, 20]))
    for partition, fraction in zip(
        list_fold_partitions(split_frame(frame, "classification"))[0], (0.6, 0.2, 0.2), strict=True
    ):
        assert frame["y"][partition].value_counts().tolist() == [
            900 * fraction,
            80 * fraction,
            20 * fraction,
        ]


def test_appended_rows_move_only_rows_at_the_boundary():
    frame = generate_table(1100)
    before = set(split_frame(frame[:1000]).test)
    after = set(split_frame(frame).test)
    assert len(before ^ {row for row in after if row < 1000}) <= 15
    assert len(before & set(split_frame(frame[:1000], seed=1).test)) < 60


def test_an_id_keeps_the_split_when_values_change():
    frame = generate_table(100).assign(key=[f"r{i}" for i in range(100)])
    first = split_frame(frame, data={"id": "key"}).test
    second = split_frame(frame.assign(a=1, new=2), data={"id": "key"}).test
    assert first.tolist() == second.tolist()
    with pytest.raises(InputError, match="must be unique"):
        split_frame(frame, data={"id": "colour"})


def test_identical_rows_are_assigned_independently():
    frame = pd.concat([generate_table(1)] * 50 + [generate_table(50, seed=1)], ignore_index=True)
    assert 4 <= (split_frame(frame).test < 50).sum() <= 16


def test_test_rows_start_at_a_date_after_a_gap():
    days = pd.date_range("2024-01-01", periods=100)
    frame = generate_table(100).assign(day=days.strftime("%d/%m/%Y")).sample(frac=1, random_state=0)
    days = days[frame.index]
    split = split_frame(frame, time="day", gap="7d", test={"from": "2024-03-20"})
    train, validation, test = list_fold_partitions(split)[0]
    assert days[test].min() == pd.Timestamp("2024-03-20")
    assert (
        (days[test].min() - days[validation].max()).days
        == (days[validation].min() - days[train].max()).days
        == 8
    )


def build_split_table(frame, data):
    options = SplitOptions(validation=0.2, independent=True)
    identity = RowIdentity(LabelledTable.from_source(frame, data))
    partitions = Splitter(identity, data, options, "regression").split(options)
    return SplitTable(identity, options, "regression", partitions)


def test_load_dataset_does_not_modify_the_table():
    data = DataOptions(target="y", categorical=["a"])
    source = build_split_table(generate_table(100), data)
    table = source.identity.table
    columns = dict(table.columns)
    first = load_dataset(lambda: source, data, False).dataset
    assert len(table.raw.frame) == 100
    assert all(table.columns[name] is column for name, column in columns.items())
    assert load_dataset(lambda: source, data, False).dataset.summary == first.summary


def test_load_dataset_frees_columns_before_encoding(monkeypatch):
    data = DataOptions(target="y")
    references = []
    encode = Schema.encode

    def load_table():
        source = build_split_table(generate_table(100), data)
        references.append(weakref.ref(source.identity.table.columns["a"]))
        return source

    def encode_if_freed(schema, columns):
        assert references.pop()() is None
        return encode(schema, columns)

    monkeypatch.setattr(Schema, "encode", encode_if_freed)
    load_dataset(load_table, data, False)
    assert not references


def test_unseen_test_groups_cover_the_range_of_group_deviations():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(100), 4)
    frame = generate_table(400).assign(unit=group, y=rng.permutation(100)[group] * 1.0)
    data = DataOptions(target="y")
    identity = RowIdentity(LabelledTable.from_source(frame, data))
    for seed in range(5):
        options = SplitOptions(group="unit", unseen=0.99, validation=0.2, seed=seed)
        partitions = Splitter(identity, data, options, "regression").split(options)
        unseen = partitions.split.test[~partitions.test_is_seen]
        deviations = np.abs(frame.y[unseen] - frame.y.mean())
        assert np.diff(np.unique([0, *deviations, 50])).max() <= 6
