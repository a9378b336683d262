import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mltune.config import yaml12
from mltune.core.exceptions import InputError
from tests.support import generate_table, invoke, prepare_plan, write_spec

DATA_SECTION = "data: {path: t.csv, target: y}\n"


@pytest.fixture(autouse=True)
def small_table():
    generate_table(60).to_csv("t.csv", index=False)


def test_scalars_follow_yaml_1_2():
    generate_table(60).rename(columns={"c": "no"}).assign(on=["yes", "no"] * 30).to_csv(
        "t.csv", index=False
    )
    text = "data: {path: t.csv, target: on, positive: yes, drop: [no]}\n"
    spec = prepare_plan(write_spec(text + "model: {l2: 1e-3}\noptimizer: {epochs: 1e3}")).spec
    assert (spec.model["l2"], spec.optimizer["epochs"]) == (0.001, 1000)
    assert (spec.data.target, spec.data.positive, spec.data.drop) == ("on", "yes", ("no",))


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("seed: 1\nseed: 2", ["line 3", "seed is given twice", "line 2"]),
        (
            "optimizer:\n  lerning_rate: 1",
            ["line 3", "lerning_rate", "Did you mean `learning_rate`"],
        ),
        ("optimizer:\n  type: adam\n  momentum: 0.9", ["line 4", "optimizer.momentum", "sgd"]),
        ("model:\n  l2: {log: [0, 1]}", ["line 3", "model.l2", "above 0"]),
        ("model:\n  width: {int: [5, 2]}", ["line 3", "model.width", "[2, 5]"]),
        ("model:\n  width: {uniform: [8, 64]}", ["line 3", "model.width", "integer"]),
        ("model:\n  dropout: {uniform: [0, 1]}", ["line 3", "less than 1"]),
        ("model:\n  choice:\n  - {width: 4}\n  - {width: -4}", ["line 5", "'-4'"]),
        ("optimizer: {type: {choice: [sgd, adam]}, momentum: 0.9}", ["line 2", "`adam` has no"]),
        ("model: {type: linear, l1: {choice: [0, 1]}}\noptimizer: exact", ["line 3", "lbfgs"]),
        ("model: {type: lineer}", ["line 2", "Did you mean `linear`"]),
        ("model: {type: linear, loss: hinge}\nmetric: rmse", ["line 2", "classification"]),
        ("search: {time: soon}", ["line 2", "search.time", "90s"]),
        ("search: {trials: {int: [1, 2]}}", ["line 2", "ranges belong"]),
        ("split: {test: 0.6, validation: 0.5}", ["line 2", "no rows to train on"]),
        ("metric: rsme", ["line 2", "Did you mean"]),
        ("model: [", ["not valid YAML"]),
        ("model: !!python/object:os.system {}", ["line 2", "tags"]),
        ("model: " + "[" * 500 + "]" * 500, ["limit is 32"]),
        (
            "a0: &a0 [1, 1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25)),
            ["50,000"],
        ),
        ("# " + "x" * 300_000, ["262,144"]),
        ("model: {width: 1000000}", ["8,192", "MiB"]),
        ("model: {type: linear, degree: 30}\nsearch: {trials: 0}", ["line 3", "search.trials"]),
        (
            "model: {l1: {log: [1e-5, 1]}, l2: {log: [1e-5, 1]}}\n"
            "search: {strategy: grid, grid_points: 2000}",
            ["4,000,000 grid points", "1,000,000"],
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_spec_exits_2_with_location_and_creates_no_run(text, parts):
    message = invoke("tune", write_spec(DATA_SECTION + text), code=2).stderr
    assert all(part in message for part in ["spec.yaml", *parts]), message
    assert not Path("runs").exists()


def test_train_rejects_range_unless_overridden():
    name = write_spec(DATA_SECTION + "model: {type: linear, l2: {log: [1e-3, 1]}}")
    assert "line 2: model.l2" in invoke("train", name, code=2).stderr
    summary = json.loads(invoke("train", name, "--set", "model.l2=1e-2", "--json").stdout)
    assert summary["best"]["config"]["model"]["l2"] == 0.01
    assert "--set model.l2" in invoke("train", name, "--set", "model.l2=-1", code=2).stderr


def test_top_level_optimizer_applies_only_to_models_without_one():
    text = """model:
  choice: [{type: linear}, {type: mlp, optimizer: {type: sgd}}, {type: forest}]
optimizer: {type: adam, learning_rate: {choice: [0.1, 0.2]}}"""
    space = prepare_plan(write_spec(DATA_SECTION + text), "tune").space
    configs = [space.to_config(point) for point in space.iter_grid(5)]
    assert [config.get("optimizer", {}).get("type") for config in configs] == [
        "adam",
        "adam",
        "sgd",
        None,
    ]


@pytest.mark.parametrize(
    "text", ["", "model: mlp", "model: linear", "model: {type: Forest}\nmetric: MAE"]
)
def test_serialized_spec_has_same_run_identity(text):
    plan = prepare_plan(write_spec(DATA_SECTION + text), "tune")
    assert (
        prepare_plan(write_spec(plan.spec.to_dict(), "again.yaml"), "tune").identity
        == plan.identity
    )


def test_paths_are_relative_to_the_spec():
    Path("specs").mkdir()
    assert (
        prepare_plan(
            write_spec(DATA_SECTION.replace("t.csv", "../t.csv"), "specs/s.yaml")
        ).dataset.summary.rows.total
        == 60
    )


TOKENS = [
    "type",
    "choice",
    "int",
    "log",
    "mlp",
    "linear",
    "estimator",
    "class",
    "params",
    "hidden",
    "l2",
    "optimizer",
    "sgd",
    "exact",
    "epochs",
    "test",
    "from",
    "time",
    "group",
    "a",
    "y",
    "first",
    "model",
    "trials",
    "strategy",
    "grid",
    "folds",
    "drop",
    "weight",
    "id",
    "gap",
    "loss",
    "tune",
    "skip_rows",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.sampled_from(TOKENS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(TOKENS), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(
    st.sampled_from(["model", "optimizer", "search", "split", "data", "metric", "threshold"]),
    VALUES,
)
def test_arbitrary_spec_yields_plan_or_input_error(key, value):
    data = {"path": "t.csv", "target": "y"}
    spec = {
        "data": data,
        "model": "mlp",
        key: data | value if key == "data" and isinstance(value, dict) else value,
    }
    with contextlib.suppress(InputError):
        assert prepare_plan(spec, "tune").identity


@given(st.text("ab:-[]{},&*!<|>'\"#?%1e. \n\t", max_size=30))
def test_arbitrary_text_round_trips_or_raises_input_error(text):
    with contextlib.suppress(InputError):
        value = yaml12.load(text, "spec")[0]
        assert yaml12.load(yaml12.dump(value), "spec")[0] == value
