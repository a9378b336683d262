"""Activation and dropout, in loops that the compiler vectorises."""

from typing import Any

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.layout import ACTIVATIONS

RELU, TANH, SIGMOID, SILU, GELU = range(len(ACTIVATIONS))

# A float32 constant keeps the precision of the other operand; a Python float would widen it.
F = np.float32


@compiled
def _tanh(x: Any) -> Any:
    """tanh with an error below 2e-7. libm's is not vectorised, and would dominate a step.

    Lambert's continued fraction gives tanh(x/2) = p/q, and then tanh(x) = 2pq / (p^2 + q^2).
    """
    half = min(max(x, F(-9)), F(9)) * F(0.5)
    square = half * half
    p = half * (F(135135) + square * (F(17325) + square * (F(378) + square)))
    q = F(135135) + square * (F(62370) + square * (F(3150) + square * F(28)))
    return F(2) * p * q / (p * p + q * q)


@compiled
def apply_activation(kind: int, neurons: Array, derivatives: Array) -> None:
    """Applies the activation to `neurons` in place; smooth ones also fill `derivatives`."""
    if kind == RELU:
        for index in range(len(neurons)):
            # A comparison would become a masked store, which is slow on AMD processors.
            neurons[index] = F(0.5) * (neurons[index] + abs(neurons[index]))
        return
    # The others are gate(z) or z * gate(z), with gate = shift + height * tanh(a z + b z^3).
    a = F(1 if kind == TANH else 0.7978845608 if kind == GELU else 0.5)
    b = F(0.0356774081 if kind == GELU else 0)
    shift = F(0 if kind == TANH else 0.5)
    height = F(1 if kind == TANH else 0.5)
    is_gated = kind >= SILU
    for index in range(len(neurons)):
        z = neurons[index]
        t = _tanh(z * (a + b * z * z))
        gate = shift + height * t
        gate_derivative = height * (F(1) - t * t) * (a + F(3) * b * z * z)
        neurons[index] = z * gate if is_gated else gate
        derivatives[index] = gate + z * gate_derivative if is_gated else gate_derivative


@compiled
def backpropagate(
    kind: int, dropout: float, neurons: Array, derivatives: Array, deltas: Array
) -> None:
    """Backpropagates `deltas` through the activation and dropout, in place."""
    if kind == RELU:
        rescale = neurons.dtype.type(1 / (1 - dropout))
        for index in range(len(deltas)):
            deltas[index] *= rescale if neurons[index] > 0 else F(0)
    else:
        for index in range(len(deltas)):
            deltas[index] *= derivatives[index]


@compiled
def _hash_bits(bits: np.uint32) -> np.uint32:
    """MurmurHash3's 32-bit finaliser."""
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@compiled
def apply_dropout(neurons: Array, rate: float, key: int) -> None:
    """Inverted dropout on a flat buffer. The mask is a hash, so a checkpoint needs no generator."""
    start = _hash_bits(np.uint32(key))
    threshold = np.uint32(rate * 2.0**32)
    rescale = neurons.dtype.type(1 / (1 - rate))
    for index in range(len(neurons)):
        factor = rescale if _hash_bits(np.uint32(start + np.uint32(index))) >= threshold else F(0)
        neurons[index] *= factor
