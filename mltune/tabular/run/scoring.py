"""The steps of `evaluate` that are specific to a tabular run."""

from dataclasses import replace
from pathlib import Path

from mltune.config.document import SpecDocument
from mltune.core.cpu import limit_blas_threads
from mltune.core.exceptions import SpecKeyError
from mltune.run.kind import EvaluationOptions, ScoredTestSet
from mltune.storage.checkpoints import Checkpoints
from mltune.storage.journal import Journal
from mltune.tabular.metrics.custom import CustomMetric, CustomMetricOptions
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.evaluate import score_once
from mltune.tabular.run.leakage import confirm_known_columns, raise_if_leakage_blocks
from mltune.tabular.run.ledger import compute_model_digest, find_ledger, withdraw_stale_score
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.test_set import load_test_set
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.splitting.fingerprints import digest_rows


def attach_custom_metric(
    model: FinalModel, record: TableRecord, document: SpecDocument | None
) -> FinalModel:
    """Returns `model` with the metric code that `document` names; a run directory runs no code."""
    recorded = record.spec.metric
    if document is None or not isinstance(recorded, CustomMetricOptions):
        return model
    with document.locate_errors():
        metric = parse_spec(document.values).metric
        if (
            not isinstance(metric, CustomMetricOptions)
            or metric.add_digest().digest != recorded.digest
        ):
            message = "this has changed since the run. Restore it, or tune again."
            raise SpecKeyError(("metric",), message)
    custom_metric = CustomMetric(recorded.sign, metric.add_digest())
    return replace(model, scorer=replace(model.scorer, custom=custom_metric))


def prepare_evaluation(record: TableRecord, journal: Journal, options: EvaluationOptions) -> bool:
    """Withdraws a stale score and stores the confirmed columns; returns whether to score."""
    state = record.state
    if state.final:
        # Raises for a damaged model or a changed metric, before anything is withdrawn.
        attach_custom_metric(record.saved_model, record, options.document)
        if state.test_model:
            state = withdraw_stale_score(state, record.directory).save(journal)
    known_columns = list(options.known_columns)
    if options.document is not None and state.table.leakage:
        with options.document.locate_errors():
            known_columns += parse_spec(options.document.values).data.known or ()
    if known_columns:
        state = confirm_known_columns(state, known_columns).save(journal)
    # A separate test file may have been replaced, so its rows are checked every time.
    test_file = record.spec.split.test
    return state.test is None or (isinstance(test_file, str) and Path(test_file).exists())


def score_test_set(
    record: TableRecord, journal: Journal, options: EvaluationOptions
) -> ScoredTestSet | None:
    state = record.state
    model = attach_custom_metric(record.saved_model, record, options.document)
    raise_if_leakage_blocks(record)
    ledger_path = None
    if "ledger" in state.paths:
        ledger_path = (record.directory / state.paths["ledger"]).resolve()
    ledger = find_ledger(record.spec, record.directory, run_ledger=ledger_path)
    test_set = load_test_set(record, model, journal, ledger)
    rows_digest = digest_rows(test_set.rows.hashes)
    if state.test is not None and state.test_rows == rows_digest:
        return None
    with limit_blas_threads():
        result, sample = score_once(model, test_set, record, ledger, options.allow_reuse)
    digests = {"test_rows": rows_digest, "test_model": compute_model_digest(record.directory)}
    return ScoredTestSet(result, state_changes=digests, arrays={"test_sample": sample})


def delete_unused_checkpoints(record: TableRecord) -> None:
    """Keeps those of the best trial, and those that `explain` needs for a refitted model."""
    trials: list[int] = []
    if record.state.final and any(member.fold is None for member in record.saved_model.members):
        trials += record.state.final.weights
    if best_trial := record.results.best_trial:
        trials.append(best_trial.trial)
    Checkpoints(record.directory).keep_only(trials)
