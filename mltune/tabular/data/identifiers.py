"""Distinguishes identifiers and free text from features. A name alone never drops a column."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.parsing.column import Column

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_]))|[a-z]I[dD]$")
_ROW_NUMBER_NAME = re.compile(r"(?i)(^|[\W_]|row)(no|nr|num|number|names|key)\W*$|^(index|row)$")
# Scripts that put no spaces between words, from Thai to Chinese; a word is about two characters.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff]")
MIN_TOKENIZED_LEVELS = 30
MIN_ROWS = 20  # among fewer, any column may have no repeats
MIN_COUNTER_ROWS = 80
MOSTLY_DISTINCT = 0.7
NEARLY_ALL_DISTINCT = 0.95
TREND_BINS = 10
SAMPLED_LEVELS = 200
MIN_TOKEN_LEVELS = 4  # fewer repeats of a token can be chance
MAX_TOKEN_FRACTION = 0.9  # a prefix that all levels have distinguishes none


def _compute_mean_word_count(cells: Sequence[str]) -> float:
    return float(np.mean([len(cell.split()) + len(_UNSPACED.findall(cell)) // 2 for cell in cells]))


def _has_recurring_tokens(levels: Sequence[str]) -> bool:
    """Whether most levels are compounds of recurring parts, as tags, paths and `B/0/P` are."""
    token_sets = [set(re.findall(r"[^\W_]+", level[:500])) for level in levels]
    counts = Counter(token for tokens in token_sets for token in tokens)
    max_count = MAX_TOKEN_FRACTION * len(levels)
    recurring = {token for token, count in counts.items() if MIN_TOKEN_LEVELS <= count <= max_count}
    return 2 * sum(len(tokens) > 1 and bool(tokens & recurring) for tokens in token_sets) > len(
        levels
    )


def has_shared_tokens(levels: Sequence[str], allows_tokens: bool = True) -> bool:
    """Whether a category's levels share words or tokens, as job titles and tags do."""
    if len(levels) < MIN_TOKENIZED_LEVELS:
        return False
    sample = levels[get_subsample_slice(len(levels), SAMPLED_LEVELS)]
    return _compute_mean_word_count(sample) >= 1.5 or (
        allows_tokens and _has_recurring_tokens(sample)
    )


def infer_text_role(column: Column) -> str | None:
    """Text whose values repeat is a category, however long they are."""
    codes = column.values[~column.missing]
    used_codes = np.flatnonzero(np.bincount(codes))
    distinct_fraction = len(used_codes) / len(codes)
    sample = [
        column.levels[code]
        for code in used_codes[get_subsample_slice(len(used_codes), SAMPLED_LEVELS)]
    ]
    word_count = _compute_mean_word_count(sample)
    if word_count >= 4 and distinct_fraction > MOSTLY_DISTINCT and len(codes) >= 10:
        return "free text"
    if distinct_fraction > NEARLY_ALL_DISTINCT and len(codes) >= MIN_ROWS:
        may_have_tokens = column.allows_tokens and not _ID_NAME.search(column.name)
        has_tokens = may_have_tokens and _has_recurring_tokens(sample)
        return "free text" if word_count >= 2 or has_tokens else "identifier"
    return None


def _extract_integers(column: Column, rows: Array | slice) -> Array | None:
    if column.rule.kind != "number" or column.rule.unit or (column.values[:100] % 1 > 0).any():
        return None
    values = column.values[rows]
    values = values[~np.isnan(values)]
    return values if len(values) >= MIN_ROWS and not (values % 1).any() else None


def is_repeated_id(column: Column, rows: Array) -> bool:
    """Numbers such as those of `user_id`, which identify entities and so are categorical."""
    if not _ID_NAME.search(column.name) or (values := _extract_integers(column, rows)) is None:
        return False
    return 10 < len(pd.unique(values)) <= NEARLY_ALL_DISTINCT * len(values)


def infer_integer_role(column: Column, target: Column | None) -> str | None:
    """Integers that do not repeat are an identifier, unless they measure something."""
    if (values := _extract_integers(column, slice(None))) is None:
        return None
    distinct_count = len(pd.unique(values))
    if _ID_NAME.search(column.name) and distinct_count > NEARLY_ALL_DISTINCT * len(values):
        return "identifier"
    if distinct_count < len(values):
        return None
    steps = np.diff(np.sort(values))
    is_counter = np.ptp(values) < 1.5 * len(values) * steps.min()
    if is_counter and _ROW_NUMBER_NAME.search(column.name):
        return "identifier"
    if not is_counter or len(values) < MIN_COUNTER_ROWS:
        return None
    if target is None:
        return "identifier"
    # Years or days count rows too. From 0 or 1, a counter needs a strong trend to be more than
    # the order of the file; from elsewhere, one that chance would give once in 100 times.
    min_strength = 0.3 if values.min() < 0.5 * len(values) else 22 / len(values)
    ordered_target = target.values[~column.missing][np.argsort(values)]
    return (
        None
        if _compute_trend_strength(ordered_target, target.rule.kind) > min_strength
        else "identifier"
    )


def _compute_trend_strength(target: Array, kind: str) -> float:
    """The fraction of the target's variance between bins of rows; 0 if they are sorted by it."""
    steps = np.diff(target)
    distinct_count = len(pd.unique(target))
    is_grouped_by_class = np.count_nonzero(steps) < distinct_count < len(target) / 5
    if is_grouped_by_class or (steps >= 0).all() or (steps <= 0).all():
        return 0.0
    if kind == "text":
        target = target == np.bincount(target.astype(int)).argmax()
    ranks = pd.Series(target).rank().to_numpy()
    return float(np.var([part.mean() for part in np.array_split(ranks, TREND_BINS)]) / ranks.var())
