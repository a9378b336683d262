import os
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import mltune
from mltune.tabular.models import MODELS
from mltune.tabular.models.panel_model import ForecasterOptions
from mltune.tuning.strategies import STRATEGIES
from tests.support import (
    SMALL_MLP,
    count_evaluations,
    generate_table,
    invoke,
    prepare_spec,
    read_trials,
    run_process,
    write_spec,
)

FAULTY_MODEL = {"type": "estimator", "class": "tests.estimators.Moody"}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_trials_and_model_are_independent_of_worker_count(strategy):
    spec = prepare_spec(
        **SMALL_MLP, split={"folds": 2}, search={"strategy": strategy, "trials": 12, "rungs": 3}
    )
    one, two = (mltune.tune(spec, out=f"w{n}", workers=n) for n in (1, 2))
    assert read_trials("w1") == read_trials("w2")
    assert one.predict(generate_table()).equals(two.predict(generate_table()))


def test_trials_and_model_are_independent_of_hash_seed():
    name = write_spec(prepare_spec(generate_table(classes=3), **SMALL_MLP, search={"trials": 10}))
    for seed in "12":
        run_process("tune", name, "--out", seed, env=os.environ | {"PYTHONHASHSEED": seed})
    assert read_trials("1") == read_trials("2")
    assert Path("1/model/member-0.npz").read_bytes() == Path("2/model/member-0.npz").read_bytes()


def test_workers_use_one_blas_thread(monkeypatch):
    from threadpoolctl import threadpool_info

    from mltune.tabular.training.objective import TableObjective

    thread_counts = []
    run = TableObjective.run

    def record_threads_and_run(*arguments):
        thread_counts.extend(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        )
        return run(*arguments)

    monkeypatch.setattr(TableObjective, "run", record_threads_and_run)
    mltune.train(prepare_spec(model="linear"))
    assert set(thread_counts) == {1}


