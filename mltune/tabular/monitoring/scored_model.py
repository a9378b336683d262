"""A run or an export with its provenance, and which rows of a file it may be scored on."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count
from mltune.core.notes import Note
from mltune.core.types import Array
from mltune.migrations.export_card import parse_card
from mltune.migrations.manifest import read_target_format
from mltune.run.directory import PARTITIONS_FILE
from mltune.run.evaluation import evaluate_run
from mltune.run.kind import EvaluationOptions
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import Journal
from mltune.tabular.data.options import DataOptions
from mltune.tabular.monitoring.labelled_file import LabelledFile, read_labelled_file
from mltune.tabular.monitoring.provenance import PROVENANCE_KEY, Provenance, RecordedScore
from mltune.tabular.monitoring.row_index import RowIndex
from mltune.tabular.parsing.column import ColumnFormat
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.ledger import find_ledger, withdraw_stale_score
from mltune.tabular.run.record import TableRecord
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.recognition import Recognition
from mltune.tabular.splitting.snapshot import TableSnapshot
from mltune.tabular.splitting.snapshot_ledger import find_snapshots, read_snapshot

log = logging.getLogger("mltune")


class RowPartitions(NamedTuple):
    """Masks of a file's rows, by their partition in the model's table."""

    is_trained: Array
    is_test: Array
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class ScoredModel:
    directory: Path
    model: FinalModel
    provenance: Provenance
    # Only for a run.
    record: TableRecord | None = None
    snapshot: TableSnapshot | None = None
    document: SpecDocument | None = None  # the spec that the user named; only its code is run

    @classmethod
    def from_run(
        cls, record: TableRecord, model: FinalModel, document: SpecDocument | None = None
    ) -> ScoredModel:
        snapshot = _load_snapshot(record)
        provenance = _build_provenance(record, model, snapshot)
        return cls(record.directory, model, provenance, record, snapshot, document)

    @classmethod
    def from_export(cls, directory: Path, model: FinalModel, card_path: Path) -> ScoredModel:
        if state := model.reference.get(PROVENANCE_KEY):
            return cls(directory, model, Provenance.from_state(state))
        with translate_storage_errors(card_path):
            card = parse_card(card_path.read_text("utf-8", "replace") if card_path.exists() else "")
        is_clustering = model.task.kind == "clustering"
        if card["target"] is None and not is_clustering:
            raise InputError(f"{card_path} does not name the target. Export the run again.")
        provenance = Provenance(
            data=DataOptions(
                target=None if is_clustering else card["target"], task=model.task.kind
            ),
            split=SplitOptions(),
            test_score=card["test_score"] and RecordedScore(**card["test_score"]),
        )
        return cls(directory, model, provenance)

    def partition_rows(self, file: LabelledFile) -> RowPartitions:
        if (index := self.provenance.index) is None:
            return self._partition_by_ledger(file)
        positions = index.find_rows(file.columns)
        is_matched = positions >= 0
        is_test = is_matched & index.is_test[positions]
        if self.snapshot is not None and not is_matched.all():
            # A snapshot also recognises rows whose cells were edited or recomputed.
            identity = RowIdentity(file.table)
            recognition = Recognition(identity.fingerprints, identity.select_comparable_columns)
            recognition.search([self.snapshot], is_enough=lambda: True)
            was_test, is_recognised = recognition.inherit_values(
                np.zeros(len(positions), bool), lambda snapshot: snapshot.is_test
            )
            is_test = np.where(is_matched, is_test, was_test)
            is_matched |= is_recognised
        is_trained = (is_matched | file.find_trained_periods()) & ~is_test
        return RowPartitions(is_trained=is_trained, is_test=is_test)

    def _partition_by_ledger(self, file: LabelledFile) -> RowPartitions:
        """Without an index, any row that the ledger recognises may have been trained on."""
        identity = RowIdentity(file.table)
        ledger = find_ledger(parse_spec({"data": {}}), self.directory)
        recognition = Recognition(identity.fingerprints, identity.select_comparable_columns)
        recognition.search(find_snapshots(ledger, identity), is_enough=lambda: False)
        no_rows = np.zeros(len(identity.fingerprints), bool)
        is_recognised = recognition.inherit_values(no_rows, lambda snapshot: snapshot.is_test)[1]
        message = (
            f"{self.directory} does not record its training rows, weights or split. Rows that the "
            "ledger recognises are excluded; any other training row makes the score optimistic. "
            "Export the run again to record them."
        )
        return RowPartitions(is_recognised, no_rows, (Note.warning(message),))

    def evaluate_test_set(self, allow_reuse: bool) -> tuple[ScoredModel, list[Note]]:
        """Makes the run's test evaluation, so that the ledger counts the use of its test rows.

        Returns:
            The model, with `provenance.is_test_scored` set if its test rows may be scored; and
            notes on why they may not.

        Raises:
            TestRowsUsed: If another model was scored on the test rows and `allow_reuse` is false.
        """
        record = self.record
        has_test_file = record is not None and isinstance(record.spec.split.test, str)
        if self.provenance.is_test_scored and not has_test_file:  # a file may have been replaced
            return self, []
        if record is None:
            message = (
                f"{self.directory} has no test evaluation, so its test rows are excluded. To score "
                "them, evaluate its run, or export that again at the evaluated threshold."
            )
            return self, [Note.warning(message)]
        try:
            record = evaluate_run(record, EvaluationOptions(self.document, allow_reuse))
        except InputError as error:
            message = f"The test rows of {self.directory} are excluded, as they cannot be evaluated"
            unscored = replace(self.provenance, is_test_scored=False)
            return replace(self, provenance=unscored), [Note.warning(f"{message}: {error}")]
        score = _get_recorded_score(record)
        if score and not self.provenance.is_test_scored:
            rows = format_count(score.rows, "test row")
            log.info(f"Evaluated {self.directory} on its {rows}; the ledger has recorded that.")
        provenance = replace(self.provenance, test_score=score, is_test_scored=True)
        return replace(self, record=record, provenance=provenance), []


def build_export_provenance(record: TableRecord, model: FinalModel, all_rows: bool) -> Provenance:
    """`model` has the export's threshold. With `all_rows`, it is refitted on the test rows too."""
    snapshot = None
    with suppress(InputError):  # the model can be exported without its table
        snapshot = _load_snapshot(record)
    provenance = _build_provenance(record, model, snapshot)
    if all_rows and (index := provenance.index):
        provenance = replace(provenance, index=replace(index, is_test=np.zeros_like(index.is_test)))
    if record.summary.threshold in (None, model.scorer.threshold):
        return provenance
    depends_on_threshold = model.scorer.metric.reads in ("labels", "anything")
    score = None if depends_on_threshold else provenance.test_score
    return replace(provenance, test_score=score, is_test_scored=False)


