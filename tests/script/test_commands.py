"""Tuning commands through the CLI, including commands that fail."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import mltune
from tests.script.support import SCRIPT_HEADER, read_trials, write_script
from tests.support import COMMAND, invoke, invoke_json, skip_on_windows

EPOCHS = """
for epoch in range(1, 10):
    open("epochs", "a").write("e")
    print(f"epoch {epoch}/9 - loss: {(x - 0.3) ** 2 + 0.1 / epoch:.6f}")
    time.sleep(0.004)
"""


def test_unchanged_script_is_tuned_and_pruned():
    summary = invoke_json("tune", write_script(EPOCHS, trials=14, budget=9), "--out", "run")
    table = read_trials()
    assert summary["best"]["config"]["x"] == pytest.approx(0.3, abs=0.03)
    assert summary["best"]["validation"] == pytest.approx(table["loss"].min())
    assert (table["status"] == "pruned").sum() >= 3
    assert Path("epochs").stat().st_size < 0.85 * 14 * 9
    assert "epoch 9/9" in Path(f"run/trials/{summary['best']['trial']}/log.txt").read_text()
    assert "Scores by hyperparameter" in mltune.load("run").report().read_text()
    again = invoke_json("train", "run/best.yaml")
    assert again["best"]["validation"] == summary["best"]["validation"]


def test_promotion_and_extension_resume_from_the_checkpoint():
    body = """
path = os.path.join(sys.argv[3], "done")
done = int(open(path).read()) if os.path.exists(path) else 0
for epoch in range(done + 1, int(sys.argv[2]) + 1):
    open("epochs", "a").write(f"{x} {epoch}\\n")
    print(json.dumps({"loss": x + 1 / epoch}))
open(path, "w").write(sys.argv[2])
"""
    name = write_script(body, "{x} {budget} {checkpoint}", 10, budget=9)
    invoke("tune", name, "--out", "run")
    invoke("tune", name, "--out", "run", "--set", "search.trials=18")
    epochs = Path("epochs").read_text().splitlines()
    assert len(epochs) == len(set(epochs)) == read_trials()["budget"].sum()
    assert set(read_trials()["budget"]) == {3, 9}


@skip_on_windows("signals")
def test_failure_modes_set_the_status_and_the_search_continues():
    body = """
kind = sys.argv[2]
if kind == "crash": raise ValueError("no such layer")
if kind == "signal": os.kill(os.getpid(), 9)
if kind == "hang": time.sleep(60)
if kind == "diverge": print("loss=nan")
if kind == "silent": print("accuracy=0.5")
if kind == "bar":
    sys.stderr.write("".join(f"\\r{n}%|## | loss=9" for n in range(50)) + "\\n")
    print("\\x1b[32mloss\\x1b[0m = 2")
if kind == "stderr": print("INFO loss: 3e0", file=sys.stderr)
if kind == "flood":
    for _ in range(60): sys.stdout.write("x" * 100_000)
    print(" loss=1", end="")
"""
    expected = {
        "stderr": ("complete", ""),
        "crash": ("failed", "exit code 1: ValueError: no such layer"),
        "signal": ("failed", "killed"),
        "hang": ("timeout", "after 1.5 s"),
        "diverge": ("diverged", "loss is nan"),
        "silent": ("failed", "reported no loss, only accuracy"),
        "bar": ("complete", ""),
        "flood": ("complete", ""),
    }
    space = {"x": 0, "kind": {"choice": list(expected)}}
    search = {"strategy": "grid", "trial_timeout": 1.5}
    invoke(
        "tune", write_script(body, "{x} {kind}", 8, search, space), "--out", "run", "--workers", 2
    )
    table = read_trials().fillna({"note": ""}).reset_index().set_index("kind")
    for kind, (status, note) in expected.items():
        assert table["status"][kind] == status and note in table["note"][kind], kind
    assert table["validation"][["flood", "bar", "stderr"]].tolist() == [1, 2, 3]
    assert Path(f"run/trials/{table['trial']['flood']}/log.txt").stat().st_size < 2.2e6


def test_identical_failures_stop_the_search_and_are_retried():
    name = write_script("open('needed.txt')\nprint(f'loss={x}')", trials=50)
    message = invoke("tune", name, "--out", "run", code=1).stderr
    assert "FileNotFoundError" in message and "log.txt" in message and len(read_trials()) == 5
    Path("needed.txt").touch()
    invoke("tune", name, "--out", "run", "--set", "search.trials=3")
    assert read_trials()["status"].tolist() == ["complete"] * 3


def test_values_stay_single_arguments_and_reach_the_environment_and_the_config():
    texts = ["a b; touch hacked", "$(touch hacked) {x} 'q"]
    body = """
