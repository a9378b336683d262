"""run.db, a run's one source of truth. One process writes it; any number may read."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from mltune.core.jobs import Arrival, FoldResult, JobOutput, Point, Request
from mltune.core.types import Array, Json
from mltune.migrations.journal import upgrade_journal
from mltune.storage.files import FORMAT, check_format_version
from mltune.storage.packing import pack, unpack

JOURNAL_FILE = "run.db"
BUSY_TIMEOUT_SECONDS = 30
COMMIT_TIME_FRACTION = 0.02  # of a search's time
MAX_COMMIT_GAP_SECONDS = 1.0
_TABLES = f"""
BEGIN;
CREATE TABLE facts (key TEXT PRIMARY KEY, value BLOB);
CREATE TABLE trials (trial INTEGER PRIMARY KEY, point TEXT, config TEXT);
CREATE TABLE jobs (
    trial INTEGER, divisor INTEGER, fold INTEGER, clock REAL,
    status TEXT, spent REAL, best REAL, scores TEXT, seconds REAL, note TEXT,
    curve BLOB, prediction_type TEXT, predictions BLOB,
    UNIQUE (trial, fold, divisor)
);
CREATE TABLE arrivals (step INTEGER PRIMARY KEY, requests TEXT, starved INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ADD_JOB = f"""INSERT INTO jobs (trial, divisor, fold, clock, status, spent, best, scores, seconds,
    note, curve, prediction_type, predictions) VALUES ({", ".join("?" * 13)})"""


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._next_commit_time = 0.0

    @classmethod
    def create_in_memory(cls) -> Journal:
        db = sqlite3.connect(":memory:")
        db.executescript(_TABLES)
        return cls(db)

    @classmethod
    @contextmanager
    def open_for_reading(cls, run_directory: Path, copy: bool = False) -> Iterator[Journal]:
        """Yields a consistent snapshot. It delays a search's commits, unless it is a `copy`."""
        # Not read-only: after a crash, the first reader may have to roll back.
        db = sqlite3.connect(run_directory / JOURNAL_FILE, timeout=BUSY_TIMEOUT_SECONDS)
        try:
            db.execute("BEGIN")
            if (version := _read_version(db, run_directory)) < FORMAT or copy:
                with closing(db) as stored:
                    stored.backup(db := sqlite3.connect(""))  # spills to a temporary file
                _upgrade_schema(db, version)
            yield cls(db)
        finally:
            db.close()

    @classmethod
    @contextmanager
    def open_for_writing(cls, run_directory: Path) -> Iterator[Journal]:
        """The caller holds the run's lock."""
        with closing(
            sqlite3.connect(run_directory / JOURNAL_FILE, timeout=BUSY_TIMEOUT_SECONDS)
        ) as db:
            version = _read_version(db, run_directory)
            # Not WAL, which needs shared memory and so fails on a network file system (see
            # sqlite.org/useovernet.html). Spilling the cache would lock readers out until a commit.
            db.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_spill = OFF;")
            _upgrade_schema(db, version)
            try:
                yield cls(db)
            except BaseException:
                with suppress(sqlite3.Error):  # the first error is more informative
                    db.commit()
                raise
            db.commit()

    def commit(self) -> None:
        self._db.commit()

    def commit_if_scheduled(self) -> None:
        """A commit waits for the disk, so short jobs share one. It never waits for a reader."""
        if not self._db.in_transaction or (start := time.perf_counter()) < self._next_commit_time:
            return
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            self._db.commit()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:  # which keeps the transaction open
                raise
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {1000 * BUSY_TIMEOUT_SECONDS}")
        now = time.perf_counter()
        self._next_commit_time = now + min(
            (now - start) / COMMIT_TIME_FRACTION, MAX_COMMIT_GAP_SECONDS
        )

    def close(self) -> None:
        self._db.close()

    def _read_entry(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def get(self, key: str) -> Any:
        return json.loads(self._read_entry(key) or "null")

    def get_arrays(self, key: str) -> Json | None:
        packed = self._read_entry(key)
        return unpack(packed) if packed else None

    def put(self, arrays: dict[str, Json] | None = None, **entries: object) -> None:
        """Stores all of these or none."""
        rows: list[tuple[str, object]] = [
            (key, json.dumps(value)) for key, value in entries.items()
        ]
        rows += [(key, pack(value)) for key, value in (arrays or {}).items()]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def add_trial(self, trial: int, point: Point, config: Json) -> None:
        """Committed with the next job. Until then, a resumed search proposes it again."""
        row = trial, json.dumps(point), json.dumps(config, default=str, skipkeys=True)
        self._db.execute("INSERT OR IGNORE INTO trials VALUES (?, ?, ?)", row)

    def add_job(self, request: Request, fold: int, clock: float, output: JobOutput) -> None:
        curve = output.curve
        predictions = output.predictions
        arrays = (
            None if curve is None else curve.astype("<f8").tobytes(),
            None if predictions is None else predictions.dtype.str,
            None if predictions is None else predictions.tobytes(),
        )
        result = vars(output.result) | {"scores": json.dumps(output.result.scores)}
        self._db.execute(_ADD_JOB, (*request, fold, clock, *result.values(), *arrays))
        self.commit_if_scheduled()

    def add_arrival(self, step: int, arrival: Arrival) -> None:
        """Committed with the next job, like the trials that it leads to."""
        row = step, json.dumps(arrival.requests), arrival.starved
        self._db.execute("INSERT INTO arrivals VALUES (?, ?, ?)", row)

    def read_arrivals(self) -> dict[int, Arrival]:
        return {
            step: Arrival([Request(*request) for request in json.loads(requests)], bool(starved))
            for step, requests, starved in self._db.execute("SELECT * FROM arrivals")
        }

    def get_prediction_sizes(self) -> dict[int, int]:
        """By trial, of those whose predictions are kept."""
        query = """SELECT trial, sum(length(predictions)) FROM jobs
            WHERE predictions IS NOT NULL GROUP BY trial"""
        return dict(self._db.execute(query))

    def delete_predictions(self, trials: Collection[int]) -> None:
        if trials:
            with self._db:
                query = "UPDATE jobs SET predictions = NULL WHERE trial = ?"
                self._db.executemany(query, [(trial,) for trial in trials])
            with suppress(sqlite3.OperationalError):  # a reader may prevent it
                self._db.execute("VACUUM")

    def delete_search(self) -> None:
        with self._db:
            for table in ("jobs", "trials", "arrivals"):
                self._db.execute(f"DELETE FROM {table}")

    def delete_last_jobs(self, count: int) -> None:
        """Also deletes the trials that follow the last one with a remaining job."""
        with self._db:
            last = "SELECT rowid FROM jobs ORDER BY rowid DESC LIMIT ?"
            self._db.execute(f"DELETE FROM jobs WHERE rowid IN ({last})", (count,))
            self._db.execute("DELETE FROM trials WHERE trial > (SELECT max(trial) FROM jobs)")

    def read_points(self) -> list[Point]:
        rows = self._db.execute("SELECT point FROM trials ORDER BY trial")
        return [tuple(json.loads(point)) for (point,) in rows]

    def read_jobs(self, after: int = 0) -> Iterator[tuple[Request, int, Json, FoldResult]]:
        """Each with its fold and config, in the order in which they ended."""
        query = """SELECT trial, divisor, fold, config, status, spent, best, scores, seconds, note
            FROM jobs JOIN trials USING (trial) WHERE jobs.rowid > ? ORDER BY jobs.rowid"""
        for trial, rung_denominator, fold, config, *values in self._db.execute(
            query, (after,)
        ).fetchall():
            values[3] = json.loads(values[3])
            yield Request(trial, rung_denominator), fold, json.loads(config), FoldResult(*values)

    def read_elapsed_seconds(self) -> float:
        """Seconds that earlier commands spent on this run."""
        return self._db.execute("SELECT max(clock) FROM jobs").fetchone()[0] or 0.0

    def read_curves(self, trial: int | None = None) -> dict[tuple[int, int], Array]:
        """The curve of every (trial, fold)'s job at its highest rung."""
        query = f"""SELECT trial, fold, curve, min(divisor) FROM jobs
            WHERE curve IS NOT NULL {"AND trial = ?" if trial else ""} GROUP BY trial, fold"""
        rows = self._db.execute(query, [trial] if trial else [])
        return {(t, fold): np.frombuffer(curve, "<f8").reshape(-1, 3) for t, fold, curve, _ in rows}

    def read_joined_curves(self, trial: int | None = None) -> dict[tuple[int, int], Array]:
        """As `read_curves`, preceded by the steps that only lower rungs reported.

        A script that resumes from its checkpoint reports only the steps after it.
        """
        query = f"""SELECT trial, fold, curve FROM jobs WHERE length(curve) > 0
            {"AND trial = ?" if trial else ""} ORDER BY trial, fold, divisor DESC"""
        curves: dict[tuple[int, int], Array] = {}
        for number, fold, data in self._db.execute(query, [trial] if trial else []):
            curve = np.frombuffer(data, "<f8").reshape(-1, 3)
            earlier = curves.get((number, fold), curve)
            curves[number, fold] = np.vstack([earlier[earlier[:, 0] < curve[0, 0]], curve])
        return curves

    def read_predictions(self, trial: int, classes: int) -> Array:
        """A complete trial's validation predictions, fold after fold."""
        query = """SELECT prediction_type, predictions FROM jobs
            WHERE trial = ? AND predictions IS NOT NULL GROUP BY fold ORDER BY fold"""
        parts = [np.frombuffer(data, dtype) for dtype, data in self._db.execute(query, (trial,))]
        return np.concatenate(parts).reshape(-1, classes) if classes else np.concatenate(parts)


def _read_version(db: sqlite3.Connection, run_directory: Path) -> int:
    version = db.execute("PRAGMA user_version").fetchone()[0]
    check_format_version(version, run_directory / JOURNAL_FILE)
    return version


def _upgrade_schema(connection: sqlite3.Connection, version: int) -> None:
    if version == 0:  # an empty database
        connection.executescript(_TABLES)
    elif version < FORMAT:
        upgrade_journal(connection, version)
        connection.execute(f"PRAGMA user_version = {FORMAT}")
