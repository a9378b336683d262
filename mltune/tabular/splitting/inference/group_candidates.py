"""Finds the columns, pairs of columns and clusters whose rows have similar targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.fingerprints import hash_rows
from mltune.tabular.splitting.inference import clusters, statistics
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.names import suggests_individual
from mltune.tabular.splitting.inference.sampling import count_distinct, encode_target, take_rows

MIN_GROUPS = 5
MIN_DESIGN_GROUP_SIZE = 2
MAX_COVARIATE_LEVELS = 12
MIN_REPEATED_ROWS = 15
MIN_PRESENT_FRACTION = 0.25
MIN_VARIANCE_RATIO = 1.1
MIN_VARIANCE_RATIO_Z = 2.5
MIN_WITHIN_VARIANCE = 1e-3  # of the target's variance
MAX_PAIRED_COLUMNS = 8
MAX_PAIR_CANDIDATES = 2
MIN_PAIR_GAIN = 1.3
MAX_TRAIT_COLUMNS = 32
MAX_TRAIT_PAIRS = 1_000
MAX_TRAIT_DISAGREEMENT = 0.01
MIN_PART_DISAGREEMENT = 0.3
MAX_GROUP_FRACTION = 0.4
MAX_CLUSTER_DIMENSIONS = 16
MAX_CLUSTER_SKEW = 2.0
MIN_COORDINATE_DISTINCT_FRACTION = 0.15


@dataclass(frozen=True)
class GroupCandidate:
    kind: Literal["group", "spatial"]
    column_names: tuple[str, ...]
    variance_ratio: float  # of the target, between groups over within groups


def build_group_axis(columns: Sequence[Column]) -> DependenceAxis:
    missing = np.any([column.missing for column in columns], axis=0)
    names = tuple(column.name for column in columns)
    return DependenceAxis("group", names, hash_rows(columns), missing)


def label_groups(columns: Sequence[Column], keys: Array) -> DependenceAxis:
    """The groups of `build_group_axis`, labelled by their lowest key, which hashes no text."""
    codes = reduce(_combine_codes, map(encode_groups, columns))
    labels = pd.Series(keys).groupby(codes).transform("min").to_numpy()
    return DependenceAxis("group", tuple(column.name for column in columns), labels, codes < 0)


def encode_groups(column: Column) -> Array:
    """Codes from 0, with -1 for missing values. Those of numbers are in numeric order."""
    is_present = ~column.missing
    codes = np.full(len(is_present), -1)
    codes[is_present] = pd.factorize(column.values[is_present], sort=column.rule.kind != "text")[0]
    return codes


def find_group_candidates(
    columns: Sequence[Column], features: Sequence[Column], target: Column, keys: Array
) -> list[GroupCandidate]:
    """The arguments are a sample in random order. The largest variance ratio comes first."""
    y = encode_target(target)
    # Removing the features' effects exposes weak groups, but hides groups that features identify.
    responses = [y] + [
        statistics.compute_additive_residuals(features, y, max_levels)
        for max_levels in (0, MAX_COVARIATE_LEVELS)
    ]

    def measure_ratio(codes: Array) -> float:
        return max(_compute_variance_ratio(codes, response) for response in responses)

    ratios = {}
    discrete_codes = {}
    for column in columns:
        distinct_count = count_distinct(column)
        if column.rule.kind not in ("text", "number") or distinct_count < 2:
            continue
        if np.sum(~column.missing) - distinct_count < MIN_REPEATED_ROWS:
            continue
        codes = encode_groups(column)
        ratios[column.name] = measure_ratio(codes)
        if _suggests_repeated_measurements(column.name, codes):
            # The screen is additive, and misses an effect on, say, the rate of growth.
            ratios[column.name] = max(ratios[column.name], MIN_VARIANCE_RATIO)
        if distinct_count <= len(codes) / MIN_GROUPS:
            discrete_codes[column.name] = codes
    candidates = [GroupCandidate("group", (name,), ratio) for name, ratio in ratios.items()]

    pairs = []
    paired_names = sorted(discrete_codes, key=lambda name: -ratios[name])[:MAX_PAIRED_COLUMNS]
    for first, second in combinations(paired_names, 2):
        codes = _combine_codes(discrete_codes[first], discrete_codes[second])
        ratio = measure_ratio(codes)
        if ratio < MIN_PAIR_GAIN * max(ratios[first], ratios[second]):
            continue
        # Without a trait of its own, a pair is more likely an interaction of two features.
        traits = [item for name, item in discrete_codes.items() if name not in (first, second)]
        traits = traits[:MAX_TRAIT_COLUMNS]
        if _determines_trait(codes, (discrete_codes[first], discrete_codes[second]), traits):
            pairs.append(GroupCandidate("group", (first, second), ratio))
    candidates += sorted(pairs, key=lambda item: -item.variance_ratio)[:MAX_PAIR_CANDIDATES]

    candidates += _find_cluster_candidates(features, responses, keys)
    candidates = [item for item in candidates if item.variance_ratio >= MIN_VARIANCE_RATIO]
    return sorted(candidates, key=lambda item: -item.variance_ratio)


def _suggests_repeated_measurements(name: str, codes: Array) -> bool:
    sizes = np.bincount(codes[codes >= 0])
    if len(sizes) < MIN_GROUPS:
        return False
    is_design = len(sizes) > sizes.mean() and statistics.are_balanced(sizes)
    return bool(is_design and sizes.mean() >= MIN_DESIGN_GROUP_SIZE) or suggests_individual(name)


def _find_cluster_candidates(
    features: Sequence[Column], responses: Sequence[Array], keys: Array
) -> list[GroupCandidate]:
    rows = np.arange(min(len(keys), clusters.MAX_POINTS))
    # The few values of a rounded column would separate the points into stripes.
    continuous = [
        column
        for column in clusters.select_continuous_columns(take_rows(features, rows))
        if count_distinct(column) >= MIN_COORDINATE_DISTINCT_FRACTION * len(rows)
    ]
    coordinate_sets = clusters.find_coordinate_pairs(continuous)
    if len(continuous) > 2:
        coordinate_sets.append(continuous[:MAX_CLUSTER_DIMENSIONS])
    candidates = []
    for coordinates in coordinate_sets:
        axis = clusters.build_spatial_axis(coordinates, keys[rows])
        codes = pd.factorize(axis.values)[0]
        if statistics.compute_size_skew(np.bincount(codes)) <= MAX_CLUSTER_SKEW:
            ratio = max(_compute_variance_ratio(codes, response[rows]) for response in responses)
            candidates.append(GroupCandidate("spatial", axis.column_names, ratio))
    return candidates


def _combine_codes(first: Array, second: Array) -> Array:
    codes = pd.factorize(first * (second.max() + 1) + second)[0]
    return np.where((first < 0) | (second < 0), -1, codes)


def _determines_trait(codes: Array, parts: Sequence[Array], traits: Sequence[Array]) -> bool:
    """Whether one of `traits` is constant within `codes`, but within neither of its `parts`."""

    def compute_disagreements(groups: Array) -> Array:
        order = np.argsort(groups, kind="stable")
        positions = np.flatnonzero(np.diff(groups[order]) == 0)
        positions = positions[get_subsample_slice(len(positions), MAX_TRAIT_PAIRS)]
        first = order[positions]
        second = order[positions + 1]
        return np.array([np.mean(trait[first] != trait[second]) for trait in traits])

    part_disagreements = np.min([compute_disagreements(part) for part in parts], axis=0)
    is_constant = compute_disagreements(codes) <= MAX_TRAIT_DISAGREEMENT
    return bool((is_constant & (part_disagreements >= MIN_PART_DISAGREEMENT)).any())


def _compute_variance_ratio(codes: Array, y: Array) -> float:
    """The squared difference of `y` between consecutive groups over that within groups.

    Comparing consecutive values, not all, cancels the smooth effect of a quantity. The result is
    1 where the difference could be chance.
    """
    is_present = codes >= 0
    if is_present.mean() < MIN_PRESENT_FRACTION:
        return 1.0
    codes = codes[is_present]
    y = y[is_present]
    codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    sizes = np.bincount(codes)
    repeated_count = len(codes) - len(sizes)
    if len(sizes) < MIN_GROUPS or repeated_count < MIN_REPEATED_ROWS:
        return 1.0
    if sizes.max() > MAX_GROUP_FRACTION * len(codes):  # a default value, such as 0
        return 1.0
    means = statistics.compute_group_means(codes, y)
    within_variance = np.square(y - means[codes]).sum() / repeated_count + MIN_WITHIN_VARIANCE
    sampling_factors = 1 / sizes[1:] + 1 / sizes[:-1]
    squared_steps = np.square(np.diff(means, axis=0)).sum(axis=1)
    f_statistic = np.mean(squared_steps / sampling_factors) / within_variance
    log_deviation = np.sqrt(3 / len(sampling_factors) + 2 / repeated_count)
    if f_statistic < np.exp(MIN_VARIANCE_RATIO_Z * log_deviation):
        return 1.0
    return float(1 + (f_statistic - 1) / (2 * np.mean(1 / sampling_factors)))
