"""`evaluate`: scores a run's test set once, for any kind of objective."""

import logging

from mltune.run.directory import LOCK_TIMEOUT_SECONDS, lock_directory
from mltune.run.kind import EvaluationOptions
from mltune.run.outputs import write_summary
from mltune.run.record import RunRecord
from mltune.run.registry import load_kind
from mltune.run.state import Stage
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import Journal

FINISHED_RUN_LOCK_TIMEOUT_SECONDS = 600


def evaluate_run[Record: RunRecord](record: Record, options: EvaluationOptions) -> Record:
    """Returns the record with its test result, which is computed unless it is already stored."""
    directory = record.directory
    kind = load_kind(record.state.kind)
    # Only a finished run is waited for: the lock's holder is then likely an `evaluate` too.
    is_searching = record.state.stage == Stage.SEARCHING
    timeout = LOCK_TIMEOUT_SECONDS if is_searching else FINISHED_RUN_LOCK_TIMEOUT_SECONDS
    with (
        translate_storage_errors(directory),
        lock_directory(directory, timeout),
        Journal.open_for_writing(directory) as journal,
    ):
        record = record.from_journal(directory, journal)
        needs_scoring = kind.prepare_evaluation(record, journal, options)
        record = record.reload_state(journal)
        if not needs_scoring:
            logging.getLogger("mltune").info("Already evaluated; this is the recorded result.")
        elif scored := kind.score_test_set(record, journal, options):
            changes = scored.state_changes | {"stage": Stage.EVALUATED, "test": scored.result}
            record.state.save(journal, scored.arrays, **changes)
            record = record.reload_state(journal)
        write_summary(record)
        kind.clean_up_evaluation(record)
    return record