def test_ties_go_to_the_lower_trial_number():
    model = {"type": "forest", "trees": 3, "max_depth": {"int": [90, 99]}}
    run = mltune.tune(prepare_spec(model=model, search={"strategy": "random", "trials": 4}))
    assert run.trials["validation"].nunique() == 1 and run.trials["trial"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_diverged_trial_ranks_last(metric):
    optimizer = {"type": "gd", "learning_rate": {"choice": [1e-9, 0.1, 50]}}
    trials = mltune.tune(prepare_spec(model="linear", optimizer=optimizer, metric=metric)).trials
    assert trials["optimizer.learning_rate"].tolist() == [0.1, 1e-9, 50]
    assert trials["status"].tolist() == ["complete", "complete", "diverged"]


def test_all_trials_diverging_exits_1_without_a_test_evaluation():
    optimizer = {"type": "sgd", "learning_rate": {"log": [50, 500]}}
    spec = prepare_spec(model="linear", optimizer=optimizer, search={"trials": 3})
    assert "Lower `learning_rate`" in invoke("tune", write_spec(spec), "--evaluate", code=1).stderr
    assert count_evaluations() == 0
    assert "no final model" in invoke("evaluate", "spec.yaml", code=2).stderr


@pytest.mark.parametrize("strategy", ["random", "bayes", "bayes_halving"])
def test_space_of_three_configs_runs_three_trials(strategy):
    spec = prepare_spec(
        model={"type": "linear", "degree": {"int": [1, 3]}},
        search={"strategy": strategy, "trials": 10},
    )
    assert "3 trials (3 complete)" in (output := invoke("tune", write_spec(spec)).stdout)
    assert "space exhausted" in output


def test_best_trial_is_complete_and_all_outputs_agree():
    # These networks overfit, so their early rungs score best.
    frame = generate_table(400).assign(y=np.random.default_rng(5).normal(size=400))
    optimizer = {"type": "adam", "learning_rate": {"log": [0.001, 0.003]}, "epochs": 81}
    spec = prepare_spec(
        frame,
        model="mlp",
        optimizer=optimizer,
        search={"strategy": "halving", "trials": 27},
        final="best",
    )
    output = invoke("tune", write_spec(spec), "--out", "run")
    run = mltune.load("run")
    top = pd.read_csv("run/trials.csv").iloc[0]
    assert run.trials["validation"].min() < top["validation"]
    assert (top["status"], top["budget"], top["trial"]) == (
        "complete",
        81,
        run.summary["best"]["trial"],
    )
    assert (
        f"by trial {top['trial']}" in output.stdout
        and "Promoted to the full budget" in output.stdout
    )
    assert "27 x 3, 9 x 9, 3 x 27, 1 x 81" in output.stderr
    retrained = mltune.train("run/best.yaml")
    assert retrained.predict(frame).equals(run.predict(frame))
    assert len(pd.read_csv("run/curves.csv").query(f"trial == {top['trial']}")) == 81


def test_promoted_trials_continue_from_checkpoints(monkeypatch):
    from mltune.tabular.models import network

    epochs = []
    run_epoch = network.run_epoch
    monkeypatch.setattr(network, "run_epoch", lambda *a: epochs.append(1) or run_epoch(*a))
    search = {"strategy": "halving", "trials": 9, "rungs": 3}
    run = mltune.tune(prepare_spec(**SMALL_MLP, search=search, final="best"))
    assert len(epochs) == run.trials["budget"].sum() == 6 * 1 + 2 * 3 + 9
    assert len(list(run.folder.glob("checkpoints/*"))) == 1


def test_separate_test_file_is_not_read_during_tuning():
    spec = prepare_spec(
        **SMALL_MLP, search={"trials": 4}, split={"test": "test.csv", "validation": 0.2}
    )
    (generate_table(seed=1).assign(y=5, a=1e6)).to_csv("test.csv", index=False)
    mltune.tune(spec, out="a")
    Path("test.csv").write_bytes(b"\xff not even a table")
    mltune.tune(spec, out="b")
    assert read_trials("a") == read_trials("b")
    for name in ("model.json", "member-0.npz"):
        assert Path("a/model", name).read_bytes() == Path("b/model", name).read_bytes()


def test_failures_are_recorded_and_workers_are_terminated():
    params = {"mood": {"choice": ["raises", "hangs", "crashes", "nan", "fine"]}}
    search = {"strategy": "grid", "trial_timeout": "1.5s"}
    trials = mltune.tune(
        prepare_spec(model=FAULTY_MODEL | {"params": params}, search=search)
    ).trials
    assert trials["status"].tolist() == ["complete", "failed", "timeout", "failed", "diverged"]
    assert ["not today" in trials["note"][1], "crashed" in trials["note"][3]] == [True, True]
    for pid_file in Path().glob("pid-*"):
        assert not psutil.pid_exists(int(pid_file.name[4:]))


def test_time_limit_always_yields_a_model_and_can_be_extended():
    run = mltune.tune(prepare_spec(**SMALL_MLP, search={"time": 0.001}))
    assert run.summary["stop_reason"] == "time" and run.trials["status"][0] == "complete"
    assert len(run.predict(generate_table())) == 200
    longer = mltune.tune(prepare_spec(**SMALL_MLP, search={"time": run.summary["seconds"] + 1.5}))
    assert longer.folder == run.folder and len(longer.trials) > len(run.trials)


def test_diverged_refit_falls_back_with_a_note(monkeypatch):
    from mltune.tabular.models import network

    run_epoch = network.run_epoch
    monkeypatch.setattr(
        network, "run_epoch", lambda o, *a: (np.nan, False) if len(o.x) == 160 else run_epoch(o, *a)
    )
    summary = mltune.train(prepare_spec(optimizer={"epochs": 3})).summary
    assert summary["final"] == "best" and "refit of trial 1 diverged" in summary["notes"][-1]


def test_default_search_ensembles_several_families_and_writes_its_spec():
    generate_table(120).to_csv("t.csv", index=False)
    overrides = ["--set", "search.trials=7", "--set", "split.folds=2"]
    output = invoke("tune", "--data", "t.csv", "--target", "y", *overrides, "--out", "run").stdout
    run = mltune.load("run")
    forecasters = {name for name, entry in MODELS.items() if issubclass(entry, ForecasterOptions)}
    expected_types = set(MODELS) - forecasters - {"kmeans", "estimator"}
    assert {option["type"] for option in run.record.spec.model["choice"]} == expected_types
    assert run.trials["model.type"].nunique() >= 3
    ensemble = run.summary["ensemble"]
    assert sum(member["weight"] for member in ensemble["members"]) == pytest.approx(1)
    assert ensemble["validation"] <= 1.05 * run.summary["best"]["validation"]
    assert "by the ensemble (cross-validated)" in output
    assert "is finished" in invoke("tune", "run/spec.yaml", "--out", "run").stderr
    assert run.evaluate()["metrics"]["r2"] > 0.85
