"""Builds a `Dataset` and its test set manifest from a split table."""

import hashlib
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.formatting import format_count, format_list
from mltune.core.notes import Note
from mltune.core.task import Task, TaskKind
from mltune.core.types import Array, Json
from mltune.tabular.data import roles
from mltune.tabular.data.excluded_columns import ExcludedColumns, encode_excluded_columns
from mltune.tabular.data.labelled import LabelledTable, resolve_column
from mltune.tabular.data.leakage import confirm_findings, find_leakage
from mltune.tabular.data.options import DataOptions
from mltune.tabular.data.target import build_task_and_target
from mltune.tabular.dataset import Dataset, TestSetManifest
from mltune.tabular.io.raw import normalize_name
from mltune.tabular.parsing.columns import Column
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.series.history import History
from mltune.tabular.series.layout import build_layout
from mltune.tabular.series.windows import SeriesWindows, describe_forecast, summarize_columns
from mltune.tabular.splitting.fingerprints import (
    are_among,
    digest_rows,
    disambiguate_hashes,
    hash_rows,
)
from mltune.tabular.splitting.group_features import (
    categorize_integer_labels,
    list_group_features,
)
from mltune.tabular.splitting.horizon_split import HorizonSplit
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.inference.duplicates import (
    drop_identifier_columns,
    find_duplicate_rows,
)
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.snapshot import TableSnapshot
from mltune.tabular.splitting.split import Split
from mltune.tabular.splitting.splitter import Partitions
from mltune.tabular.summary import RowCounts, TableSummary

INFERRED_EXCLUDED_ROLES = ("empty", "constant", "identifier", "free text", "index")
MIN_CLASS_ROWS = 5


@dataclass(frozen=True)
class SplitTable:
    """A table with its partitions."""

    identity: RowIdentity
    options: SplitOptions  # resolved: the kind of split and the validation scheme are set
    task_kind: TaskKind
    partitions: Partitions
    task_notes: tuple[Note, ...] = ()
    horizon_split: HorizonSplit | None = None


@dataclass(frozen=True)
class LoadedDataset:
    dataset: Dataset
    manifest: TestSetManifest
    options: SplitOptions
    snapshot: TableSnapshot
    history: History | None = None  # of a forecast; unlike `dataset`, it has the test rows


@dataclass(frozen=True)
class _RowHashes:
    """The hashes that need every column, and so precede the selection of features."""

    values: Array  # of all columns
    used_columns: list[str]
    contents: Array  # of `used_columns`, distinct also among duplicate rows
    split_digest: str


def load_dataset(
    load_table: Callable[[], SplitTable], data: DataOptions, reads_text: bool
) -> LoadedDataset:
    """Builds the dataset of the table that `load_table` returns, which is not modified.

    The table arrives as a return value, so that this function can hold the only reference to it.
    Each column is then freed once its development rows are copied, which bounds peak memory.
    """
    source = load_table()
    options = source.options
    kind = source.task_kind
    partitions = replace(source.partitions, table=_copy_table(source.partitions.table))
    notes = (*source.task_notes, *partitions.table.raw.notes, *partitions.notes)
    hashes = _hash_table(source, data)
    horizon_split = source.horizon_split
    del source
    if horizon_split:
        return _load_series_dataset(partitions, horizon_split, options, data, hashes, notes)

    with_text = reads_text and kind != "clustering"
    table = partitions.table
    rows = partitions.split.development
    task, target = build_task_and_target(table, data, kind, rows)
    weights = table.read_required("weight")
    target_format = _get_target_format(table) if kind == "regression" else None
    group_names = list_group_features(table, options)
    data = categorize_integer_labels(
        data, [table.columns[name] for name in group_names], rows, target, kind == "classification"
    )
    is_forecast = kind == "regression" and partitions.snapshot.rule.scope == "time"
    excluded = _encode_unused_columns(table, data, rows) if is_forecast else None

    columns, descriptions = roles.select_feature_columns(table, data, rows, with_text)
    text_names = {name for name, item in descriptions.items() if item["type"] == "text"}
    schema = Schema(
        tuple(roles.build_feature(item, item.name in text_names, with_text) for item in columns),
        data.reading.drop_file_specific_keys(),
    )
    development = Rows(schema.encode(columns), target, weights.values[rows] if weights else None)
    for feature in schema.text_features:
        descriptions[feature.name]["words"] = True
    leakage = find_leakage(
        columns=[column for column in columns if column.name not in text_names],
        target=target,
        is_classification=kind == "classification",
        groups=None if partitions.related_rows is None else partitions.related_rows[rows],
    )
    summary = TableSummary(
        task=kind,
        classes=task.classes,
        positive=None if task.positive is None else task.classes[task.positive],
        rows=_count_rows(partitions.split, options, hashes.values),
        columns=descriptions,
        notes=notes,
        data_hash=_digest_data(hashes.split_digest, development, schema, columns),
        scope=partitions.snapshot.rule.scope,
        follows=partitions.follows,
        leakage=confirm_findings(leakage, _resolve_columns(table, data.known, "known")),
        split_request=partitions.request_digest,
    )
    dataset = Dataset(
        task=task,
        schema=schema,
        rows=development,
        fold_rows=partitions.split.folds,
        groups=None if partitions.groups is None else partitions.groups[rows],
        row_hashes=hashes.values[rows],
        row_keys=partitions.snapshot.keys[rows],
        summary=summary,
        feature_order=_resolve_columns(table, data.features, "features"),
        group_categories=tuple(
            index for index, feature in enumerate(schema.categorical) if feature.name in group_names
        ),
        excluded=excluded,
    )
    compared_columns = columns if isinstance(options.test, str) else []
    return LoadedDataset(
        dataset=dataset.add_notes(_describe_dataset(dataset)),
        manifest=_build_manifest(partitions, hashes, target_format, compared_columns),
        options=options,
        snapshot=partitions.snapshot,
    )


