"""`estimator`: any importable class with scikit-learn's estimator interface."""

import inspect
import re
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from mltune.core import local_classes as class_registry
from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import suggest_name
from mltune.core.task import ImpliedTask, TableShape, Task, TaskKind
from mltune.core.types import Array, Json
from mltune.migrations.model_states import migrate_estimator_state
from mltune.tabular.models.base import FitContext, Model, Progress, Supervised, check_size, softmax
from mltune.tabular.models.trusted import dump_estimator, load_estimator, resolve_estimator_class
from mltune.tabular.preprocessing.encoder import (
    Encoder,
    EncodingOptions,
    encode_fold,
)
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.scaling import compute_robust_scale

# Columns are scaled linearly, except those that scikit-learn's float32 trees could not resolve.
ENCODING = EncodingOptions("standard", "float64", one_hot_levels=64, outlier_spreads=1e5)
# The target is shifted or rescaled only outside these limits, where rounding error would dominate.
MAX_OFFSET_RATIO = 1e6
MIN_TARGET_SPREAD = 1e-5
MAX_TARGET_SPREAD = 1e15
_TASKS: dict[str | None, TaskKind] = {
    "regressor": "regression",
    "classifier": "classification",
    "clusterer": "clustering",
}
# Searched when the spec has no range, for the classes that have such a parameter.
_DEFAULT_RANGES = {
    "C": {"log": [1e-2, 1e3]},
    "alpha": {"log": [1e-5, 0.9]},
    "learning_rate": {"log": [0.01, 0.3]},
    "max_depth": {"int": [2, 16]},
    "min_samples_leaf": {"log_int": [1, 40]},
    "n_neighbors": {"log_int": [1, 40]},
    "n_clusters": {"int": [2, 10]},
    "var_smoothing": {"log": [1e-10, 1e-1]},
}


