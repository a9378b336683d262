"""Synthetic tables with a known dependence, each with fresh rows from the same process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase

import numpy as np
import pandas as pd
from numpy.random import Generator

FRESH_ROWS = 6_000
CONTINUATIONS = 12  # independent futures of a series, so that the fresh error is an expectation
START = pd.Timestamp("2019-01-01")

type Tables = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True)
class TableKind:
    generate: Callable[[Generator], Tables]
    expected_axes: str  # such as "group+time"; empty if a random split is right
    is_held_out: bool = False  # not run until the design of the inference was settled


def generate_rows(rng: Generator, row_count: int, noise: float = 0.5) -> pd.DataFrame:
    frame = pd.DataFrame(rng.normal(size=(row_count, 5)).round(3), columns=list("abcde"))
    frame["color"] = rng.choice(["red", "green", "blue"], row_count)
    signal = frame.a + np.sin(2 * frame.b) + 0.5 * (frame.color == "red")
    return frame.assign(y=signal + noise * rng.normal(size=row_count))


def generate_codes(rng: Generator, count: int) -> np.ndarray:
    return np.array([f"{code:09x}" for code in rng.choice(16**9, count, replace=False)])


def generate_drift(rng: Generator, step_count: int, memory: float) -> np.ndarray:
    """Shape (CONTINUATIONS, 1.25 * step_count): AR(1) paths that share `step_count` steps."""
    shocks = rng.normal(size=(CONTINUATIONS, step_count * 5 // 4))
    shocks[:, :step_count] = shocks[0, :step_count]
    decay = np.exp(-1 / memory)
    for step in range(1, shocks.shape[1]):
        shocks[:, step] = decay * shocks[:, step - 1] + np.sqrt(1 - decay**2) * shocks[:, step]
    return shocks


def generate_subjects(
    rng: Generator,
    count: int = 200,
    sizes: Callable[[Generator, int], np.ndarray] = lambda rng, count: rng.geometric(0.1, count),
    trait_count: int = 0,
    label: str = "code",
    missing_fraction: float = 0.0,
) -> Tables:
    def generate(subject_count: int, offset: int) -> pd.DataFrame:
        subject = np.repeat(np.arange(subject_count), sizes(rng, subject_count))
        frame = generate_rows(rng, len(subject))
        frame["y"] += 1.5 * rng.normal(size=subject_count)[subject]
        for index in range(trait_count):
            frame[f"trait{index}"] = rng.normal(size=subject_count).round(2)[subject]
        if label == "code":
            frame["subject"] = generate_codes(rng, subject_count)[subject]
        elif label == "integer":
            frame["subject"] = subject + offset
        elif label == "nested":
            frame["site"] = subject // 25 + offset
            frame["subject"] = subject % 25
        return frame

    table = generate(count, 0)
    if missing_fraction:
        table["subject"] = table.subject.mask(rng.random(len(table)) < missing_fraction)
    return table, generate(max(count, 400), count)


def generate_sites(rng: Generator, count: int = 120, dimensions: int = 2) -> Tables:
    def generate(site_count: int) -> pd.DataFrame:
        site = rng.integers(site_count, size=20 * site_count)
        frame = generate_rows(rng, len(site))
        frame["y"] += 1.5 * rng.normal(size=site_count)[site]
        for index in range(dimensions):
            centers = rng.uniform(0, 10, site_count)
            frame[f"position{index}"] = (centers[site] + rng.normal(0, 0.05, len(site))).round(4)
        return frame

    return generate(count), generate(400)


def generate_series(
    rng: Generator,
    encode: Callable[[Generator, np.ndarray], dict[str, object]],
    step_count: int = 2_400,
    series_count: int = 1,
    memory: float = 12,
    are_series_new: bool = False,
) -> Tables:
    paths = generate_drift(rng, step_count, memory)
    times = pd.DataFrame(encode(rng, np.arange(paths.shape[1])))
    codes = generate_codes(rng, series_count)
    effects = rng.normal(size=series_count)

    def generate(path: np.ndarray, steps: np.ndarray, is_new: bool) -> pd.DataFrame:
        step = np.repeat(steps, series_count)
        series = np.tile(np.arange(series_count), len(steps))
        frame = generate_rows(rng, len(step)).join(times.iloc[step].reset_index(drop=True))
        frame["y"] += 1.5 * path[step]
        if series_count > 1:
            frame["series"] = (generate_codes(rng, series_count) if is_new else codes)[series]
            frame["y"] += 1.5 * (rng.normal(size=series_count) if is_new else effects)[series]
        return frame

    future = np.arange(step_count, paths.shape[1])
    fresh = pd.concat([generate(path, future, are_series_new) for path in paths])
    return generate(paths[0], np.arange(step_count), False), fresh


def encode_dates(rng: Generator, steps: np.ndarray, unit: str = "D") -> dict[str, object]:
    return {"date": START + pd.to_timedelta(steps, unit)}


def encode_unix_times(rng: Generator, steps: np.ndarray) -> dict[str, object]:
    return {"time": 1_700_000_000 + rng.integers(1, 7200, len(steps)).cumsum()}


def encode_date_parts(rng: Generator, steps: np.ndarray) -> dict[str, object]:
    dates = START + pd.to_timedelta(steps, "D")
    return {"year": dates.year, "month": dates.month, "day": dates.day}


def encode_counter(rng: Generator, steps: np.ndarray) -> dict[str, object]:
    return {"frame": steps}


def encode_elapsed(rng: Generator, steps: np.ndarray) -> dict[str, object]:
    return {"elapsed": rng.exponential(size=len(steps)).cumsum().round(3)}


def encode_quarters(rng: Generator, steps: np.ndarray) -> dict[str, object]:
    return {"quarter": [f"{1970 + step // 4}Q{step % 4 + 1}" for step in steps]}


def generate_duplicates(rng: Generator, jitter: float = 0.0, has_source: bool = False) -> Tables:
    originals = generate_rows(rng, 800, noise=1)
    table = originals.loc[np.repeat(originals.index, rng.integers(1, 5, len(originals)))].copy()
    table[list("abcde")] += (jitter * rng.normal(size=(len(table), 5))).round(4)
    fresh = generate_rows(rng, FRESH_ROWS, noise=1)
    for frame in (table, fresh) if has_source else ():
        frame["source"] = rng.choice(["crm", "web", "mail", "fax"], len(frame))
    return table, fresh


def generate_oversampled(rng: Generator, interpolate: bool = False, jitter: float = 0.0) -> Tables:
    def generate(row_count: int) -> pd.DataFrame:
        frame = generate_rows(rng, row_count, noise=2.5).drop(columns="color")
        return frame.assign(y=np.where(frame.y > 4.2, "yes", "no"))

    table = generate(2_500)
    minority = table[table.y == "yes"].drop(columns="y").to_numpy()
    parents = rng.integers(len(minority), size=len(table) - 2 * len(minority))
    points = minority[parents] + jitter * rng.normal(size=(len(parents), minority.shape[1]))
    if interpolate:
        nearest = np.square(minority[:, None] - minority).sum(axis=2).argsort(axis=1)
        partners = nearest[parents, rng.integers(1, 6, len(parents))]
        points += rng.random((len(parents), 1)) * (minority[partners] - points)
    added = pd.DataFrame(points.round(4), columns=table.columns[:-1]).assign(y="yes")
    return pd.concat([table, added]), generate(FRESH_ROWS)


def generate_categories(rng: Generator, count: int, sampling: str) -> Tables:
    effects = 1.5 * rng.normal(size=count)
    codes = generate_codes(rng, count)
    weights = 1 / np.arange(1, count + 1) if sampling == "zipf" else np.ones(count)

    def generate(row_count: int) -> pd.DataFrame:
        level = rng.choice(count, row_count, p=weights / weights.sum())
        level = np.arange(row_count) % count if sampling == "balanced" else level
        frame = generate_rows(rng, row_count)
        return frame.assign(level=codes[level], y=frame.y + effects[level])

    return generate(2_400), generate(FRESH_ROWS)


def generate_independent(rng: Generator) -> Tables:
    """A random selection of columns that resemble groups, times and coordinates."""
    row_count = int(rng.choice([300, 1_000, 3_000]))
    total = row_count + FRESH_ROWS
    frame = generate_rows(rng, total, noise=rng.choice([0.1, 0.5, 1.5]))
    age = rng.integers(18, 90, total)
    hour = rng.integers(24, size=total)
    income = rng.lognormal(10, 0.6, total).round(-2)
    region = rng.integers(level_count := int(rng.integers(4, 20)), size=total)
    position = rng.uniform(0, 10, (2, total)).round(2)
    year = 2024 - rng.geometric(0.15, total)
    extras = [
        ({"age": age}, np.square((age - 50) / 25)),
        ({"hour": hour}, 2 * np.sin(hour / 3)),
        ({"income": income}, 2 * np.log(income)),
        ({"region": region}, rng.normal(size=level_count)[region]),
        ({"east": position[0], "north": position[1]}, np.sin(position).sum(axis=0)),
        ({"built": year}, (year - 2020) / 5),
        ({"row": np.arange(total)}, 0),
        ({"date": START + pd.to_timedelta(rng.integers(900, size=total), "D")}, 0),
        ({"batch": np.arange(total) // 10}, 0),
    ]
    for columns, effect in extras:
        if rng.random() < 0.5:
            frame = frame.assign(**columns, y=frame.y + effect)
    if rng.random() < 0.3:
        frame["y"] = np.where(frame.y > frame.y.quantile(0.7), "yes", "no")
    return frame[:row_count], frame[row_count:]


def generate_tables(kind: TableKind, seed: int) -> Tables:
    """The rows are shuffled, and every column but `y` gets a random name."""
    rng = np.random.default_rng(seed)
    table, fresh = kind.generate(rng)
    names = {name: "".join(rng.choice(list(ascii_lowercase), 7)) for name in table if name != "y"}
    table = table.sample(frac=1, random_state=seed, ignore_index=True)
    return table.rename(columns=names), fresh.rename(columns=names).reset_index(drop=True)


def build_equal_sizes(size: int) -> Callable[[Generator, int], np.ndarray]:
    return lambda rng, count: np.full(count, size)


_weekly = partial(encode_dates, unit="W")
_subjects = partial(partial, generate_subjects)
_series = partial(partial, generate_series)
DEPENDENT_KINDS = {
    "subjects": TableKind(generate_subjects, "group"),
    "subjects, 7% missing": TableKind(_subjects(missing_fraction=0.07), "group"),
    "numbered subjects with traits": TableKind(
        _subjects(sizes=build_equal_sizes(10), trait_count=2, label="integer"), "group"
    ),
    "7 subjects": TableKind(
        _subjects(count=7, sizes=build_equal_sizes(60), trait_count=3), "group"
    ),
    "spatial clusters": TableKind(generate_sites, "group"),
    "Unix times": TableKind(_series(encode=encode_unix_times), "time"),
    "year, month and day": TableKind(_series(encode=encode_date_parts), "time"),
    "frame counter": TableKind(_series(encode=encode_counter), "time"),
    "weekly sales of stores": TableKind(
        _series(encode=_weekly, step_count=156, series_count=40, memory=2), "time"
    ),
    "duplicates with a source": TableKind(
        partial(generate_duplicates, has_source=True), "duplicates"
    ),
    "duplicates with jitter": TableKind(partial(generate_duplicates, jitter=0.02), "duplicates"),
    "SMOTE": TableKind(partial(generate_oversampled, interpolate=True), "duplicates"),
    "subjects with no column": TableKind(_subjects(trait_count=3, label="none"), "group", True),
    "subjects numbered within sites": TableKind(
        _subjects(trait_count=2, label="nested"), "group", True
    ),
    "clusters in 4 dimensions": TableKind(partial(generate_sites, dimensions=4), "group", True),
    "irregular elapsed time": TableKind(_series(encode=encode_elapsed), "time", True),
    "quarterly panel": TableKind(
        _series(encode=encode_quarters, step_count=160, series_count=15, memory=2), "time", True
    ),
    "oversampling with jitter": TableKind(
        partial(generate_oversampled, jitter=0.05), "duplicates", True
    ),
}
RECURRING_KINDS = {
    "12 balanced treatments": TableKind(
        partial(generate_categories, count=12, sampling="balanced"), ""
    ),
    "30 shops": TableKind(partial(generate_categories, count=30, sampling="uniform"), ""),
    "400 shops": TableKind(partial(generate_categories, count=400, sampling="uniform"), ""),
    "300 products, Zipf": TableKind(partial(generate_categories, count=300, sampling="zipf"), ""),
}
INDEPENDENT_KIND = TableKind(generate_independent, "")
