"""The default of `tune` for a spec with no `model`: a space per family, and initial configs.

The initial configs are in portfolio.json. benchmarks/learn_portfolio.py selects them greedily, by
the reduction in ensemble error relative to the training time. On a large table, its `large_configs`
alternate with them; those were not selected by the script.
"""

import json
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path

from mltune.core.exceptions import SpecKeyError
from mltune.core.task import TableShape
from mltune.core.types import Json
from mltune.tabular.models import MODELS, parse_model_options
from mltune.tabular.models.base import LOG_LINKS, MANY_CLASSES, MANY_COLUMNS
from mltune.tabular.models.network_options import get_default_epochs
from mltune.tabular.spec.families import Family, format_families, merge_configs, parse_families
from mltune.tabular.spec.portfolio_scaling import (
    MAX_SCALED_EPOCHS,
    SCALED_RANGES,
    SHAMPOO_SECTION,
    WIDE_TRANSFORMER_SETTINGS,
    is_scalable,
    shorten_boosting,
)
from mltune.tabular.spec.sections import TableSpec
from mltune.tabular.transformers import TRANSFORMERS, FeatureOptions
from mltune.tuning.space import Space
from mltune.tuning.strategies import get_strategy

PORTFOLIO_PATH = Path(__file__).with_name("portfolio.json")
MAX_GP_ROWS = 4_000
MAX_GP_COLUMNS = 100
MAX_KERNEL_ROWS = 20_000
MAX_KERNEL_CLASSES = 100
TINY_TABLE_ROWS = 1_000
LARGE_TABLE_ROWS = 10_000
MIN_TREES = 150
MAX_TREES = 3000
# With many classes, each boosting round fits one tree per class.
MIN_MULTICLASS_ROUNDS = 30
MAX_MULTICLASS_ROUNDS = 400
MAX_BOOSTING_CLASSES = 300
MAX_CATEGORICAL_LEVELS = 16
MAX_FIRST_LAYER_WEIGHTS = 1_000_000
DEFAULT_MAX_WIDTH = 256
MAX_EMBEDDED_COLUMNS = 64
GP_ENCODED_LEVELS = 32
LINEAR_ENCODED_LEVELS = 256
TRANSFORMER_SETTINGS = {"target_means": True, "crosses": 16, "arithmetic": 16, "neighbours": 2}


@cache
def load_learned_portfolio() -> Json:
    return json.loads(PORTFOLIO_PATH.read_bytes())


def apply_portfolio(spec: TableSpec, shape: TableShape) -> TableSpec:
    """Returns `spec` with defaults for the models, initial configs, strategy and finalizer."""
    sections = _build_model_sections(shape, has_user_optimizer=spec.optimizer is not None)
    if spec.monotone:
        sections = [
            section for section in sections if "monotone" in MODELS[section["type"]].model_fields
        ]
    if spec.metric == "pinball":  # the other families estimate the mean
        sections = [{key: sections[0][key] for key in ("type", "trees")}]
    for section in sections:  # `spec.features` takes precedence
        section["features"] = _build_transformer_ranges(section["type"], shape) | (
            spec.features or {}
        )
    families = parse_families(spec.model_copy(update={"model": {"choice": sections}}))
    families = [family.add_default_space(shape) for family in families]
    families = [family for family in families if _can_run(family, shape)] or families
    search: Json = {} if "strategy" in spec.search.model_fields_set else {"strategy": "portfolio"}
    if spec.search.first is None and get_strategy(spec.search).sampler.model_based:
        search["first"] = tuple(_build_initial_configs(families, shape))
    final = spec.final or (None if shape.task.kind == "clustering" or spec.require else "ensemble")
    updates = {"search": spec.search.model_copy(update=search), "final": final}
    return spec.model_copy(update=format_families(families) | updates)


def _can_run(family: Family, shape: TableShape) -> bool:
    try:
        for options in family.add_defaults(shape).list_corner_options():
            options.check(options.features.extend_shape(shape))
    except SpecKeyError:
        return False
    return True


def _is_out_of_distribution(shape: TableShape) -> bool:
    """Whether `shape` has more classes or columns than the portfolio's training tables."""
    return shape.output_count > MANY_CLASSES or shape.numeric_count > MANY_COLUMNS


