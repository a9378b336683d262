"""run.db needs only file locks, and a search never waits for its readers."""

import sqlite3
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from threading import Thread
from time import sleep

import pytest

import mltune
from mltune.core.jobs import FoldResult, JobOutput, Request
from mltune.executors.local import LocalWorkers
from mltune.storage import journal as journal_module
from mltune.storage.journal import Journal
from mltune.tabular.training.final_fit import FinalFit
from tests.support import prepare_spec

WORKING_DIRECTORY = Path()


def add_job(journal, trial):
    journal.add_trial(trial, (0.5,), {})
    journal.add_job(Request(trial), 0, 1.0, JobOutput(FoldResult("complete")))


def count_stored_jobs(run_directory=WORKING_DIRECTORY):
    with Journal.open_for_reading(run_directory) as journal:
        return len(list(journal.read_jobs()))


@pytest.fixture
def immediate_commits(monkeypatch):
    monkeypatch.setattr(journal_module, "MAX_COMMIT_GAP_SECONDS", 0)


@pytest.fixture
def deferred_commits(monkeypatch):
    """Only the first job is committed immediately."""
    monkeypatch.setattr(journal_module, "MAX_COMMIT_GAP_SECONDS", 1e9)
    monkeypatch.setattr(journal_module, "COMMIT_TIME_FRACTION", 1e-12)


def test_no_shared_memory_is_used_even_by_a_run_that_was_left_in_wal_mode():
    with closing(sqlite3.connect("run.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    with Journal.open_for_writing(WORKING_DIRECTORY) as journal:
        add_job(journal, 1)
        assert [path.name for path in WORKING_DIRECTORY.iterdir()] == ["run.db"]


def test_a_reader_delays_commits_and_never_the_search(immediate_commits):
    with Journal.open_for_writing(WORKING_DIRECTORY) as journal:
        with Journal.open_for_reading(WORKING_DIRECTORY) as view:
            add_job(journal, 1)
            add_job(journal, 2)
            assert len(list(journal.read_jobs())) == 2 and not any(view.read_jobs())
        journal.commit_if_scheduled()
        assert count_stored_jobs() == 2


def test_a_copy_delays_nothing(immediate_commits, monkeypatch):
    monkeypatch.setattr(journal_module, "BUSY_TIMEOUT_SECONDS", 0)
    with Journal.open_for_writing(WORKING_DIRECTORY) as journal:
        add_job(journal, 1)
        with Journal.open_for_reading(WORKING_DIRECTORY, copy=True) as view:
            add_job(journal, 2)
            assert count_stored_jobs() == 2 and len(list(view.read_jobs())) == 1


def test_short_jobs_are_committed_together_and_an_error_loses_none(deferred_commits):
    with pytest.raises(KeyError), Journal.open_for_writing(WORKING_DIRECTORY) as journal:
        for trial in (1, 2, 3, 4):
            add_job(journal, trial)
        assert count_stored_jobs() == 1
        raise KeyError
    assert count_stored_jobs() == 4


def test_a_kill_in_the_middle_of_a_write_leaves_the_earlier_jobs():
    with Journal.open_for_writing(WORKING_DIRECTORY) as journal:
        add_job(journal, 1)
    script = """import os, sqlite3
db = sqlite3.connect("run.db")
db.execute("PRAGMA cache_size = 1")
db.execute("UPDATE jobs SET trial = 2, predictions = zeroblob(1e6)")
os._exit(1)"""
    subprocess.run([sys.executable, "-c", script])
    assert Path("run.db-journal").exists() and count_stored_jobs() == 1


def test_every_job_is_stored_before_the_final_fit(deferred_commits, monkeypatch):
    build = FinalFit.build
    job_counts = []
    monkeypatch.setattr(
        FinalFit,
        "build",
        lambda *args: job_counts.append(count_stored_jobs(Path("run"))) or build(*args),
    )
    model = {"type": "linear", "l2": {"log": [1e-6, 1]}}
    mltune.tune(prepare_spec(model=model, search={"strategy": "random", "trials": 4}), out="run")
    assert job_counts == [4]


def test_finished_jobs_are_stored_while_a_long_one_runs(monkeypatch):
    monkeypatch.setattr(journal_module, "MAX_COMMIT_GAP_SECONDS", 0.2)
    monkeypatch.setattr(journal_module, "COMMIT_TIME_FRACTION", 1e-12)
    submit = LocalWorkers.submit
    jobs = []
    job_counts = []

    def submit_with_delay(workers, job):
        jobs.append(job)
        finished = submit(workers, job)
        future = Future()
        if len(jobs) != 4:
            return finished

        def wait_for_commit():
            for _ in range(400):
                if count_stored_jobs(Path("run")) == 3:
                    break
                sleep(0.05)
            job_counts.append(count_stored_jobs(Path("run")))
            future.set_result(finished.result())

        Thread(target=wait_for_commit).start()
        return future

    monkeypatch.setattr(LocalWorkers, "submit", submit_with_delay)
    model = {"type": "linear", "l2": {"log": [1e-6, 1]}}
    mltune.tune(prepare_spec(model=model, search={"strategy": "random", "trials": 4}), out="run")
    assert job_counts == [3]
