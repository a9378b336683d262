"""Special codes: numbers such as -999 that denote a category and not an amount."""

import re
from collections import Counter

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.column import Column, format_cell_number

MAX_CODES = 5  # below the amounts, and above them
GAP_IN_STEPS = 3  # a code lies more than this many median steps from the amounts


def find_special_codes(columns: list[Column]) -> dict[int, tuple[float, ...]]:
    """By column index. A code repeats in its column, or is a code of another column too."""
    outliers = {
        index: counts
        for index, column in enumerate(columns)
        if column.rule.kind == "number" and not column.error
        if (counts := _count_outliers(column.values))
    }
    row_counts: Counter[float] = sum(map(Counter, outliers.values()), Counter())
    return {
        index: tuple(counts)
        for index, counts in outliers.items()
        if any(row_counts[code] > 1 for code in counts)
    }


def is_nines(code: float) -> bool:
    """As in 99, -999, 9998 or -99.9."""
    return bool(re.fullmatch(r"-?(9+[6-9]|9{2,}\.9+)", format_cell_number(code)))


def _count_outliers(values: Array) -> dict[float, int]:
    """Integers far below the amounts, and nines far above them; each with its count."""
    low = np.fmin.reduce(values)
    high = np.fmax.reduce(values)
    if not (low <= -2 and low % 1 == 0) and not is_nines(low) and not is_nines(high):
        return {}
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    steps = np.diff(distinct)
    code_counts = range(1, min(MAX_CODES, len(distinct) - 2) + 1)

    def are_low_codes(count: int) -> bool:
        codes = distinct[:count]
        amounts = distinct[count:]
        gap = steps[count - 1]
        if codes[-1] > -2 or any(code % 1 and not is_nines(code) for code in codes):
            return False
        if is_nines(codes[-1]) and (amounts[0] >= 0 or gap > np.ptp(amounts) / 2):
            return True
        return amounts[0] > codes[-1] / 4 and gap > GAP_IN_STEPS * np.median(steps[count:])

    def are_high_codes(count: int) -> bool:
        codes = distinct[-count:]
        return all(map(is_nines, codes)) and 4 * distinct[-count - 1] < codes[0] > 0

    low_count = max(filter(are_low_codes, code_counts), default=0)
    high_count = max(filter(are_high_codes, code_counts), default=0)
    code_indexes = [*range(low_count), *range(len(distinct) - high_count, len(distinct))]
    return {float(distinct[index]): int(counts[index]) for index in code_indexes}
