"""Shared by all benchmarks: the data and scratch directories, timing, and cached results."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("MLTUNE_BENCH_DATA", ROOT.parent / "shared" / "data"))
SCRATCH = ROOT / ".bench"
MLTUNE = [sys.executable, "-m", "mltune"]


def load_or_measure(name: str, measure: Callable[[], Any]) -> Any:
    """Caches the result of `measure` until `make clean`, as peers take most of an hour."""
    path = SCRATCH / "results" / f"{name}.json"
    if not path.exists():
        result = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


@cache
def get_process_pool() -> ProcessPoolExecutor:
    """Returns one shared pool, so that each process imports the libraries once."""
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    return ProcessPoolExecutor(2, get_context("spawn"))


def create_empty_directory(name: str) -> Path:
    directory = SCRATCH / "work" / name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    os.environ["MLTUNE_LEDGER"] = str(directory / "ledger.db")  # isolates it from earlier runs
    return directory


def time_process(command: list[Any], cwd: Path = ROOT, **env: str) -> tuple[float, str]:
    """Runs `command`, and returns its wall time in seconds and its standard output."""
    start = time.perf_counter()
    process = subprocess.run(
        [str(argument) for argument in command],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | env,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(f"{command} exited {process.returncode}:\n{process.stderr[-3000:]}")
    return time.perf_counter() - start, process.stdout


def measure_min_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Returns the minimum over `repeats` calls: noise from other processes only ever adds time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def print_row(*cells: object) -> None:
    """Prints one row of a Markdown table, for docs/performance.md."""
    texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)
