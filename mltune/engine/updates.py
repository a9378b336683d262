"""Update rules. The rows of `state` are the first moment, the second moment and the L1 reserve."""

import math

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.optimizers import UpdateRule

FIRST_MOMENT, SECOND_MOMENT, RESERVE = range(3)

# Decaying values are flushed to zero before they become denormals, which are very slow.
FLUSH_THRESHOLD = np.float32(1e-18)
MIN_SECOND_MOMENT = np.float32(1e-36)

# A weight leaves zero only once its gradients exceed the L1 penalty by this many steps' worth.
RESERVE_STEPS = 16.0


@compiled
def flush_to_zero(value: float, threshold: float) -> float:
    return np.float32(0) if abs(value) < threshold else value  # type: ignore[return-value]


@compiled
def _apply_momentum_step(
    rule: UpdateRule, weights: Array, gradient: Array, velocity: Array, rate: float, l2: float
) -> None:
    """v = momentum v + g, then w -= rate v; Nesterov's steps by g + momentum v (Sutskever 2013)."""
    float_type = weights.dtype.type
    momentum = float_type(rule.momentum)
    penalty = float_type(l2)
    gradient_scale = float_type(rate if rule.nesterov else 0)
    velocity_scale = float_type(rate * rule.momentum if rule.nesterov else rate)
    for i in range(len(weights)):
        g = gradient[i] + penalty * weights[i]
        v = flush_to_zero(momentum * velocity[i] + g, FLUSH_THRESHOLD)
        velocity[i] = v
        weights[i] = flush_to_zero(
            weights[i] - gradient_scale * g - velocity_scale * v, FLUSH_THRESHOLD
        )


@compiled
def _apply_adaptive_step(
    rule: UpdateRule,
    weights: Array,
    gradient: Array,
    moments: tuple[Array, Array],
    factors: tuple[float, float, float, float],
) -> None:
    """w = retention w - rate m / (sqrt(v) + epsilon), on running means of g and g^2.

    Adam (Kingma and Ba 2015); `retention` is AdamW's weight decay (Loshchilov and Hutter 2019).
    """
    float_type = weights.dtype.type
    first_moment, second_moment = moments
    rate = float_type(factors[0])
    epsilon = float_type(factors[1])
    l2 = float_type(factors[2])
    retention = float_type(factors[3])
    beta1 = float_type(rule.momentum)
    one_minus_beta1 = float_type(1 - rule.momentum)
    beta2 = float_type(rule.square_decay)
    one_minus_beta2 = float_type(1 - rule.square_decay)
    for i in range(len(weights)):
        g = flush_to_zero(gradient[i] + l2 * weights[i], FLUSH_THRESHOLD)
        m = flush_to_zero(beta1 * first_moment[i] + one_minus_beta1 * g, FLUSH_THRESHOLD)
        first_moment[i] = m
        v = max(beta2 * second_moment[i] + one_minus_beta2 * g * g, MIN_SECOND_MOMENT)
        second_moment[i] = v
        weights[i] = flush_to_zero(
            retention * weights[i] - rate * m / (math.sqrt(v) + epsilon), FLUSH_THRESHOLD
        )


@compiled
def _apply_soft_threshold(
    rule: UpdateRule, weights: Array, state: Array, rate: float, epsilon: float
) -> None:
    """The proximal step of L1, in each weight's own step size.

    Without the reserve, minibatch noise would keep moving weights away from zero. It absorbs that
    noise, and does not change the fixed points.
    """
    for i in range(len(weights)):
        divisor = (
            math.sqrt(state[SECOND_MOMENT, i]) + epsilon if rule.adaptive else 1 - rule.momentum
        )
        threshold = rule.l1 * rate / divisor
        if threshold > 0:
            latent = weights[i] + threshold * state[RESERVE, i]
            steps = max(abs(latent) / threshold - 1, 0.0)
            state[RESERVE, i] = math.copysign(min(steps, RESERVE_STEPS), latent)
            remainder = (steps - RESERVE_STEPS) * threshold
            weights[i] = 0.0 if steps <= RESERVE_STEPS else math.copysign(remainder, latent)


@compiled
def update_weights(
    rule: UpdateRule,
    weights: Array,
    gradient: Array,
    state: Array,
    bounds: tuple[int, int, int],
    rate: float,
    step: int,
) -> None:
    """Takes step number `step`, from 1.

    `bounds` are the start of the weights to update, the end of the penalised ones, and the end.
    """
    first, penalised_end, last = bounds
    retention = 1 - rate * rule.weight_decay
    epsilon = rule.epsilon
    step_size = rate
    if rule.debiased:
        # Adam's bias corrections, moved out of the loop over weights.
        bias_correction = math.sqrt(1 - rule.square_decay ** float(step))
        rate = rate * bias_correction
        epsilon = epsilon * bias_correction
        step_size = rate / (1 - rule.momentum ** float(step))
    for is_bias in range(2):
        start, end = (penalised_end, last) if is_bias else (first, penalised_end)
        weight_slice = weights[start:end]
        gradient_slice = gradient[start:end]
        first_moment = state[FIRST_MOMENT, start:end]
        l2 = 0.0 if is_bias else rule.l2
        if rule.adaptive:
            factors = (step_size, epsilon, l2, 1.0 if is_bias else retention)
            _apply_adaptive_step(
                rule,
                weight_slice,
                gradient_slice,
                (first_moment, state[SECOND_MOMENT, start:end]),
                factors,
            )
        else:
            _apply_momentum_step(rule, weight_slice, gradient_slice, first_moment, rate, l2)
    if rule.l1 > 0:
        _apply_soft_threshold(rule, weights[:penalised_end], state, rate, epsilon)
