"""Records of test evaluations, and the rules that compare two of them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mltune.core.types import Array, Json

MAX_SAMPLED_PREDICTIONS = 2_000
MIN_SAMPLED_ROWS = 20
PREDICTION_TOLERANCE = 0.05  # of their variance: what another processor's arithmetic may change
_CONSTANT_TOLERANCE = 1e-10  # of their mean square, for predictions that have no variance
TARGET_BIN_COUNT = 256
MIN_COMPARED_ROWS = 20  # targets that share fewer rows count as the same target
MIN_TARGET_DEPENDENCE = 0.6  # that of two normal variables with a correlation of about 0.92


class ModelIdentity(NamedTuple):
    digest: str  # of the saved model, its threshold, the metric's definition and the test labels
    recipes: list[str]  # hashes of inputs that determine all of these, up to rounding
    predictions: Array | None  # from `sample_predictions`
    unrecorded_recipes: tuple[str, ...] = ()  # compared with recorded recipes, but not stored

    def is_equivalent(self, recorded: ModelIdentity) -> bool:
        """Whether this is the recorded model, or the same fit on another processor."""
        shared_recipes = {*self.recipes, *self.unrecorded_recipes} & set(recorded.recipes)
        if self.digest != recorded.digest and not shared_recipes:
            return False
        if self.predictions is None or recorded.predictions is None:
            return True
        sample = self.predictions
        if sample.size != recorded.predictions.size:
            return False
        difference = np.mean((sample - recorded.predictions.reshape(sample.shape)) ** 2)
        tolerance = PREDICTION_TOLERANCE * sample.var(0).mean() + _CONSTANT_TOLERANCE * np.mean(
            sample**2
        )
        return bool(difference <= tolerance)


def sample_predictions(predictions: Array, row_ids: Array) -> Array:
    row_count = max(MAX_SAMPLED_PREDICTIONS // predictions[0].size, MIN_SAMPLED_ROWS)
    return predictions[np.argsort(row_ids)[:row_count]].astype("<f8")


class ScoredTarget(NamedTuple):
    name: str  # normalized, so that equal names compare equal; empty for clustering
    codes: Array | None  # each test row's class index or quantile bin
    is_ordered: bool

    @classmethod
    def from_values(cls, name: str, values: Array, is_ordered: bool) -> Self:
        if is_ordered:
            values = pd.Series(values).rank(pct=True).to_numpy() * (TARGET_BIN_COUNT - 1)
        return cls(name, values.astype(np.min_scalar_type(int(values.max()))), is_ordered)

    def take(self, rows: Array) -> Self:
        return self if self.codes is None else self._replace(codes=self.codes[rows])

    def is_related(self, other: ScoredTarget) -> bool:
        """Whether both have one name, or one nearly determines the other on the same rows."""
        if self.name == other.name:
            return True
        if self.codes is None or other.codes is None:
            return False
        if len(self.codes) < MIN_COMPARED_ROWS:
            return True
        dependence = max(
            _measure_dependence(self.codes, other.codes, other.is_ordered),
            _measure_dependence(other.codes, self.codes, self.is_ordered),
        )
        return dependence > MIN_TARGET_DEPENDENCE


def _measure_dependence(predictor: Array, response: Array, is_ordered: bool) -> float:
    """About 1 if `response` is a function of `predictor`, and 0 if it is independent of it.

    Compares how much `response` changes between neighbours in the order of `predictor` with how
    much it does in a random order.
    """

    def compute_variation(values: Array) -> float:
        steps = np.abs(np.diff(values.astype(int)))
        return float(np.mean(steps if is_ordered else steps > 0))

    shuffled = np.random.default_rng(0).permutation(len(response))
    by_predictor = shuffled[np.argsort(predictor[shuffled], kind="stable")]
    random_variation = compute_variation(response[shuffled])
    if not random_variation:
        return 1.0
    return 1 - compute_variation(response[by_predictor]) / random_variation


@dataclass(frozen=True)
class Evaluation:
    """One model scored on one set of test rows."""

    run: str
    time: str
    row_ids: Array
    model: ModelIdentity
    result: Json
    target: ScoredTarget | None = None  # None if unknown, which is related to every target
    table_key: str | None = None  # hash of the resolved path of the file that holds the rows
    ids_are_fingerprints: bool = False  # no snapshot has these ids

    def find_reused_rows(self, row_ids: Array, target: ScoredTarget | None) -> Array:
        """Which of `row_ids` this evaluation scored, on a target related to `target`."""
        is_shared = pd.Series(row_ids).isin(self.row_ids).to_numpy()
        if target is None or self.target is None or not is_shared.any():
            return is_shared
        order = np.argsort(self.row_ids)
        positions = order[np.searchsorted(self.row_ids, row_ids[is_shared], sorter=order)]
        return is_shared & self.target.take(positions).is_related(target.take(is_shared))

    def to_state(self) -> Json:
        target = self.target
        predictions = self.model.predictions
        return {
            "run": self.run,
            "time": self.time,
            "result": self.result,
            "row_ids": self.row_ids,
            "model_digest": self.model.digest,
            "recipes": self.model.recipes,
            "predictions": None if predictions is None else predictions.ravel(),
            "target": target
            and {"name": target.name, "codes": target.codes, "is_ordered": target.is_ordered},
            "table_key": self.table_key,
            "ids_are_fingerprints": self.ids_are_fingerprints,
        }

    @classmethod
    def from_state(cls, state: Json) -> Self:
        target = state["target"]
        return cls(
            run=state["run"],
            time=state["time"],
            row_ids=state["row_ids"],
            model=ModelIdentity(state["model_digest"], state["recipes"], state["predictions"]),
            target=target and ScoredTarget(target["name"], target["codes"], target["is_ordered"]),
            table_key=state["table_key"],
            result=state["result"],
            ids_are_fingerprints=state["ids_are_fingerprints"],
        )
