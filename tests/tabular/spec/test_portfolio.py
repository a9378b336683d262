"""The portfolio adapts its configs to the table's shape."""

from dataclasses import replace

import pytest

import mltune
from mltune.core.task import TableShape, Task
from mltune.tabular.models import parse_model_options
from mltune.tabular.models.base import MANY_CLASSES, MANY_COLUMNS
from mltune.tabular.spec import portfolio_validation
from mltune.tabular.spec.families import make_choice, merge_configs, parse_families
from mltune.tabular.spec.portfolio import apply_portfolio
from mltune.tabular.spec.portfolio_scaling import MAX_SHAMPOO_FACTOR, scale_config
from mltune.tabular.spec.sections import parse_spec
from mltune.tuning.space import Space
from tests.support import generate_table, prepare_plan, prepare_spec


def build_initial_options(row_count, columns, classes=0):
    task = Task("classification" if classes else "regression", tuple(map(str, range(classes))))
    shape = TableShape(task, row_count, columns, ())
    spec = apply_portfolio(parse_spec({"data": {"target": "y"}}), shape)
    families = parse_families(spec)
    defaults = {family.model["type"]: family.build_default_config(shape) for family in families}
    space = Space(make_choice([family.add_defaults(shape).tree for family in families]))
    options = []
    for config in spec.search.first:
        model_type = config["model"]["type"]
        point = space.find_nearest_point(merge_configs(defaults[model_type], config))
        options.append(parse_model_options(space.to_config(point)))
        assert options[-1].type == model_type
    return options[
        : len(families) if classes > MANY_CLASSES or columns > MANY_COLUMNS else 2
    ], shape


@pytest.mark.parametrize(
    "size", [(500, 10), (16_000, 20, 100), (16_000, 20, 900), (4_000, 2_000), (160, 22_000, 2)]
)
def test_portfolio_starts_with_cheap_configs_in_order_of_work(size):
    initial_options, shape = build_initial_options(*size)
    work_estimates = [
        options.estimate_work(shape, options.likely_budget) for options in initial_options
    ]
    assert len({options.type for options in initial_options}) == len(initial_options)
    assert work_estimates == sorted(work_estimates) and work_estimates[-1] < 5


@pytest.mark.parametrize(("columns", "solver"), [(30, "exact"), (22_000, "lbfgs")])
def test_wide_table_uses_iterative_linear_solver(columns, solver):
    linear = next(
        options for options in build_initial_options(200, columns)[0] if options.type == "linear"
    )
    assert linear.optimizer.type == solver


def test_portfolio_space_contains_every_learned_config():
    shape = TableShape(
        Task("regression"), 5_000, 8, (30,), True, positive_target=True, recurring_count=2
    )
    spec = apply_portfolio(parse_spec({"data": {"target": "y"}}), shape)
    families = {family.model["type"]: family for family in parse_families(spec)}
    for expected in (config for config in spec.search.first if config["model"]["type"] != "forest"):
        family = families[expected["model"]["type"]]
        space = Space(family.add_defaults(shape).tree)
        actual = space.to_config(
            space.find_nearest_point(merge_configs(family.build_default_config(shape), expected))
        )
        assert actual["model"].get("loss", "squared") == expected["model"].get("loss", "squared")
        for section in set(actual) & set(expected):
            common_keys = set(actual[section]) & set(expected[section]) - {"l2"}
            assert {key: actual[section][key] for key in common_keys} == {
                key: expected[section][key] for key in common_keys
            }


@pytest.mark.parametrize("factor", [3, 10])
def test_scaled_config_has_about_factor_times_the_work(factor):
    shape = TableShape(Task("regression"), 50_000, 8, (30,))
    spec = apply_portfolio(parse_spec({"data": {"target": "y"}}), shape)
    families = parse_families(spec)
    space = Space(make_choice([family.add_defaults(shape).tree for family in families]))

    def estimate_work(config):
        options = parse_model_options(space.to_config(space.find_nearest_point(config)))
        return options.estimate_work(shape, options.get_budget(1))

    for config in spec.search.first[2:10:2]:  # the large-table configs alternate with the others
        ratio = estimate_work(scale_config(config, factor, shape)) / estimate_work(config)
        expected = MAX_SHAMPOO_FACTOR if "optimizer" in config else factor
        assert 0.6 * expected < ratio < 1.4 * expected
        assert scale_config(config, factor, replace(shape, row_count=500)) == config


def test_large_table_omits_configs_of_an_excluded_optimizer():
    shape = TableShape(Task("regression"), 50_000, 8, ())
    for optimizer, expected in ((None, True), ({"type": "sgd"}, False)):
        spec = apply_portfolio(parse_spec({"data": {"target": "y"}, "optimizer": optimizer}), shape)
        names = {config.get("optimizer", {}).get("type") for config in spec.search.first}
        assert ("shampoo" in names) == expected


@pytest.fixture
def small_holdout_limits(monkeypatch):
    """Scales the limits down to a table of 400 rows, on which 2 core-seconds are scarce."""
    monkeypatch.setattr(portfolio_validation, "SMALL_ROW_COUNT", 400)
    monkeypatch.setattr(portfolio_validation, "MIN_HOLDOUT_ROWS", 400)
    monkeypatch.setattr(portfolio_validation, "MIN_HOLDOUT_MINORITY_ROWS", 100)
    monkeypatch.setattr(portfolio_validation, "MAX_HOLDOUT_SECONDS_PER_ROW", 0.005)


@pytest.mark.parametrize(
    ("search", "minority_count", "is_holdout"),
    [
        ({"time": 1, "cores": 1}, 150, True),
        ({"time": 1, "cores": 1}, 50, False),
        ({"time": 1, "cores": 4}, 150, False),
        ({"time": 9, "cores": 1}, 150, False),
        ({"time": 1, "cores": 1, "trials": 5}, 150, False),
    ],
)
def test_holdout_needs_scarce_time_and_enough_minority_rows(
    small_holdout_limits, search, minority_count, is_holdout
):
    frame = generate_table(400)
    frame["y"] = frame["y"].rank() <= minority_count
    spec = prepare_spec(frame, split={"independent": True}, search=search)
    assert bool(prepare_plan(spec, "tune").spec.split.validation) == is_holdout


@pytest.mark.parametrize("column", ["y", "colour"])
def test_many_classes_or_long_texts_use_a_holdout_under_a_short_limit(column):
    frame = generate_table(3_000, classes=2)
    search = {"time": 2, "cores": 1}
    options = {"data": {"task": "classification"}, "split": {"independent": True}, "search": search}
    assert prepare_plan(prepare_spec(frame, **options), "tune").spec.split.folds
    padding = "word " * 100 if column == "colour" else ""
    frame[column] = [f"{padding}k{index % 100}" for index in range(len(frame))]
    assert prepare_plan(prepare_spec(frame, **options), "tune").spec.split.validation


def test_extension_keeps_the_validation_scheme(small_holdout_limits):
    spec = prepare_spec(generate_table(400), split={"independent": True})
    run = mltune.tune(spec | {"search": {"time": 0.01, "cores": 1}}, workers=1)
    trial_count = len(run.trials)
    extended = mltune.tune(spec | {"search": {"trials": trial_count + 1, "cores": 1}}, workers=1)
    assert extended.folder == run.folder
    assert len(extended.trials) > trial_count
    assert extended.summary["rows"]["folds"] == 1
