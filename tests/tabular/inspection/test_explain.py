import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.tabular.inspection import contributions
from tests.support import generate_table, invoke, invoke_json, prepare_spec

TREES = {"type": "boosting", "trees": 40, "learning_rate": 0.2}


def make_interaction_table(rows=400, seed=0):
    frame = generate_table(rows, seed=seed).drop(columns="colour")
    return frame.assign(y=frame["y"] + 2 * frame["a"] * frame["c"])


def test_contributions_match_the_shapley_definition():
    run = mltune.train(prepare_spec(make_interaction_table(), model=TREES))
    rows = make_interaction_table(3, 1)
    names = ["a", "b", "c"]
    background = pd.DataFrame(
        dict(zip(names, run._model.reference["background"]["numeric"], strict=True))
    )
    result = run.contributions(rows)
    for index, row in rows.iterrows():
        expected = dict.fromkeys(names, 0.0)
        for order in itertools.permutations(names):
            coalition_values = [
                run.predict(background.assign(**row[list(order[:k])])).mean() for k in range(4)
            ]
            for name, step in zip(order, np.diff(coalition_values), strict=True):
                expected[name] += step / math.factorial(3)
        assert result.loc[index].to_dict() == pytest.approx(
            expected | {"base": coalition_values[0]}
        )


def test_sampled_contributions_are_exact_for_a_linear_model_and_close_for_trees(monkeypatch):
    frame = make_interaction_table()
    rows = make_interaction_table(50, 1)
    linear, trees = (mltune.train(prepare_spec(frame, model=model)) for model in ("linear", TREES))
    exact = [item.contributions(rows) for item in (linear, trees)]
    monkeypatch.setattr(contributions, "MAX_PREDICTIONS_PER_ROW", 60)
    pd.testing.assert_frame_equal(linear.contributions(rows), exact[0], atol=1e-8)
    slope = linear.summary["best"]["coefficients"]["a"]
    assert np.std(exact[0]["a"] - slope * rows["a"]) < 1e-8
    sampled = trees.contributions(rows)
    assert np.abs(sampled - exact[1]).to_numpy().mean() < 0.15 * exact[1]["a"].std()
    np.testing.assert_allclose(sampled.sum(axis=1), trees.predict(rows))


def test_permutations_distributed_over_folds_match_the_mean_model(monkeypatch):
    spec = prepare_spec(
        make_interaction_table(60), model="linear", final="best", split={"folds": 4}
    )
    run = mltune.train(spec)
    rows = make_interaction_table(20, 1)
    exact = run.contributions(rows)
    monkeypatch.setattr(contributions, "MAX_PREDICTIONS_PER_ROW", 60)
    pd.testing.assert_frame_equal(run.contributions(rows), exact, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
def test_ensemble_contributions_sum_to_the_probability(classes):
    frame = generate_table(200, classes).assign(
        when=pd.date_range("2020", periods=200)[::-1].strftime("%F")
    )
    sections = {"search": {"trials": 3}, "features": {"arithmetic": 2}}
    mltune.tune(
        prepare_spec(frame, **sections) | {"split": {"folds": 2, "independent": True}}, out="run"
    )
    frame.head(20).assign(id=range(20)).to_csv("new.csv", index=False)
    invoke("explain", "run", "new.csv", "-o", "explanation.csv", "--keep", "id")
    explanation = pd.read_csv("explanation.csv")
    probabilities = mltune.load("run").predict_proba("new.csv")
    terms = ["base", "a", "b", "c", "colour", "when"]
    assert list(explanation) == ["id", *["class"] * (classes > 2), *terms]
    expected = (
        probabilities[mltune.load("run").summary["positive"]]
        if classes == 2
        else probabilities.max(axis=1)
    )
    np.testing.assert_allclose(explanation[terms].sum(axis=1), expected)


@pytest.mark.parametrize("final", ["refit", "ensemble"])
def test_importance_effects_and_segments_recover_the_generating_process(final):
    frame = generate_table(1000).assign(site=lambda f: np.where(f.index % 2, "calm", "wild"))
    frame["y"] += (frame["site"] == "wild") * np.random.default_rng(5).normal(0, 2, 1000)
    model = {"type": "forest", "trees": 30, "min_leaf_rows": 1}
    run = mltune.train(
        prepare_spec(frame, data={"drop": ["site"]}, model=model, final=final), out="run"
    )
    run.evaluate()
    result = invoke_json("explain", "run", "--by", "site", "--by", "a")
    assert list(result["importance"])[:2] == ["a", "b"] and abs(result["importance"]["c"]) < 0.05
    assert [result["effects"][name]["direction"] for name in "ab"] == ["rises", "falls"]
    assert result["effects"]["colour"]["direction"].startswith("highest for red")
    scores = {item["segment"]: item for item in result["segments"]["site"]}
    assert scores["calm"]["value"] < scores["wild"]["low"] and len(result["segments"]["a"]) == 5
    assert sum(item["rows"] for item in scores.values()) == run.summary["rows"]["validation"]
    assert "rises" in invoke("explain", "run", "--by", "site").stdout
    assert "Did you mean `site`" in invoke("explain", "run", "--by", "sight", code=2).stderr


def test_threshold_table_matches_validation_predictions():
    from sklearn.metrics import precision_score, recall_score

    frame = generate_table(600, 2).assign(id=lambda f: [f"00{n}" for n in f.index])
    positive = mltune.train(prepare_spec(frame, model="linear"), out="run").summary["positive"]
    row = next(
        item for item in invoke_json("explain", "run")["thresholds"] if item["threshold"] == 0.8
    )
    output = invoke("predict", "run", "--validation", "--threshold", 0.8, "--keep", "id").stdout
    rows = pd.read_csv(io.StringIO(output), dtype={"id": str})
    assert rows["actual"].tolist() == frame["y"][rows["row"] - 1].tolist()
    assert rows["id"].tolist() == frame["id"][rows["row"] - 1].tolist()
    labels = rows["actual"] == positive, rows["prediction"] == positive
    assert (row["precision"], row["recall"]) == pytest.approx(
        (precision_score(*labels), recall_score(*labels))
    )


def test_lasso_report_has_coefficient_path():
    run = mltune.train(prepare_spec(model={"type": "linear", "l1": 0.01}))
    assert "Coefficient path" in run.report().read_text()