def _load_snapshot(record: TableRecord) -> TableSnapshot:
    path = record.directory / PARTITIONS_FILE
    if path.exists():
        with translate_storage_errors(path):
            return read_snapshot(path.read_bytes(), path)
    record.reload_unchanged_table()
    return record._read_split_table().partitions.snapshot


def _get_recorded_score(record: TableRecord) -> RecordedScore | None:
    state = record.state
    if state.test_model:
        state = withdraw_stale_score(state, record.directory)
    if (test := state.test) is None:
        return None
    return RecordedScore(
        metric=record.metric, rows=test.rows, value=test.value, low=test.low, high=test.high
    )


def _build_provenance(
    record: TableRecord, model: FinalModel, snapshot: TableSnapshot | None
) -> Provenance:
    data = record.spec.data
    split = record.spec.split
    with (
        translate_storage_errors(record.directory),
        Journal.open_for_reading(record.directory) as journal,
    ):
        target_format = read_target_format(journal)
    index = None
    if snapshot is not None:
        target = snapshot.target if model.task.kind == "regression" else None
        columns = record.state.table.columns
        key_names = [name for name in columns if columns[name].role in ("id", "group")]
        key_names += split.time_columns
        index = RowIndex.from_snapshot(
            snapshot, model.schema.features, key_names, target.name if target else None
        )
    score = _get_recorded_score(record)
    provenance = Provenance(
        data=DataOptions(target=data.target, task=model.task.kind, weight=data.weight, id=data.id),
        split=SplitOptions(
            group=split.group,
            spatial=split.spatial,
            time=split.time,
            unseen=split.unseen,
            missing=split.missing,
        ),
        target_format=ColumnFormat.from_json(target_format) if target_format else None,
        index=index,
        test_score=score,
        is_test_scored=score is not None,
    )
    if index and isinstance(split.test, str):
        with suppress(InputError):  # the file may be absent or unlabelled
            test_file = read_labelled_file(model, provenance, Path(split.test), {})
            return replace(provenance, index=index.append_test_rows(test_file.columns))
    return provenance
