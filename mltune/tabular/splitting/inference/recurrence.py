"""Weighs whether new rows will have unseen values of a group (patients) or seen ones (treatments).

No test can decide this, so each piece of evidence adds a term to the log-odds of unseen values.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import names, statistics
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.group_candidates import MIN_GROUPS, encode_groups
from mltune.tabular.splitting.inference.probe import find_late_rows
from mltune.tabular.splitting.inference.sampling import encode_target, is_integer

NEUTRAL_GROUP_COUNT = 30
MAX_COUNT_TERM = 2.5
MAX_SHAPE_TERM = 1.5
BALANCED_TERM = 0.5
MULTINOMIAL_TERM = -1.0
MAX_MULTINOMIAL_Z = 2.5
SKEW_WEIGHT = -4.0
MATERIAL_ERROR_RATIO = 1.25
MAX_SKEW_FACTOR = 1.4
TRAIT_WEIGHT = 1.4
MAX_TRAIT_COUNT = 3
MIN_DECISIVE_TRAIT_COUNT = 0.5
MIN_TRAIT_CORRELATION = 0.2
WORD_LABEL_TERM = -1.5
SAMPLED_LABELS = 100
FRACTIONAL_TERM = -1.0
QUANTITY_TERM = -5.0
MIN_QUANTITY_CORRELATION = 0.35
MIN_QUANTITY_Z = 2.3
COMPOSITE_TERM = -1.0
SPATIAL_TERM = 2.0
NAME_TERM = 4.0
MIN_REPEATED_FRACTION = 0.1


def compute_unseen_log_odds(
    axis: DependenceAxis,
    sources: Sequence[Column],
    features: Sequence[Column],
    target: Column,
    rows: Array,
) -> float:
    """`axis` covers the table; the columns hold its `rows`, a sample of entire groups."""
    sizes = np.unique(axis.values[~axis.missing], return_counts=True)[1]
    if len(sizes) < MIN_GROUPS or 1 - 1 / sizes.mean() < MIN_REPEATED_FRACTION:
        return -np.inf
    # Individuals are many, with few rows each.
    log_odds = np.clip(np.log(len(sizes) / NEUTRAL_GROUP_COUNT), -MAX_COUNT_TERM, MAX_COUNT_TERM)
    log_odds += np.clip(np.log(len(sizes) / sizes.mean()) / 2, -MAX_SHAPE_TERM, MAX_SHAPE_TERM)
    # Natural categories have a few dominant values, and a random split already holds their rare
    # values out at the rate at which new rows bring unseen ones.
    log_odds += SKEW_WEIGHT * np.log(statistics.compute_size_skew(sizes))
    if axis.kind == "spatial":
        return float(log_odds + SPATIAL_TERM)
    if statistics.are_balanced(sizes):
        log_odds += BALANCED_TERM
    elif statistics.compute_dispersion_z(sizes) < MAX_MULTINOMIAL_Z:
        log_odds += MULTINOMIAL_TERM
    others = [column for column in features if column.name not in axis.column_names]
    trait_count = _count_traits(pd.factorize(axis.values[rows])[0], sources[0], others)
    log_odds += TRAIT_WEIGHT * min(trait_count, MAX_TRAIT_COUNT)
    if len(sources) > 1:
        log_odds += COMPOSITE_TERM
    else:
        log_odds += _compute_label_term(sources[0], others, target)
    if has_individual_name(axis):
        return float(log_odds + NAME_TERM)
    if trait_count < MIN_DECISIVE_TRAIT_COUNT and statistics.are_uniform_draws(sizes):
        # Further draws from a fixed population have seen values, however many values it has.
        return float(min(log_odds, 0))
    return float(log_odds)


def compute_min_error_ratio(
    axis: DependenceAxis, sources: Sequence[Column], target: Column
) -> float:
    """Holding values out costs accuracy if they do recur, so weak evidence needs a large gap."""
    sizes = np.unique(axis.values[~axis.missing], return_counts=True)[1]
    is_label = axis.kind == "group" and all(is_integer(column.values) for column in sources)
    if has_individual_name(axis) or (is_label and statistics.are_balanced(sizes)):
        return 1.0
    # Scores of classes follow the Brier score, not its root.
    ratio = math.sqrt(MATERIAL_ERROR_RATIO) if target.rule.kind == "text" else MATERIAL_ERROR_RATIO
    return ratio * min(statistics.compute_size_skew(sizes), MAX_SKEW_FACTOR)


def has_individual_name(axis: DependenceAxis) -> bool:
    return axis.kind == "group" and any(map(names.suggests_individual, axis.column_names))


def _count_traits(codes: Array, source: Column, features: Sequence[Column]) -> float:
    """The sum of the features' intraclass correlations: individuals have traits of their own."""
    order = np.argsort(codes, kind="stable")
    is_same_group = np.diff(codes[order]) == 0
    if not is_same_group.any():
        return 0.0
    total = 0.0
    source_ranks = pd.Series(source.values).rank().to_numpy()
    for column in features:
        ranks = pd.Series(column.values).rank(na_option="top").to_numpy()
        random_steps = np.diff(ranks)
        group_steps = np.diff(ranks[order])[is_same_group]
        if column.rule.kind == "text":
            random_steps = np.sign(random_steps)
            group_steps = np.sign(group_steps)
        if random_steps.any():
            correlation = 1 - np.square(group_steps).mean() / np.square(random_steps).mean()
            if source.rule.kind == column.rule.kind == "number" and np.ptp(source_ranks):
                # A feature that rises with the source is a correlated quantity, not a trait.
                correlation -= np.corrcoef(source_ranks, ranks)[0, 1] ** 2
            total += correlation if correlation >= MIN_TRAIT_CORRELATION else 0
    return total


def _compute_label_term(column: Column, others: Sequence[Column], target: Column) -> float:
    """Individuals are labelled by arbitrary codes, not by words or by quantities."""
    if column.rule.kind == "text":
        labels = [column.levels[code] for code in pd.unique(column.values)[:SAMPLED_LABELS]]
        code_fraction = np.mean([any(map(str.isdigit, label)) for label in labels])
        return float(WORD_LABEL_TERM * (1 - code_fraction))
    codes = encode_groups(column)
    y = encode_target(target)
    min_correlation = max(MIN_QUANTITY_CORRELATION, MIN_QUANTITY_Z / np.sqrt(codes.max() + 1))
    # Consecutive values of a quantity have similar frequencies or similar effects.
    sizes = np.bincount(codes)
    is_quantity = not statistics.are_balanced(sizes) and (
        statistics.compute_autocorrelation(np.log(sizes)[:, None]) > min_correlation
    )
    is_quantity = is_quantity or all(
        statistics.compute_autocorrelation(statistics.compute_group_means(codes, response))
        > min_correlation
        for response in (y, statistics.compute_additive_residuals(others, y))
    )
    return QUANTITY_TERM * is_quantity + FRACTIONAL_TERM * (not is_integer(column.values))


def compute_recurrence_rate(labels: Array, times: Array) -> float:
    """How often late rows have a value of early rows, relative to a random split of equal size.

    The rows are in random order. The rate is near 1 for stores, and near 0 for episodes of care.
    """
    is_late = find_late_rows(times)
    late_count = int(is_late.sum())
    if not late_count:
        return 1.0
    random_rate = np.isin(labels[:late_count], labels[late_count:]).mean()
    return float(np.isin(labels[is_late], labels[~is_late]).mean() / (random_rate or 1))
