"""Validates a spec against its table, and fills in every default."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

lazy import pandas as pd

from mltune.core.cpu import count_usable_cores
from mltune.core.exceptions import SpecKeyError
from mltune.core.jobs import Point
from mltune.core.notes import Note
from mltune.core.task import TableShape, TaskKind
from mltune.core.types import Json
from mltune.storage.ledger import Ledger
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.target import select_task
from mltune.tabular.dataset import Dataset, TestSetManifest
from mltune.tabular.dataset_loading import LoadedDataset, SplitTable, load_dataset
from mltune.tabular.io.samples import load_sample
from mltune.tabular.io.sources import Source
from mltune.tabular.metrics import METRICS, Scorer
from mltune.tabular.metrics.custom import CustomMetricOptions
from mltune.tabular.models.base import ModelOptions
from mltune.tabular.pipeline.finalizers import DEFAULT_FINALIZER, FINALIZERS
from mltune.tabular.series.history import History
from mltune.tabular.series.index import build_series_index
from mltune.tabular.series.panel import SeriesShape
from mltune.tabular.spec.families import (
    Family,
    format_families,
    make_choice,
    merge_configs,
    parse_families,
)
from mltune.tabular.spec.forecast_portfolio import apply_forecast_portfolio
from mltune.tabular.spec.plan_validation import resolve_scorer, validate_model_options
from mltune.tabular.spec.portfolio import apply_portfolio
from mltune.tabular.spec.portfolio_validation import choose_validation_scheme
from mltune.tabular.spec.sections import TableSpec
from mltune.tabular.splitting.axes import select_special_columns
from mltune.tabular.splitting.horizon_split import split_by_horizon
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import FOLDS_BELOW_ROWS, From, SplitOptions
from mltune.tabular.splitting.snapshot import TableSnapshot
from mltune.tabular.splitting.snapshot_ledger import iter_table_versions, read_snapshot
from mltune.tabular.splitting.splitter import Splitter
from mltune.tuning.matching import match_first_configs
from mltune.tuning.options import MIN_LAG, STOPPING_LIMITS, SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.strategies import get_strategy

Command = Literal["train", "tune"]
DEFAULT_FOLD_COUNT = 5
DEFAULT_VALIDATION_FRACTION = 0.2
ONE_TRIAL: Json = {
    "strategy": "grid",
    "trials": 1,
    "time": None,
    "patience": None,
    "first": None,
    "warm_start": None,
}


@dataclass(frozen=True)
class TablePlan:
    command: Command
    spec: TableSpec
    dataset: Dataset
    space: Space
    initial_points: list[Point]
    scorer: Scorer
    probabilities: bool  # whether every config predicts probabilities
    snapshot: TableSnapshot
    manifest: TestSetManifest
    history: History | None = None  # for the final model of a forecast; it has the test rows

    @property
    def identity(self) -> str:
        """Equal for commands that make the same run, whatever their paths and stopping limits."""
        keys = get_identity_keys(self.spec)
        # Axes are numbered in the order of their keys, and points are stored by axis.
        axes = [axis.path for axis in self.space.axes]
        text = json.dumps(
            [self.command, self.dataset.summary.data_hash, keys, axes], sort_keys=True
        )
        return hashlib.sha256(text.encode()).hexdigest()


def get_identity_keys(spec: TableSpec) -> Json:
    """Returns the keys of `spec` that identify a run: all but paths and stopping limits."""
    keys = spec.to_dict()
    keys["data"].pop("path", None)
    keys["data"].pop("known", None)  # it changes no trial
    keys["split"].pop("follows", None)
    if keys["split"].get("independent"):  # as in format 1, which lacks the key
        del keys["split"]["independent"]
    if isinstance(spec.metric, CustomMetricOptions):
        keys["metric"]["function"] = spec.metric.name
    if keys.get("features") == {"text": False}:  # likewise
        del keys["features"]
    if isinstance(spec.split.test, str):
        keys["split"]["test"] = "a file"
    for key in (*STOPPING_LIMITS, "cores"):
        keys["search"].pop(key, None)
    keys["search"].setdefault("parallel", MIN_LAG)  # as in format 1
    return keys


def build_space(spec: TableSpec) -> Space:
    return Space(make_choice([family.tree for family in parse_families(spec)]))


def read_labelled_table(spec: TableSpec, source: Source | None = None) -> LabelledTable:
    """Reads `source`, which defaults to the table of `spec`."""
    data = spec.data
    if source is None:
        source = load_sample(data.sample) if data.sample else Path(str(data.path))
    split = select_special_columns(spec.split)
    return LabelledTable.from_source(
        source,
        data,
        group=split.group if isinstance(split.group, str) else None,
        time=split.time if isinstance(split.time, str) else None,
        time_values=[split.gap, split.test.start if isinstance(split.test, From) else None],
    )


def make_plan(
    spec: TableSpec,
    command: Command,
    frame: pd.DataFrame | None = None,
    ledger: Ledger | None = None,
) -> TablePlan:
    """Reads and splits the table (`frame`, if there is one), and resolves `spec` against it."""
    uses_portfolio = spec.model is None and command == "tune"
    spec = _add_spec_defaults(spec)
    _validate_search(spec, command)  # before the table is read, which can be slow
    corners = _list_corner_options(parse_families(spec))
    stated_task = _get_stated_task(spec, [] if uses_portfolio else corners)
    spec = _resolve_source(spec, frame is not None, stated_task.kind)
    loaded = load_dataset(
        partial(_read_and_split, spec, frame, ledger, stated_task, uses_portfolio),
        spec.data,
        reads_text=any(options.features.text is not False for options in corners),
    )
    return _resolve_plan(spec, command, loaded, uses_portfolio)


def _resolve_plan(
    spec: TableSpec, command: Command, loaded: LoadedDataset, uses_portfolio: bool
) -> TablePlan:
    """Fills in the defaults that depend on the table."""
    dataset = loaded.dataset
    shape = dataset.shape
    has_optimizer = spec.optimizer is not None
    # A run's spec.yaml repeats the built-in configs, which may lie outside the space.
    has_builtin_first = spec.search.strategy == "portfolio"
    if uses_portfolio:
        has_builtin_first = spec.search.first is None
        if isinstance(shape, SeriesShape):
            spec = apply_forecast_portfolio(spec, shape)
        else:
            spec = apply_portfolio(spec, shape)
    stated_families = parse_families(spec)
    families = stated_families
    if command == "tune" and not build_space(spec).axes:
        families = [family.add_default_space(shape) for family in families]
    families = [family.add_defaults(shape) for family in families]
    if has_optimizer and not any(family.optimizers for family in families):
        message = "The `optimizer` section is not used: only `linear` and `mlp` take one."
        dataset = dataset.add_notes([Note.warning(message)])
    corners = _list_corner_options(families)
    for options in corners:
        validate_model_options(options, shape)
    scorer = resolve_scorer(spec, dataset, corners)
    dataset = dataset.weight_for_metric(scorer.name)

    spec = spec.model_copy(update=format_families(families))
    space = build_space(spec)
    positive = dataset.summary.positive
    spec = spec.model_copy(
        update={
            "data": spec.data.model_copy(update={"task": dataset.task.kind, "positive": positive}),
            "split": loaded.options,
            "forecast": dataset.summary.forecast,
            "metric": spec.metric or scorer.name,
            "final": _resolve_finalizer(spec, dataset.task.kind),
            "search": _resolve_search(spec.search, command, space),
            "threshold": None if positive is None else scorer.threshold,
        }
    )
    initial_points = _build_initial_points(spec, stated_families, space, shape)
    if spec.search.first and not has_builtin_first:
        matches = match_first_configs(space, spec.search.first)
        initial_points = [
            space.build_point(match, point)
            for match, point in zip(matches, initial_points, strict=True)
        ]
    return TablePlan(
        command=command,
        spec=spec,
        dataset=dataset,
        space=space,
        initial_points=initial_points,
        scorer=scorer,
        probabilities=not any(options.lacks_probabilities() for options in corners),
        snapshot=loaded.snapshot,
        manifest=loaded.manifest,
        history=loaded.history,
    )


def _add_spec_defaults(spec: TableSpec) -> TableSpec:
    """Fills in the defaults that do not depend on the table."""
    update: Json = {}
    if isinstance(spec.metric, CustomMetricOptions):
        update["metric"] = spec.metric.add_digest()
    default_model = "boosting" if spec.monotone or spec.metric == "pinball" else "mlp"
    if spec.forecast:
        default_model = "lag_boosting"
    update["model"] = default_model if spec.model is None else spec.model
    return spec.model_copy(update=update)


def _validate_search(spec: TableSpec, command: Command) -> None:
    space = build_space(spec)
    if space.axes and command == "train":
        message = "`train` fits one config, and this is a range. Give a value, or run `tune`."
        raise SpecKeyError(space.axes[0].path or ("model",), message)
    get_strategy(spec.search).resolve_options(spec.search, space)


def _resolve_search(search: SearchOptions, command: Command, space: Space) -> SearchOptions:
    update = ONE_TRIAL if command == "train" else {"cores": search.cores or count_usable_cores()}
    search = search.model_copy(update=update)
    return get_strategy(search).resolve_options(search, space)


def _resolve_finalizer(spec: TableSpec, kind: TaskKind) -> str:
    name = spec.final or DEFAULT_FINALIZER
    if FINALIZERS[name].select_ensemble and kind == "clustering":
        raise SpecKeyError(("final",), "clustering has no ensemble. Use `refit` or `best`.")
    return name


def _list_corner_options(families: list[Family]) -> list[ModelOptions]:
    return [options for family in families for options in family.list_corner_options()]


def _build_initial_points(
    spec: TableSpec, families: list[Family], space: Space, shape: TableShape
) -> list[Point]:
    """Returns the points nearest to `search.first`, or else to each family's defaults."""
    defaults = [family.build_default_config(shape) for family in families]
    configs = []
    for index, config in enumerate(spec.search.first or ()):
        has_only_sections = all(isinstance(section, dict) for section in config.values())
        if not has_only_sections or not set(config) <= {"model", "optimizer", "features"}:
            message = f"entry {index + 1} may hold only `model`, `optimizer` and `features`."
            raise SpecKeyError(("search", "first"), message)
        model_type = config.get("model", {}).get("type")
        matches = (default for default in defaults if default["model"]["type"] == model_type)
        configs.append(merge_configs(next(matches, defaults[0]), config))
    return [space.find_nearest_point(config) for config in configs or defaults]


