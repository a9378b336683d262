"""Options of `linear` and `mlp`, which have one implementation."""

import math
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr

from mltune.core.exceptions import SpecKeyError
from mltune.core.options import BelowOne, Count, NonNegative, validate_options_by_type
from mltune.core.task import ImpliedTask, TableShape, Task, TaskKind
from mltune.core.types import Json
from mltune.engine.layout import Activation, Loss
from mltune.engine.optimizers import (
    OPTIMIZERS,
    AdamW,
    Descent,
    Exact,
    Lbfgs,
    Minibatch,
    Optimizer,
    Shampoo,
)
from mltune.tabular.models.base import Model, Supervised, check_loss, check_size
from mltune.tabular.preprocessing.encoder import EMBEDDED_LEVELS, EncodingOptions
lazy from mltune.tabular.models.network import NetworkModel, NetworkSettings

REGRESSION_LOSSES = ("squared", "absolute", "huber", "poisson")
LARGE_TABLE_ROWS = 200_000  # from here, the maximum default batch size doubles
# `shampoo` needs fewer steps: this multiplies its default batch size and divides its epochs.
SHAMPOO_SCHEDULE_FACTOR = 2
# Limits on the number of numeric columns, for their embeddings.
MAX_FULL_EMBEDDING_COLUMNS = 10
MAX_DEFAULT_EMBEDDING_COLUMNS = 32
MAX_SEARCHED_EMBEDDING_COLUMNS = 128


def _get_default_loss(task: Task) -> str:
    if task.kind == "regression":
        return "squared"
    return "logistic" if len(task.classes) == 2 else "cross_entropy"


