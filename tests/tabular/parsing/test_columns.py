import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.tabular.parsing.dates import extract_calendar_part
from mltune.tabular.preprocessing.encoder import EncodingOptions, encode_fold
from tests.support import generate_table, invoke, prepare_plan, prepare_spec, write_spec


def test_identifiers_and_constants_are_dropped_and_free_text_is_a_feature():
    frame = generate_table(150).assign(
        code=[f"c{i}" for i in range(150)],
        user_id=np.arange(150) * 37,
        same=4,
        remark=[f"this is remark number {i}" for i in range(150)],
    )
    summary = prepare_plan(prepare_spec(frame)).dataset.summary.to_json()
    roles = [
        summary["columns"][name]["role"] for name in ("code", "user_id", "same", "remark", "a")
    ]
    assert roles == ["identifier", "identifier", "constant", "feature", "feature"]
    assert summary["columns"]["remark"]["type"] == "text" and "(TF-IDF): remark" in str(
        summary["notes"]
    )
    assert "user_id (identifier)" in str(summary["notes"])


def test_calendar_parts_match_pandas():
    dates = pd.Series(
        pd.to_datetime(np.random.default_rng(0).integers(-1e9, 3e9, 300) // 3600, unit="h")
    )
    seconds = (dates - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    for part in ("month", "day", "weekday", "hour"):
        assert (
            extract_calendar_part(seconds, part).tolist()
            == getattr(dates.dt, part.replace("weekday", "day_of_week")).tolist()
        )


def test_preprocessing_is_fitted_on_the_folds_training_rows():
    fold = prepare_plan(prepare_spec()).dataset.get_fold(0)
    data = encode_fold(fold, EncodingOptions("standard", "float64"))
    np.testing.assert_allclose(
        [data.train[:, :3].mean(0), data.train[:, :3].std(0) - 1], 0, atol=1e-12
    )
    assert abs(data.validation[:, :3].mean(0)).max() > 0.01


def test_unseen_category_is_distinct_and_counted():
    frame = generate_table()
    frame.loc[:9, "colour"] = [f"rare{i}" for i in range(10)]
    output = invoke("train", write_spec(prepare_spec(frame, model="linear")), "--out", "run").stderr
    assert "Validation rows with a category unseen in training" in output
    new = pd.DataFrame({"a": 0, "b": 0, "c": 0, "colour": ["red", "green", "blue", "mauve"]})
    new.to_csv("new.csv", index=False)
    result = invoke("predict", "run", "new.csv")
    assert len(set(result.stdout.split())) == 5 and "colour (1)" in result.stderr


def test_scores_do_not_depend_on_label_names():
    frame = generate_table(300).round()  # so that some rows differ in their label alone
    donated = frame["y"] + 3 * frame["c"].sample(frac=1, random_state=0).to_numpy() > 2
    metrics = []
    for yes, no, options in (
        ("donated", "not donated", {"positive": "donated"}),
        (1, 0, {}),
        ("yes", "no", {}),
    ):
        labelled = frame.assign(y=np.where(donated, yes, no))
        run = mltune.train(prepare_spec(labelled, model="linear", data=options))
        assert run.summary["positive"] == str(yes) and set(run.predict(frame)) == {yes, no}
        metrics.append(run.summary["best"]["metrics"])
    assert metrics[1] == pytest.approx(metrics[0]) and metrics[2] == pytest.approx(metrics[0])


def test_rmse_implies_regression_and_adds_a_note():
    spec = prepare_spec(
        generate_table().assign(y=[1, 2, 3, 4, 5] * 40), model="linear", metric="rmse"
    )
    assert "The task is regression, as `metric` is rmse" in invoke("train", write_spec(spec)).stderr


@pytest.mark.parametrize("model", ["linear", "boosting", "forest"])
def test_a_class_with_one_row_keeps_probabilities_aligned(model):
    frame = generate_table(10).assign(y=list("aaaaabbbbc"))
    run = mltune.train(prepare_spec(frame, model=model, split={"folds": 5}))
    probabilities = run.predict_proba(frame)
    assert list(probabilities.columns) == ["a", "b", "c"] and np.allclose(
        probabilities.sum(axis=1), 1
    )
    assert "c (1)" in str(run.summary["notes"])


def test_too_many_classes_raise():
    frame = generate_table(1500).assign(y=[f"c{i}" for i in range(1500)])
    with pytest.raises(mltune.InputError, match="the limit is 1,000"):
        prepare_plan(prepare_spec(frame))