class _StatedTask(NamedTuple):
    kind: TaskKind | None = None
    reason: str = ""  # the key that implies `kind`, unless that is `data.task`


def _get_stated_task(spec: TableSpec, corners: list[ModelOptions]) -> _StatedTask:
    if spec.data.task:
        return _StatedTask(spec.data.task)
    if spec.forecast:
        return _StatedTask("regression", "`forecast` is set")
    if isinstance(spec.metric, str):
        return _StatedTask(METRICS[spec.metric].task, f"`metric` is {spec.metric}")
    for options in corners:
        if implied := options.get_implied_task():
            return _StatedTask(implied.kind, implied.reason)
    if spec.data.positive is not None:
        return _StatedTask("classification", "`data.positive` is set")
    return _StatedTask()


def _resolve_source(spec: TableSpec, has_frame: bool, kind: TaskKind | None) -> TableSpec:
    """Validates the table's source, target and test file. A frame replaces `data.path`."""
    data = spec.data
    update: Json = {"path": None, "sample": None} if has_frame else {}
    if not (has_frame or data.path or data.sample):
        raise SpecKeyError(("data",), "name a table with `path: FILE`, or a bundled `sample`.")
    if data.target is None and data.sample and not has_frame:
        update["target"] = "target"
    elif data.target is None and kind != "clustering":
        message = "name the column to predict; or, to find clusters, set `data.task: clustering`."
        raise SpecKeyError(("data", "target"), message)
    if isinstance(test := spec.split.test, str):
        if not Path(test).is_file():
            message = f"there is no file {test}. Give a path or a fraction."
            raise SpecKeyError(("split", "test"), message)
        if data.path and Path(test).resolve() == Path(data.path).resolve():
            message = "this is the training file. Give a fraction, such as 0.2."
            raise SpecKeyError(("split", "test"), message)
    return spec.model_copy(update={"data": data.model_copy(update=update)})