def get_default_epochs(rows: int) -> int:
    return min(max(2_000_000 // rows, 10), 60)


def _get_default_batch_size(rows: int) -> int:
    max_exponent = 8 if rows < LARGE_TABLE_ROWS else 9
    return 2 ** min(max(round(math.log2(rows / 32)), 4), max_exponent)


class NetworkOptions(Supervised):
    loss: Loss | None = None
    l1: NonNegative = 0.0
    l2: NonNegative = 0.0
    _optimizer: Optimizer = PrivateAttr(Lbfgs(type="lbfgs"))

    budget_unit: ClassVar[str] = "epochs"
    takes_optimizer: ClassVar[bool] = True

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return ()

    @property
    def layout_arguments(self) -> Json:
        return {}

    @property
    def restart_count(self) -> int:
        return 1

    @property
    def encoding(self) -> EncodingOptions:
        raise NotImplementedError

    @property
    def dtype(self) -> str:
        return "float32" if isinstance(self.optimizer, Descent) else "float64"

    def attach_optimizer(self, section: object) -> Self:
        if section is not None:
            typed_section = {"type": "adamw"} | section if isinstance(section, dict) else section
            self._optimizer = validate_options_by_type(OPTIMIZERS, typed_section, ("optimizer",))
        least_squares = not self.hidden_sizes and self.loss in (None, "squared") and not self.l1
        if isinstance(self.optimizer, Exact) and not least_squares:
            message = "`exact` requires a linear model, `loss: squared` and no `l1`. Use `lbfgs`."
            raise SpecKeyError(("optimizer", "type"), message)
        if section and isinstance(self.optimizer, Lbfgs) and self.layout_arguments.get("dropout"):
            message = "`lbfgs` does not support dropout. Set `dropout` to 0, or use `adamw`."
            raise SpecKeyError(("model", "dropout"), message)
        if isinstance(self.optimizer, Shampoo) and self.l1:
            message = "`shampoo` does not support `l1`. Set `l1` to 0, or use `adamw`."
            raise SpecKeyError(("model", "l1"), message)
        return self

    def to_config(self) -> Json:
        return super().to_config() | {"optimizer": self.optimizer.to_dict()}

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        optimizer = {"type": user_config.get("optimizer", {}).get("type", "adamw")}
        if issubclass(OPTIMIZERS[optimizer["type"]], Minibatch):
            factor = SHAMPOO_SCHEDULE_FACTOR if optimizer["type"] == "shampoo" else 1
            optimizer |= {
                "batch_size": _get_default_batch_size(shape.row_count) * factor,
                "epochs": get_default_epochs(shape.row_count) // factor,
            }
        return {"model": {"loss": _get_default_loss(shape.task)}, "optimizer": optimizer}

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        name = user_config.get("optimizer", {}).get("type", "adamw")
        if not issubclass(OPTIMIZERS[name], Descent):
            return {"model": {"l2": {"log": [1e-6, 1.0]}}}
        rates = [1e-3, 0.5] if name in ("gd", "sgd") else [3e-4, 2e-2]
        if issubclass(OPTIMIZERS[name], AdamW):
            ranges = {"learning_rate": {"log": [1e-3, 2e-2]}, "weight_decay": {"log": [0.02, 2]}}
            return {"optimizer": ranges}
        optimizer = {"learning_rate": {"log": rates}}
        return {"model": {"l2": {"log": [1e-7, 1e-2]}}, "optimizer": optimizer}

    def get_budget(self, rung_denominator: int) -> int:
        if isinstance(self.optimizer, Descent):
            return max(self.optimizer.epochs // rung_denominator, 1)
        # SciPy's solvers cannot be paused, so they finish at the first request.
        return self.optimizer.epochs if isinstance(self.optimizer, Lbfgs) else 1

    def get_implied_task(self) -> ImpliedTask | None:
        if self.loss is None:
            exact = isinstance(self.optimizer, Exact)
            return ImpliedTask("regression", ("optimizer", "type"), "exact") if exact else None
        kind: TaskKind = "regression" if self.loss in REGRESSION_LOSSES else "classification"
        return ImpliedTask(kind, ("model", "loss"), self.loss)

    def lacks_probabilities(self) -> str | None:
        return f"`model.loss: {self.loss}`" if self.loss in ("hinge", "squared_hinge") else None

    def _count_weights(self, shape: TableShape) -> int:
        encoding = self.encoding
        embedding_size = self.layout_arguments.get("embedding_size", 0)
        embedded_levels = [
            min(level_count, EMBEDDED_LEVELS)
            for level_count in shape.level_counts
            if level_count > encoding.one_hot_levels
        ]
        embedded_columns = shape.numeric_count if encoding.bins else 0
        widths = [
            encoding.count_dense_columns(shape) + embedded_columns * embedding_size,
            *self.hidden_sizes,
            shape.output_count,
        ]
        embedding_weights = embedding_size * (
            embedded_columns * encoding.bins + sum(embedded_levels)
        )
        return embedding_weights + sum(
            (fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths)
        )

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        overhead = 0.0
        if isinstance(self.optimizer, Shampoo):
            # Preconditioning costs about as much as one more row in a batch for each neuron.
            batch_size = self.optimizer.get_batch_size(shape.row_count)
            overhead = max(self.hidden_sizes, default=0) / batch_size
        return (
            spent
            * (1 + overhead)
            * self.restart_count
            * shape.row_count
            * (self._count_weights(shape) + 1500)
            * 6e-11
        )

    def check(self, shape: TableShape) -> None:
        super().check(shape)
        check_loss(self.loss, shape)
        # Weights, gradients, moments and a best copy; L-BFGS keeps 40 vectors of doubles.
        bytes_per_weight = 28 * self.restart_count if self.dtype == "float32" else 400
        model_bytes = self._count_weights(shape) * bytes_per_weight + 6144 * sum(self.hidden_sizes)
        check_size(shape, self.encoding, model_bytes, "width" if self.hidden_sizes else "degree")

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        layout = self.layout_arguments | {"hidden": self.hidden_sizes, "loss": self.loss}
        settings = NetworkSettings(
            encoding=self.encoding,
            layout=layout,
            optimizer=self.optimizer,
            l1=self.l1,
            l2=self.l2,
            restarts=self.restart_count,
            probabilities=not self.lacks_probabilities(),
            row_weights=self.compute_training_weights,
        )
        return NetworkModel(settings, task, seed, state)

    @property
    def compiled_code(self) -> tuple[str, ...]:
        if isinstance(self.optimizer, Exact) and not self.layout_arguments:
            return ()
        # The knot lookup of embeddings is in the float32 library.
        return (self.dtype, "float32") if self.encoding.bins else (self.dtype,)

    @property
    def libraries(self) -> str:
        solver = "descent" if isinstance(self.optimizer, Descent) else self.optimizer.type
        return " ".join([solver, *self.compiled_code])

    def import_libraries(self) -> None:
        import_module("mltune.tabular.models.network")
        if not isinstance(self.optimizer, Descent):
            import_module("scipy.linalg" if isinstance(self.optimizer, Exact) else "scipy.optimize")
        super().import_libraries()


class LinearOptions(NetworkOptions):
    degree: Annotated[Count, Field(le=30)] = 1
    intercept: bool = True

    has_coefficients: ClassVar[bool] = True

    @property
    def encoding(self) -> EncodingOptions:
        encoding = EncodingOptions(
            "standard", self.dtype, 256, degree=self.degree, centred=self.intercept
        )
        return replace(
            encoding, outlier_spreads=0
        )  # the model has to be linear in the user's units

    @classmethod
    def _add_default_solver(cls, user_config: Json, shape: TableShape) -> Json:
        if "optimizer" in user_config:
            return user_config
        model = user_config["model"]
        squared = model.get("loss", _get_default_loss(shape.task)) == "squared"
        return user_config | {
            "optimizer": {"type": "exact" if squared and not model.get("l1") else "lbfgs"}
        }

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        defaults = super().get_defaults(cls._add_default_solver(user_config, shape), shape)
        if shape.task.kind == "classification" and "l1" not in user_config["model"]:
            # Without it, linearly separable classes drive the weights to infinity.
            defaults["model"]["l2"] = float(f"{1 / shape.row_count:.1g}")
        return defaults

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        return super().get_search_space(cls._add_default_solver(user_config, shape), shape)


class MlpOptions(NetworkOptions):
    layers: Annotated[int, Field(ge=0, le=100)] | None = None
    width: Count | None = None
    hidden: Annotated[tuple[Count, ...], Field(max_length=100)] | None = None
    activation: Activation = "relu"
    dropout: BelowOne = 0.0
    embedding: Literal["none", "piecewise"] = "piecewise"
    embedding_size: Annotated[Count, Field(le=256)] = 8
    bins: Annotated[Count, Field(le=1024)] = 64
    restarts: Annotated[Count, Field(le=1000)] = 1

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        if self.hidden is not None:
            return self.hidden
        return (self.width or 128,) * (2 if self.layers is None else self.layers)

    @property
    def layout_arguments(self) -> Json:
        return self.model_dump(include={"activation", "dropout", "embedding_size"})

    @property
    def restart_count(self) -> int:
        return self.restarts

    @property
    def encoding(self) -> EncodingOptions:
        bins = self.bins if self.embedding == "piecewise" else 0
        return EncodingOptions("robust", self.dtype, embed_levels=True, bins=bins)

    def attach_optimizer(self, section: object) -> Self:
        if self.hidden is not None and (self.layers, self.width) != (None, None):
            raise SpecKeyError(
                ("model", "hidden"), "set either `hidden`, or `layers` and `width`; not both."
            )
        return super().attach_optimizer(section)

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        defaults = super().get_defaults(user_config, shape)
        if "hidden" not in user_config["model"]:
            defaults["model"] |= {"layers": 2, "width": 128}
        if shape.numeric_count > MAX_FULL_EMBEDDING_COLUMNS:
            # Keeps the first layer, which is most of the work, from growing eightfold.
            defaults["model"]["embedding_size"] = 4
        if shape.numeric_count > MAX_DEFAULT_EMBEDDING_COLUMNS:
            # Embeddings then double the time, and gained 1% at most in benchmarks/defaults.py.
            defaults["model"]["embedding"] = "none"
        return defaults

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        space = super().get_search_space(user_config, shape)
        model = space.setdefault("model", {})
        if "hidden" not in user_config["model"]:
            model |= {"layers": {"int": [1, 3]}, "width": {"log_int": [32, 256]}}
        if 0 < shape.numeric_count <= MAX_SEARCHED_EMBEDDING_COLUMNS:
            model["embedding"] = {"choice": ["piecewise", "none"]}
        if "optimizer" in space:
            model["dropout"] = {"uniform": [0, 0.4]}
        return space