def _load_series_dataset(
    partitions: Partitions,
    horizon_split: HorizonSplit,
    options: SplitOptions,
    data: DataOptions,
    hashes: _RowHashes,
    notes: tuple[Note, ...],
) -> LoadedDataset:
    """The rows hold only the columns that are available at a future date."""
    table = partitions.table
    split = partitions.split
    rows = split.development
    index = horizon_split.index
    layout, columns = build_layout(table, data, index, rows, rows[split.folds[0][0]])
    history = History.from_columns(layout, columns, index.steps)
    series = SeriesWindows(
        history.take(rows), horizon_split.fold_origins, horizon_split.test_origins
    )
    time = roles.build_feature(index.time.take(rows))
    schema = Schema((time, *layout.future_features[1:]), data.reading.drop_file_specific_keys())
    features = series.history.encode_rows(schema, slice(None))
    features = series.history.attach_panel(features, slice(None), series.get_panel(None))
    development = Rows(features, series.history.target, None)
    used_names = {name for name in table.columns if _is_used(name, table, data)}
    summary = TableSummary(
        task="regression",
        classes=(),
        positive=None,
        rows=_count_rows(split, options, hashes.values),
        columns=summarize_columns(table, layout, columns, used_names),
        notes=(*notes, Note.info(describe_forecast(history))),
        data_hash=_digest_data(hashes.split_digest, development, schema, []),
        scope="time",
        follows=partitions.follows,
        split_request=partitions.request_digest,
        forecast=index.options,
    )
    dataset = Dataset(
        task=Task("regression"),
        schema=schema,
        rows=development,
        fold_rows=split.folds,
        groups=np.asarray(partitions.groups)[rows],
        row_hashes=hashes.values[rows],
        row_keys=partitions.snapshot.keys[rows],
        summary=summary,
        feature_order=(),
        series=series,
    )
    manifest = _build_manifest(partitions, hashes, _get_target_format(table), [])
    return LoadedDataset(dataset, manifest, options, partitions.snapshot, history)


def hash_split(identity: RowIdentity, split: Split) -> str:
    rows = np.concatenate([split.development, split.test])
    return hashlib.sha256(identity.format1_fingerprints[rows].tobytes()).hexdigest()


def _copy_table(table: LabelledTable) -> LabelledTable:
    """Returns a copy that shares the arrays of `table`, for `select_feature_columns` to empty."""
    result = replace(table, raw=copy(table.raw))
    result.columns = dict(table.columns)
    return result


def _hash_table(source: SplitTable, data: DataOptions) -> _RowHashes:
    identity = source.identity
    table = source.partitions.table
    series_names: tuple[str, ...] = ()
    if source.horizon_split:
        forecast = source.horizon_split.index.options
        series_names = (*(forecast.series or ()), *forecast.known)
    used_columns = [
        name for name in identity.columns if name in series_names or _is_used(name, table, data)
    ]
    return _RowHashes(
        values=identity.value_hashes,
        used_columns=used_columns,
        contents=disambiguate_hashes(identity.hash_columns(used_columns)),
        split_digest=hash_split(identity, source.partitions.split),
    )


