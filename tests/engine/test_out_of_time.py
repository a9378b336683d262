"""A network that reaches its deadline stops early and keeps its current weights."""

from dataclasses import replace

import numpy as np
import pytest

from mltune.storage.packing import pack, unpack
from tests.support import generate_table
from tests.tabular.models.fitting import fit_model, prepare_model

MLP = {"type": "mlp", "width": 16}
ADAM = {"type": "adam", "epochs": 9, "batch_size": 10}


def fit_until_deadline(model, optimizer, check_count, rows=300):
    """The saved model's predictions, if the deadline passes after `check_count` checks."""
    options, context = prepare_model(generate_table(rows), model, optimizer=optimizer)
    deadline_checks = iter([False] * check_count)
    model = options.build(context.scorer.task, 0)
    limited_context = replace(context, is_past_deadline=lambda: next(deadline_checks, True))
    progress = model.advance(limited_context, options.get_budget(1))
    loaded = options.build(context.scorer.task, 0, unpack(pack(model.to_state(resumable=False))))
    return loaded.predict(context.fold.validation.features), progress, context.fold.validation


@pytest.mark.parametrize("optimizer", [ADAM, {"type": "lbfgs", "epochs": 9}])
@pytest.mark.parametrize(("epochs", "restarts"), [(1, 1), (4, 1), (4, 3)])
def test_stopped_fit_equals_fit_with_fewer_epochs(optimizer, epochs, restarts):
    y_pred, progress, rows = fit_until_deadline(MLP | {"restarts": restarts}, optimizer, epochs - 1)
    assert (progress.budget_spent, progress.finished, progress.timed_out) == (epochs, True, True)
    reference, reference_progress, _ = fit_model(
        generate_table(300), MLP, optimizer=optimizer | {"epochs": epochs}
    )
    np.testing.assert_array_equal(y_pred, reference.predict(rows.features))
    assert not reference_progress.timed_out


def test_deadline_stops_fit_within_an_epoch(monkeypatch):
    monkeypatch.setattr("mltune.engine.descent.MAX_OPERATIONS_PER_CALL", 1)  # one step per call
    one_epoch = ADAM | {"epochs": 1}
    fits = [fit_until_deadline(MLP, one_epoch, check_count) for check_count in (0, 10, 100)]
    assert [progress.timed_out for _, progress, _ in fits] == [True, True, False]
    assert all(progress.finished and not progress.diverged for _, progress, _ in fits)
    errors = [np.mean((y_pred - rows.target) ** 2) for y_pred, _, rows in fits]
    assert errors[0] > errors[1] > errors[2]


def test_stopped_least_squares_fits_processed_rows():
    y_pred, progress, rows = fit_until_deadline({"type": "linear"}, {"type": "exact"}, 0, rows=7000)
    reference, _, _ = fit_model(generate_table(7000), {"type": "linear"})
    assert progress.finished and progress.timed_out
    assert 0 < np.std(y_pred - reference.predict(rows.features)) < 0.05 * rows.target.std()
