import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

import mltune
from mltune.storage.journal import Journal
from mltune.tuning.strategies import STRATEGIES
from tests.support import (
    COMMAND,
    ROOT,
    SMALL_MLP,
    generate_table,
    invoke,
    prepare_spec,
    read_trials,
    run_process,
    skip_on_windows,
    write_spec,
)

SLOW = {"model": SMALL_MLP["model"], "optimizer": SMALL_MLP["optimizer"] | {"epochs": 270}}


def read_jobs(run_directory):
    with closing(sqlite3.connect(f"file:{run_directory}/run.db?mode=rw", uri=True)) as db:
        return db.execute(
            "SELECT trial, divisor, fold, seconds FROM jobs ORDER BY rowid"
        ).fetchall()


def start_until(*argv, until, **options):
    """Starts the command in a subprocess, and returns that once `until()` is true."""
    process = subprocess.Popen(
        [*COMMAND, *argv], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
    while process.poll() is None:
        with suppress(sqlite3.Error):
            if until():
                return process
        time.sleep(0.005)
    raise AssertionError(process.communicate())


@pytest.mark.parametrize("strategy", ["random", "bayes", "bayes_halving"])
def test_resume_after_kill_matches_uninterrupted_run(strategy):
    spec_file = write_spec(prepare_spec(**SLOW, search={"strategy": strategy, "trials": 14}))
    uninterrupted = mltune.tune(spec_file, out="straight")
    process = start_until(
        "tune", spec_file, "--out", "broken", until=lambda: len(read_jobs("broken")) >= 5
    )
    process.kill()
    process.communicate()
    before = read_jobs("broken")
    resumed = mltune.tune(spec_file, out="broken")
    assert read_trials("broken") == read_trials("straight")
    assert resumed.predict(generate_table()).equals(uninterrupted.predict(generate_table()))
    assert read_jobs("broken")[: len(before)] == before and len(read_jobs("broken")) == len(
        read_jobs("straight")
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_more_trials_extend_a_run_until_it_is_evaluated(strategy):
    def tune_trials(trials, out=None):
        search = {"strategy": strategy, "trials": trials, "grid_points": 30}
        return mltune.tune(prepare_spec(**SMALL_MLP, search=search), out=out)

    first = tune_trials(5)
    before = read_jobs(first.folder)
    assert tune_trials(5).summary == first.summary and read_jobs(first.folder) == before
    extended = tune_trials(10)
    assert extended.folder == first.folder and len(extended.trials) == 10
    assert read_jobs(first.folder)[: len(before)] == before
    if "halving" not in strategy and strategy != "hyperband":
        assert read_trials(tune_trials(10, "straight").folder) == read_trials(first.folder)
    extended.evaluate()
    with pytest.raises(mltune.InputError, match="has been evaluated"):
        tune_trials(11)


def test_changed_data_or_spec_never_resumes_into_the_old_run():
    first = mltune.train(prepare_spec(model="linear"), out="run")
    changed = generate_table()
    changed.loc[7, "a"] += 1
    for keys, cause in (({"seed": 1}, "spec differs in seed"), ({"frame": changed}, "data")):
        with pytest.raises(mltune.InputError, match=f"different run: the {cause}"):
            mltune.train(prepare_spec(model="linear", **keys), out="run")
    with pytest.raises(mltune.InputError, match="has changed since"):
        first.evaluate()
    Path("mine").mkdir()
    Path("mine/spec.yaml").write_text("precious")
    with pytest.raises(mltune.InputError, match="would overwrite"):
        mltune.train(prepare_spec(model="linear"), out="mine")


@skip_on_windows("SIGINT or SIGTERM that another process can send")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_lock_allows_readers_rejects_writers_and_signal_prints_results(stop):
    spec_file = write_spec(prepare_spec(**SLOW, search={"strategy": "random", "trials": 100_000}))
    process = start_until(
        "tune", spec_file, "--out", "run", until=lambda: len(read_jobs("run")) >= 2
    )
    try:
        with Journal.open_for_reading(Path("run")):
            assert mltune.load("run").summary["stop_reason"] == "unfinished"
            assert (
                "Another mltune command" in invoke("tune", spec_file, "--out", "run", code=1).stderr
            )
            invoke("report", "run")
    finally:
        process.send_signal(stop)
        output, errors = process.communicate(timeout=30)
    assert process.returncode == 130 and "complete" in output and "same command" in errors
    assert read_trials("run").count("complete") >= 2


def test_killing_the_command_terminates_its_workers():
    model = {"type": "estimator", "class": "tests.estimators.Moody", "params": {"mood": "hangs"}}
    spec_file = write_spec(prepare_spec(model=model))
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    process = start_until("train", spec_file, until=lambda: list(Path().glob("pid-*")), env=env)
    process.kill()
    # The worker shares the command's standard error, so that closes only once both are gone.
    process.communicate(timeout=20)
    assert process.returncode != 0


@skip_on_windows("limit on file sizes")
def test_a_full_disk_gives_a_clear_error_and_run_stays_resumable():
    import resource

    spec_file = write_spec(prepare_spec(**SMALL_MLP, search={"strategy": "random", "trials": 40}))
    mltune.tune(spec_file, out="straight")
    size_limit = Path("straight/run.db").stat().st_size - 10_000

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

    invoke("tune", spec_file, "--out", "run", "--set", "search.trials=5")
    message = run_process(
        "tune", spec_file, "--out", "run", code=1, preexec_fn=limit_file_size
    ).stderr
    assert "free space" in message and "Traceback" not in message and len(read_jobs("run")) >= 5
    mltune.tune(spec_file, out="run")
    assert read_trials("run") == read_trials("straight")


def test_damaged_files_give_a_clear_error_or_are_rebuilt():
    spec = prepare_spec(**SMALL_MLP, search={"trials": 4}, final="best")
    expected = mltune.tune(spec, out="run").predict(generate_table())
    for path in (*Path("run/checkpoints").iterdir(), Path("run/model/member-0.npz")):
        path.write_bytes(path.read_bytes()[:-200])
    assert "is damaged" in invoke("predict", "run", "table.csv", code=2).stderr
    shutil.rmtree("run/model")
    assert mltune.tune(spec, out="run").predict(generate_table()).equals(expected)
    Path("run/run.db").write_bytes(b"nonsense" * 999)
    assert "run.db is damaged" in invoke("evaluate", "run", code=2).stderr
    assert "is damaged" in invoke("tune", write_spec(spec), "--out", "run", code=2).stderr
    assert Path("run/trials.csv").exists()
