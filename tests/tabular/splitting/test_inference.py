"""The inferred split, through the run plan. Column names are random unless a test sets them."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mltune
from benchmarks import dependence_tables as tables
from mltune.config import yaml12
from mltune.tabular.splitting.inference.statistics import are_uniform_draws, compute_dispersion_z
from tests.support import generate_table, invoke, prepare_plan, prepare_spec


def build_plan(frame, data=(), **split):
    spec = {"data": {"target": "y", **dict(data)}, "model": "linear", "split": split}
    return prepare_plan(spec, frame=frame)


def get_inferred_axes(frame):
    split = build_plan(frame).spec.split
    axes = {
        "duplicates": split.duplicates,
        "group": split.group_columns and split.unseen != 0,
        "time": split.time,
    }
    return "+".join(name for name, is_used in axes.items() if is_used)


def generate_frame(generate, **options):
    return generate(np.random.default_rng(0), **options)[0].reset_index(drop=True)


def generate_visits(**options):
    sizes = tables.build_equal_sizes(10)
    return generate_frame(tables.generate_subjects, count=40, sizes=sizes, **options)


def generate_series(step_count=600, **options):
    options.setdefault("encode", tables.encode_dates)
    return generate_frame(tables.generate_series, step_count=step_count, **options)


KINDS = tables.DEPENDENT_KINDS | tables.RECURRING_KINDS


@pytest.mark.parametrize("name", KINDS)
def test_dependence_is_detected_under_random_column_names(name):
    frame = tables.generate_tables(KINDS[name], seed=0)[0]
    assert get_inferred_axes(frame) == KINDS[name].expected_axes


@pytest.mark.parametrize(
    "name", ["spatial clusters", "weekly sales of stores", "duplicates with jitter"]
)
def test_row_and_column_order_change_nothing(name):
    frame = tables.generate_tables(KINDS[name], seed=0)[0]
    plan = build_plan(frame)
    reversed_plan = build_plan(frame.iloc[::-1, ::-1].reset_index(drop=True))
    assert plan.spec.split == reversed_plan.spec.split
    assert np.array_equal(plan.dataset.rows.target, reversed_plan.dataset.rows.target)


@pytest.mark.parametrize(("name", "axes"), [("USUBJID", "group"), ("treatment", "")])
def test_name_breaks_tie_between_7_subjects_and_7_treatments(name, axes):
    frame = generate_frame(tables.generate_categories, count=7, sampling="balanced")[:700]
    frame = frame.rename(columns={"level": name})
    assert get_inferred_axes(frame) == axes
    assert build_plan(frame).dataset.summary.columns[name].role == "feature"


@pytest.mark.parametrize(("name", "axes"), [("patient_uuid", "group+time"), ("store", "time")])
def test_panel_is_split_by_time_and_individuals_also_by_group(name, axes):
    frame = generate_series(60, series_count=30, memory=4).rename(columns={"series": name})
    assert get_inferred_axes(frame) == axes


def test_dropped_group_column_is_detected():
    plan = build_plan(generate_visits(trait_count=2, label="integer"), {"drop": ["subject"]})
    assert plan.spec.split.group == "subject"


def test_rows_without_group_are_not_tested():
    frame = generate_visits(missing_fraction=0.3)
    plan = build_plan(frame)
    assert plan.spec.split.group == "subject"
    assert set(frame.y[frame.subject.isna()]) <= set(plan.dataset.rows.target)


@pytest.mark.parametrize(
    "frame",
    [
        generate_table(400).assign(subject=np.arange(400) // 10),
        generate_table(400).assign(day=pd.date_range("2024-01-01", periods=400)),
        generate_table(480).assign(
            hour=np.arange(480) % 24, y=lambda f: f.y + 9 * np.sin(f.hour / 3)
        ),
        generate_table(600).sort_values("a").assign(number=np.arange(600)),
        generate_table(600).sort_values("y").assign(number=np.arange(600)),
        generate_table(600, classes=3).sort_values("y").assign(number=np.arange(600)),
        pd.DataFrame(np.random.default_rng(0).integers(3, size=(900, 5)), columns=[*"abcdy"]),
    ],
    ids=["no effect", "no drift", "quantity", "sorted", "by target", "by class", "equal by chance"],
)
def test_independent_rows_are_split_at_random(frame):
    assert get_inferred_axes(frame.reset_index(drop=True)) == ""


@pytest.mark.parametrize(
    ("path", "target", "axes"),
    [
        ("wild/Telco-Customer-Churn.csv", "Churn", ""),  # collinear charges are not SMOTE
        ("tables/california_housing.csv.gz", "MedHouseVal", ""),  # a latitude is not a time
        ("suite/used_cars_cardekho.csv.gz", "selling_price", ""),  # car models recur
        ("suite/amazon_employee_access.csv.gz", "ACTION", ""),  # so do managers
        ("series/m4_hourly.csv.gz", "value", "time"),  # its series start at different times
        ("series/chicago_riders_daily.csv.gz", "ridership", "time"),
        ("tables/parkinsons_telemonitoring.csv", "total_UPDRS", "group"),
    ],
)
def test_real_tables(shared, path, target, axes):
    frame = pd.read_csv(shared / path)
    frame.columns = ["y" if name == target else f"x{index}" for index, name in enumerate(frame)]
    assert get_inferred_axes(frame) == axes


def test_evenly_sampled_ages_are_not_a_time(shared):
    frame = pd.read_csv(shared / "suite/insurance_expenses.csv.gz")[20:].reset_index(drop=True)
    assert get_inferred_axes(frame.rename(columns={frame.columns[-1]: "y"})) == ""


def test_few_subjects_give_two_unseen_test_groups():
    manifest = build_plan(tables.generate_tables(KINDS["7 subjects"], seed=0)[0]).manifest
    assert len(np.unique(manifest.test_groups[~manifest.test_is_seen])) == 2


def test_time_split_is_reported_and_tests_latest_rows():
    frame = generate_series()
    prepare_spec(frame)
    output = invoke("train", "--data", "table.csv", "--target", "y", "--set", "model=linear")
    assert "Inferred the time from 'date'" in output.stderr
    assert set(build_plan(frame).dataset.rows.target) == set(frame.y[:480])


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame,
        lambda frame: frame.assign(row_id=np.arange(450) * 7919 % 10007),
        lambda frame: frame.assign(source=np.repeat(["p", "q", "r"], 150)),
        lambda frame: frame.assign(a=frame.a + np.random.default_rng(0).normal(0, 0.003, 450)),
    ],
    ids=["exact", "identifier", "source", "jitter"],
)
def test_duplicates_stay_in_one_partition(edit):
    dataset = build_plan(edit(pd.concat([generate_table(150)] * 3, ignore_index=True))).dataset
    assert set(np.unique(dataset.rows.target, return_counts=True)[1]) == {3}
    for train, validation in dataset.fold_rows:
        assert not set(dataset.rows.target[train]) & set(dataset.rows.target[validation])


def test_replicated_table_of_common_rows_has_duplicates():
    codes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(200, 6)), columns=[*"abcdey"])
    assert get_inferred_axes(pd.concat([codes] * 3, ignore_index=True)) == "duplicates"


def test_heavy_oversampling_is_detected():
    frame = generate_table(1000).assign(y=np.arange(1000) < 40)
    oversampled = pd.concat([frame, frame[frame.y].sample(920, replace=True, random_state=0)])
    assert get_inferred_axes(oversampled.reset_index(drop=True)) == "duplicates"


def test_only_smote_rows_are_excluded():
    frame = generate_frame(partial(tables.generate_oversampled, interpolate=True))
    rows = build_plan(frame).dataset.summary.rows
    assert rows.development + rows.test == pytest.approx(2_500, abs=25)


def test_stated_keys_and_test_file_disable_inference():
    frame = generate_visits()
    assert build_plan(frame, independent=True).dataset.groups is None
    frame.to_csv("test.csv")
    assert build_plan(frame, test="test.csv").dataset.groups is None


def test_init_writes_inferred_split_and_set_overrides_it():
    prepare_spec(generate_visits())
    invoke("init", "table.csv", "--target", "y", "-o", "s.yaml")
    with open("s.yaml") as file:
        assert yaml12.load(file.read(), "s")[0]["split"]["group"] == "subject"
    invoke(
        "train", "s.yaml", "--set", "model=linear", "--set", "split.independent=true", "--out", "r"
    )
    assert mltune.load("r").evaluate()["score_of"] == "new rows"


@pytest.mark.parametrize("group_count", [10, 200])
def test_dispersion_z_matches_scipy(group_count):
    sizes = np.random.default_rng(0).poisson(20, group_count)
    expected = stats.norm.isf(stats.chisquare(sizes).pvalue)
    assert compute_dispersion_z(sizes) == pytest.approx(expected, abs=0.03)


def test_small_random_groups_are_not_underdispersed():
    sizes = np.random.default_rng(0).poisson(1.5, 2_000)
    assert abs(compute_dispersion_z(sizes[sizes > 0])) < 2


@pytest.mark.parametrize(("name", "axes"), [("x", ""), ("patient_id", "group")])
def test_draws_from_a_large_fixed_population_recur_without_an_individual_name(name, axes):
    frame = generate_frame(tables.generate_categories, count=400, sampling="uniform")
    assert get_inferred_axes(frame.rename(columns={"level": name})) == axes


def test_uniform_draws_differ_from_visit_counts():
    rng = np.random.default_rng(0)
    for rate in (2, 8, 900):
        sizes = stats.poisson.rvs(rate, size=600, random_state=rng)
        assert are_uniform_draws(sizes[sizes > 0])
    assert not are_uniform_draws(rng.integers(3, 12, 600))  # its variance is about its mean
    assert not are_uniform_draws(rng.geometric(0.1, 600))
    assert not are_uniform_draws(np.full(600, 8))


def test_weakly_autocorrelated_daily_series_is_split_by_time():
    shocks = np.random.default_rng(0).normal(size=1_501)
    frame = generate_table(1_500).assign(day=pd.date_range("2020-01-01", periods=1_500))
    assert get_inferred_axes(frame.assign(y=shocks[1:] + 0.25 * shocks[:-1])) == "time"


def test_date_recorded_after_the_outcome_is_not_the_time():
    rng = np.random.default_rng(0)
    days = rng.integers(300, size=1_500)
    is_cancelled = rng.random(1_500) < 0.4
    offsets = np.where(is_cancelled, -rng.integers(1, 200, 1_500), rng.integers(1, 5, 1_500))
    frame = generate_table(1_500).assign(
        arrival=tables.START + pd.to_timedelta(days, "D"),
        status_date=tables.START + pd.to_timedelta(days + offsets, "D"),
        y=np.where(is_cancelled, "yes", "no"),
    )
    assert build_plan(frame).spec.split.time != "status_date"


def test_group_is_detected_in_a_wide_table():
    frame = generate_visits()
    noise = np.random.default_rng(0).integers(200, size=(len(frame), 300))
    frame = frame.rename(columns={"subject": "z"}).join(pd.DataFrame(noise).add_prefix("n"))
    assert build_plan(frame).spec.split.group == "z"
