"""A run is explained on its original rows after its table has gained others."""

import pandas as pd
import pytest

import mltune
from tests.support import generate_table, prepare_spec


@pytest.mark.parametrize("split", [{"independent": True}, {"time": "step"}, {"group": "shop"}])
def test_explanation_is_unchanged_by_added_rows(split):
    frame = generate_table(260).assign(step=range(260), shop=[index % 37 for index in range(260)])
    original = frame[:200]
    added = frame[200:].assign(colour="mauve")
    run = mltune.train(prepare_spec(original, model="linear") | {"split": split})
    expected = run.explain(by="colour")
    for parts in (
        [original, added, original[:3]],
        [added, original],
        [original[:90], added, original[90:]],
    ):
        pd.concat(parts).to_csv("table.csv", index=False)
        assert run.explain(by="colour") == expected
    pd.concat([original.assign(a=original["a"] + 1), added]).to_csv("table.csv", index=False)
    with pytest.raises(mltune.InputError, match="has changed since the run"):
        run.explain()
