"""The `model`, `optimizer` and `features` sections as families, each with concrete types."""

from dataclasses import dataclass, field
from typing import Any

from mltune.config.ranges import is_range
from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, quote_value
from mltune.core.options import Options, get_registered
from mltune.core.task import TableShape
from mltune.core.types import Json
from mltune.engine.optimizers import OPTIMIZERS
from mltune.tabular.models import MODELS, parse_model_options
from mltune.tabular.models.base import ModelOptions
from mltune.tabular.spec.sections import TableSpec
from mltune.tuning.space import Space


@dataclass(frozen=True)
class Family:
    """A model section and its alternative optimizer sections. Other keys may be ranges."""

    model: Json
    optimizers: tuple[Json, ...] = ()
    features: Json = field(default_factory=dict)

    @property
    def kind(self) -> type[ModelOptions]:
        return MODELS[self.model["type"]]

    @property
    def tree(self) -> Json:
        optimizer = {"optimizer": make_choice(list(self.optimizers))} if self.optimizers else {}
        features = {"features": self.features} if self.features else {}
        return {"model": self.model} | optimizer | features

    def _merge_base_config(self, get_base_config: Any) -> Family:
        """Returns a copy in which `get_base_config(config)` supplies the missing keys."""
        user_configs = [
            {"model": self.model, "optimizer": optimizer} for optimizer in self.optimizers
        ] or [{"model": self.model}]
        configs = [merge_configs(get_base_config(config), config) for config in user_configs]
        optimizers = tuple(config["optimizer"] for config in configs if "optimizer" in config)
        features = configs[0].get("features", {}) | self.features
        return Family(configs[0]["model"], optimizers, features)

    def add_default_space(self, shape: TableShape) -> Family:
        def get_base_config(user_config: Json) -> Json:
            space = self.kind.get_search_space(user_config, shape)
            optimizer_type = (
                self.kind.get_defaults(user_config, shape).get("optimizer", {}).get("type")
            )
            return (
                merge_configs({"optimizer": {"type": optimizer_type}}, space)
                if "optimizer" in space
                else space
            )

        return self._merge_base_config(get_base_config)

    def add_defaults(self, shape: TableShape) -> Family:
        def get_base_config(user_config: Json) -> Json:
            config = merge_configs(
                {"model": _get_field_defaults(self.kind)},
                self.kind.get_defaults(user_config, shape),
            )
            if "optimizer" in config:
                optimizer = {
                    "optimizer": _get_field_defaults(OPTIMIZERS[config["optimizer"]["type"]])
                }
                config = merge_configs(optimizer, config)
            if shape.text_count and not self.kind.reads_text:
                config["features"] = {"text": True}
            return config

        return self._merge_base_config(get_base_config)

    def build_default_config(self, shape: TableShape) -> Json:
        def drop_ranges(section: Json) -> Json:
            return {key: value for key, value in section.items() if not Space(value).axes}

        optimizers = tuple(map(drop_ranges, self.optimizers[:1]))
        fixed_family = Family(drop_ranges(self.model), optimizers, drop_ranges(self.features))
        return fixed_family.add_defaults(shape).tree

    def list_corner_options(self) -> list[ModelOptions]:
        """Validates the corner configs of the space, which represent all reachable configs."""
        space = Space(self.tree)
        return [parse_model_options(space.to_config(point)) for point in space.iter_corners()]


def parse_families(spec: TableSpec) -> list[Family]:
    shared_optimizers = _expand_alternatives(spec.optimizer, ("optimizer",), "adamw", OPTIMIZERS)
    families = []
    for section in _expand_alternatives(spec.model, ("model",), "mlp", MODELS):
        section = ({"monotone": spec.monotone} if spec.monotone else {}) | section
        if spec.metric == "pinball" and "quantile" in MODELS[section["type"]].model_fields:
            section = {"loss": "quantile", "quantile": spec.quantile} | section
        features = _parse_features_section(spec.features) | _parse_features_section(
            section.pop("features", None)
        )
        optimizers = []
        if MODELS[section["type"]].takes_optimizer:
            model_optimizers = _expand_alternatives(
                section.pop("optimizer", None), ("optimizer",), "adamw", OPTIMIZERS
            )
            optimizers = model_optimizers or shared_optimizers
        families.append(Family(section, tuple(optimizers), features))
    return families


def _parse_features_section(section: object) -> Json:
    if section is not None and (not isinstance(section, dict) or is_range(section)):
        remedy = "write a section of transformers, such as {target_means: true}."
        message = f"found {quote_value(section)}; {remedy}"
        raise SpecKeyError(("features",), f"{message} Columns are chosen by `data.features`.")
    return section or {}


def _expand_alternatives(
    section: Any, path: KeyPath, default_type: str, registry: Any
) -> list[Json]:
    if section is None:
        return []
    if isinstance(section, str):
        section = {"type": section}
    if not isinstance(section, dict):
        remedy = "write a section with a `type`, or a `choice` of sections."
        raise SpecKeyError(path, f"found {quote_value(section)}; {remedy}")
    section = section if is_range(section) else {"type": default_type} | section
    selector = section if is_range(section) else section["type"]
    if not is_range(selector):
        get_registered(registry, selector, (*path, "type"))
        return [section]
    options = selector.get("choice")
    if "default" in selector:
        raise SpecKeyError(path, "a choice of types takes no `default`. List that type first.")
    if not isinstance(options, list) or not options:
        raise SpecKeyError(
            path, f"found {quote_value(selector)}; write `choice` with a list of options."
        )
    sections = options if selector is section else [section | {"type": name} for name in options]
    alternatives = [
        alternative
        for option in sections
        for alternative in _expand_alternatives(option, path, default_type, registry)
    ]
    return list({repr(alternative): alternative for alternative in alternatives}.values())


def format_families(families: list[Family]) -> Json:
    """The keys of a spec that has these families."""
    unset = dict.fromkeys(("optimizer", "features", "monotone"))
    if len(families) == 1:
        return unset | families[0].tree
    trees = [family.tree for family in families]
    return unset | {"model": {"choice": [tree.pop("model") | tree for tree in trees]}}


def make_choice(options: list[Json]) -> Json:
    return options[0] if len(options) == 1 else {"choice": options}


def merge_configs(base: Json, overrides: Json) -> Json:
    """Merges sections recursively, with `overrides` taking precedence. Ranges are replaced."""
    result: Json = {"type": None} if "type" in overrides or "type" in base else {}
    result |= base
    for key, value in overrides.items():
        are_sections = all(
            isinstance(node, dict) and not is_range(node) for node in (value, base.get(key))
        )
        result[key] = merge_configs(base[key], value) if are_sections else value
    return result


def _get_field_defaults(options_type: type[Options]) -> Json:
    fields = options_type.model_fields.items()
    return {
        name: info.default
        for name, info in fields
        if not info.is_required() and info.default is not None
    }
