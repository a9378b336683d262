"""Target leakage: what is detected, where it is shown, and when it stops `evaluate`."""

import json
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mltune
from mltune.tabular.data.leakage import find_leakage
from mltune.tabular.data.leakage.sample import draw_sample
from mltune.tabular.parsing.column import Column, ColumnFormat
from tests.support import invoke, invoke_json, prepare_plan, prepare_spec, write_spec

ROW_COUNT = 400
WARNING = "Possible target leakage"


def make_table(is_classification=False):
    """Six features, of which one is weakly informative."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(ROW_COUNT, 6)), columns=list("abcdef"))
    target = frame["a"] + generator.normal(size=ROW_COUNT)
    return frame.assign(y=(target > 0).astype(int) if is_classification else target)


def make_leaky_spec():
    frame = make_table()
    return prepare_spec(frame.assign(**{"net total": 2 * frame["y"]}), model="linear")


def detect(frame, **data):
    spec = {"data": {"target": "y"} | data, "model": "linear"}
    return prepare_plan(spec, frame=frame).dataset.summary.leakage


def convert_to_columns(arrays):
    return [
        Column(f"x{index}", ColumnFormat("number"), values) for index, values in enumerate(arrays)
    ]


def extract_commands(output):
    lines = (line.strip() for line in output.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("mltune ")]


NOISE = np.random.default_rng(1).normal(size=ROW_COUNT)
DAYS = np.random.default_rng(2).integers(0, 900, ROW_COUNT)
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D")


def shift_dates(y):
    return DATES + pd.to_timedelta(np.where(y > 0, -1, 1) * (1 + DAYS % 9), "D")


@pytest.mark.parametrize(
    ("relation", "is_classification", "plant"),
    [
        ("value", False, lambda y: {"p": np.exp(y + 0.05 * NOISE)}),
        ("value", True, lambda y: {"p": np.where(y > 0, "closed", "open")}),
        ("missingness", True, lambda y: {"p": np.where(y > 0, NOISE, np.nan)}),
        ("sum", False, lambda y: {"p": 9 * NOISE, "q": y - 9 * NOISE}),
        ("weighted sum", False, lambda y: {"p": NOISE, "q": y + 7 * NOISE}),
        ("product", False, lambda y: {"p": NOISE, "q": y / NOISE}),
        ("interaction", True, lambda y: {"p": np.where(DAYS % 2, "u", "v"), "q": (DAYS + y) % 2}),
        ("date interval", True, lambda y: {"p": DATES, "q": shift_dates(y)}),
        (
            "date interval",
            True,
            lambda y: {
                "p": shift_dates(y),
                "q": DATES.year,
                "r": DATES.month_name(),
                "s": DATES.day,
            },
        ),
    ],
)
def test_planted_leak_is_blocking(relation, is_classification, plant):
    frame = make_table(is_classification)
    leaked_columns = plant(frame["y"])
    (finding,) = detect(frame.assign(**leaked_columns))
    assert (set(finding.columns), finding.relation) == (set(leaked_columns), relation)
    assert finding.blocking


def test_weaker_evidence_only_warns():
    frame = make_table()
    noisy = frame.assign(p=frame["y"] + 0.3 * NOISE)
    partly_missing = frame.assign(p=frame["y"].where(NOISE > 0))
    few_columns = frame[["a", "y"]].assign(p=2 * frame["y"])
    skewed = np.exp(frame["y"])
    noisy_skewed = frame.assign(y=skewed, p=skewed + 0.1 * skewed.std() * NOISE)
    for table in (noisy, partly_missing, few_columns, noisy_skewed):
        assert [(finding.columns, finding.blocking) for finding in detect(table)] == [
            (("p",), False)
        ]


def test_one_leak_does_not_hide_another():
    frame = make_table()
    findings = detect(frame.assign(p=2 * frame["y"], q=frame["y"] + 0.01 * NOISE), known=["p"])
    states = {finding.columns: (finding.blocking, finding.confirmed) for finding in findings}
    assert states == {("p",): (False, True), ("q",): (True, False)}


@pytest.mark.parametrize("sample", ["iris", "wine", "breast_cancer"])
def test_easy_sample_has_no_finding(sample):
    assert (
        prepare_plan({"data": {"sample": sample}, "model": "linear"}).dataset.summary.leakage == ()
    )


def test_duplicates_and_entity_means_are_not_leakage():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(6, 40))
    duplicated = convert_to_columns(np.tile(features, 200))
    assert find_leakage(duplicated, np.tile(generator.normal(size=40), 200), False) == ()

    store = np.repeat(np.arange(50.0), 40)
    sales = generator.normal(size=50)[store.astype(int)] + generator.normal(0, 0.05, len(store))
    panel = convert_to_columns([store, *generator.normal(size=(5, len(store)))])
    assert find_leakage(panel, sales, False) == ()


def test_random_features_that_isolate_two_positive_rows_are_not_reported():
    labels = (np.arange(80) < 2).astype(int)
    groups = np.arange(80) % 3
    for seed in range(10):
        columns = convert_to_columns(np.random.default_rng(seed).normal(size=(20, 80)))
        assert find_leakage(columns, labels, True, groups) == ()


def test_group_effect_is_not_leakage():
    generator = np.random.default_rng(0)
    patient = np.repeat(np.arange(25), 40)
    height = generator.normal(size=25)[patient]
    columns = convert_to_columns([height, *generator.normal(size=(5, len(patient)))])
    labels = generator.integers(0, 2, 25)[patient]
    assert find_leakage(columns, labels, True)
    assert find_leakage(columns, labels, True, groups=patient) == ()


def test_rare_class_and_pair_among_many_columns_are_detected():
    generator = np.random.default_rng(0)
    labels = (generator.random(50_000) < 0.002).astype(int)
    columns = convert_to_columns([labels + 0.0, *generator.normal(size=(5, len(labels)))])
    assert [finding.blocking for finding in find_leakage(columns, labels, True)] == [True]

    features = generator.normal(size=(300, 500))
    target = generator.normal(size=500)
    features[211] = 0.02 * target - features[77]
    (finding,) = find_leakage(convert_to_columns(features), target, False)
    assert set(finding.columns) == {"x77", "x211"}


def test_estimated_error_matches_the_bayes_brier_score():
    generator = np.random.default_rng(0)
    feature = generator.normal(size=2_000)
    labels = (feature + generator.normal(size=2_000) > 0).astype(int)
    sample = draw_sample(convert_to_columns([feature]), labels, True, None)
    expected = np.mean((norm.cdf(feature) - labels) ** 2) / labels.var()
    assert sample.estimate_errors(sample.values)[0] == pytest.approx(expected, abs=0.05)


def test_test_rows_do_not_affect_the_finding():
    frame = make_table().assign(step=np.arange(ROW_COUNT))
    frame["p"] = np.where(frame["step"] < 0.8 * ROW_COUNT, 2 * frame["y"], NOISE)
    spec = prepare_spec(frame, split={"time": "step", "test": 0.2}, model="linear")
    (finding,) = prepare_plan(spec).dataset.summary.leakage
    assert finding.explained > 0.999


def test_evaluate_stops_until_confirmed_and_the_finding_follows_the_score():
    path = write_spec(make_leaky_spec())
    assert WARNING in invoke("train", path, "--out", "run").stdout
    assert WARNING in invoke("init", "table.csv", "--target", "y").stdout
    assert [run["leakage"] for run in invoke_json("runs", ".")] == [True]
    with pytest.raises(mltune.InputError, match="'net total' alone"):
        mltune.load("run").evaluate()
    _, confirm_command = extract_commands(invoke("evaluate", "run", code=2).output)
    assert mltune.load("run").summary["test"] is None
    assert "Did you mean" in invoke("evaluate", "run", "--known", "net totl", code=2).output

    assert WARNING in invoke(*confirm_command).stdout
    invoke("train", path, "--out", "run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["test"]["look"] == 1
    assert WARNING in summary["test"]["notes"][-1]
    assert [finding["confirmed"] for finding in summary["leakage"]] == [True]
    run = mltune.load("run")
    assert WARNING in repr(run)
    assert WARNING in (run.export("exported") / "card.md").read_text()
    page = run.report().read_text()
    assert page.index(WARNING) < page.index("Test score")


def test_drop_command_gives_a_run_that_can_be_evaluated():
    invoke("train", write_spec(make_leaky_spec()), "--out", "run")
    drop_command, _ = extract_commands(invoke("evaluate", "run", code=2).output)
    summary = invoke_json(*drop_command)
    assert summary["leakage"] == []
    assert invoke_json("evaluate", summary["run"])["test"]["value"] > 0.5


def test_known_key_reuses_the_search():
    spec = make_leaky_spec() | {"search": {"trials": 2}}
    invoke("tune", write_spec(spec), "--evaluate", "--workers", 1, code=2)
    (run_directory,) = Path("runs").glob("spec-*")
    trials = (run_directory / "trials.csv").read_text()
    spec["data"]["known"] = ["net total"]
    summary = invoke_json("tune", write_spec(spec), "--evaluate", "--workers", 1)
    assert (Path(summary["run"]), summary["test"]["look"]) == (run_directory, 1)
    assert (run_directory / "trials.csv").read_text() == trials


def test_evaluate_reads_known_key_from_the_spec():
    spec = make_leaky_spec()
    invoke("train", write_spec(spec))
    spec["data"]["known"] = "net total"
    assert invoke_json("evaluate", write_spec(spec))["leakage"][0]["confirmed"]


def test_hotel_status_date_is_blocking_and_penguins_are_not(shared):
    with zipfile.ZipFile(shared / "exports" / "hotel_bookings.csv.zip") as archive:
        bookings = pd.read_csv(archive.open("hotel_bookings.csv"), skiprows=lambda row: row % 40)
    (finding,) = detect(bookings, target="is_canceled", drop=["reservation_status"])
    assert (finding.columns[0], finding.blocking) == ("reservation_status_date", True)
    assert detect(pd.read_csv(shared / "tables" / "penguins.csv"), target="species") == ()
