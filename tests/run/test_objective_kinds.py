"""A new kind of objective gets the entire run lifecycle from one registration."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import mltune
from mltune.core.jobs import FoldResult, JobOutput
from mltune.run.kind import ObjectiveKind, ScoredTestSet, SearchPlan
from mltune.run.record import RunRecord, read_state
from mltune.run.registry import KINDS, KindEntry
from mltune.run.state import RunState
from mltune.run.summary import EvaluationResult
from mltune.tuning.objective import Goal, Objective
from mltune.tuning.options import SearchOptions
from mltune.tuning.results import Results
from mltune.tuning.space import Space
from tests.support import invoke, invoke_json, prepare_spec, read_trials, write_spec

SPACE = Space({"x": {"uniform": [0, 1]}})


class Parabola(Objective):
    goal = Goal("error", 1)

    def __init__(self, center):
        self.center = center

    def run(self, job, control):
        error = (job.config["x"] - self.center) ** 2
        return JobOutput(FoldResult("complete", 1, 1, {"validation": error}))


class ParabolaState(RunState):
    kind: str = "parabola"
    best_x: float | None = None


@dataclass
class ParabolaRecord(RunRecord):
    space = SPACE

    @classmethod
    def from_journal(cls, directory, journal):
        return cls(
            directory=directory.absolute(),
            results=Results(journal, 1, Parabola.goal),
            points=journal.read_points(),
            elapsed_seconds=journal.read_elapsed_seconds(),
            state=read_state(ParabolaState, directory, journal),
        )

    @property
    def search(self):
        return SearchOptions(**self.state.spec["search"])


class ParabolaKind(ObjectiveKind):
    state_type = ParabolaState
    record_type = ParabolaRecord

    def __init__(self, request):
        super().__init__(request)
        self.spec = request.document.values
        self.center = self.spec["parabola"]["center"]
        options = SearchOptions(strategy="random", rungs=1, parallel=1, **self.spec["search"])
        self.search_plan = SearchPlan(request.output_directory, SPACE, options)

    def build_objective(self):
        return Parabola(self.center)

    def create_state(self, journal):
        return ParabolaState(identity=str(self.center), command="tune", spec=self.spec)

    def describe_difference(self, state):
        return None if state.identity == str(self.center) else "the center differs"

    def finalize(self, study, stop_reason):
        best_x = study.results.configs[study.results.best_trial.trial]["x"]
        ParabolaState.read(study.journal).save(study.journal, best_x=best_x)

    @classmethod
    def score_test_set(cls, record, journal, options):
        value = record.state.best_x
        unused = {"low": None, "high": None, "baseline": None, "notes": (), "resampled": ""}
        return ScoredTestSet(EvaluationResult(value=value, metrics={"x": value}, rows=1, **unused))


@pytest.fixture(autouse=True)
def register_kind(monkeypatch):
    monkeypatch.setitem(KINDS, "parabola", KindEntry("parabola", f"{__name__}:ParabolaKind"))


def write_parabola_spec(trial_count, center=0.3):
    return write_spec({"parabola": {"center": center}, "search": {"trials": trial_count}})


def interrupt_after_three_trials(kind, study):
    if len(study.results.latest) >= 3:
        raise KeyboardInterrupt


def test_registered_kind_is_tuned_resumed_listed_and_evaluated(monkeypatch):
    spec_file = write_parabola_spec(12)
    with monkeypatch.context() as patch:
        patch.setattr(ParabolaKind, "observe_study", interrupt_after_three_trials)
        invoke("tune", spec_file, "--out", "runs/toy", code=130)
    assert invoke_json("status", "runs/toy")["state"] == "stopped"
    assert "Resuming after" in invoke("tune", spec_file, "--out", "runs/toy").stderr
    uninterrupted = mltune.tune(spec_file, out="uninterrupted")
    assert read_trials("runs/toy") == read_trials("uninterrupted")

    [listed] = invoke_json("runs")
    assert (listed["model"], listed["stage"]) == ("parabola", "finished")
    best_x = min(uninterrupted.trials["x"], key=lambda x: abs(x - 0.3))
    assert invoke_json("evaluate", spec_file)["test"]["value"] == best_x
    assert "Already evaluated" in invoke("evaluate", "runs/toy").stderr
    assert mltune.load("runs/toy").report().is_file()
    with pytest.raises(mltune.InputError, match="has been evaluated"):
        mltune.tune(write_parabola_spec(13), out="runs/toy")


def test_directory_rejects_another_identity_or_kind():
    mltune.tune(write_parabola_spec(2), out="run")
    summary = Path("run/summary.json").read_text()
    with pytest.raises(mltune.InputError, match="different run: the center differs"):
        mltune.tune(write_parabola_spec(2, center=0.9), out="run")
    with pytest.raises(mltune.InputError, match="holds a parabola run"):
        mltune.train(prepare_spec(model="linear"), out="run")
    assert Path("run/summary.json").read_text() == summary
