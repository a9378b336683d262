"""`shampoo` through the model's interface."""

import numpy as np
import pandas as pd
import pytest

from mltune.core.exceptions import MltuneError
from mltune.storage.packing import pack, unpack
from tests.tabular.models.fitting import fit_model, prepare_model

MODEL = {"type": "mlp", "layers": 2, "width": 24, "embedding_size": 2}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("abcd"))
    return table.assign(y=np.sin(2 * table.a + table.b) + table.c * table.d)


def test_resume_from_checkpoint_is_bit_identical(frame):
    # An epoch has 17 steps, so each pause falls between two updates of the roots.
    optimizer = {"type": "shampoo", "epochs": 6, "batch_size": 64}
    expected, _, context = fit_model(frame, MODEL | {"dropout": 0.1}, optimizer=optimizer)
    options, _ = prepare_model(frame, MODEL | {"dropout": 0.1}, optimizer=optimizer)
    state = None
    for budget in (1, 4, 6):
        resumed = options.build(context.scorer.task, 0, state)
        resumed.advance(context, budget)
        state = unpack(pack(resumed.to_state(resumable=True)))
    np.testing.assert_array_equal(resumed.weights, expected.weights)


def test_shampoo_converges_faster_than_adamw(frame):
    def compute_error(optimizer_type):
        optimizer = {"type": optimizer_type, "epochs": 20, "batch_size": 64, "learning_rate": 0.02}
        _, progress, context = fit_model(frame, MODEL, optimizer=optimizer)
        return np.mean((progress.validation - context.fold.validation.target) ** 2)

    assert compute_error("shampoo") < 0.8 * compute_error("adamw")


def test_l1_is_rejected(frame):
    with pytest.raises(MltuneError, match="`shampoo` does not support `l1`"):
        prepare_model(frame, MODEL | {"l1": 0.1}, optimizer="shampoo")
