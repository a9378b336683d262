"""Resumable training of a LightGBM model, and prediction from its stored trees."""

import re
import zlib
from typing import Any

import numpy as np

from mltune.core.libraries import import_lightgbm, limit_lightgbm_threads
from mltune.core.task import Task
from mltune.core.types import Array, Json
from mltune.migrations.model_states import migrate_boosting_state
from mltune.tabular.metrics import Scorer
from mltune.tabular.models.base import LOG_LINKS, FitContext, Model, Progress, softmax
from mltune.tabular.models.boosting_binning import BinnedFold, bin_fold
from mltune.tabular.models.boosting_parameters import BoostingParameters
from mltune.tabular.models.stopping import RULES, EarlyStopping, select_cross_fitted_predictions
from mltune.tabular.preprocessing.encoder import Encoder
from mltune.tabular.preprocessing.rows import Features, Fold
lazy from mltune.engine.trees import Trees, TreeSum, concatenate_trees
lazy from mltune.tabular.models.lightgbm_text import parse_trees

TREES_PER_CHECK = 10
# Lines of LightGBM's text that no prediction reads. `tree_sizes` would no longer be right.
_UNUSED_LINES = re.compile(rb"\n(tree_sizes|split_gain|leaf_(weight|count)|internal_\w+)=.*")


