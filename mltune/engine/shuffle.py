"""The order of an epoch's rows. NumPy's shuffle would take a fifth of a small model's epoch."""

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.native import LIBRARIES

U = np.uint64
GOLDEN_GAMMA = U(0x9E3779B97F4A7C15)


@compiled
def _mix_bits(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> U(30))) * U(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U(27))) * U(0x94D049BB133111EB)
    return bits ^ (bits >> U(31))


@compiled
def fill_permutation(order: Array, seed: int, epoch: int) -> None:
    """The inside-out Fisher-Yates shuffle, for up to 2^32 rows."""
    state = _mix_bits(_mix_bits(U(seed)) + U(epoch))
    for row in range(len(order)):
        state += GOLDEN_GAMMA
        swap_index = (_mix_bits(state) >> U(32)) * U(row + 1) >> U(32)
        order[row] = order[swap_index]
        order[swap_index] = row


def shuffle_rows(row_count: int, seed: int, epoch: int) -> Array:
    order = np.empty(row_count, np.int64)
    LIBRARIES["float32"].call(fill_permutation, order, seed % 2**63, epoch)
    return order
