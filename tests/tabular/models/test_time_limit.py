"""A fit that reaches its deadline finishes with its current parameters."""

from dataclasses import replace

import numpy as np
import pytest

from mltune.core.jobs import Job, JobControl
from mltune.storage.packing import pack, unpack
from mltune.tabular.training.objective import TableObjective
from tests.support import generate_table, prepare_plan, prepare_spec
from tests.tabular.models.fitting import fit_model, prepare_model


def fit_until_deadline(frame, model, poll_count):
    options, context = prepare_model(frame, model)
    poll_results = iter([False] * poll_count)
    model = options.build(context.scorer.task, 0)
    progress = model.advance(
        replace(context, is_past_deadline=lambda: next(poll_results, True)), options.get_budget(1)
    )
    loaded = options.build(context.scorer.task, 0, unpack(pack(model.to_state(resumable=False))))
    return loaded, progress, context.fold.validation


@pytest.mark.parametrize("name", ["boosting", "forest"])
@pytest.mark.parametrize("trees", [1, 13])
def test_timed_out_trees_equal_fit_with_same_tree_count(name, trees):
    model, progress, rows = fit_until_deadline(generate_table(300), {"type": name}, trees - 1)
    assert (progress.budget_spent, progress.finished, progress.timed_out) == (trees, True, True)
    reference, reference_progress, _ = fit_model(
        generate_table(300), {"type": name, "trees": trees}
    )
    np.testing.assert_array_equal(model.predict(rows.features), reference.predict(rows.features))
    assert not reference_progress.timed_out


@pytest.mark.parametrize(("name", "poll_count"), [("kernel", 0), ("kernel", 3), ("gp", 0)])
def test_timed_out_kernel_methods_solve_smaller_systems(name, poll_count, monkeypatch):
    monkeypatch.setattr(f"mltune.tabular.models.{name}.TIMEOUT_ROWS", 100)
    model, progress, rows = fit_until_deadline(generate_table(400), {"type": name}, poll_count)
    assert progress.finished and progress.timed_out
    systems = [ridge.points for ridge in model.ridges] if name == "kernel" else [model.fitted["x"]]
    assert max(map(len, systems)) <= 100
    assert np.mean((model.predict(rows.features) - rows.target) ** 2) < 0.5 * rows.target.var()


@pytest.mark.parametrize("fold", [0, None])
def test_job_past_deadline_completes_with_note(fold):
    plan = prepare_plan(prepare_spec(model="boosting"))
    job = Job(plan.space.to_config(()), fold, (1000,), deadline=0)
    output = TableObjective(plan.dataset, plan.scorer, 0).run(job, JobControl())
    assert (output.result.status, output.result.spent) == ("complete", 1)
    assert output.result.note == "cut short by the time limit" and output.checkpoint
