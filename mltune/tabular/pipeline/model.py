"""The final model: a weighted mean of fitted models, with the rules for reading their input."""

import json
import timeit
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from mltune.core.cpu import count_usable_cores, ignore_warnings, limit_thread_local_pools
from mltune.core.exceptions import InputError
from mltune.core.parallel import create_thread_pool
from mltune.core.task import Task
from mltune.core.types import Array, Json, get_field_values
from mltune.migrations.model_manifest import migrate_manifest, migrate_reference
from mltune.storage.directory_update import (
    commit_files,
    create_staging_directory,
    has_committed_file,
    read_consistently,
)
from mltune.storage.files import FORMAT, check_format_version, write_atomic
from mltune.storage.packing import CORRUPTION_ERRORS, pack, unpack
from mltune.tabular.metrics import Scorer
from mltune.tabular.metrics.custom import CustomMetric
from mltune.tabular.models import build_model, parse_model_options
from mltune.tabular.models.base import Model
from mltune.tabular.models.stacking import StackedModels
from mltune.tabular.pipeline.conformal import ErrorModel
from mltune.tabular.pipeline.ensemble import Combiner
from mltune.tabular.pipeline.unseen_levels import estimate_unseen_variance
from mltune.tabular.preprocessing.bins import Profile
from mltune.tabular.preprocessing.encoder import BLOCK_CELLS, Encoder
from mltune.tabular.preprocessing.row_encoder import RowEncoder
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.transformers import (
    deserialize_transformer,
    serialize_transformer,
)
from mltune.tabular.transformers.base import Transformer
from mltune.tabular.transformers.stacking import StackedTransformers

MANIFEST_FILE = "model.json"
# The manifest is first, so that deletion in this order never leaves an incomplete model.
MODEL_FILE_PATTERNS = (
    MANIFEST_FILE,
    "member-*.npz",
    "step-*.npz",
    "reference.npz",
    "out-of-fold.npz",
)
MIN_ROWS_FOR_THREADS = 200
FAR_HALF_WIDTH = 1.5  # from the centre of a column's training range, in units of that range


class Member(NamedTuple):
    config: Json
    weight: float
    packed: bytes  # the fitted model's serialised state
    # Fitted on the same rows. The members of one fold reference the same objects.
    transformers: tuple[Transformer, ...] = ()
    fold: int | None = None  # the fold whose validation rows were held out from it, if known


