"""The portfolio of a large table: wider ranges, and rules that scale a config's work up."""

from collections.abc import Callable

from mltune.core.task import TableShape
from mltune.core.types import Json
from mltune.tabular.models.base import MANY_CLASSES, MANY_COLUMNS

MIN_SCALED_ROWS = 10_000  # on smaller tables, more configs gain more than larger ones
# An initial config has few trees, as only the leading ones are worth converging.
SCREENING_TREE_ROWS = 10_000_000  # trees x rows
MIN_SCREENING_TREES = 150
MAX_SCREENING_TREES = 400
MIN_TOTAL_RATE = 20  # learning rate x trees; with less, a config's score understates it
SCALED_RANGES: dict[str, Json] = {
    "boosting": {
        "trees": {"log_int": [150, 10_000]},
        "learning_rate": {"log": [0.008, 0.15]},
        "column_share": {"uniform": [0.1, 1]},
    },
    "mlp": {"layers": {"int": [1, 4]}, "width": {"log_int": [32, 384]}},
}
MAX_SCALED_EPOCHS = 300
SHAMPOO_SECTION: Json = {
    "type": "shampoo",
    "batch_size": {"choice": [512, 1024]},
    "annealing": {"choice": [0.15, 0.5]},
    "patience": 20,  # the best epoch is early on a noisy table
}
# `shampoo` converges early, so the mean of several networks gains more than a much larger one.
MAX_SHAMPOO_FACTOR = 2
WIDE_TRANSFORMER_SETTINGS = {"crosses": 64, "arithmetic": 96}
# Exponents of the work factor. Trees grow faster than the rate falls, in case of underfitting.
RATE_EXPONENT = 0.75
EPOCH_EXPONENT = 0.5
WIDTH_EXPONENT = 0.3
WIDTH_MULTIPLE = 16  # of the matrix kernels' tiles


def is_scalable(shape: TableShape) -> bool:
    """Whether a table is large, and of the kind on which the scaling rules were measured."""
    return (
        shape.row_count >= MIN_SCALED_ROWS
        and shape.output_count <= MANY_CLASSES
        and shape.numeric_count <= MANY_COLUMNS
        and not shape.text_count
    )


def shorten_boosting(model: Json, row_count: int) -> Json:
    """Returns the `model` section of an initial config, with fewer trees at a sufficient rate."""
    max_trees = min(max(SCREENING_TREE_ROWS // row_count, MIN_SCREENING_TREES), MAX_SCREENING_TREES)
    trees = min(model["trees"], max_trees)
    learning_rate = max(model["learning_rate"], round(MIN_TOTAL_RATE / trees, 3))
    return model | {"trees": trees, "learning_rate": learning_rate}


def _scale_boosting(config: Json, factor: float) -> Json:
    model = config["model"]
    learning_rate = model["learning_rate"] / factor**RATE_EXPONENT
    trees = round(model["trees"] * factor)
    return config | {"model": model | {"learning_rate": learning_rate, "trees": trees}}


def _scale_network(config: Json, factor: float) -> Json:
    model = config["model"]
    optimizer = config.get("optimizer", {})
    if "width" not in model or "epochs" not in optimizer:
        return config
    if optimizer["type"] == SHAMPOO_SECTION["type"]:
        factor = min(factor, MAX_SHAMPOO_FACTOR)
    width = WIDTH_MULTIPLE * round(model["width"] * factor**WIDTH_EXPONENT / WIDTH_MULTIPLE)
    epochs = round(optimizer["epochs"] * factor**EPOCH_EXPONENT)
    return config | {"model": model | {"width": width}, "optimizer": optimizer | {"epochs": epochs}}


SCALING_RULES: dict[str, Callable[[Json, float], Json]] = {
    "boosting": _scale_boosting,
    "mlp": _scale_network,
}


def scale_config(config: Json, factor: float, shape: TableShape) -> Json:
    """Returns a config with up to about `factor` times the work, or `config` if none would gain."""
    rule = SCALING_RULES.get(config["model"]["type"])
    return rule(config, factor) if rule and is_scalable(shape) else config
