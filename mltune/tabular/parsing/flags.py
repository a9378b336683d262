"""Flags that agencies append to a number, as in `7.1*` and `84.2 b`, and placeholders."""

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.io.markers import PLACEHOLDER_PATTERN
from mltune.tabular.parsing.amounts import BARE
from mltune.tabular.parsing.column import Column

_SYMBOLS = r" ?(?:[*#†‡§¹²³ᵃᵇᶜᵉᵖʳ]+|[(\[][a-z]{1,3}[)\]]|provisional|preliminary|estimated|revised)"
_LETTERS = r" [a-z]{1,4}"
MIN_UNFLAGGED_FRACTION = 0.25


def match_flagged(remainders: pd.Series, with_letters: bool) -> Array:
    """Bare letters could be a unit or a multiplier, so they are flags only `with_letters`."""
    flag = f"{_SYMBOLS}|{_LETTERS}" if with_letters else _SYMBOLS
    return remainders.str.fullmatch(f"{BARE}(?:{flag})+").to_numpy()


def match_placeholders(texts: pd.Series) -> Array:
    """Such as `---`, `[x]`, or `: c` for a confidential value."""
    pattern = rf"{PLACEHOLDER_PATTERN}(?:{_SYMBOLS})*|: ?[a-z]{{1,4}}|[(\[][a-zA-Z]{{1,2}}[)\]]"
    return texts.str.fullmatch(pattern).to_numpy()


def has_letter_flags(column: Column) -> bool:
    """Whether many numbers are bare, and those with letters are typically in the same range."""
    if column.remainders is None or BARE not in column.remainders.levels:
        return False
    levels = pd.Series(column.remainders.levels, dtype="str")
    is_lettered = match_flagged(levels, with_letters=True) & ~match_flagged(levels, False)
    codes = column.remainders.values
    bare = column.values[(codes == column.remainders.levels.index(BARE)) & ~column.missing]
    flagged = column.values[np.isin(codes, np.flatnonzero(is_lettered)) & ~column.missing]
    if not len(flagged) or len(bare) < MIN_UNFLAGGED_FRACTION * (len(bare) + len(flagged)):
        return False
    margin = np.ptp(bare) / 2
    low = max(bare.min() - margin, bare.min() / 2) if bare.min() > 0 else bare.min() - margin
    return bool(low <= np.median(flagged) <= bare.max() + margin)
