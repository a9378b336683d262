"""`linear` and `mlp` on the compiled engine."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mltune.core.task import Task
from mltune.core.types import Array, Json
from mltune.engine.descent import TrainingLoss, allocate_optimizer_state, run_epoch
from mltune.engine.layout import Network, Workspace, build_layout, initialize_weights
from mltune.engine.network import Forward
from mltune.engine.optimizers import Descent, Lbfgs, Optimizer
from mltune.engine.solvers import solve_exact, solve_lbfgs
from mltune.migrations.model_states import migrate_network_state
from mltune.tabular.models.base import LOG_LINKS, FitContext, Model, Progress, softmax
from mltune.tabular.models.coefficients import unscale_coefficients
from mltune.tabular.models.stopping import RULES, EarlyStopping, select_cross_fitted_predictions
from mltune.tabular.preprocessing.encoder import Encoded, Encoder, EncodingOptions, encode_fold
from mltune.tabular.preprocessing.rows import Features, Rows
from mltune.tabular.preprocessing.schema import Schema

# Targets are scaled, so a constant prediction has a loss near 1. Far above that is divergence.
DIVERGED_LOSS = 1e8
DIVERGED_FINAL_LOSS = 1e2
DIVERGED_WEIGHT = 1e15


@dataclass(frozen=True)
class NetworkSettings:
    """The resolved options that `linear` and `mlp` have in common."""

    encoding: EncodingOptions
    layout: Json  # keyword arguments that define the layers
    optimizer: Optimizer
    l1: float
    l2: float
    restarts: int
    probabilities: bool
    row_weights: Callable[[Rows], Array | None]


@dataclass
class Restart:
    """Training from one random initialisation."""

    weights: Array
    moments: Array
    averaged: Array  # the validated weights: with `averaging`, a moving average over epochs
    best_weights: Array  # the best of `averaged` under early stopping, else the latest
    stopping: EarlyStopping
    epoch: int = 0
    done: bool = False
    # The objective at each stopping rule's best epoch, by which that rule compares restarts.
    losses: Array = field(default_factory=lambda: np.full(len(RULES), np.inf))


class NetworkModel(Model):
    def __init__(
        self, settings: NetworkSettings, task: Task, seed: int, state: Json | None
    ) -> None:
        self.settings = settings
        self.task = task
        self.seed = seed
        self.log_link = settings.layout["loss"] in LOG_LINKS
        self.restarts: list[Restart] = []
        if state:
            state = migrate_network_state(state)
            self._build_network(Encoder.from_state(state["encoder"]))
            self.weights = state["weights"]
            (self.centre, self.scale) = state["target"]
            if self.weights.shape != (self.net.size,):
                raise ValueError(
                    f"expected {self.net.size} weights, got shape {self.weights.shape}"
                )
            for fields in state["starts"]:
                stopping = EarlyStopping(**fields["stopping"])
                self.restarts.append(Restart(**fields | {"stopping": stopping}))

    def _build_network(self, encoder: Encoder) -> None:
        self._forward: Forward | None = None
        self.encoder = encoder
        layout = self.settings.layout
        class_count = len(self.task.classes)
        tables = {"knots": encoder.knot_counts, "levels": encoder.embedded_levels}
        arguments = layout | (tables if any(tables.values()) else {"embedding_size": 0})
        outputs = class_count if class_count > 2 or layout["loss"] == "cross_entropy" else 1
        self.net: Network = build_layout(encoder.dense_width, outputs=outputs, **arguments)

    def _build_objective(self, context: FitContext, data: Encoded) -> TrainingLoss:
        settings = self.settings
        train = context.fold.train
        if train.target is None:
            raise ValueError("a network requires a target")
        target = train.target
        centred = data.encoder.recipe.centred
        self.centre = 0.0
        self.scale = 1.0
        if self.log_link:
            self.scale = float(target.mean()) or 1.0
        elif self.task.kind == "regression":
            self.centre = float(target.mean()) if centred else 0.0
            self.scale = float(target.std()) or 1.0
        y = ((target - self.centre) / self.scale).astype(data.train.dtype)
        weights = settings.row_weights(train)
        weights = np.ones_like(y) if weights is None else weights.astype(data.train.dtype)
        return TrainingLoss(self.net, data.train, y, weights, settings.l1, settings.l2, centred)

    def advance(self, context: FitContext, budget: float) -> Progress:
        data = encode_fold(context.fold, self.settings.encoding, context.get_thread_count)
        self._build_network(data.encoder)
        objective = self._build_objective(context, data)
        self._validation_x = data.validation
        optimizer = self.settings.optimizer
        patience = getattr(optimizer, "patience", 0)
        for index in range(len(self.restarts), self.settings.restarts):
            rng = np.random.default_rng([self.seed, index, 1])
            weights = initialize_weights(self.net, rng, data.train.dtype)
            stopping = EarlyStopping(patience, self.settings.probabilities)
            self.restarts.append(
                Restart(
                    weights=weights,
                    moments=allocate_optimizer_state(self.net, optimizer, weights.dtype),
                    averaged=weights,
                    best_weights=weights,
                    stopping=stopping,
                )
            )
        timed_out = False
        for restart in self.restarts:
            if isinstance(optimizer, Descent):
                timed_out = self._descend(restart, context, objective, optimizer, int(budget))
            else:
                timed_out = self._solve(restart, context, objective)
            if timed_out:
                break
        if timed_out:
            self.restarts = [
                replace(restart, done=True) for restart in self.restarts if restart.epoch
            ]
        best_restarts = [
            self.restarts[i] for i in np.argmin([restart.losses for restart in self.restarts], 0)
        ]
        best = best_restarts[-1]
        self.weights = best_restarts[-1].best_weights
        scored_inputs = np.ascontiguousarray(data.train[context.fold.scored_training_rows])
        return Progress(
            budget_spent=max(restart.epoch for restart in self.restarts),
            finished=all(restart.done for restart in self.restarts),
            best_budget=int(best.stopping.best_at[-1]),
            diverged=bool(best.losses[-1] == np.inf),
            curve=best.stopping.curve,
            validation=select_cross_fitted_predictions(
                context, [restart.stopping for restart in best_restarts]
            ),
            training=self._predict_encoded(self.weights, objective.work, scored_inputs),
            timed_out=timed_out,
        )

    def _descend(
        self,
        restart: Restart,
        context: FitContext,
        objective: TrainingLoss,
        optimizer: Descent,
        epochs: int,
    ) -> bool:
        """Trains up to `epochs`, and returns whether it timed out. A partial epoch counts."""
        timed_out = False
        while restart.epoch < epochs and not restart.done and not timed_out:
            if self._should_stop(context):
                return True
            loss, timed_out = run_epoch(
                objective,
                optimizer,
                restart.weights,
                restart.moments,
                restart.epoch,
                self.seed,
                context.raise_if_cancelled,
                context.is_past_deadline,
            )
            restart.epoch += 1
            restart.done = restart.epoch == optimizer.epochs
            limit = DIVERGED_FINAL_LOSS if restart.done and restart.epoch > 1 else DIVERGED_LOSS
            if not (loss < limit and np.abs(restart.weights).max() < DIVERGED_WEIGHT):
                restart.stopping.curve.append([restart.epoch, loss, np.nan])
                restart.done = True
                restart.losses = np.full(len(RULES), np.inf)
                break
            # Early epochs are far from the later ones, so they decay faster.
            decay = min(optimizer.averaging, (restart.epoch - 1) / (restart.epoch + 2))
            restart.averaged = decay * restart.averaged + (1 - decay) * restart.weights
            self._observe(restart, context, objective, loss)
        return timed_out

    def _should_stop(self, context: FitContext) -> bool:
        """Returns whether the deadline has passed. The first epoch always runs."""
        return self.restarts[0].epoch > 0 and context.is_past_deadline()

    def _solve(self, restart: Restart, context: FitContext, objective: TrainingLoss) -> bool:
        """Runs L-BFGS or the exact solver, and returns whether it timed out."""

        def record_step(weights: Array, loss: float) -> None:
            context.raise_if_cancelled()
            restart.averaged = weights
            restart.epoch = restart.epoch + 1
            self._observe(restart, context, objective, loss)

        if restart.done or self._should_stop(context):
            return not restart.done
        if not isinstance(optimizer := self.settings.optimizer, Lbfgs):
            weights, timed_out = solve_exact(
                objective, context.raise_if_cancelled, context.is_past_deadline
            )
            residuals = objective.x @ weights[:-1] + weights[-1] - objective.y
            record_step(weights, float(objective.row_weights @ residuals**2) / 2 / len(residuals))
        else:
            # A refit runs to convergence too, regardless of the iteration count of the folds.
            weights, timed_out = solve_lbfgs(
                objective, restart.weights, optimizer.epochs, record_step, context.is_past_deadline
            )
        restart.best_weights = weights
        restart.done = True
        return timed_out

    def _observe(
        self, restart: Restart, context: FitContext, objective: TrainingLoss, loss: float
    ) -> None:
        y_pred = self._predict_encoded(restart.averaged, objective.work, self._validation_x)
        improved = restart.stopping.observe(context, restart.epoch, loss, y_pred)
        penalty = objective.compute_penalty(restart.averaged) if len(self.restarts) > 1 else 0
        restart.losses = np.where(improved, loss + penalty, restart.losses)
        restart.best_weights = restart.averaged if improved[-1] else restart.best_weights
        restart.done |= bool(restart.stopping.stopped[-1])

    def _predict_encoded(self, weights: Array, work: Workspace, x: Array | None) -> Array | None:
        return None if x is None else self._decode_outputs(Forward(self.net, weights, work)(x))

    def _decode_outputs(self, outputs: Array) -> Array:
        if self.log_link:
            return np.exp(np.minimum(outputs[:, 0], 30)) * self.scale
        if self.task.kind == "regression":
            return outputs[:, 0] * self.scale + self.centre
        with np.errstate(all="ignore"):
            if self.settings.layout["loss"] == "logistic" and outputs.shape[1] > 1:
                outputs = -np.logaddexp(0, -outputs)  # one-vs-rest, then normalised
            return softmax(outputs)

    def predict(self, features: Features) -> Array:
        self._forward = self._forward or Forward(self.net, self.weights)
        return self._decode_outputs(self._forward(self.encoder.transform(features)))

    def to_state(self, resumable: bool) -> Json:
        restarts = self.restarts if resumable else []
        return {
            "encoder": self.encoder.to_state(),
            "weights": self.weights,
            "target": [self.centre, self.scale],
            "starts": [
                vars(restart) | {"stopping": vars(restart.stopping)} for restart in restarts
            ],
        }

    def get_coefficients(self, schema: Schema) -> dict[str, Array]:
        scale, shift = (1, np.log(self.scale)) if self.log_link else (self.scale, self.centre)
        weights = self.weights.astype(np.longdouble) * scale
        matrix = weights[: self.net.penalised].reshape(-1, self.encoder.dense_width)
        return unscale_coefficients(
            matrix, weights[self.net.penalised :] + shift, self.encoder, schema
        )
