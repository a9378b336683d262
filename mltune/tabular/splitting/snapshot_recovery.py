"""A table as `migrations.ledger_rows` needs it, to rebuild the snapshot of an evaluation."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.task import TaskKind
from mltune.core.types import Array
from mltune.tabular.data.options import DataOptions
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.snapshot import SplitRule, TableSnapshot
from mltune.tabular.splitting.splitter import Splitter

MIN_REPRODUCED_FRACTION = 0.9  # of the scored rows, for a split to count as the one that was scored
MIN_SCORED_FRACTION = 0.5  # of that split's test rows, for the scored rows to replace them


@dataclass(frozen=True)
class RecoverableTable:
    """Implements `TableVersion[TableSnapshot]`."""

    identity: RowIdentity
    data: DataOptions
    options: SplitOptions
    kind: TaskKind

    def get_column_names(self) -> list[str]:
        return list(self.identity.table.columns)

    def get_special_names(self) -> list[str]:
        return list(self.identity.table.special_columns.values())

    def select_columns(self, names: Sequence[str]) -> Self:
        table = copy(self.identity.table)
        table.columns = {name: column for name, column in table.columns.items() if name in names}
        identity = RowIdentity(table)
        identity.value_hashes = self.identity.hash_columns(names)
        return replace(self, identity=identity)

    def get_fingerprints(self) -> Array:
        return self.identity.fingerprints

    def get_labelled_id_hashes(self) -> Array | None:
        return self.identity.labelled_id_hashes

    def build_snapshot(self, row_ids: Array, is_scored: Array) -> TableSnapshot:
        """Later runs reuse its partitions only if `options` reproduce the scored rows."""
        is_independent = not (self.options.group or self.options.time)
        overrides = {"independent": is_independent, "folds": 2, "validation": None}
        options = self.options.model_copy(update=overrides)
        splitter = Splitter(self.identity, self.data, options, self.kind)
        try:
            snapshot = splitter.split(options).snapshot
        except InputError:
            snapshot = None
        if snapshot and snapshot.is_test[is_scored].mean() > MIN_REPRODUCED_FRACTION:
            if is_scored.sum() > MIN_SCORED_FRACTION * snapshot.is_test.sum():
                return replace(snapshot, ids=row_ids, is_test=np.array(is_scored))
            return replace(snapshot, ids=row_ids, is_test=is_scored | snapshot.is_test)
        rule = SplitRule(options.seed, "unknown")
        return self.identity.build_snapshot(splitter.keys, row_ids, rule, np.asarray(is_scored))