def _read_and_split(
    spec: TableSpec,
    frame: pd.DataFrame | None,
    ledger: Ledger | None,
    stated_task: _StatedTask,
    uses_portfolio: bool,
) -> SplitTable:
    table = read_labelled_table(spec, frame)
    kind, task_notes = select_task(table, stated_task.kind, stated_task.reason)
    identity = RowIdentity(table)
    snapshots = _iter_snapshots(identity, spec, kind, ledger)
    if spec.forecast:
        return split_series_table(identity, spec, snapshots)
    splitter = Splitter(
        identity,
        spec.data,
        spec.split,
        kind,
        snapshots,
        find_scored_rows=ledger.find_scored_rows if ledger else None,
        frame=frame,
    )
    options = _add_validation_scheme(splitter, kind, spec.search, uses_portfolio)
    return SplitTable(identity, options, kind, splitter.split(options), tuple(task_notes))


def split_series_table(
    identity: RowIdentity, spec: TableSpec, snapshots: Iterable[TableSnapshot]
) -> SplitTable:
    """Splits the table of a spec with a `forecast` section."""
    assert spec.forecast is not None
    forecast = spec.forecast.model_copy(update={"time": spec.forecast.time or spec.split.time})
    index = build_series_index(identity.table, spec.data, forecast)
    options = spec.split.model_copy(update={"time": index.options.time})
    horizon_split = split_by_horizon(index, options)
    splitter = Splitter(
        identity, spec.data, options, "regression", snapshots, horizon_split=horizon_split.split
    )
    partitions = splitter.split(options)
    return SplitTable(identity, options, "regression", partitions, horizon_split=horizon_split)


