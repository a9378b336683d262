"""SIGKILL at random times, then resume: the result must equal that of an uninterrupted run."""

import json
import os
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pandas as pd

import mltune
from benchmarks.harness import DATA, MLTUNE, create_empty_directory, print_row, time_process
from mltune.tuning.strategies import STRATEGIES

TABLE = DATA / "tables/penguins.csv"
LEDGER_ENVIRONMENT = {"MLTUNE_LEDGER": "runs/ledger.db"}  # in each command's working directory
NETWORK = {
    "model": {"width": {"log_int": [16, 64]}, "dropout": 0.1},
    "optimizer": {"learning_rate": {"log": [1e-3, 3e-2]}, "epochs": 81, "patience": 0},
}


def query_database(path, sql: str) -> list:
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"file:{path}?mode=rw", uri=True)) as db,
    ):
        return db.execute(sql).fetchall()
    return []


def read_outcome(directory) -> tuple:
    run = mltune.load(directory / "run")
    trials = pd.read_csv(run.folder / "trials.csv").drop(columns="seconds").to_csv()
    evaluation_count = len(
        query_database(
            directory / "runs/ledger.db", "SELECT id FROM entries WHERE kind = 'evaluation'"
        )
    )
    return trials, run.predict_table(TABLE).to_csv(), run.summary["test"], evaluation_count


def read_phase(directory) -> str:
    metadata = dict(query_database(directory / "run/run.db", "SELECT key, value FROM facts"))
    stage = json.loads(metadata["state"])["stage"] if metadata else None
    return {None: "start", "searching": "tune"}.get(stage, "evaluate")


def kill_and_resume(strategy: str, kill_count: int) -> list:
    rng = random.Random(strategy)
    phases: list[str] = []
    is_identical = True
    spec = {"data": {"path": str(TABLE), "target": "species"}, "split": {"folds": 2}}
    spec |= {"search": {"strategy": strategy, "trials": 6 if strategy == "portfolio" else 16}}
    command = [*MLTUNE, "tune", "spec.yaml", "--out", "run", "--evaluate", "--quiet"]

    def create_project():
        directory = create_empty_directory(f"kills-{strategy}")
        (directory / "spec.yaml").write_text(
            json.dumps(spec | ({} if strategy == "portfolio" else NETWORK))
        )
        return directory

    def read_jobs() -> list:
        return query_database(
            directory / "run/run.db", "SELECT trial, divisor, fold, seconds FROM jobs"
        )

    directory = create_project()
    time_process(command, directory, **LEDGER_ENVIRONMENT)
    expected = read_outcome(directory)
    job_count = len(read_jobs())
    rounds = 0
    while len(phases) < kill_count:
        directory = create_project()
        recorded: set[tuple] = set()
        rounds += 1
        # Each kill follows a random job, the last job or the end of tuning, after a random delay.
        for target_job_count in (*sorted(rng.sample(range(job_count), 3)), job_count, None):
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=os.environ | LEDGER_ENVIRONMENT,
                stdout=subprocess.DEVNULL,
            )
            while process.poll() is None and (
                read_phase(directory) != "evaluate"
                if target_job_count is None
                else len(read_jobs()) < target_job_count
            ):
                wait_for_exit(process, 0.005)
            wait_for_exit(process, rng.uniform(0, 0.06))
            process.kill()
            if process.wait() < 0:
                stage = read_phase(directory)
                phases.append(
                    "final fit" if stage == "tune" and len(read_jobs()) == job_count else stage
                )
            is_identical &= recorded <= set(read_jobs())
            recorded = set(read_jobs())
        time_process(command, directory, **LEDGER_ENVIRONMENT)
        is_identical &= (
            read_outcome(directory) == expected
            and recorded <= set(read_jobs())
            and len(read_jobs()) == job_count
        )
    return [
        strategy,
        len(phases),
        pd.Series(phases).value_counts().to_dict(),
        f"{rounds} runs",
        "identical" if is_identical else "DIFFERENT",
    ]


def wait_for_exit(process: subprocess.Popen, seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


if __name__ == "__main__":
    kills_per_strategy = -(-int(sys.argv[1] if sys.argv[1:] else 100) // len(STRATEGIES))
    with ThreadPoolExecutor(2) as threads:
        for row in threads.map(
            lambda strategy: kill_and_resume(strategy, kills_per_strategy), STRATEGIES
        ):
            print_row(*row)