class BoostingModel(Model):
    """A chain of boosters, one per segment of training, each starting from the scores so far.

    LightGBM's random state cannot be saved, so it is reseeded for every segment. `pauses` is
    therefore a spec key: best.yaml reproduces a trial by listing its segment boundaries.
    """

    def __init__(
        self, options: BoostingParameters, task: Task, seed: int, state: Json | None
    ) -> None:
        self.options = options
        self.task = task
        self.seed = seed
        self.log_link = options.loss in LOG_LINKS
        self.segments: list[Json] = []  # LightGBM's text, and the rounds before its trees
        self.round_count = 0
        self.best_round = 0
        self.done = False
        self.stopping = EarlyStopping(options.patience, probabilities=True)
        self.timed_out = False
        self._tree_sum: TreeSum | None = None
        if state:
            state = migrate_boosting_state(state)
            self.segments = state["stretches"]
            self.base = state["base"]
            self.centre = state["centre"]
            self.scale = state["scale"]
            self.encoder = Encoder.from_state(state["encoder"])
            self.best_round = state["tracker"]["best_at"]
            if state["scores"]:  # resumable
                self.stopping = EarlyStopping(**state["stopping"])
                self.round_count = state["grown"]
                self.scores = state["scores"]
                self.training = state["training"]
                self.done = state["done"]

    def _bin_fold(self, context: FitContext) -> BinnedFold:
        return bin_fold(self.options, self.task, context)

    def _compute_base_scores(self, fold: Fold) -> Array:
        if self.task.kind == "regression":
            return np.zeros(1)
        weights = self.options.compute_training_weights(fold.train)
        class_count = len(self.task.classes)
        log_counts = np.log(np.bincount(np.asarray(fold.train.target), weights, class_count) + 0.5)
        return log_counts if class_count > 2 else np.diff(log_counts)

    def advance(self, context: FitContext, budget: float) -> Progress:
        options = self.options
        fold = context.fold
        key = (
            "binned",
            options.bins,
            options.max_levels,
            options.class_weight,
            self.log_link,
            options.quantile_level,
        )
        binned = fold.get_cached(key, lambda: self._bin_fold(context))
        self.encoder = binned.encoder
        self.centre = binned.centre
        self.scale = binned.scale
        if not self.round_count:
            self.base = self._compute_base_scores(fold)
            self.scores = [
                np.tile(self.base, (dataset.num_data(), 1)) for dataset in binned.datasets
            ]
        for end_round in sorted({*(options.pauses or ()), int(budget)}):
            if self.round_count < end_round <= budget and not self.done:
                self._train_segment(context, binned, end_round)
        self.done |= self.round_count >= options.trees
        return Progress(
            budget_spent=self.round_count,
            finished=self.done,
            best_budget=self.best_round,
            diverged=not np.isfinite(self.training).all(),
            curve=self.stopping.curve,
            training=self.training,
            validation=select_cross_fitted_predictions(context, [self.stopping] * len(RULES)),
            timed_out=self.timed_out,
        )

    def _train_segment(self, context: FitContext, binned: BinnedFold, end_round: int) -> None:
        options = self.options
        first_round = self.round_count
        sample = context.fold.scored_training_rows
        parameters = options.build_parameters(self.task) | {
            "seed": (self.seed + first_round) % 2**31
        }
        if directions := options.get_directions(context, binned.encoder.dense_width):
            parameters["monotone_constraints"] = directions
        initial_threads = min(context.get_thread_count(), binned.max_threads)
        # A booster copies the initial scores on construction, so the lock can then be released.
        with binned.lock, limit_lightgbm_threads(initial_threads):
            for dataset, scores in zip(binned.datasets, self.scores, strict=True):
                dataset.set_field("init_score", scores if scores.shape[1] > 1 else scores[:, 0])
            booster = import_lightgbm().Booster(parameters, binned.datasets[0])
            for dataset in binned.datasets[1:]:
                booster.add_valid(dataset, "validation")
        train = context.fold.train.take(sample)
        loss = Scorer("log_loss" if self.task.classes else "mse", self.task)
        while self.round_count < end_round and not self.done:
            context.raise_if_cancelled()
            with limit_lightgbm_threads(
                min(context.get_thread_count(), binned.max_threads), initial_threads
            ):
                booster.update()
                self.round_count += 1
                deadline_passed = self.round_count < options.trees and context.is_past_deadline()
                if (
                    self.round_count % TREES_PER_CHECK
                    and self.round_count < end_round
                    and not deadline_passed
                ):
                    continue
                outputs = _get_cached_outputs(booster)
            training = self._decode_outputs(outputs[0][sample])
            validation = self._decode_outputs(outputs[1]) if len(outputs) > 1 else None
            training_loss = float(loss.score(np.asarray(train.target), training)) / self.scale**2
            if self.stopping.observe(context, self.round_count, training_loss, validation)[-1]:
                self.training = training
                self.best_round = self.round_count
                # LightGBM drops a round that finds no split; such rounds count as earlier ones.
                first_round = self.round_count - booster.current_iteration()
            self.timed_out = deadline_passed and not self.stopping.stopped[-1]
            self.done = deadline_passed or bool(self.stopping.stopped[-1])
        if not self.done and self.round_count < options.trees:
            self.scores = [self._invert_link(output) for output in outputs]
        saved_rounds = self.best_round - first_round if self.done else None
        if saved_rounds is None or saved_rounds > 0:
            with limit_lightgbm_threads(1):
                text = _UNUSED_LINES.sub(
                    b"", booster.model_to_string(num_iteration=saved_rounds).encode()
                )
            deflated = np.frombuffer(zlib.compress(text, 1), np.uint8)
            self.segments.append({"first": first_round, "deflated": deflated})
        self._tree_sum = None

    def _decode_outputs(self, outputs: Array) -> Array:
        if self.task.kind == "regression":
            return outputs * self.scale + self.centre
        return outputs.copy() if outputs.ndim > 1 else np.column_stack([1 - outputs, outputs])

    def _invert_link(self, outputs: Array) -> Array:
        """Inverts the link function, as LightGBM does not expose its running raw scores."""
        if self.task.kind == "regression":
            return np.log(outputs[:, None]) if self.log_link else outputs[:, None].copy()
        log_probabilities = np.log(np.maximum(self._decode_outputs(outputs), 1e-16))
        return log_probabilities if outputs.ndim > 1 else np.diff(log_probabilities)

    def read_trees(self) -> Trees:
        outputs = len(self.base)
        parts = []
        for segment in self.segments:
            round_count = max(self.best_round - segment["first"], 0)
            parts.append(parse_trees(zlib.decompress(segment["deflated"]), round_count, outputs))
        return concatenate_trees(parts or [parse_trees(b"", 0, 1)])

    def predict(self, features: Features) -> Array:
        if self._tree_sum is None:
            self._tree_sum = TreeSum(self.read_trees(), self.encoder.dense_width, len(self.base))
        return self.decode_totals(self._tree_sum(self.encoder.transform(features)))

    def decode_totals(self, totals: Array) -> Array:
        """Maps the (rows, outputs) sums of the trees' leaves to predictions."""
        scores = self.base + totals
        if self.task.classes:
            return softmax(scores)
        return self._decode_outputs(np.exp(scores[:, 0]) if self.log_link else scores[:, 0])

    def to_state(self, resumable: bool) -> Json:
        state = {
            "base": self.base,
            "centre": self.centre,
            "scale": self.scale,
            "grown": self.round_count,
            "done": self.done,
            "encoder": self.encoder.to_state(),
            "stretches": self.segments,
            "scores": [],
        }
        if resumable:
            state.update(scores=self.scores, training=self.training, stopping=vars(self.stopping))
        return state | {"tracker": {"best_at": self.best_round}}


def _get_cached_outputs(booster: Any) -> list[Array]:
    """Returns the booster's cached predictions for its training and validation datasets."""
    outputs = []

    def collect_output(y_pred: Array, dataset: Any) -> tuple[str, float, bool]:
        outputs.append(y_pred)
        return "", 0.0, False

    booster.eval_train(collect_output)
    booster.eval_valid(collect_output)
    return outputs