def _iter_snapshots(
    identity: RowIdentity, spec: TableSpec, kind: TaskKind, ledger: Ledger | None
) -> Iterator[TableSnapshot]:
    """Yields previous tables whose partitions may apply. `split.follows` overrides `ledger`."""
    if spec.split.follows:
        path = Path(spec.split.follows)
        if not path.is_file():
            message = f"there is no file {path}. Copy it from the run, or remove this key."
            raise SpecKeyError(("split", "follows"), message)
        yield read_snapshot(path.read_bytes(), path)
    elif ledger:
        yield from iter_table_versions(ledger, identity, spec.data, spec.split, kind)


def _add_validation_scheme(
    splitter: Splitter, kind: TaskKind, search: SearchOptions, uses_portfolio: bool
) -> SplitOptions:
    """Returns the splitter's options with `folds` or `validation` set."""
    options = splitter.options
    if options.validation or options.folds:
        return options
    scheme: Json = {"validation": DEFAULT_VALIDATION_FRACTION}
    if uses_portfolio:
        scheme = choose_validation_scheme(splitter.table, kind, search)
    elif len(splitter.table.raw.frame) < FOLDS_BELOW_ROWS:
        scheme = {"folds": DEFAULT_FOLD_COUNT}
    if "folds" in scheme:
        scheme["folds"] = splitter.limit_fold_count(scheme["folds"])
    return options.model_copy(update=scheme)
