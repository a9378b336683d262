"""Scores, gates and prediction bounds of the final model."""

from pathlib import Path

import numpy as np
import pandas as pd

import mltune
from mltune.core.task import Task
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer
from mltune.tabular.pipeline.ensemble import (
    Candidates,
    cross_validate_ensemble,
    select_ensemble_weights,
)
from tests.support import generate_table, invoke, prepare_spec, write_spec

TWO_FAMILIES = {"choice": [{"type": "linear"}, {"type": "forest", "trees": 20}]}


def test_cross_fitted_ensemble_of_noise_scores_at_chance():
    scorer = Scorer("roc_auc", Task("classification", ("a", "b"), 1))
    in_sample_scores = []
    cross_fitted_scores = []
    for rng in map(np.random.default_rng, range(12)):
        y_true = rng.integers(2, size=300)
        random_predictions = list(rng.dirichlet([1, 1], (8, 300)))
        candidates = Candidates(
            random_predictions, ["one"] * 8, scorer, ScoringRows(y_true, None, None, False, y_true)
        )
        weights, combiner = select_ensemble_weights(candidates)
        in_sample_scores.append(scorer.score(y_true, combiner.combine(weights, random_predictions)))
        cross_fitted_scores.append(
            scorer.score(
                y_true,
                cross_validate_ensemble(
                    select_ensemble_weights, candidates, np.arange(300) % 3, 999
                ),
            )
        )
    assert abs(np.mean(cross_fitted_scores) - 0.5) < 0.025 < 0.05 < np.mean(in_sample_scores) - 0.5


def make_nonlinear_table():
    frame = generate_table(400)
    return frame.assign(y=np.maximum(frame["y"] + 3 * np.sign(frame["c"]), 0))


def test_gates_and_comparisons_use_the_ensemble_score():
    spec = prepare_spec(
        make_nonlinear_table(), model=TWO_FAMILIES, search={"strategy": "grid"}, split={"folds": 3}
    )
    mltune.tune(spec | {"final": "best"}, out="single")
    summary = mltune.tune(spec | {"final": "ensemble"}, out="ensemble").summary
    ensemble = summary["ensemble"]["validation"]
    single = summary["best"]["validation"]
    assert ensemble < single
    gate = ["--require", f"rmse<{(ensemble + single) / 2}"]
    invoke("tune", write_spec(spec | {"final": "ensemble"}), "--out", "ensemble", *gate)
    invoke("tune", write_spec(spec | {"final": "best"}), "--out", "single", *gate, code=4)
    compared = invoke("report", "single", "ensemble").stdout
    assert f"{ensemble:.4g}" in compared and "+0 " not in compared


def test_ensemble_is_clipped_and_out_of_range_rows_are_counted():
    frame = make_nonlinear_table()
    spec = prepare_spec(frame, model=TWO_FAMILIES, search={"strategy": "grid"}, final="ensemble")
    run = mltune.tune(spec, out="run")
    assert len(run.summary["ensemble"]["members"]) == 2
    pd.concat([frame, frame[:2].assign(a=[-999, 999])]).to_csv("new.csv", index=False)
    assert "a (2)" in invoke("predict", "run", "new.csv", "-o", "out.csv").stderr
    assert pd.read_csv("out.csv")["prediction"].between(0, 1.25 * frame["y"].max()).all()


def test_non_negative_target_has_non_negative_predictions():
    assert (
        mltune.train(prepare_spec(make_nonlinear_table(), model="gp"))
        .predict(generate_table(seed=1))
        .min()
        == 0
    )


def test_label_with_line_separator_stays_in_init_comment():
    prepare_spec(
        generate_table(classes=2).assign(y=lambda f: f["y"].mask(f.index < 2, "z\u2028seed: 7 #"))
    )
    invoke("init", "table.csv", "--target", "y", "-o", "s.yaml")
    assert (
        mltune.train(write_spec(Path("s.yaml").read_text() + "model: linear\n")).record.spec.seed
        == 0
    )
