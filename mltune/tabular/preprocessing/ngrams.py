"""Hashed word and character n-grams, in any script.

Entire columns are hashed as arrays of code points. scikit-learn's vectorizers loop in Python, which
is many times slower and would stall the other workers.
"""

import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from mltune.core.hashing import U, mix_bits
from mltune.core.types import Array

HASH_BITS = 20
MAX_CELL_CHARACTERS = 5_000
CHARACTER_NGRAM_PREFIX = 100  # this many characters of a cell also give character n-grams
MAX_TOKEN_LENGTH = 20  # a longer token is of a script without spaces, and gives them too
MIN_NGRAM_LENGTH = 3
MAX_NGRAM_LENGTH = 4
MIN_DOCUMENT_FREQUENCY = 2
MIN_HASHES_FOR_TABLE = 2**HASH_BITS // 50  # below this, a binary search is faster
BLOCK_CELLS = 2_000
SPACE, LETTER, SYMBOL = range(3)  # a symbol, such as ! or a Chinese character, is a token


@dataclass(frozen=True, eq=False)
class Texts:
    """A column of text. `codes` index `cells`; -1 is a missing one."""

    codes: Array
    cells: Sequence[str]
    _counts: list[Any] = field(default_factory=list)
    _lock: Any = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Texts, (self.codes, self.cells)

    def count_ngrams(self, rows: Array) -> Any:
        """Return a sparse (rows, hashes) matrix. Rows are independent, so folds reuse it."""
        if len(self.cells) <= 1 == len(rows):  # indexing a sparse matrix is slow for one row
            return _count_cell_ngrams("" if self.codes[rows[0]] < 0 else self.cells[0])
        with self._lock:
            if not self._counts:
                cells = [*self.cells, ""]
                starts = range(0, len(cells), BLOCK_CELLS)
                counts = [count_ngrams(cells[start : start + BLOCK_CELLS]) for start in starts]
                self._counts.append(sparse.vstack(counts, "csr") if counts[1:] else counts[0])
        return self._counts[0][self.codes[rows]]


@lru_cache(16)
def _count_cell_ngrams(cell: str) -> Any:
    return count_ngrams([cell])


@cache
def _classify_code_point(point: int) -> int:
    character = chr(point)
    if (category := unicodedata.category(character)[0]) in "ZC":
        return SPACE
    is_wide = unicodedata.east_asian_width(character) == "W"
    return LETTER if category in "LMN" and not is_wide else SYMBOL


def count_ngrams(cells: Sequence[str]) -> Any:
    """Count tokens, token bigrams, and character 3- and 4-grams, as sparse (cells, hashes)."""
    padded = [f" {' '.join(cell[:MAX_CELL_CHARACTERS].casefold().split())} " for cell in cells]
    points = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4")
    lengths = np.array([len(cell) for cell in padded])
    cell_indices = np.repeat(np.arange(len(cells)), lengths)
    positions = np.arange(len(points))
    kind_table = np.zeros(points.max() + 1, np.int8)
    distinct_points = np.flatnonzero(np.bincount(points))
    kind_table[distinct_points] = list(map(_classify_code_point, distinct_points.tolist()))
    kinds = kind_table[points]

    continues_token = (kinds == LETTER) & (kinds[positions - 1] == LETTER)
    is_token_start = (kinds != SPACE) & ~continues_token
    non_spaces = np.flatnonzero(kinds != SPACE)
    token_starts = np.flatnonzero(is_token_start)
    token_indices = np.cumsum(is_token_start)[non_spaces] - 1
    offsets = (non_spaces - token_starts[token_indices]).astype(U)
    tokens = np.zeros(len(token_starts), U)
    np.add.at(tokens, token_indices, mix_bits(points[non_spaces].astype(U) + (offsets << U(32))))
    token_cells = cell_indices[token_starts]
    is_bigram = token_cells[1:] == token_cells[:-1]
    hashes = [tokens, mix_bits(tokens[:-1])[is_bigram] + tokens[1:][is_bigram]]
    rows = [token_cells, token_cells[1:][is_bigram]]

    cell_stops = np.cumsum(lengths)[cell_indices]
    starts_ngram = positions - (cell_stops - lengths[cell_indices]) < CHARACTER_NGRAM_PREFIX
    starts_ngram[non_spaces] |= np.bincount(token_indices)[token_indices] > MAX_TOKEN_LENGTH
    starts = np.flatnonzero(starts_ngram)
    ngrams = np.zeros(len(starts), U)
    for length in range(1, MAX_NGRAM_LENGTH + 1):
        is_within_cell = starts + length <= cell_stops[starts]
        starts = starts[is_within_cell]
        ngrams = mix_bits(ngrams[is_within_cell] + points[starts + length - 1])
        if length >= MIN_NGRAM_LENGTH:
            hashes.append(ngrams)
            rows.append(cell_indices[starts])

    columns = (mix_bits(np.concatenate(hashes)) >> U(64 - HASH_BITS)).astype(np.int32)
    coordinates = np.concatenate(rows).astype(np.int32), columns
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, coordinates), (len(cells), 2**HASH_BITS))


def select_common_terms(counts: Any, max_terms: int) -> tuple[Array, Array]:
    """Return the hashes of highest document frequency, and their inverse document frequencies."""
    frequencies = np.bincount(counts.indices, minlength=1)
    terms = np.flatnonzero(frequencies >= MIN_DOCUMENT_FREQUENCY)
    terms = np.sort(terms[np.argsort(-frequencies[terms], kind="stable")[:max_terms]])
    weights = 1 + np.log((1 + counts.shape[0]) / (1 + frequencies[terms]))
    return terms.astype(np.int32), weights.astype(np.float32)


class Entries(NamedTuple):
    """The arrays of a CSR matrix. Constructing SciPy's object costs more than one row's product."""

    values: Array
    columns: Array
    starts: Array

    def to_matrix(self, width: int) -> Any:
        indices = self.columns.astype(np.int32, copy=False)
        indptr = self.starts.astype(np.int32, copy=False)
        return sparse.csr_array((self.values, indices, indptr), (len(indptr) - 1, width))

    def multiply(self, dense: Array) -> Array:
        row_count = len(self.starts) - 1
        if not len(self.values):
            return np.zeros((row_count, dense.shape[1]), np.result_type(self.values, dense))
        if row_count == 1:  # summed in SciPy's order
            return (self.values[:, None] * dense.take(self.columns, 0)).cumsum(0)[-1:]
        return self.to_matrix(len(dense)) @ dense


def compute_tf_idf(counts: Any, terms: Array, weights: Array) -> Entries:
    """Return (1 + log count) x weight for each of `terms`, with rows of unit L2 norm."""
    hashes = counts.indices
    if not len(terms):
        columns = hashes[:0]
        matches = hashes[:0]
    elif len(hashes) < MIN_HASHES_FOR_TABLE:
        columns = terms.searchsorted(hashes)
        matches = (terms.take(columns, mode="clip") == hashes).nonzero()[0]
    else:
        table = np.full(2**HASH_BITS, -1, np.int32)
        table[terms] = np.arange(len(terms))
        columns = table[hashes]
        matches = np.flatnonzero(columns >= 0)
    columns = columns[matches]
    starts = matches.searchsorted(counts.indptr)
    values = (1 + np.log(counts.data[matches])) * weights[columns]
    rows = np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
    values /= np.sqrt(np.bincount(rows, values**2)).astype(np.float32)[rows]
    return Entries(values, columns, starts)