assert json.load(open(sys.argv[3]))["text"] == sys.argv[2][4:] and len(sys.argv) == 4
assert os.environ["SLOT"] == "0" and "OMP_NUM_THREADS" not in os.environ
print(f"loss={len(sys.argv[2])}")
"""
    space = {"x": 0, "text": {"choice": texts}}
    name = write_script(body, "{x} --t={text} {config}", space=space, env={"SLOT": "{worker}"})
    env = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    subprocess.run(
        [*COMMAND, "tune", name, "--out", "run"], env=env, check=True, capture_output=True
    )
    assert sorted(read_trials()["loss"]) == [4 + len(text) for text in texts]
    assert not Path("hacked").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arguments": "{y}"}, "{y} is no key of `space`"),
        ({"arguments": "{x/10}"}, "{x/10} is an expression"),
        ({"arguments": "{x} --name=run{x:.3f}"}, "{x:.3f} is an expression"),
        ({"arguments": "0.5"}, "never given x"),
        ({"arguments": "{x} > out.txt"}, "no shell runs"),
        ({"arguments": "{x} {budget}"}, "needs the full budget"),
        ({"command": "no-such-program {x}"}, "no program `no-such-program`"),
        ({"require": ["ms=3"]}, "write it like"),
        ({"minimize": []}, "name each number"),
    ],
)
def test_invalid_spec_raises_before_any_trial(change, message):
    assert message in invoke("tune", write_script("open('ran', 'w')", **change), code=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("import_keyword", ["from", "lazy from"])
def test_changed_module_starts_a_new_run(import_keyword):
    Path("helper.py").write_text("SHIFT = 0")
    name = write_script(
        import_keyword + " helper import SHIFT\nprint(f'loss={x + SHIFT}')", trials=2
    )
    first = invoke_json("tune", name)["run"]
    assert invoke_json("tune", name)["run"] == first
    Path("helper.py").write_text("SHIFT = 10")
    assert "helper.py has changed" in invoke("tune", name, "--out", first, code=2).stderr
    assert invoke_json("tune", name)["best"]["validation"] > 10


def test_test_command_runs_once_and_never_from_a_run_directory():
    Path("score.py").write_text(
        SCRIPT_HEADER + "open('evaluations', 'a').write('l')\nprint(f'test_loss={x + 1}')"
    )
    name = write_script("print(f'loss={x}')", trials=3, test=f"'{sys.executable}' score.py {{x}}")
    run = invoke_json("tune", name)
    assert "never runs code" in invoke("evaluate", run["run"], code=2).stderr
    for source in (name, name, run["run"]):
        test = invoke_json("evaluate", source)["test"]
        assert (test["value"], test["look"]) == (run["best"]["validation"] + 1, 1)
    invoke("evaluate", name, "--require", "test_loss<1", code=4)
    invoke("tune", name, "--set", "seed=1", "--out", "other", "--evaluate", code=3)
    assert Path("evaluations").read_text() == "l"
    assert invoke_json("evaluate", name, "--out", "other", "--reuse-test")["test"]["look"] == 2


def test_infeasible_trial_is_never_the_best():
    name = write_script("print(f'loss={x} ms={10 - 10 * x}')", trials=12, require=["ms<5"])
    assert 0.5 < invoke_json("tune", name, "--out", "run")["best"]["validation"] < 0.56
    assert (
        read_trials()["note"][read_trials()["ms"] >= 5].eq("misses ms<5").all()
        and read_trials()["loss"].min() < 0.5
    )
    impossible = ("--set", "objective.require=[ms<0]", "--set", "search.trials=2")
    assert "No trial meets" in invoke("tune", name, *impossible, code=1).stderr


def test_pareto_front_is_in_the_terminal_csv_and_report():
    body = "y = float(sys.argv[2])\nprint(f'loss={x + y} speed={x - y}')"
    name = write_script(body, "{x} {y}", 10, space={"y": {"uniform": [0, 1]}}, maximize="speed")
    assert "Pareto front" in invoke("tune", name, "--out", "run").stdout
    table = read_trials()
    for trial in table.drop_duplicates(["x", "y"]).itertuples():
        is_dominated = (table["loss"] <= trial.loss) & (table["speed"] >= trial.speed)
        is_dominated &= (table["loss"] < trial.loss) | (table["speed"] > trial.speed)
        assert trial.pareto != is_dominated.any()
    assert "Pareto front" in mltune.load("run").report().read_text()


@skip_on_windows("SIGKILL")
def test_no_process_outlives_a_killed_command_and_no_finished_job_runs_again():
    body = """
import subprocess
open("calls", "a").write(f"{x}\\n")
if len(open("calls").readlines()) == 3:
    sleep = [sys.executable, "-c", "import time; time.sleep(60)"]
    sessions = False, sys.platform == "linux"
    pids = [subprocess.Popen(sleep, start_new_session=is_new).pid for is_new in sessions]
    open("part", "w").write(json.dumps([os.getpid(), *pids]))
    os.rename("part", "pids")
    time.sleep(60)
print(f"loss={x}")
"""
    command = subprocess.Popen(
        [*COMMAND, "tune", name := write_script(body, trials=4), "--out", "run"]
    )
    while not Path("pids").exists() and command.poll() is None:
        time.sleep(0.02)
    processes = [psutil.Process(pid) for pid in json.loads(Path("pids").read_text())]
    command.kill()
    command.wait()
    alive = psutil.wait_procs(processes, 3)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    invoke("tune", name, "--out", "run")
    calls = Path("calls").read_text().split()
    assert len(calls) == 5 and calls[2] == calls[3] and len(set(calls)) == 4


def test_function_in_a_file_is_logged_and_its_crash_is_contained():
    Path("fit.py").write_text(
        "import os\ndef fit(config):\n    print('hello', config['x'])\n"
        "    if config['x'] == 2: os._exit(3)\n    return {'loss': config['x'], 'size': 7}\n"
    )
    objective = {"function": "fit.py:fit", "minimize": "loss"}
    spec = {"objective": objective, "space": {"x": {"choice": [1, 2, 3]}}}
    table = mltune.tune(spec | {"search": {"strategy": "grid"}}, out="run").trials.set_index("x")
    assert table["status"].to_dict() == {1: "complete", 3: "complete", 2: "failed"}
    assert table["size"][1] == 7 and Path("run/trials/3/log.txt").read_text() == "hello 3\n"
