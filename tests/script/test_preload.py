"""`objective.preload`, `objective.python` and a function's `trial`."""

import ast
import sys
from pathlib import Path

import pytest

import mltune
from mltune.script import standalone
from tests.script.support import read_trials, write_script
from tests.support import invoke, invoke_json, skip_on_windows

GRID = {"strategy": "grid", "grid_points": 3}
UNIT_SPACE = {"x": {"uniform": [0, 1]}}
CALLBACK_FUNCTION = """
import sys, time
def train(config, trial):
    for epoch in range(1, 10):
        trial.report({"loss": config["x"] + 1 / epoch, "has_mltune": "mltune" in sys.modules})
        time.sleep(0.002)
"""


def write_library(body=""):
    Path("site").mkdir()
    Path("site/library.py").write_text(f"open('imports', 'a').write('i')\n{body}")
    return {"PYTHONPATH": str(Path("site").absolute())}


@skip_on_windows("fork")
def test_preloaded_trials_behave_like_new_processes():
    body = """
import atexit, library, numpy.random, random
assert __name__ == "__main__" and sys.argv[0].endswith("train.py")
library.calls.append(x)
unclosed = open("output", "a")
unclosed.write("w")
atexit.register(print, f"loss={x + len(library.calls)} seed={os.environ['SEED']}")
print(f"numpy={numpy.random.rand()} random={random.random()}")
sys.exit(3 if x == 0.5 else None)
"""
    spec = write_script(
        body,
        search=GRID,
        command=[sys.executable, "train.py", "{x}"],
        env=write_library("calls = []") | {"SEED": "{seed}"},
        preload=["library", "numpy.random"],
    )
    invoke("tune", spec, "--out", "run")
    trials = read_trials()
    assert trials["validation"][[1, 3]].tolist() == [1, 2]
    assert trials["note"][2].startswith("exit code 3")
    assert trials["seed"].tolist() == [0, 1, 2]
    assert trials["numpy"].nunique() == trials["random"].nunique() == 3
    assert (Path("imports").read_text(), Path("output").read_text()) == ("i", "www")


@skip_on_windows("fork")
@pytest.mark.parametrize(
    ("body", "module", "message"),
    [
        ("", "missing_library", "No module named 'missing_library'"),
        ("os.environ['BACKEND'] = 'a'\nimport csv", "csv", "sets BACKEND before it imports csv"),
    ],
)
def test_unusable_preload_raises(body, module, message):
    assert message in invoke("tune", write_script(body, preload=[module]), code=2).stderr


def test_slow_imports_give_a_hint_and_stay_out_of_the_log(monkeypatch):
    monkeypatch.setattr("mltune.script.import_profile.MIN_HINT_FRACTION", 0)
    env = write_library("import time; time.sleep(0.6)")
    spec = write_script("import library\nprint('loss=1')", trials=1, env=env)
    assert "`preload: [library]`" in invoke_json("tune", spec, "--out", "run")["notes"][0]
    assert "import time" not in Path("run/trials/1/log.txt").read_text()


@pytest.mark.parametrize("options", [{}, {"python": sys.executable}])
def test_function_is_pruned_through_its_trial(options):
    Path("fit.py").write_text(CALLBACK_FUNCTION)
    objective = {"function": "fit.py:train", "minimize": "loss", "budget": 9} | options
    trials = mltune.tune(
        {"objective": objective, "space": UNIT_SPACE, "search": {"trials": 8}}
    ).trials
    assert set(trials["status"]) == {"complete", "pruned"}
    expected = trials["x"] + 1 / trials["budget"]
    assert trials["validation"].tolist() == pytest.approx(expected.tolist())
    assert set(trials["has_mltune"]) == {0 if options else 1}


def test_return_value_overrides_the_reports():
    def train(config, trial):
        for epoch in range(trial.budget):
            trial.report(10 - epoch)
        return trial.number + trial.seed

    assert mltune.minimize(train, UNIT_SPACE, trials=1, seed=4, budget=3).best_value == 5


def test_standalone_programs_have_the_syntax_of_python_3_10():
    for path in Path(standalone.__file__).parent.glob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 10)).body
