"""Locates and validates a run's test rows. No other module reads them from the table."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_list, quote_value
from mltune.core.notes import Note
from mltune.core.types import Array
from mltune.migrations.ledger_rows import rebuild_snapshots
from mltune.migrations.manifest import RepeatedSplit, read_manifest
from mltune.run.directory import PARTITIONS_FILE
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import Journal
from mltune.storage.ledger import Ledger
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.data.target import encode_labels
from mltune.tabular.dataset import TestSetManifest
from mltune.tabular.dataset_loading import hash_split
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.io.raw import RawTable
from mltune.tabular.parsing.columns import ColumnFormat
from mltune.tabular.pipeline.forecast import build_test_window, is_forecaster, load_history
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Feature, count_unseen_rows, read_features
from mltune.tabular.run import separate_test_file
from mltune.tabular.run.record import TableRecord, check_partitions_file
from mltune.tabular.run.subsets import TestSetLayout, build_layout
from mltune.tabular.series.backtest import Backtest
from mltune.tabular.series.reading import parse_series_rows
from mltune.tabular.spec.plan import read_labelled_table
from mltune.tabular.splitting.description import describe_groups, describe_population
from mltune.tabular.splitting.fingerprints import digest_rows, disambiguate_hashes
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.snapshot import SplitRule, TableSnapshot
from mltune.tabular.splitting.snapshot_ledger import read_snapshot
from mltune.tabular.splitting.snapshot_recovery import RecoverableTable
from mltune.tabular.splitting.splitter import Splitter

MIN_RESAMPLED_TIMES = 4  # with fewer distinct times, as in a monthly extract, none are resampled


@dataclass(frozen=True)
class LabelledRows:
    """Rows to score, as a model reads them."""

    features: Features
    rows: ScoringRows
    new_classes: list[str]
    notes: list[Note]
    raw: RawTable
    backtest: Backtest | None = field(default=None, kw_only=True)  # of a forecast

    def predict(self, model: FinalModel) -> Array:
        """A class that `model` lacks has the probability 0."""
        if self.backtest:
            return self.backtest.collect(model.predict)
        y_pred = model.predict(self.features)
        return np.pad(y_pred, ((0, 0), (0, len(self.new_classes)))) if self.new_classes else y_pred

    def attach_backtest(self, backtest: Backtest, metric_name: str) -> Self:
        rows = replace(self.rows, scales=backtest.scales).weight_for_metric(metric_name)
        if rows.groups is None or len(np.unique(rows.groups)) < MIN_RESAMPLED_TIMES:
            rows = replace(rows, groups=backtest.series_indices, is_time_split=False)
        return replace(self, rows=rows, backtest=backtest)


@dataclass(frozen=True)
class HeldOutSet(LabelledRows):
    snapshot: TableSnapshot  # of the table that holds the test rows
    positions: Array  # in `snapshot`
    rebuilt_snapshots: list[TableSnapshot]  # of evaluations that have none in the ledger
    layout: TestSetLayout

    def select_headline_rows(self, y_pred: Array) -> tuple[HeldOutSet, Array]:
        """Returns the rows of the headline score, and their part of `y_pred`."""
        if (indices := self.layout.headline_indices) is None:
            return self, y_pred
        selected = replace(
            self,
            features=self.features.take(indices),
            rows=self.rows.take(indices),
            positions=self.positions[indices],
            raw=replace(self.raw, frame=self.raw.frame.iloc[indices]),
            layout=TestSetLayout(self.layout.score_of),
        )
        return selected, y_pred[indices]


@dataclass(frozen=True)
class _LocatedRows:
    indices: Array  # of the test rows in the table as it is now
    groups: Array | None
    snapshot: TableSnapshot
    positions: Array  # in `snapshot`
    layout: TestSetLayout
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class _RunTable:
    """Implements `RunTable[TableSnapshot]`, through which the migration reads the table."""

    record: TableRecord
    identity: RowIdentity

    def get_column_names(self) -> list[str]:
        return list(self.record.state.table.columns)

    def get_target_unit(self) -> str | None:
        if self.record.task.kind != "regression":
            return None
        return self.identity.target_column.rule.unit

    def repeat_split(self) -> RepeatedSplit[TableSnapshot] | None:
        spec = self.record.spec
        if isinstance(spec.split.test, str):
            return None
        options = spec.split.model_copy(update={"independent": spec.split.scope == "rows"})
        result = Splitter(self.identity, spec.data, options, self.record.task.kind).split(options)
        hashes = self.identity.hash_columns(self.get_column_names())
        distinct_hashes = disambiguate_hashes(hashes)
        return RepeatedSplit(
            split_hash=hash_split(self.identity, result.split),
            development_hashes=hashes[result.split.development],
            digest=digest_rows(distinct_hashes),
            test_hashes=distinct_hashes[result.split.test],
            test_indices=result.split.test,
            test_groups=result.test_groups,
            snapshot=result.snapshot,
        )


def load_test_set(
    record: TableRecord, model: FinalModel, journal: Journal, ledger: Ledger
) -> HeldOutSet:
    spec = record.spec
    if spec.split.test == 0:
        raise InputError(
            "This run has no test rows (`split.test` is 0), so there is nothing to score."
        )
    has_test_file = isinstance(spec.split.test, str)
    if has_test_file:
        data = _get_test_file_options(record, model)
        table = read_labelled_table(spec.model_copy(update={"data": data}), Path(str(data.path)))
    else:
        data = spec.data
        table = read_labelled_table(spec)
    identity = RowIdentity(table)
    stored = read_manifest(journal, _RunTable(record, identity))
    manifest = TestSetManifest(**stored.fields)
    if has_test_file:
        training_groups = (journal.get_arrays("development") or {}).get("units")
        located = _locate_in_test_file(record, model, identity, data, manifest, training_groups)
    else:
        located = _locate_in_table(record, identity, manifest, stored.rebuilt_snapshot)
    indices = located.indices
    raw = replace(table.raw, frame=table.raw.frame.iloc[indices])
    features = model.schema.read(raw, model.schema.reading)

    new_classes: list[str] = []
    if model.task.kind == "classification":
        y_true, new_classes = read_classes(table, indices, model)
    elif model.task.kind == "regression":
        assert manifest.target_format is not None
        target_format = ColumnFormat.from_json(manifest.target_format)
        target = Feature(table.special_columns["target"], target_format)
        y_true = read_features(raw, [target], model.schema.reading)[0].values
    else:
        y_true = model.embed_rows(features)
    weights = table.read_required("weight")
    hashes = identity.hash_columns(manifest.columns)
    rows = ScoringRows(
        y_true=y_true,
        weights=weights.values[indices] if weights else None,
        groups=located.groups,
        is_time_split=record.state.table.scope == "time",
        hashes=hashes[indices],
    )

    notes = list(located.notes)
    if new_classes:
        notes.append(
            Note.warning(
                f"Test classes that training never saw count as errors: {format_list(new_classes)}."
            )
        )
    notes += model.schema.describe_unseen_levels(count_unseen_rows(features), "Test rows")
    if not is_forecaster(model):
        notes += model.schema.describe_outliers(model.count_outlier_rows(features), "Test rows")
    recoverable = RecoverableTable(identity, spec.data, spec.split, model.task.kind)
    test_set = HeldOutSet(
        features=features,
        rows=rows,
        new_classes=new_classes,
        notes=notes,
        snapshot=located.snapshot,
        positions=located.positions,
        rebuilt_snapshots=list(rebuild_snapshots(recoverable, ledger.list_scored_fingerprints())),
        raw=raw,
        layout=located.layout,
    )
    if is_forecaster(model):
        return test_set.attach_backtest(_read_test_window(model, raw), model.scorer.name)
    return test_set


def _read_test_window(model: FinalModel, raw: RawTable) -> Backtest:
    history = load_history(model)
    reading = model.schema.reading
    merged = history.append(parse_series_rows(history, raw, reading, reading, is_labelled=False))
    return build_test_window(model, merged, np.arange(len(history), len(merged)))


def read_classes(
    table: LabelledTable, indices: Array, model: FinalModel
) -> tuple[Array, list[str]]:
    """Returns the class indices of the rows, and the labels that the model lacks."""
    labels = table.read_as_text(table.special_columns["target"]).take(indices)
    y_true, new_classes = encode_labels(labels, model.task.classes)
    if (y_true >= len(model.task.classes)).all():
        actual = format_list(map(quote_value, new_classes))
        expected = format_list(map(quote_value, model.task.classes))
        raise InputError(
            f"{table.raw.source}: no test label is a class of the model: found {actual}; "
            f"expected {expected}. Spell them alike."
        )
    return y_true, new_classes


def _build_layout(record: TableRecord, is_seen: Array | None) -> TestSetLayout:
    options = record.spec.split
    population = describe_population(options, record.state.table.scope)
    if is_seen is None:
        return TestSetLayout(population)
    # With `unseen: 0` no group is held out, so the test rows are already in natural proportions.
    headline_is_seen = not options.is_headline_unseen if options.unseen_fraction else None
    return build_layout(population, describe_groups(options), is_seen, headline_is_seen)


def _locate_in_table(
    record: TableRecord,
    identity: RowIdentity,
    manifest: TestSetManifest,
    snapshot: TableSnapshot | None,
) -> _LocatedRows:
    """Rows may have been reordered, and columns that the run does not read may have changed."""
    hashes = disambiguate_hashes(identity.hash_columns(manifest.columns))
    if digest_rows(hashes) != manifest.digest:
        raise InputError(
            f"{identity.table.raw.source} has changed since this run, so no test evaluation was "
            "made. Restore the file, or tune again on the new one."
        )
    if snapshot is None:
        check_partitions_file(record.directory)
        path = record.directory / PARTITIONS_FILE
        with translate_storage_errors(path):
            snapshot = read_snapshot(path.read_bytes(), path)
    return _LocatedRows(
        indices=pd.Index(hashes).get_indexer(pd.Index(manifest.test_hashes)),
        groups=manifest.test_groups,
        snapshot=snapshot,
        positions=manifest.test_indices,
        layout=_build_layout(record, manifest.test_is_seen),
    )


def _get_test_file_options(record: TableRecord, model: FinalModel) -> DataOptions:
    """The run's `data` section for `split.test`. Text columns of training are read as text."""
    data = record.spec.data
    text_columns = (*data.categorical, *model.schema.column_request.as_text, data.target or "")
    path = str(record.spec.split.test)
    return data.model_copy(update={"skip_rows": 0, "categorical": text_columns, "path": path})


def _locate_in_test_file(
    record: TableRecord,
    model: FinalModel,
    identity: RowIdentity,
    data: DataOptions,
    manifest: TestSetManifest,
    training_groups: Array | None,
) -> _LocatedRows:
    raw = identity.table.raw
    options = record.spec.split
    splitter = Splitter(identity, data, options, model.task.kind)
    groups = splitter.groups
    if groups is not None and splitter.scope != "rows":
        assert training_groups is not None
        separate_test_file.validate_separation(raw.source, options, groups, training_groups)
    duplicate_notes = separate_test_file.validate_duplicates(identity, record, model, manifest)
    overlap = separate_test_file.find_overlap(record, identity)
    indices = separate_test_file.get_row_order(identity)
    snapshot = identity.build_snapshot(
        keys=splitter.keys,
        ids=splitter.recognition.get_row_ids(),
        rule=SplitRule(seed=0, test="a file"),
        is_test=np.ones(len(indices), bool),
    )
    return _LocatedRows(
        indices=indices,
        groups=None if groups is None else groups[indices],
        snapshot=snapshot,
        positions=indices,
        layout=overlap.layout,
        notes=(*raw.notes, *duplicate_notes, *overlap.notes),
    )
