"""Base classes of the model families, and their common helpers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PrivateAttr

from mltune.core import limits
from mltune.core.exceptions import SpecKeyError
from mltune.core.options import Options, validate_options
from mltune.core.task import ROW_FRACTION, ImpliedTask, TableShape, Task, TaskKind
from mltune.core.types import Array, Json
from mltune.tabular.metrics import Scorer
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions
from mltune.tabular.preprocessing.rows import Features, Fold, Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.transformers import FeatureOptions
lazy from mltune.engine.native import LIBRARIES  # loads LLVM

MIN_SUBSET_ROWS = 100  # a smaller subset gives an uninformative score
# Above these counts, the default configs are too expensive.
MANY_CLASSES = 20
MANY_COLUMNS = 500
LOG_LINKS = ("poisson", "tweedie", "gamma")  # losses whose model predicts the log of the mean
PART_COUNT = 5  # of the validation rows, over which early stopping is cross-fitted


@dataclass(frozen=True)
class FitContext:
    """The training data of a fit, and callbacks that the model polls during training."""

    fold: Fold
    scorer: Scorer
    raise_if_cancelled: Callable[[], None] = lambda: None  # raises if the job was cancelled
    groups: Array | None = None  # each validation row's group or time, if the split has them
    schema: Schema | None = None
    feature_order: tuple[str, ...] = ()  # as in `data.features`; the schema's is by name
    get_thread_count: Callable[[], int] = lambda: 1  # current limit; results must not depend on it
    is_past_deadline: Callable[[], bool] = lambda: (
        False
    )  # if true, finish with the current parameters
    validation_scores: Mapping[str, float] = field(
        default_factory=dict
    )  # from the folds, for a refit

    @cached_property
    def validation_parts(self) -> Array:
        """Part index per validation row: by group or period, else stratified by class."""
        if self.groups is not None and len(distinct := np.unique(self.groups)) > 1:
            return distinct.searchsorted(self.groups) * PART_COUNT // len(distinct)
        if self.fold.validation is None:
            raise ValueError("`validation_parts` requires a fold with validation rows")
        parts = np.zeros(len(self.fold.validation), int)
        classes = (
            np.asarray(self.fold.validation.target)
            if self.scorer.task.classes
            else np.zeros_like(parts)
        )
        for rows in (np.flatnonzero(classes == label) for label in np.unique(classes)):
            parts[rows] = np.arange(len(rows)) * PART_COUNT // len(rows)
        return parts

    def select_training_subset(self, fraction: float) -> Array | slice:
        """Returns evenly spaced indices of training rows that include every class."""
        rows = self.fold.train
        if (count := max(round(len(rows) * fraction), MIN_SUBSET_ROWS)) >= len(rows):
            return slice(None)
        indices = np.linspace(0, len(rows) - 1, count).astype(int)
        if rows.target is not None and rows.target.dtype.kind == "i":
            indices = np.union1d(indices, np.unique(rows.target, return_index=True)[1])
        return indices


@dataclass(frozen=True)
class Progress:
    """The result of `Model.advance`."""

    budget_spent: float
    finished: bool
    best_budget: float | None = None  # budget of the best state, if it is not the latest
    diverged: bool = False
    curve: list[list[float]] = field(default_factory=list)
    # Predictions on the fold's validation and scored training rows, if training computed them.
    # Under early stopping the former are cross-fitted, and differ from the saved model's.
    validation: Array | None = None
    training: Array | None = None
    timed_out: bool = False  # the deadline ended training
    fitted_parameters: Mapping[str, float] = field(
        default_factory=dict
    )  # fitted on validation rows

    @classmethod
    def from_fraction(
        cls, used_row_count: int, context: FitContext, timed_out: bool = False
    ) -> Progress:
        row_count = len(context.fold.train)
        return cls(
            used_row_count / row_count, finished=used_row_count == row_count, timed_out=timed_out
        )


class Model(ABC):
    """A trainable model, built from options and optionally restored from a saved state."""

    @abstractmethod
    def advance(self, context: FitContext, budget: float) -> Progress:
        """Trains until the cumulative budget reaches `budget`."""

    @abstractmethod
    def predict(self, features: Features) -> Array: ...

    @abstractmethod
    def to_state(self, resumable: bool) -> Json:
        """Returns JSON values and arrays to predict from and, if `resumable`, to resume from."""

    def get_dense_encoder(self) -> Encoder | None:
        """Returns the encoder that `predict` applies to its features, if it is a dense one."""
        encoder = getattr(self, "encoder", None)
        return encoder if isinstance(encoder, Encoder) else None

    def predict_std(self, features: Features) -> Array:
        raise NotImplementedError

    def get_coefficients(self, schema: Schema) -> dict[str, Array]:
        raise NotImplementedError


class ModelOptions(Options):
    type: str
    _features: FeatureOptions | None = PrivateAttr(None)

    tasks: ClassVar[tuple[TaskKind, ...]] = ("regression", "classification")
    budget_unit: ClassVar[str] = ROW_FRACTION
    takes_optimizer: ClassVar[bool] = False
    has_coefficients: ClassVar[bool] = False
    has_deviations: ClassVar[bool] = False
    reads_text: ClassVar[bool] = False  # natively, without the `text` transformer
    stores_rows: ClassVar[bool] = False  # training rows can be read from a saved model

    @property
    def is_isolated(self) -> bool:
        """Whether fits run in a subprocess, because third-party code may crash."""
        return False

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        """Returns the defaults that depend on `shape` or on `user_config`."""
        return {}

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        """Returns the built-in search space, as a config with ranges."""
        return {}

    @abstractmethod
    def build(self, task: Task, seed: int, state: Json | None = None) -> Model: ...

    @abstractmethod
    def estimate_work(self, shape: TableShape, spent: float) -> float:
        """Estimates the seconds of one fit, to allocate time among families."""

    def attach_optimizer(self, section: object) -> Self:
        return self

    def attach_features(self, section: object) -> Self:
        self._features = (
            validate_options(FeatureOptions, section, ("features",)) if section else None
        )
        return self

    @property
    def features(self) -> FeatureOptions:
        return self._features or FeatureOptions()

    @property
    def monotone_columns(self) -> tuple[str, ...]:
        return ()

    def to_config(self) -> Json:
        features = {"features": self._features.to_dict()} if self._features else {}
        return {"model": self.to_dict()} | features

    def get_budget(self, rung_denominator: int) -> float:
        return 1 / rung_denominator

    @property
    def likely_budget(self) -> float:
        """The budget that a fit is expected to use before it stops."""
        return self.get_budget(1)

    def replay_budgets(self, budgets: list[float]) -> Self:
        """Returns options that reproduce, in one call, a fit that paused at `budgets`."""
        return self

    def get_implied_task(self) -> ImpliedTask | None:
        if len(self.tasks) != 1:
            return None
        return ImpliedTask(self.tasks[0], ("model", "type"), self.type)

    def lacks_probabilities(self) -> str | None:
        """Returns the spec key and value that rule out class probabilities, if any."""
        return None

    def check(self, shape: TableShape) -> None:
        """Raises a spec error if the options are invalid for a table of this `shape`."""

    @property
    def libraries(self) -> str:
        """A key that is equal for options whose `import_libraries` load the same code."""
        return self.type

    def import_libraries(self) -> None:
        """Imports and compiles ahead, so that this does not count towards a trial's time limit."""
        for library in self._compiled_libraries():
            library.load()

    @property
    def compiled_code(self) -> tuple[str, ...]:
        """Names of the compiled libraries in `engine.native` that the model calls."""
        return ()

    def _compiled_libraries(self) -> list[Any]:
        if not self.compiled_code:
            return []
        return [LIBRARIES[name] for name in self.compiled_code]

    def is_ready(self) -> bool:
        """Returns whether the code is compiled. Starts compilation, without blocking."""
        pending = [library for library in self._compiled_libraries() if not library.is_ready()]
        return not pending


