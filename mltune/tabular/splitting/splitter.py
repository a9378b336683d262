"""Splits a table. The spec and the data decide the kind of split; history only keeps partitions."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mltune.core.notes import Note
from mltune.core.task import SplitScope, TaskKind
from mltune.core.types import Array
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.splitting.axes import (
    SplitColumns,
    assign_time_role,
    build_split_axes,
)
from mltune.tabular.splitting.choice import SplitChoice, infer_split
from mltune.tabular.splitting.description import describe_excluded_rows
from mltune.tabular.splitting.fingerprints import digest_rows
from mltune.tabular.splitting.history import (
    PreviousPartitions,
    build_time_history,
    describe_reuse,
    find_previous_partitions,
    has_same_column,
    is_split_usable,
    restore_axes,
)
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import From, SplitOptions
from mltune.tabular.splitting.recognition import Recognition
from mltune.tabular.splitting.rows import RowPartitions, RowSplitter
from mltune.tabular.splitting.snapshot import SplitRule, TableSnapshot
from mltune.tabular.splitting.split import NEW, Split
from mltune.tabular.splitting.time_split import TimeHistory

DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Partitions:
    """The result of splitting a table."""

    split: Split
    groups: Array | None  # for each row: its time, or a label of the rows that stay with it
    related_rows: Array | None  # for each row: its group if it has one, or else as `groups`
    test_groups: Array | None  # for each test row: its time, group or duplicate set
    test_is_seen: Array | None  # for each row of a mixed test set: whether its group was trained on
    table: LabelledTable  # with the role of an inferred time column
    snapshot: TableSnapshot
    follows: str | None  # the table that was followed, if the split differs from a fresh one
    request_digest: str  # of the table and the stated `split` section
    notes: tuple[Note, ...]


class Splitter:
    """Completes `options` for a table, and then splits it. It modifies none of its arguments.

    Args:
        identity: The table.
        data: The spec's `data` section.
        options: The spec's `split` section.
        kind: The task.
        snapshots: Previously split tables, the latest first.
        find_scored_rows: Maps the ledger's row ids to a mask of those that were scored.
        frame: The DataFrame that the table was read from, if it was not read from `data.path`.
        horizon_split: A forecast's split, which its horizon determines whatever the history.
    """

    def __init__(
        self,
        identity: RowIdentity,
        data: DataOptions,
        options: SplitOptions,
        kind: TaskKind,
        snapshots: Iterable[TableSnapshot] = (),
        *,
        find_scored_rows: Callable[[Array], Array] | None = None,
        frame: pd.DataFrame | None = None,
        horizon_split: Split | None = None,
    ) -> None:
        self._horizon_split = horizon_split
        self.identity = identity
        self.table = identity.table
        self._stated_options = options
        self._find_scored_rows = find_scored_rows
        path = Path(data.path) if data.path else None
        self._columns = SplitColumns(self.table, data, kind, path if frame is None else frame)
        self._fresh_keys = identity.compute_keys(with_target=kind != "classification")

        choice = SplitChoice(options)
        if not options.is_kind_stated and not isinstance(options.test, str):
            choice = infer_split(self._columns, options, self._fresh_keys)
        self.options = choice.options
        self._choice_notes = choice.notes

        self.scope: SplitScope = self.options.scope
        self.recognition = Recognition(identity.fingerprints, identity.select_comparable_columns)
        self.recognition.search(snapshots, self._has_complete_history)
        self.keys = self.recognition.inherit_values(
            self._fresh_keys, lambda snapshot: snapshot.keys
        )[0]
        if self._uses_stored_groups:
            self.scope = self.recognition.versions[0].snapshot.rule.scope

    @property
    def groups(self) -> Array | None:
        """Each row's time, group or duplicate set, according to `scope`."""
        return self._row_splitter.labels

    def limit_fold_count(self, fold_count: int) -> int:
        """Returns `fold_count`, lowered to what the table's groups or times allow."""
        return self._row_splitter.limit_fold_count(self.options, fold_count)

    def split(self, options: SplitOptions) -> Partitions:
        """`options` are `self.options`, with `folds` or `validation` set."""
        rule = self._build_rule()
        previous = find_previous_partitions(self.recognition, rule)
        ids = self.recognition.get_row_ids()
        if self._horizon_split:
            fresh = result = RowPartitions(self._horizon_split, self.groups, None)
        else:
            fresh = self._row_splitter.split(options, np.full(len(ids), NEW), TimeHistory())
            result = self._reuse_partitions(options, previous, ids, fresh)
        is_test = np.zeros(len(ids), bool)
        is_test[result.split.test] = True

        follows = None
        if self.recognition.versions and not self._is_repeatable(result, fresh):
            follows = (previous.version or self.recognition.versions[0]).snapshot.source
        axes = self._row_splitter.axes
        notes = [
            *self._choice_notes,
            *describe_excluded_rows(self.options, result.split, len(ids), axes.synthetic),
        ]
        if not self._horizon_split:
            notes += describe_reuse(previous, is_test, fresh.split, self.scope, follows)
        return Partitions(
            split=result.split,
            groups=result.units,
            related_rows=axes.group.values if axes.group else self.groups,
            test_groups=None if self.groups is None else self.groups[result.split.test],
            test_is_seen=result.test_is_seen,
            table=assign_time_role(self.table, options),
            snapshot=self.identity.build_snapshot(self.keys, ids, rule, is_test, self.groups),
            follows=follows,
            request_digest=self._compute_request_digest(),
            notes=tuple(notes),
        )

    def _build_rule(self) -> SplitRule:
        options = self.options
        test = _format_test_key(options)
        if self._horizon_split and options.test:
            test = "the last horizon"
        if self.scope == "rows":
            return SplitRule(options.seed, test, self.scope, None)
        if self.scope == "groups" and options.has_mixed_test_set:
            test += f", unseen {options.unseen}"
        role = "time" if self.scope == "time" else "group"
        names = options.time_columns or options.group_columns
        column = self.table.special_columns.get(role) or " + ".join(names) or None
        return SplitRule(options.seed, test, self.scope, column)

    def _has_complete_history(self) -> bool:
        rule = self._build_rule()
        previous = find_previous_partitions(self.recognition, rule)
        if previous.version is None or not has_same_column(previous.version, rule):
            return False
        return bool((previous.partitions != NEW).all())

    @property
    def _uses_stored_groups(self) -> bool:
        """`independent: false` with `follows` takes the groups or times of the followed run."""
        options = self.options
        if options.independent is not False or not options.follows or not self.recognition.versions:
            return False
        return (
            options.scope == "rows" and self.recognition.versions[0].snapshot.rule.scope != "rows"
        )

    @cached_property
    def _row_splitter(self) -> RowSplitter:
        if self._uses_stored_groups:
            axes = restore_axes(self.recognition, self.scope, self.keys)
        else:
            axes = build_split_axes(self._columns, self.options, self.keys)
        target = self._columns.target
        kind = self._columns.task_kind
        return RowSplitter(
            axes=axes,
            scope=self.scope,
            keys=self.keys,
            class_labels=target if kind == "classification" else None,
            regression_target=target.values if target and kind == "regression" else None,
        )

    def _reuse_partitions(
        self, options: SplitOptions, previous: PreviousPartitions, ids: Array, fresh: RowPartitions
    ) -> RowPartitions:
        """Returns the split that keeps `previous`, or `fresh` if that one would be unusable."""
        if not self.recognition.versions:
            return fresh
        # A run's own file repeats its split exactly, whatever its quality.
        is_binding = bool(
            options.follows
            and previous.version
            and previous.is_same_table
            and has_same_column(previous.version, self._build_rule())
        )
        history = TimeHistory(is_binding=is_binding)
        if self.scope == "time" and (times := self.groups) is not None:
            is_scored = self._find_scored_rows(ids) if self._find_scored_rows else None
            history = replace(build_time_history(previous, times, is_scored), is_binding=is_binding)
        reused = self._row_splitter.split(options, previous.partitions, history)
        if is_binding or self.scope == "time" or is_split_usable(reused.split, fresh.split):
            return reused
        return fresh

    def _is_repeatable(self, result: RowPartitions, fresh: RowPartitions) -> bool:
        """Whether the spec and the table give `result` without any history."""
        if self._uses_stored_groups or not np.array_equal(self.keys, self._fresh_keys):
            return False
        return np.array_equal(result.split.development, fresh.split.development) and np.array_equal(
            result.split.test, fresh.split.test
        )

    def _compute_request_digest(self) -> str:
        stated = self._stated_options.model_dump(mode="json")
        if isinstance(self._stated_options.test, str):
            stated["test"] = "a file"
        text = json.dumps([digest_rows(self.identity.fingerprints), stated], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def _format_test_key(options: SplitOptions) -> str:
    """Stored rules hold this text, so it must not change."""
    if isinstance(options.test, From):
        return f"From(start={options.test.start!r})"
    return "none" if isinstance(options.test, str) else repr(options.test)
