import tempfile

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import generate_table, invoke, prepare_spec, write_spec


def sample_value_or_choice(*options):
    subsets = st.lists(st.sampled_from(options), min_size=2, unique_by=repr)
    return st.sampled_from(options) | subsets.map(lambda chosen: {"choice": chosen})


RATES = sample_value_or_choice(0.01, 0.1, 0.3) | st.just({"log": [0.01, 0.1]})
OPTIMIZER = st.fixed_dictionaries(
    {
        "type": sample_value_or_choice("gd", "sgd", "adam"),
        "learning_rate": RATES,
        "epochs": st.just(3),
    }
)
MODEL = sample_value_or_choice(
    {"type": "linear"},
    {"type": "mlp", "hidden": [{"int": [2, 4]}]},
    {
        "type": "mlp",
        "hidden": {"choice": [[2], [2, 2]]},
        "activation": {"choice": ["relu", "tanh"]},
    },
)
THREE_OPTIMIZERS = {"type": {"choice": ["gd", "sgd", "adam"]}, "epochs": 3}


@settings(max_examples=4)
@given(MODEL, OPTIMIZER, st.sampled_from(["grid", "bayes", "halving"]))
@example("linear", THREE_OPTIMIZERS | {"learning_rate": {"choice": [0.01, 0.1]}}, "grid")
def test_any_space_gets_a_ranking_and_a_report(model, optimizer, strategy):
    search = {"strategy": strategy, "trials": 6, "rungs": 2}
    run_directory = tempfile.mkdtemp(dir=".")
    spec = prepare_spec(generate_table(60), model=model, optimizer=optimizer, search=search)
    assert "complete" in invoke("tune", write_spec(spec), "--out", run_directory).stdout
    assert "report.html" in invoke("report", run_directory).stdout