class EstimatorOptions(Supervised):
    class_name: str = Field(alias="class")
    params: dict[str, Any] = Field(default={})

    tasks: ClassVar[tuple[TaskKind, ...]] = ("regression", "classification", "clustering")
    stores_rows: ClassVar[bool] = True  # some estimators do, such as nearest neighbours

    @property
    def is_isolated(self) -> bool:
        # A registered class exists only in this process.
        return not self.class_name.startswith(class_registry.MODULE_NAME)

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        parameters = inspect.signature(
            resolve_estimator_class(user_config["model"]["class"])
        ).parameters
        ranges = {
            name: search_range
            for name, search_range in _DEFAULT_RANGES.items()
            if name in parameters and not isinstance(parameters[name].default, str)
        }
        return {"model": {"params": ranges}}

    def create_estimator(self, seed: int = 0) -> Any:
        kind = resolve_estimator_class(self.class_name)
        parameters = inspect.signature(kind).parameters
        takes_kwargs = any(
            parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        for name in self.params:
            if name not in parameters and not takes_kwargs:
                message = f"{kind.__name__} has no such parameter. {suggest_name(name, parameters)}"
                raise SpecKeyError(("model", "params", name), message)
        seed_argument = {"random_state": seed} if "random_state" in parameters else {}
        try:
            return kind(**seed_argument | self.params)
        except Exception as error:
            raise SpecKeyError(
                ("model", "params"), f"{kind.__name__} rejected the parameters: {error}"
            ) from None

    def get_implied_task(self) -> ImpliedTask | None:
        estimator = self.create_estimator()
        tags = estimator.__sklearn_tags__() if hasattr(estimator, "__sklearn_tags__") else None
        kind = _TASKS.get(tags and tags.estimator_type)
        return ImpliedTask(kind, ("model", "class"), self.class_name) if kind else None

    def lacks_probabilities(self) -> str | None:
        has_probabilities = hasattr(self.create_estimator(), "predict_proba")
        return None if has_probabilities else f"`model.class: {self.class_name}`"

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        return spent * shape.row_count * shape.count_encoded_columns(64) * 1e-6

    def check(self, shape: TableShape) -> None:
        super().check(shape)
        check_size(shape, ENCODING, 0, "class")
        estimator = self.create_estimator()
        try:
            # scikit-learn would otherwise validate the parameters only in `fit`.
            if hasattr(estimator, "_parameter_constraints"):
                estimator._validate_params()
        except ValueError as error:
            raise SpecKeyError(("model", "params"), str(error)) from None
        weighted = shape.weighted or self.class_weight == "balanced"
        if weighted and "sample_weight" not in inspect.signature(estimator.fit).parameters:
            message = "its `fit` has no `sample_weight`. Remove `data.weight` and `class_weight`."
            raise SpecKeyError(("model", "class"), message)
        # scikit-learn's estimators are serializable, and importing skops takes seconds.
        if not type(estimator).__module__.startswith("sklearn."):
            dump_estimator(estimator)

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return EstimatorModel(self, task, seed, state)

    @property
    def libraries(self) -> str:
        return self.class_name

    def import_libraries(self) -> None:
        dump_estimator(self.create_estimator())


class EstimatorModel(Model):
    def __init__(
        self, options: EstimatorOptions, task: Task, seed: int, state: Json | None
    ) -> None:
        self.options = options
        self.task = task
        self.seed = seed
        if state:
            state = migrate_estimator_state(state)
            self.encoder = Encoder.from_state(state["encoder"])
            self.seen_classes = state["known"]
            self.columns = state["columns"]
            self.target_shift = state["target"][0]
            self.target_scale = state["target"][1]
            archive = state["estimator"].tobytes()
            example = np.zeros((1, self.encoder.dense_width))
            self.estimator = load_estimator(
                archive, options.class_name, self._format_input(example)
            )

    def _format_input(self, x: Array) -> Array | pd.DataFrame:
        """Returns a copy of the cached array `x`, because an estimator may modify its input."""
        if not self.columns:
            return x.copy()
        return pd.DataFrame(x[:, list(self.columns.values())], columns=list(self.columns))

    def advance(self, context: FitContext, budget: float) -> Progress:
        data = encode_fold(context.fold, ENCODING)
        rows = context.select_training_subset(budget)
        train = context.fold.train.take(rows)
        self.encoder = data.encoder
        self.estimator = self.options.create_estimator(self.seed)
        self.columns = _name_columns(self.encoder, context)
        y = train.target
        self.seen_classes = np.empty(0, int)
        self.target_shift = 0.0
        self.target_scale = 1.0
        if self.task.classes:
            self.seen_classes, y = np.unique(np.asarray(y), return_inverse=True)
        elif y is not None:
            # Hyperparameters are in the target's units, so preserve those where possible.
            median, spread = compute_robust_scale(y)
            self.target_shift = y.min() - spread if abs(median) > MAX_OFFSET_RATIO * spread else 0
            self.target_scale = 1 if MIN_TARGET_SPREAD < spread < MAX_TARGET_SPREAD else spread
            y = (y - self.target_shift) / self.target_scale
        weights = self.options.compute_training_weights(train)
        fit_arguments = {} if weights is None else {"sample_weight": weights}
        self.estimator.fit(self._format_input(data.train[rows]), y, **fit_arguments)
        return Progress.from_fraction(len(train), context)

    def predict(self, features: Features) -> Array:
        x = self._format_input(self.encoder.transform(features))
        estimator = self.estimator
        if not self.task.classes:
            values = np.asarray(estimator.predict(x), float).reshape(len(x))
            values = values * self.target_scale + self.target_shift
            return values if self.task.kind == "regression" else values.astype(int)
        y_pred = np.zeros((len(x), len(self.task.classes)))
        if hasattr(estimator, "predict_proba"):
            y_pred[:, self.seen_classes] = estimator.predict_proba(x)
        elif hasattr(estimator, "decision_function"):
            y_pred[:, self.seen_classes] = softmax(
                estimator.decision_function(x).reshape(len(x), -1)
            )
        else:
            y_pred[np.arange(len(x)), self.seen_classes[np.asarray(estimator.predict(x), int)]] = 1
        return y_pred

    def to_state(self, resumable: bool) -> Json:
        archive = np.frombuffer(dump_estimator(self.estimator), np.uint8)
        return {
            "columns": self.columns,
            "target": [self.target_shift, self.target_scale],
            "known": self.seen_classes,
            "encoder": self.encoder.to_state(),
            "estimator": archive,
        }


def _name_columns(encoder: Encoder, context: FitContext) -> dict[str, int] | None:
    """Maps encoded column names to indices, in `data.features` order, with indicators last."""
    if not context.feature_order or context.schema is None:
        return None
    rank = {feature: position for position, feature in enumerate((*context.feature_order, None))}
    encoded_columns = encoder.list_column_names(context.schema)
    columns = dict[str, int]()
    for index in sorted(
        range(len(encoded_columns)), key=lambda index: rank[encoded_columns[index][1]]
    ):
        name = re.sub(r'[\[\]{}<":,]', "_", encoded_columns[index][0])  # invalid in boosters
        columns[f"{name} ({index})" if name in columns else name] = index
    return columns