@dataclass(frozen=True)
class FinalModel:
    schema: Schema
    scorer: Scorer  # with the task and the resolved threshold
    members: list[Member]
    probabilities: bool
    combiner: Combiner
    reference: Json  # from `build_reference`; an old model may lack some keys
    out_of_fold: Array | None = None  # predictions for the validation rows, ordered by fold

    @property
    def task(self) -> Task:
        return self.scorer.task

    @cached_property
    def models(self) -> list[Model]:
        return [
            build_model(parse_model_options(member.config), self.task, 0, unpack(member.packed))
            for member in self.members
        ]

    @cached_property
    def transformers(self) -> list[Transformer]:
        return list(
            {id(step): step for member in self.members for step in member.transformers}.values()
        )

    @cached_property
    def _member_step_indices(self) -> list[tuple[int, ...]]:
        """Each member's transformers, as indices into `transformers`."""
        indices = {id(step): index for index, step in enumerate(self.transformers)}
        return [tuple(indices[id(step)] for step in member.transformers) for member in self.members]

    @cached_property
    def _row_encoder(self) -> RowEncoder | None:
        """The members' encoders, on the numeric columns and then every transformer's outputs."""
        widths = [len(self.schema.numeric_names), *(len(step.names) for step in self.transformers)]
        numeric_indices, *output_indices = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
        encoders = []
        input_indices = []
        for model, step_indices in zip(self.models, self._member_step_indices, strict=True):
            if (encoder := model.get_dense_encoder()) and encoder.recipe.degree == 1:
                encoders.append(encoder)
                derived_indices = [output_indices[index] for index in step_indices]
                input_indices.append(np.concatenate([numeric_indices, *derived_indices]))
        return RowEncoder(encoders, input_indices) if len(encoders) > 1 else None

    @cached_property
    def _stacked_transformers(self) -> StackedTransformers:
        return StackedTransformers(self.transformers)

    @cached_property
    def _stacked_models(self) -> StackedModels:
        return StackedModels(self.models, [member.config for member in self.members])

    def _build_inputs(
        self, features: Features, mapper: Callable[..., Iterable[Array]] = map
    ) -> list[Features]:
        """Return each member's input. Every step is applied once."""
        features = features.materialize()
        if len(features) == 1:
            outputs = self._stacked_transformers.transform(features)
        else:
            outputs = list(mapper(lambda step: step.transform(features), self.transformers))
        encodings = None
        if len(features) == 1 and self._row_encoder:
            values = np.concatenate([features.numeric, *outputs], dtype=float)
            encodings = self._row_encoder.transform(values[:, 0], features.get_codes()[:, 0])
        inputs = {
            indices: replace(
                features, derived=tuple(outputs[index] for index in indices), encodings=encodings
            )
            for indices in dict.fromkeys(self._member_step_indices)
        }
        return [inputs[indices] for indices in self._member_step_indices]

    def predict(self, features: Features) -> Array:
        def predict_term(model: Model, inputs: Features) -> Array:
            return self.combiner.transform_member(model.predict(inputs))

        models = self.models
        weights = [member.weight for member in self.members]
        if len(features) == 1 and len(models) > 1:
            with limit_thread_local_pools(), ignore_warnings():
                stacked = self._stacked_models.predict(self._build_inputs(features))
            weighted_sum = np.dot(weights, self.combiner.transform_member(stacked))
            return self.combiner.calibrate(weighted_sum[None])
        if len(features) < MIN_ROWS_FOR_THREADS or len(models) == 1:
            with limit_thread_local_pools(), ignore_warnings():
                pairs = zip(models, self._build_inputs(features), strict=True)
                predictions = [model.predict(inputs) for model, inputs in pairs]
            # A single model has an integer weight, so that cluster labels remain integers.
            return self.combiner.combine(weights if len(models) > 1 else [1], predictions)
        with create_thread_pool(count_usable_cores(), limit_thread_local_pools) as executor:

            def map_quietly(function: Callable[..., Array], *inputs: Any) -> Iterable[Array]:
                return executor.map(ignore_warnings()(function), *inputs)

            terms = map_quietly(predict_term, models, self._build_inputs(features, map_quietly))
            total = sum(weight * term for weight, term in zip(weights, terms, strict=True))
        return self.combiner.calibrate(np.asarray(total))

    def reuse_decoded_members(self, source: FinalModel) -> None:
        """Take the cached objects of `source`, which has the same `members`."""
        names = ("models", "_row_encoder", "_stacked_transformers", "_stacked_models")
        vars(self).update({name: getattr(source, name) for name in names})

    def replace_members(self, members: list[Member]) -> FinalModel:
        total_weight = sum(member.weight for member in members)
        normalized = [member._replace(weight=member.weight / total_weight) for member in members]
        return replace(self, members=normalized)

    @cached_property
    def by_fold(self) -> list[FinalModel]:
        """An ensemble for each fold; or only this model, if a member has no fold."""
        folds = dict.fromkeys(member.fold for member in self.members)
        if None in folds or len(folds) == 1:
            return [self]
        return [
            self.replace_members([member for member in self.members if member.fold == fold])
            for fold in folds
        ]

    def measure_costs(self, features: Features) -> dict[str, float]:
        """Measure `requirements.MODEL_COSTS`. Latency is a minimum, as noise only adds time."""
        seconds = min(timeit.repeat(lambda: self.predict(features.take(slice(1))), number=1))
        step_bytes = sum(len(pack(serialize_transformer(step))) for step in self.transformers)
        member_bytes = sum(len(member.packed) for member in self.members)
        return {"latency_ms": 1e3 * seconds, "size_mb": (step_bytes + member_bytes) / 1e6}

    @cached_property
    def _has_deviations(self) -> bool:
        return all(parse_model_options(member.config).has_deviations for member in self.members)

    def predict_std(self, features: Features) -> Array | None:
        """Return the standard deviation of the members' mixture; None if a member has none."""
        if not self._has_deviations:
            return None
        weights = np.array([member.weight for member in self.members])
        pairs = list(zip(self.models, self._build_inputs(features), strict=True))
        variances = np.array([model.predict_std(inputs) for model, inputs in pairs]) ** 2
        if len(weights) > 1:
            means = np.array([model.predict(inputs) for model, inputs in pairs])
            variances += (means - weights @ means) ** 2
        return np.sqrt(weights @ variances)

    def __getstate__(self) -> Json:
        return get_field_values(self)

    @cached_property
    def profile(self) -> Profile | None:
        return Profile(**self.reference["profile"]) if "profile" in self.reference else None

    def predict_interval(
        self, features: Features, y_pred: Array, level: float
    ) -> tuple[Array, Array]:
        """Return the lower and upper bounds of the prediction intervals around `y_pred`."""
        rows = None if self.profile is None else (self.profile, features)
        low, high = ErrorModel(**self.reference["errors"]).predict_bounds(y_pred, rows, level)
        if "unseen_fractions" in self.reference:
            variances = estimate_unseen_variance(
                predict=self.predict,
                features=features,
                background_codes=self.reference["background"]["codes"],
                validated_fractions=self.reference["unseen_fractions"],
            )
            # Independent errors add in quadrature.
            margins = -NormalDist().inv_cdf((1 - level) / 2) * np.sqrt(variances)
            low = np.where(margins > 0, y_pred - np.hypot(y_pred - low, margins), low)
            high = np.where(margins > 0, y_pred + np.hypot(high - y_pred, margins), high)
        is_clipped_at_zero = self.combiner.bounds is not None and self.combiner.bounds[0] == 0
        if self.reference.get("non_negative") or is_clipped_at_zero:
            low = np.maximum(low, 0)
        return np.minimum(low, y_pred), np.maximum(high, y_pred)

    def count_outlier_rows(self, features: Features) -> Array:
        """For each numeric column, count rows outside its training range by more than its width."""
        if (ranges := self.reference.get("ranges")) is None:
            return np.zeros(len(features.numeric), int)
        low, high = np.reshape(ranges, (-1, 2)).T[:, :, None]
        centre = (low + high) / 2
        max_distance = np.where(high > low, FAR_HALF_WIDTH * (high - low), np.inf)
        counts = np.zeros(len(low), int)
        for _, block in features.iter_batches(BLOCK_CELLS // (len(low) or 1) + 1):
            counts += (np.abs(block.get_numeric() - centre) > max_distance).sum(1)
        return counts

    def embed_rows(self, features: Features) -> Array:
        """Return the rows' coordinates in the space of the silhouette score."""
        return Encoder.from_state(self.reference["space"]).transform(features)

    def save(self, directory: Path, before_replacing: Callable[[], object] = lambda: None) -> None:
        """Replace the model in `directory` atomically: a reader gets the old one or this one."""
        with create_staging_directory(directory.with_name(f".{directory.name}.part")) as staging:
            self.write_files(staging)
            before_replacing()
            commit_files(staging, directory, MODEL_FILE_PATTERNS)

    def write_files(self, directory: Path) -> None:
        for index, member in enumerate(self.members):
            write_atomic(directory / f"member-{index}.npz", member.packed)
        for index, step in enumerate(self.transformers):
            write_atomic(directory / f"step-{index}.npz", pack(serialize_transformer(step)))
        write_atomic(directory / "reference.npz", pack(self.reference))
        write_atomic(directory / "out-of-fold.npz", pack({"predicted": self.out_of_fold}))
        write_atomic(directory / MANIFEST_FILE, json.dumps(self._build_manifest(), indent=1))

    def _build_manifest(self) -> Json:
        members = [
            {"config": member.config, "weight": member.weight, "fold": member.fold, "steps": steps}
            for member, steps in zip(self.members, self._member_step_indices, strict=True)
        ]
        return {
            "format": FORMAT,
            "task": asdict(self.task),
            "metric": self.scorer.name,
            "threshold": self.scorer.threshold,
            "costs": self.scorer.costs,
            "quantile": self.scorer.quantile,
            "own_metric_sign": self.scorer.custom and self.scorer.custom.sign,
            "probabilities": self.probabilities,
            "calibration": self.combiner._asdict(),
            "members": members,
            "schema": self.schema.to_json(),
        }

    @staticmethod
    def exists(directory: Path) -> bool:
        return has_committed_file(directory, MANIFEST_FILE)

    @staticmethod
    def load(directory: Path) -> FinalModel:
        try:
            model = read_consistently(directory, MANIFEST_FILE, partial(_read_model, directory))
            # Accessing `models` decodes the members, so that corruption is reported here.
            if not model.models:
                raise ValueError("the model has no members")
        except (*CORRUPTION_ERRORS, FileNotFoundError, AssertionError) as error:
            raise InputError(
                f"{directory} is damaged ({type(error).__name__}: {error}). Restore it from a "
                "backup; or delete that directory and run the same `train` or `tune` again, which "
                "refits it."
            ) from None
        return model


def _read_model(directory: Path, read_file: Callable[[str], bytes]) -> FinalModel:
    manifest = json.loads(read_file(MANIFEST_FILE))
    check_format_version(manifest["format"], directory)
    manifest = migrate_manifest(manifest)
    out_of_fold = None
    if manifest["has_out_of_fold"]:
        out_of_fold = unpack(read_file("out-of-fold.npz"))["predicted"]
    return FinalModel(
        schema=Schema.from_json(manifest["schema"]),
        scorer=_parse_scorer(manifest),
        members=_load_members(manifest, read_file),
        probabilities=manifest["probabilities"],
        combiner=Combiner(**manifest["calibration"]),
        reference=migrate_reference(unpack(read_file("reference.npz"))),
        out_of_fold=out_of_fold,
    )


def _parse_scorer(manifest: Json) -> Scorer:
    task = Task(**manifest["task"])
    costs = manifest["costs"]
    custom_sign = manifest["own_metric_sign"]
    return Scorer(
        name=manifest["metric"],
        task=replace(task, classes=tuple(task.classes)),
        threshold=manifest["threshold"],
        costs=tuple(costs) if costs else None,
        quantile=manifest["quantile"],
        custom=CustomMetric(custom_sign) if custom_sign else None,
    )


def _load_members(manifest: Json, read_file: Callable[[str], bytes]) -> list[Member]:
    @cache  # members reference the same transformer objects
    def load_step(index: int) -> Transformer:
        return deserialize_transformer(unpack(read_file(f"step-{index:d}.npz")))

    return [
        Member(
            config=entry["config"],
            weight=entry["weight"],
            packed=read_file(f"member-{index}.npz"),
            transformers=tuple(map(load_step, entry["steps"])),
            fold=entry["fold"],
        )
        for index, entry in enumerate(manifest["members"])
    ]