def _build_transformer_ranges(family: str, shape: TableShape) -> Json:
    if (
        shape.task.kind == "clustering"
        or MODELS[family].reads_text
        or _is_out_of_distribution(shape)
    ):
        return {}
    ranges = {}
    for name, setting in TRANSFORMER_SETTINGS.items():
        options = [type(setting)(0), setting]
        if is_scalable(shape) and name in WIDE_TRANSFORMER_SETTINGS:
            options.append(WIDE_TRANSFORMER_SETTINGS[name])
        if TRANSFORMERS[name].estimate_width(shape, setting):
            ranges[name] = {"choice": options}
    return ranges


def _build_model_sections(shape: TableShape, has_user_optimizer: bool) -> list[Json]:
    """Returns a section per model family. `Family.add_default_space` adds the other ranges."""
    if shape.task.kind == "clustering":
        return [{"type": "kmeans"}]
    many_rows = shape.row_count > LARGE_TABLE_ROWS
    many_classes = shape.output_count > MANY_CLASSES
    trees = (
        [MIN_MULTICLASS_ROUNDS, MAX_MULTICLASS_ROUNDS] if many_classes else [MIN_TREES, MAX_TREES]
    )
    boosting: Json = {"type": "boosting", "trees": {"choice": trees}}
    if max(shape.level_counts, default=0) > MAX_CATEGORICAL_LEVELS:
        boosting["max_levels"] = {"choice": [0, MAX_CATEGORICAL_LEVELS]}
    mlp: Json = {"type": "mlp", "activation": {"choice": ["relu", "gelu", "silu"]}}
    mlp |= {"bins": {"choice": [8, 24, 64]}, "embedding_size": {"choice": [4, 8]}}
    linear: Json = {"type": "linear"}
    forest: Json = {"type": "forest", "min_leaf_rows": {"log_int": [1, 8]}}
    few_trees = many_rows or shape.row_count < TINY_TABLE_ROWS or shape.numeric_count > MANY_COLUMNS
    forest["trees"] = {"choice": [25, 100] if few_trees else [60, 200]}
    if (max_width := MAX_FIRST_LAYER_WEIGHTS // max(shape.numeric_count, 1)) < DEFAULT_MAX_WIDTH:
        mlp["width"] = {"log_int": [16, max(max_width, 32)]}
    max_epochs = 3 * get_default_epochs(shape.row_count) // 2
    if is_scalable(shape):
        boosting |= SCALED_RANGES["boosting"]
        mlp |= SCALED_RANGES["mlp"]
        max_epochs = MAX_SCALED_EPOCHS
    if many_classes:
        forest["extra_trees"] = True  # the exhaustive split search is several times slower
    if shape.numeric_count > MANY_COLUMNS:
        linear["l2"] = {"log": [1e-3, 100]}
    if not has_user_optimizer:
        epochs = {"log_int": [3, max_epochs]}
        mlp["optimizer"] = {"epochs": epochs, "patience": {"choice": [0, 20]}}
        if is_scalable(shape):
            mlp["optimizer"] = {"choice": [mlp["optimizer"], SHAMPOO_SECTION | {"epochs": epochs}]}
        # Least squares needs O(columns^2) memory and O(columns^3) time.
        if shape.task.classes or shape.count_encoded_columns(LINEAR_ENCODED_LEVELS) > MANY_COLUMNS:
            linear["optimizer"] = {"type": "lbfgs", "epochs": 40 if many_rows else 150}
    sections = [mlp, linear, forest]
    if shape.output_count <= MAX_BOOSTING_CLASSES:
        sections.insert(0, boosting)
    if not _is_out_of_distribution(shape) or (
        shape.text_count and shape.output_count <= MAX_KERNEL_CLASSES
    ):
        sections.append({"type": "sparse_linear"})
    if shape.row_count <= MAX_KERNEL_ROWS and shape.output_count <= MAX_KERNEL_CLASSES:
        sections.append({"type": "kernel"})
    if shape.non_negative_target:
        losses = [loss for loss in LOG_LINKS if loss != "gamma" or shape.positive_target]
        boosting["loss"] = {"choice": ["squared", *losses]}
        mlp["loss"] = {"choice": ["squared", "poisson"]}
        sections = [
            section | {"target_transform": {"choice": ["none", "sqrt", "log"]}}
            for section in sections
        ]
    if (
        shape.task.kind == "regression"
        and shape.row_count <= MAX_GP_ROWS
        and shape.count_encoded_columns(GP_ENCODED_LEVELS) <= MAX_GP_COLUMNS
    ):
        sections.append({"type": "gp"})
    return sections


def adapt_config(config: Json, shape: TableShape) -> Json:
    """Adapts a config of portfolio.json, whose `epochs` is a fraction of the default."""
    model = dict(config["model"])
    settings = dict.fromkeys(TRANSFORMER_SETTINGS, 0) | config["features"]
    if not shape.non_negative_target:
        model = {
            key: value for key, value in model.items() if key not in ("loss", "target_transform")
        }
    elif model.get("loss") == "gamma" and not shape.positive_target:
        model["loss"] = "tweedie"
    if shape.non_negative_target:
        model = {"target_transform": "none"} | model
    if model["type"] == "boosting" and shape.non_negative_target:
        model = {"loss": "squared"} | model
    if model["type"] == "boosting" and is_scalable(shape):
        model = shorten_boosting(model, shape.row_count)
    if (
        model["type"] == "mlp"
        and FeatureOptions(**settings).extend_shape(shape).numeric_count > MAX_EMBEDDED_COLUMNS
    ):
        model["embedding"] = "none"
    features = {
        name: type(setting)(settings[name]) for name, setting in TRANSFORMER_SETTINGS.items()
    }
    adapted = {"model": model, "features": features}
    if optimizer := config.get("optimizer"):
        epochs = round(optimizer["epochs"] * get_default_epochs(shape.row_count))
        adapted["optimizer"] = optimizer | {"epochs": max(epochs, 3)}
    return adapted


def _build_config(name: str, **keys: object) -> Json:
    return {"model": {"type": name, **keys}, "features": {}}


def _build_cheap_configs(shape: TableShape) -> list[Json]:
    """Returns fast configs, so that a search has a model even with a short time limit."""
    boosting = {"trees": MIN_TREES, "leaves": 31, "learning_rate": 0.12, "column_share": 0.7}
    linear: Json = {}
    if shape.output_count > MANY_CLASSES:
        boosting = {
            "trees": MIN_MULTICLASS_ROUNDS,
            "leaves": 6,
            "learning_rate": 0.3,
            "column_share": 0.5,
        }
    elif shape.numeric_count > MANY_COLUMNS:  # every leaf scans every column's bins
        boosting |= {"leaves": 6, "learning_rate": 0.15, "column_share": 0.3}
    if shape.numeric_count > MANY_COLUMNS:
        # The optimal ridge penalty if the columns contribute equally, at a signal-to-noise
        # ratio of 1..
        linear["l2"] = round(shape.numeric_count / shape.row_count, 3)
    configs = [
        _build_config("linear", **linear),
        _build_config("boosting", **boosting, max_levels=0),
    ]
    if not _is_out_of_distribution(shape):
        return configs
    short_schedule = {"epochs": 0.25, "learning_rate": 0.005, "weight_decay": 0.5, "patience": 20}
    return [
        *configs,
        _build_config("mlp", width=96) | {"optimizer": short_schedule},
        _build_config("forest", trees=25, extra_trees=True, min_leaf_rows=1),
        _build_config("kernel", focus=0),
        _build_config("sparse_linear"),
    ]


def _estimate_work(family: Family, config: Json, shape: TableShape) -> float:
    space = Space(family.add_defaults(shape).tree)
    point = space.find_nearest_point(merge_configs(family.build_default_config(shape), config))
    options = parse_model_options(space.to_config(point))
    return options.estimate_work(shape, options.likely_budget)


def _has_optimizer(family: Family, config: Json) -> bool:
    """False if `config` names an optimizer that the user's `optimizer` section excludes."""
    name = config.get("optimizer", {}).get("type")
    return name is None or any(optimizer["type"] == name for optimizer in family.optimizers)


def _build_initial_configs(families: list[Family], shape: TableShape) -> list[Json]:
    families_by_type = {family.model["type"]: family for family in families}

    def adapt_available(configs: list[Json]) -> list[Json]:
        return [
            adapt_config(config, shape)
            for config in configs
            if config["model"]["type"] in families_by_type
            and _has_optimizer(families_by_type[config["model"]["type"]], config)
        ]

    cheap_configs = adapt_available(_build_cheap_configs(shape))
    cheap_configs.sort(
        key=lambda config: _estimate_work(families_by_type[config["model"]["type"]], config, shape)
    )
    portfolio = load_learned_portfolio()
    large_configs = portfolio["large_configs"] if is_scalable(shape) else []
    # The two lists alternate, or a short search would never reach a learned config.
    alternating = chain.from_iterable(zip_longest(large_configs, portfolio["configs"]))
    return cheap_configs + adapt_available([config for config in alternating if config])
