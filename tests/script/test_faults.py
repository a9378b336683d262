"""Outages, retries, preemption, shared files and changed programs."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from mltune.script import workspace
from mltune.script.slots import SlotPool
from tests.script.support import read_trials, write_script
from tests.support import COMMAND, invoke, invoke_json, skip_on_windows

GRID = {"strategy": "grid", "grid_points": 8}


def test_outage_stops_the_search_and_leaves_no_trace():
    body = """
if int(sys.argv[2]) >= 3 and os.path.exists("outage"): sys.exit(f"device {x} is unavailable")
print(f"loss={(x - 0.3) ** 2}")
"""
    spec = write_script(body, "{x} {trial}", trials=9)
    Path("outage").touch()
    assert "is unavailable" in invoke("tune", spec, "--out", "run", code=1).stderr
    assert len(read_trials()) == 2
    Path("outage").unlink()
    invoke("tune", spec, "--out", "run")
    invoke("tune", spec, "--out", "control")
    assert read_trials()["x"].tolist() == read_trials("control")["x"].tolist()


def test_failing_alternative_is_reported_and_is_no_outage():
    space = {"x": {"choice": ["0", "1"]}, "n": {"int": [1, 6]}}
    body = "assert x == 0, 'unknown option'\nprint('loss=' + sys.argv[2])"
    summary = invoke_json("tune", write_script(body, "{x} {n}", 12, GRID, space))
    assert summary["trials"] == {"complete": 6, "failed": 6}
    assert "Every trial with `x` = `1` failed (6 trials)" in summary["notes"][0]


def test_failed_trial_is_retried():
    body = """
marker = sys.argv[2] + "/attempted"
if not os.path.exists(marker): open(marker, "w"); sys.exit(1)
print(f"loss={x}")
"""
    spec = write_script(body, "{x} {checkpoint}", trials=2, retries=1)
    assert invoke_json("tune", spec)["trials"] == {"complete": 2}


@skip_on_windows("SIGTERM")
def test_preempted_trial_gets_sigterm_and_resumes_from_its_checkpoint():
    body = """
import signal
path = sys.argv[2] + "/epoch"
def save(*_):
    time.sleep(0.1)
    print("saving")
    open(path, "w").write(str(epoch))
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
for epoch in range(int(open(path).read()) + 1 if os.path.exists(path) else 1, 6):
    print(f"epoch {epoch} loss={1 / epoch}")
    if epoch == 3: time.sleep(60)
"""
    spec = write_script(body, "{x} {checkpoint}", trials=1, budget=5)
    process = subprocess.Popen([*COMMAND, "tune", spec, "--out", "run"])
    reports = Path("run/trials/1/reports.jsonl")
    while process.poll() is None and not (reports.exists() and "epoch 3" in reports.read_text()):
        time.sleep(0.02)
    process.terminate()
    process.wait()
    assert Path("run/trials/1/checkpoint/epoch").read_text() == "3"
    invoke("tune", spec, "--out", "run")
    expected = [1 / epoch for epoch in range(1, 6)]
    assert pd.read_csv("run/curves.csv")["validation"].tolist() == pytest.approx(expected)


SHARED_FILE = """
open("model.pt", "w").write(str(x))
time.sleep(0.1)
print("loss=" + open("model.pt").read(), open("../data.txt").read())
"""


@skip_on_windows("unprivileged symbolic links")
def test_parallel_trials_have_separate_output_files(monkeypatch):
    Path("data.txt").write_text("size=7")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("model.pt").write_text("original")
    spec = write_script(SHARED_FILE, trials=4, search=GRID)
    invoke("tune", spec, "--out", "run", "--workers", 2)
    trials = read_trials()
    assert trials["validation"].tolist() == trials["x"].tolist()
    assert set(trials["size"]) == {7}
    assert Path("model.pt").read_text() == "original"
    assert not any(path.is_symlink() for path in Path("run").rglob("*"))

    monkeypatch.setattr(workspace, "MAX_COPIED_FILE_BYTES", 0)
    assert "model.pt changed" in invoke("tune", spec, "--workers", 2, code=2).stderr


def test_slots_are_distinct_across_pools():
    pools = [SlotPool(Path(), Path("workers"), isolates=False) for _ in range(2)]
    assert [pool.acquire().index for pool in (*pools, *pools)] == [0, 1, 2, 3]
    for pool in pools:
        pool.close()


@skip_on_windows("sh")
def test_changed_config_or_module_is_a_new_run_but_an_output_is_not():
    for directory in ("conf/model", "models", "results"):
        Path(directory).mkdir(parents=True)
    module = Path("models/net.py")
    config = Path("conf/model/small.yaml")
    module.write_text("OFFSET = 0")
    config.write_text("0")
    Path("results/best.json").write_text("")
    Path("train.sh").write_text(f'"{sys.executable}" -SB train.py "$@"')
    body = """
from models.net import OFFSET
open("results/best.json", "w").write(str(time.time()))
print(f"loss={x + OFFSET + float(open(os.path.join('conf', 'model', 'sm' + 'all.yaml')).read())}")
"""
    spec = write_script(body, trials=1, command="sh train.sh {x}")
    first_run = invoke_json("tune", spec)["run"]
    Path("unrelated.py").write_text("")
    assert invoke_json("tune", spec)["run"] == first_run
    config.write_text("10")
    assert "small.yaml has changed" in invoke("tune", spec, "--out", first_run, code=2).stderr
    assert invoke_json("tune", spec)["best"]["validation"] == 10.5
    module.write_text("OFFSET = 100")
    assert invoke_json("tune", spec)["best"]["validation"] == 110.5
    module.write_text("OFFSET = 0")
    config.write_text("0")
    assert invoke_json("tune", spec)["run"] == first_run
