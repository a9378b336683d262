"""Ensemble selection and calibration in a run."""

import numpy as np
from sklearn.metrics import log_loss

import mltune
from tests.peers import BY_SITE, make_survey, make_weighted_spec
from tests.support import generate_table, prepare_spec


def test_ensemble_selection_uses_row_weights():
    # The many light rows have the opposite slope, so without weights a constant would win.
    frame = make_survey(240)
    is_heavy = np.arange(240) % 4 == 0
    frame = frame.assign(
        y=np.where(is_heavy, frame["y"], -frame["y"]), w=np.where(is_heavy, 1, 0.001)
    )
    model = {"type": "linear", "l2": {"choice": [0.001, 1000]}}
    run = mltune.tune(make_weighted_spec(frame, BY_SITE, model=model, final="ensemble"))
    assert (run.predict(frame) - frame["y"])[is_heavy].std() < 0.4 * frame["y"].std()


def test_ensemble_calibrates_underconfident_members():
    frame = generate_table(400, classes=2)
    test_frame = generate_table(400, classes=2, seed=1)
    model = {"type": "linear", "l2": {"choice": [0.3, 0.4]}}

    def compute_log_loss(final):
        mltune.tune(prepare_spec(frame, model=model, final=final), out=final)
        return log_loss(test_frame["y"], mltune.load(final).predict_proba(test_frame))

    assert compute_log_loss("ensemble") < 0.85 * compute_log_loss("best")
