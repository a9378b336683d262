"""Monotone warps of the regret r: r, log(r + c), -1 / (r + c) and -log(max(r) - r + c).

The marginal likelihood picks among them, as in a warped Gaussian process (Snelson et al. 2004).
"""

import numpy as np

from mltune.core.types import Array

OFFSETS = np.array([0.03, 0.1, 0.3, 1.0, 3.0])  # values of c, as multiples of the median regret
MAX_REGRET = 1e12


def warp_costs(costs: Array) -> tuple[Array, Array]:
    """Standardised warps (n, w) and log Jacobians (w,). Non-is_finite costs count as the worst."""
    is_finite = np.isfinite(costs)
    if not is_finite.any():
        return np.zeros((len(costs), 1)), np.zeros(1)
    regrets = costs / 4 - costs[is_finite].min() / 4  # quarters cannot overflow
    positive = regrets[is_finite & (regrets > 0)]
    with np.errstate(over="ignore"):
        regrets = np.minimum(regrets / (np.median(positive) if len(positive) else 1), MAX_REGRET)
    regrets[~is_finite] = max(regrets[is_finite].max(), 1)
    if not regrets.any():
        return np.zeros((len(costs), 1)), np.zeros(1)
    shifted = regrets[:, None] + OFFSETS
    to_worst = (regrets.max() - regrets)[:, None] + regrets.max() * OFFSETS[1:4]
    values = np.hstack([regrets[:, None], np.log(shifted), -1 / shifted[:, 2:], -np.log(to_worst)])
    jacobians = np.c_[np.ones(len(costs)), 1 / shifted, shifted[:, 2:] ** -2, 1 / to_worst]
    deviations = values.std(0)
    return (values - values.mean(0)) / deviations, np.log(jacobians / deviations).sum(0)
