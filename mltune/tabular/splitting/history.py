"""The partitions that a table's rows had in previous runs, and whether they are worth keeping."""

from dataclasses import dataclass

import numpy as np

from mltune.core.formatting import format_count
from mltune.core.notes import Note
from mltune.core.task import SplitScope
from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column, ColumnFormat
from mltune.tabular.splitting.axes import SplitAxes
from mltune.tabular.splitting.inference import DependenceAxis
from mltune.tabular.splitting.recognition import Recognition, Version
from mltune.tabular.splitting.snapshot import SplitRule
from mltune.tabular.splitting.split import DEVELOPMENT, NEW, TEST, Split
from mltune.tabular.splitting.time_split import TimeHistory

# Previous partitions are discarded beyond these limits, relative to a split without them.
MIN_DEVELOPMENT_RATIO = 0.75
MAX_EXCLUDED_FRACTION = 0.1


@dataclass(frozen=True)
class PreviousPartitions:
    partitions: Array  # shape (rows,): NEW, DEVELOPMENT or TEST
    version: Version | None  # the version with the highest precedence

    @property
    def is_same_table(self) -> bool:
        """Whether `version` has exactly the rows of this table."""
        if self.version is None:
            return False
        matches = self.version.match.rows
        return len(matches) == len(self.version.snapshot.is_test) and bool((matches >= 0).all())


def has_same_column(version: Version, rule: SplitRule) -> bool:
    """Whether `version` was split by the column of `rule`, under any name."""
    name = version.snapshot.rule.column
    return name is None or rule.column in (name, version.match.names.get(name))


def find_previous_partitions(recognition: Recognition, rule: SplitRule) -> PreviousPartitions:
    """Takes each row's partition from the latest version that was split like `rule`.

    Versions that were split by another column count only if there is none with the same one.
    """
    similar = [version for version in recognition.versions if version.snapshot.rule.is_like(rule)]
    versions = [version for version in similar if has_same_column(version, rule)] or similar
    partitions = np.full(len(recognition.fingerprints), NEW)
    for version in versions:
        matches = version.match.rows
        rows = (matches >= 0) & (partitions == NEW)
        partitions[rows] = np.where(version.snapshot.is_test[matches[rows]], TEST, DEVELOPMENT)
    return PreviousPartitions(partitions, versions[0] if versions else None)


def is_split_usable(reused: Split, fresh: Split) -> bool:
    """Whether the `reused` split is not much worse than the `fresh` one, which has no history."""
    fresh_size = len(fresh.development) + len(fresh.test)
    excluded_count = fresh_size - len(reused.development) - len(reused.test)
    return (
        len(reused.development) >= MIN_DEVELOPMENT_RATIO * len(fresh.development)
        and excluded_count <= MAX_EXCLUDED_FRACTION * fresh_size
    )


def restore_axes(recognition: Recognition, scope: SplitScope, keys: Array) -> SplitAxes:
    """Returns the stored times or groups. A new row is later than all, or a separate group."""
    if scope == "time":
        latest = np.full(len(keys), np.finfo(float).max)
        times = recognition.inherit_values(latest, lambda snapshot: snapshot.groups)[0]
        return SplitAxes(time=Column("time", ColumnFormat("number"), times))
    labels = recognition.inherit_values(keys, lambda snapshot: snapshot.groups)[0]
    return SplitAxes(group=DependenceAxis("group", (), labels, np.zeros(len(keys), bool)))


def build_time_history(
    previous: PreviousPartitions, times: Array, is_scored: Array | None
) -> TimeHistory:
    """`times` and `is_scored` have shape (rows,). The latter is None without a ledger."""
    last_scored = -np.inf if is_scored is None else times[is_scored].max(initial=-np.inf)
    if previous.version is None or not (previous.partitions == TEST).any():
        return TimeHistory(last_scored=last_scored)
    # Older versions may have earlier test rows, which the latest version trained on.
    matches = previous.version.match.rows
    was_test = (matches >= 0) & previous.version.snapshot.is_test[matches]
    return TimeHistory(
        test_start=times[was_test].min() if was_test.any() else -np.inf,
        test_row_count=int(previous.version.snapshot.is_test.sum()),
        last_split=times[previous.partitions != NEW].max(),
        last_scored=last_scored,
    )


def describe_reuse(
    previous: PreviousPartitions,
    is_test: Array,
    fresh: Split,
    scope: SplitScope,
    follows: str | None,
) -> list[Note]:
    """Returns a note if history affected the test rows `is_test`, or could not be reused."""
    sentences = []
    reason = "it would leave too few training or test rows"
    if scope == "time":
        reason = "the range of times has changed"
    if moved := _describe_moved_rows(previous, is_test, reason):
        sentences.append(moved)
    elif follows and previous.version:
        sentences.append(f"Reusing the previous split of {follows}.")
    if scope == "time" and is_test.sum() < len(fresh.test):
        size = format_count(int(is_test.sum()), "row")
        sentences.append(
            f"The test set is the last {size}, as previous runs used the earlier ones."
        )
    return [Note.info(" ".join(sentences))] if sentences else []


def _describe_moved_rows(previous: PreviousPartitions, is_test: Array, reason: str) -> str | None:
    """Returns a sentence if any row has left its previous partition."""
    left_count = int((~is_test & (previous.partitions == TEST)).sum())
    joined_count = int((is_test & (previous.partitions == DEVELOPMENT)).sum())
    changes = []
    if left_count:
        changes.append(f"{format_count(left_count, 'row')} left the test set")
    if joined_count:
        changes.append(f"{format_count(joined_count, 'training row')} joined the test set")
    if not changes or previous.version is None:
        return None
    source = previous.version.snapshot.source
    return f"The previous split of {source} is not reused, as {reason}: {' and '.join(changes)}."