def _is_used(name: str, table: LabelledTable, data: DataOptions) -> bool:
    if name in table.special_columns.values():
        return True
    key = normalize_name(name)
    is_selected = not data.features or key in map(normalize_name, data.features)
    return is_selected and key not in map(normalize_name, data.drop or ())


def _get_target_format(table: LabelledTable) -> Json:
    return asdict(table.columns[table.special_columns["target"]].rule)


def _resolve_columns(
    table: LabelledTable, names: Iterable[str] | None, key: str
) -> tuple[str, ...]:
    return tuple(resolve_column(table.raw, name, ("data", key)) for name in names or ())


def _encode_unused_columns(
    table: LabelledTable, data: DataOptions, rows: Array
) -> ExcludedColumns | None:
    names = [name for name in table.columns if not _is_used(name, table, data)]
    return encode_excluded_columns(table, names, rows, data.reading.drop_file_specific_keys())


def _digest_data(split_digest: str, rows: Rows, schema: Schema, columns: list[Column]) -> str:
    digest = hashlib.sha256(split_digest.encode())
    for array in (*rows.features.numeric, *rows.features.codes, rows.target, rows.weights):
        if array is not None:
            digest.update(array.data)
    text_names = {feature.name for feature in schema.text_features}
    for column in columns:
        if column.name in text_names:
            digest.update(hash_rows([column]).data)
    return digest.hexdigest()


def _count_rows(split: Split, options: SplitOptions, hashes: Array) -> RowCounts:
    train, validation = split.folds[0]
    return RowCounts(
        total=len(hashes),
        train=len(train),
        validation=len(validation),
        folds=len(split.folds),
        development=len(split.development),
        test=None if isinstance(options.test, str) else len(split.test),
        identical_across_split=int(are_among(hashes[split.test], hashes[split.development]).sum()),
    )


def _build_manifest(
    partitions: Partitions, hashes: _RowHashes, target_format: Json | None, features: list[Column]
) -> TestSetManifest:
    """`features` are the development columns that a separate test file is compared with."""
    feature_hashes = np.empty(0, np.uint64)
    chance_duplicate_rate = 0.0
    if compared := drop_identifier_columns(features):
        feature_hashes, is_duplicate = find_duplicate_rows(compared)
        is_repeated = pd.Series(feature_hashes).duplicated(keep=False).to_numpy()
        chance_duplicate_rate = float(np.mean(is_repeated & ~is_duplicate))
    return TestSetManifest(
        columns=hashes.used_columns,
        digest=digest_rows(hashes.contents),
        test_hashes=hashes.contents[partitions.split.test],
        test_indices=partitions.split.test,
        test_groups=partitions.test_groups,
        target_format=target_format,
        duplicate_columns=[column.name for column in compared],
        duplicate_hashes=feature_hashes,
        duplicate_probability=chance_duplicate_rate,
        test_is_seen=partitions.test_is_seen,
    )


def _describe_dataset(dataset: Dataset) -> list[Note]:
    """Returns notes on excluded columns, duplicates, text, rare classes and unseen levels."""
    notes = []
    counts = dataset.summary.rows
    excluded = [
        f"{name} ({column.role})"
        for name, column in dataset.summary.columns.items()
        if column.role in INFERRED_EXCLUDED_ROLES
    ]
    if excluded:
        message = f"Left out: {format_list(excluded)}. Override with `data.features`."
        notes.append(Note.info(message))
    if counts.identical_across_split:
        test_rows = format_count(counts.identical_across_split, "test row")
        notes.append(Note.warning(f"Identical to a training or validation row: {test_rows}."))
    if text_names := [feature.name for feature in dataset.schema.text_features]:
        notes.append(Note.info(f"Text features (TF-IDF): {format_list(text_names)}."))
    if rare_classes := _list_rare_classes(dataset):
        message = f"Classes with too few rows to learn or score well: {format_list(rare_classes)}."
        notes.append(Note.warning(message))
    if dataset.schema.categorical:
        unseen = sum(dataset.get_fold(index).count_unseen_rows() for index in range(counts.folds))
        notes += dataset.schema.describe_unseen_levels(np.asarray(unseen), "Validation rows")
    return notes


def _list_rare_classes(dataset: Dataset) -> list[str]:
    classes = dataset.task.classes
    if dataset.rows.target is None or not classes:
        return []
    sizes = np.bincount(dataset.rows.target, minlength=len(classes))
    return [
        f"{name} ({size})"
        for name, size in zip(classes, sizes, strict=True)
        if size < MIN_CLASS_ROWS
    ]
