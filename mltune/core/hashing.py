"""Vectorized hashes. Splits and saved models depend on them, so they never change."""

import numpy as np

from mltune.core.types import Array

U = np.uint64


def mix_bits(bits: Array) -> Array:
    """Applies the SplitMix64 finalizer to an array of uint64."""
    bits = bits ^ (bits >> U(30))
    bits *= U(0xBF58476D1CE4E5B9)
    bits ^= bits >> U(27)
    bits *= U(0x94D049BB133111EB)
    bits ^= bits >> U(31)
    return bits
