import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import pytest

import mltune
from mltune.core.exceptions import SpecKeyError
from mltune.storage.journal import Journal
from mltune.tabular.run.state import TableState
from mltune.tabular.training.objective import TableObjective
from mltune.tuning.study import Study
from tests.support import generate_table, invoke, prepare_spec, write_spec

RIDGE = {"type": "linear", "l2": {"log": [1e-3, 1]}}


def test_extending_trains_no_finished_trial_again_and_best_yaml_repeats():
    model = {"type": "boosting", "trees": 54, "leaves": {"int": [2, 30]}}
    for trials in (9, 12):
        run = mltune.tune(prepare_spec(model=model, search={"trials": trials}), out="run")
    with closing(sqlite3.connect("run/run.db")) as db:
        assert db.execute("SELECT count(*) FROM jobs WHERE trial <= 9").fetchone() == (9,)
    assert len(run.trials) == 12
    again = mltune.train("run/best.yaml").summary["best"]["validation"]
    assert again == run.summary["best"]["validation"]


def test_an_interrupted_extension_leaves_the_earlier_model(monkeypatch):
    def tune_trials(trials):
        return mltune.tune(prepare_spec(model=RIDGE, search={"trials": trials}), out="run")

    def search_then_interrupt(study, reserve):
        search(study, reserve)
        raise KeyboardInterrupt

    first = tune_trials(2)
    search = Study.search
    expected = first.predict(generate_table())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Study, "search", search_then_interrupt)
        tune_trials(8)
    run = mltune.load("run")
    assert run.summary["stop_reason"] == "interrupted" and len(run.trials) == 8
    assert (
        run.predict(generate_table()).equals(expected)
        and run.summary["best"] == first.summary["best"]
    )
    run.evaluate()
    with pytest.raises(mltune.InputError, match="has been evaluated"):
        tune_trials(8)


@pytest.mark.parametrize(
    "other", ["gp", {"type": "estimator", "class": "sklearn.neighbors.KNeighborsRegressor"}]
)
def test_model_without_weight_support_is_rejected_before_any_training(other):
    spec = prepare_spec(
        generate_table().assign(w=1), data={"weight": "w"}, model={"choice": ["linear", other]}
    )
    assert "data.weight" in invoke("tune", write_spec(spec), "--out", "run", code=2).stderr
    assert not Path("run").exists()


def test_late_input_error_deletes_no_recorded_work(monkeypatch):
    def reject_late(objective, job, control):
        if job.config["model"]["l2"] == 1:
            raise SpecKeyError(("model", "l2"), "too late.")
        return run(objective, job, control)

    run = TableObjective.run
    monkeypatch.setattr(TableObjective, "run", reject_late)
    with pytest.raises(mltune.InputError, match="too late"):
        mltune.tune(prepare_spec(model=RIDGE, search={"strategy": "grid"}), out="run", workers=1)
    assert len(mltune.load("run").trials) == 4


def test_different_run_error_names_the_differing_keys():
    mltune.train(prepare_spec(model="linear"), out="run")
    with pytest.raises(mltune.InputError, match=r"differs in split\.test\. "):
        mltune.train(
            prepare_spec(model="linear", split={"test": 0.3, "validation": 0.25}), out="run"
        )


def test_a_callers_warnings_between_batches_are_shown():
    run = mltune.train(prepare_spec(model="linear"))
    with pytest.warns(UserWarning, match="mine"):
        for _ in run.prediction_blocks(generate_table()):
            warnings.warn("mine", stacklevel=1)


def test_model_without_summary_predicts_but_is_not_evaluated_or_exported():
    expected = mltune.train(prepare_spec(model="linear"), out="run").predict(generate_table())
    with Journal.open_for_writing(Path("run")) as journal:
        TableState.read(journal).save(journal, final=None)  # as after a crash in `finalize`
    run = mltune.load("run")
    assert run.predict(generate_table()).equals(expected)
    for method in (run.evaluate, run.explain, run.validation_table, lambda: run.export("out")):
        with pytest.raises(mltune.InputError, match="no final model"):
            method()
