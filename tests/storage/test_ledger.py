"""The ledger's storage: chunk encoding, the index, compaction and unusable files."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mltune.core.exceptions import InputError
from mltune.storage import array_chunks
from mltune.storage.blob_store import BlobStore
from mltune.storage.ledger import Ledger
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.splitting import snapshot as snapshot_module
from mltune.tabular.splitting import snapshot_store as snapshots
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.recognition import Recognition
from mltune.tabular.splitting.snapshot import SplitRule, generate_row_ids
from mltune.tabular.splitting.snapshot_ledger import (
    find_scored_snapshots,
    find_snapshots,
    record_snapshot,
)

ROW_COUNT = 1_000


def make_table(kind, seed, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    features = {
        "continuous": rng.normal(size=(row_count, 12)),
        "rounded": rng.normal(size=(row_count, 12)).round(2),
        "coded": rng.geometric(0.3, size=(row_count, 33)),
    }[kind]
    return pd.DataFrame(features).add_prefix("x").assign(y=rng.integers(2, size=row_count))


def build_identity(table):
    return RowIdentity(LabelledTable.from_source(table, DataOptions(target="y")))


def build_snapshot(table):
    """Every fifth row is a test row."""
    identity = build_identity(table)
    fingerprints = identity.fingerprints
    is_test = np.arange(len(table)) % 5 == 0
    return identity.build_snapshot(
        fingerprints, generate_row_ids(fingerprints), SplitRule(0, "0.2"), is_test
    )


def recognise_rows(table, candidates):
    identity = build_identity(table)
    recognition = Recognition(identity.fingerprints, identity.select_comparable_columns)
    recognition.search(candidates, is_enough=lambda: False)
    return recognition


def find_candidates(ledger, table):
    return list(find_snapshots(ledger, build_identity(table)))


def rotate_features(table):
    features = table.drop(columns="y")
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(features.shape[1],) * 2))[0]
    return (features @ rotation).add_prefix("pc").assign(y=table["y"])


def shuffle_rows(table):
    return table.sample(frac=1, random_state=0)


def test_encoded_state_round_trips_and_reuses_unchanged_chunks():
    rng = np.random.default_rng(0)
    row_hashes = rng.integers(2**63, size=50_000).astype(np.uint64)
    times = np.where(row_hashes % 7 == 0, np.nan, row_hashes % 300)
    state = {"ids": row_hashes, "times": times, "flags": times > 5, "empty": np.empty(0), "n": 1}
    encoded = array_chunks.encode_state(state, row_hashes)
    np.testing.assert_equal(array_chunks.decode_state(*encoded), state)

    window = slice(1_000, 49_000)
    shifted = array_chunks.encode_state({"ids": row_hashes[window]}, row_hashes[window])
    assert len(shifted.blobs) > 8
    assert (
        len(shifted.blobs.keys() - encoded.blobs.keys()) <= 3
    )  # the root and the first and last chunks


EDITS = {
    "head": lambda table: table[:150],
    "random sample": lambda table: table.sample(100, random_state=0),
    "reordered, extended and sampled": lambda table: (
        table.iloc[:, ::-1].assign(z=1.5).sample(frac=0.6, random_state=0)
    ),
    "rotated": rotate_features,
    "rescaled and shuffled": lambda table: shuffle_rows((table * 3 + 1).assign(y=table["y"])),
    "renamed, dropped and sampled": lambda table: (
        table.drop(columns="x0")
        .rename(columns=lambda name: name.replace("x", "feature"))
        .sample(frac=0.6, random_state=0)
    ),
}


@pytest.mark.parametrize("kind", ["continuous", "rounded", "coded"])
def test_index_returns_edited_versions_and_no_unrelated_table(kind):
    ledger = Ledger(Path("ledger.db"))
    stored = [build_snapshot(make_table(kind, seed)) for seed in range(8)]
    for snapshot in stored:
        record_snapshot(ledger, snapshot)
    assert find_candidates(ledger, make_table(kind, seed=99)) == []
    for name, edit_table in EDITS.items():
        candidates = find_candidates(ledger, edit_table(make_table(kind, seed=0)))
        assert [snapshot.digest for snapshot in candidates] == [stored[0].digest], name


TARGETS = {
    "binary": lambda rng, count: rng.integers(2, size=count),
    "rare class": lambda rng, count: (rng.random(count) < 0.05).astype(int),
    "rounded": lambda rng, count: rng.normal(size=count).round(1),
    "continuous": lambda rng, count: rng.normal(size=count),
}


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_target_alone_identifies_rows_in_a_shifted_window(target, is_compacted):
    table = make_table("continuous", 0, 1_500)
    table["y"] = TARGETS[target](np.random.default_rng(1), len(table))
    snapshot = build_snapshot(table[:ROW_COUNT])
    candidate = snapshots.compact_snapshot(snapshot) if is_compacted else snapshot
    ids = recognise_rows(rotate_features(table[200:]), [candidate]).get_row_ids()
    is_test = snapshot.is_test[200:]
    np.testing.assert_array_equal(ids[:800][is_test], snapshot.ids[200:][is_test])
    assert not np.isin(ids[800:], snapshot.ids).any()


@pytest.mark.parametrize(("target", "is_ambiguous"), [("continuous", False), ("rounded", True)])
def test_target_values_identify_a_shuffled_table(target, is_ambiguous):
    table = make_table("continuous", 0)
    table["y"] = TARGETS[target](np.random.default_rng(1), ROW_COUNT)
    snapshot = build_snapshot(table)
    recognition = recognise_rows(shuffle_rows(rotate_features(table)), [snapshot])
    assert set(recognition.get_row_ids()) == set(snapshot.ids)
    assert bool(recognition.versions) != is_ambiguous


UNINFORMATIVE_TARGETS = {
    "sorted": lambda rng, count: np.arange(count) * 3 // count,
    "periodic": lambda rng, count: np.arange(count) % 3,
    "counter": lambda rng, count: np.arange(count),
    "permutation": lambda rng, count: rng.permutation(count),
}


@pytest.mark.parametrize("target", TARGETS | UNINFORMATIVE_TARGETS)
def test_unrelated_tables_with_one_target_distribution_have_disjoint_ids(target):
    make_target = (TARGETS | UNINFORMATIVE_TARGETS)[target]
    tables = [
        make_table("continuous", seed).assign(y=make_target(np.random.default_rng(seed), ROW_COUNT))
        for seed in range(3)
    ]
    stored = [build_snapshot(table) for table in tables[1:]]
    ids = recognise_rows(tables[0], stored).get_row_ids()
    assert not np.isin(ids, [snapshot.ids for snapshot in stored]).any()


def test_large_table_is_recognised_without_its_identifier_columns(monkeypatch):
    monkeypatch.setattr(
        snapshot_module, "MAX_SNAPSHOT_BYTES", 0
    )  # the column limit of 700,000 rows
    monkeypatch.setattr(snapshot_module, "MAX_RANKED_ROWS", 0)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(200, size=(ROW_COUNT, 8))).add_prefix("x")
    table["y"] = rng.integers(2, size=ROW_COUNT)
    identifiers = pd.DataFrame(rng.integers(10**12, size=(ROW_COUNT, 4))).add_prefix("id")
    snapshot = build_snapshot(identifiers.join(table))
    shuffled = shuffle_rows(table)
    ids = recognise_rows(shuffled, [snapshot]).get_row_ids()
    np.testing.assert_array_equal(ids, snapshot.ids[shuffled.index])


def test_compaction_bounds_the_size_and_keeps_scored_test_rows(monkeypatch):
    rule = snapshots.CompactionRule(threshold_bytes=0, min_snapshot_bytes=0, exempt_count=1)
    monkeypatch.setattr(snapshots, "COMPACTION_RULES", [rule])
    ledger = Ledger(Path("ledger.db"))
    table = make_table("continuous", seed=0)
    scored = build_snapshot(table)
    record_snapshot(ledger, scored)
    with BlobStore.open(ledger.path, writing=True) as store:
        snapshots.save_snapshot(store, scored, is_scored=True)
    sizes = []
    for seed in range(1, 12):
        record_snapshot(ledger, build_snapshot(make_table("continuous", seed)))
        sizes.append(ledger.path.stat().st_size)
    assert sizes[-1] < 1.1 * sizes[5]

    edited = shuffle_rows(table.drop(columns="x0"))
    candidates = find_candidates(ledger, edited)
    assert [snapshot.is_compacted for snapshot in candidates] == [True]
    ids = recognise_rows(edited, candidates).get_row_ids()
    is_test = scored.is_test[edited.index]
    np.testing.assert_array_equal(ids[is_test], scored.ids[edited.index][is_test])


def test_small_snapshots_are_compacted_except_the_most_recent(monkeypatch):
    rules = [rule._replace(threshold_bytes=0) for rule in snapshots.COMPACTION_RULES]
    monkeypatch.setattr(snapshots, "COMPACTION_RULES", rules)
    ledger = Ledger(Path("ledger.db"))
    for seed in range(14):
        with ledger.open(writing=True) as store:
            snapshot = build_snapshot(make_table("continuous", seed))
            snapshots.save_snapshot(store, snapshot, is_scored=True)
    entries = ledger.read(lambda store: store.list_entries(snapshots.SNAPSHOT))
    assert [entry.metadata["is_compacted"] for entry in entries] == [False] * 8 + [True] * 6
    assert entries[-1].metadata["size"] < entries[0].metadata["size"] / 5


def test_table_with_few_index_keys_is_compared_with_the_latest_snapshot():
    ledger = Ledger(Path("ledger.db"))
    tables = [make_table("coded", seed)[["x0", "x1", "x2", "y"]] for seed in range(6)]
    for table in tables:
        record_snapshot(ledger, build_snapshot(table))
    candidates = find_candidates(ledger, tables[-1].sample(frac=0.6, random_state=0).assign(z=1))
    assert [snapshot.digest for snapshot in candidates] == [build_snapshot(tables[-1]).digest]


def test_evaluation_compares_scored_snapshots_that_the_index_misses(monkeypatch):
    monkeypatch.setattr(snapshots, "find_candidates", lambda *_: [])
    monkeypatch.setattr(snapshots, "RECENT_SNAPSHOT_COUNT", 0)
    ledger = Ledger(Path("ledger.db"))
    scored, unscored, query = (build_snapshot(make_table("rounded", seed)) for seed in range(3))
    record_snapshot(ledger, unscored)
    with BlobStore.open(ledger.path, writing=True) as store:
        snapshots.save_snapshot(store, scored, is_scored=True)
    assert [snapshot.digest for snapshot in find_scored_snapshots(ledger, query)] == [scored.digest]


def test_corrupt_blob_is_reported():
    ledger = Ledger(Path("ledger.db"))
    table = make_table("coded", seed=0)
    record_snapshot(ledger, build_snapshot(table))
    with closing(sqlite3.connect(ledger.path)) as connection, connection:
        connection.execute("UPDATE blobs SET content = zeroblob(10) WHERE id = 1")
    with pytest.raises(InputError, match=r"ledger\.db is damaged"):
        find_candidates(ledger, table)