class Supervised(ModelOptions):
    class_weight: Literal["none", "balanced"] = "none"
    target_transform: Literal["none", "sqrt", "log"] | None = None

    def compute_training_weights(self, rows: Rows) -> Array | None:
        """Returns row weights with mean 1, or None if the rows are unweighted."""
        weights = rows.weights
        if self.class_weight == "balanced" and rows.target is not None:
            totals = np.bincount(rows.target, weights)
            weights = (1 if weights is None else weights) / np.maximum(totals, 1e-300)[rows.target]
        return None if weights is None else weights / weights.mean()

    def check(self, shape: TableShape) -> None:
        if self.class_weight == "balanced" and shape.task.kind != "classification":
            message = (
                f"`balanced` requires classification; the task is {shape.task.kind}. Remove it."
            )
            raise SpecKeyError(("model", "class_weight"), message)
        if self.target_transform not in (None, "none") and not shape.non_negative_target:
            message = (
                f"`{self.target_transform}` requires a target that is never negative. Remove it."
            )
            raise SpecKeyError(("model", "target_transform"), message)


def check_loss(loss: str | None, shape: TableShape) -> None:
    """Raises a spec error if the target is outside the domain of `loss`."""
    if loss not in LOG_LINKS:
        return
    if not (shape.positive_target if loss == "gamma" else shape.non_negative_target):
        domain = "above zero" if loss == "gamma" else "never negative"
        raise SpecKeyError(
            ("model", "loss"), f"`{loss}` requires a target that is {domain}. Use `squared`."
        )


def softmax(scores: Array) -> Array:
    """Maps (rows, classes) scores to probabilities. One column is the log-odds of class 1."""
    if scores.shape[1] == 1:
        positive = 1 / (1 + np.exp(-np.maximum(scores, -700)))
        return np.concatenate([1 - positive, positive], 1)
    exponentials = np.exp(scores - np.maximum.reduce(scores, 1, keepdims=True))
    return exponentials / np.add.reduce(exponentials, 1, keepdims=True)


def check_size(shape: TableShape, encoding: EncodingOptions, model_bytes: float, key: str) -> None:
    """Raises a spec error if the encoded rows or the model (sized by `key`) exceed a limit."""
    width = encoding.count_dense_columns(shape)
    remedy = "Lower `degree`." if encoding.degree > 1 else "Leave columns out with `data.drop`."
    key_path = ("model", "degree" if encoding.degree > 1 else "type")
    limits.enforce_limit(limits.ENCODED_WIDTH, width, "encoded columns", key_path, remedy)
    input_mib = shape.row_count * width * np.dtype(encoding.dtype).itemsize / 2**20
    max_mib = limits.MODEL_BYTES >> 20
    unit = "MiB of memory for one fit, by estimate"
    limits.enforce_limit(2 * max_mib, input_mib, f"{unit}, in encoded rows", key_path, remedy)
    limits.enforce_limit(
        max_mib, model_bytes / 2**20, unit, ("model", key), "Make the model smaller."
    )
