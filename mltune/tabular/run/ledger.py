"""A table run's use of the ledger: finding it, and identifying the model and the test rows."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from mltune.core.exceptions import MltuneError
from mltune.core.types import Array
from mltune.migrations.ledger_rows import rebuild_snapshots
from mltune.run.state import Stage
from mltune.run.summary import EvaluationResult
from mltune.storage.blob_store import compute_digest
from mltune.storage.evaluations import Evaluation, ModelIdentity, ScoredTarget, sample_predictions
from mltune.storage.ledger import Ledger
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.io.raw import normalize_name
from mltune.tabular.metrics.custom import CustomMetricOptions
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.state import TableState
from mltune.tabular.spec.plan import read_labelled_table
from mltune.tabular.spec.sections import TableSpec
from mltune.tabular.splitting import snapshot_ledger
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.recognition import Recognition
from mltune.tabular.splitting.snapshot import TableSnapshot
from mltune.tabular.splitting.snapshot_recovery import RecoverableTable
from mltune.tabular.splitting.snapshot_store import save_snapshot
lazy from mltune.run.evaluation_guard import EvaluationRequest, evaluate_once
lazy from mltune.tabular.run.test_set import HeldOutSet

log = logging.getLogger("mltune")


def find_ledger(
    spec: TableSpec, *near: str | os.PathLike[str], run_ledger: Path | None = None
) -> Ledger:
    ledger = Ledger.find(*map(Path, filter(None, (*near, spec.data.path))), run_ledger=run_ledger)
    snapshot_ledger.index_pending_entries(ledger, partial(_recover_snapshots, ledger))
    return ledger


def _recover_snapshots(ledger: Ledger, evaluation: Evaluation) -> Iterator[TableSnapshot]:
    """Reads the table of `evaluation` again, if its run can still find it."""
    run_directory = Path(evaluation.run)
    if not run_directory.is_dir():
        run_directory = ledger.path.parent / run_directory.name
    with suppress(MltuneError):
        record = TableRecord.read(run_directory)
        spec = record.spec
        test_file = Path(spec.split.test) if isinstance(spec.split.test, str) else None
        identity = RowIdentity(read_labelled_table(spec, test_file))
        table = RecoverableTable(identity, spec.data, spec.split, record.task.kind)
        yield from rebuild_snapshots(table, [evaluation.row_ids], list(record.state.table.columns))


def compute_model_digest(run_directory: Path) -> str:
    """The SHA-256 digest of the files in `model/`, which include the threshold."""
    digest = hashlib.sha256()
    for path in sorted((run_directory / "model").glob("[!.]*")):
        if path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def withdraw_stale_score(state: TableState, run_directory: Path) -> TableState:
    """`state` without its test result, unless that was computed from the model now saved."""
    if state.test is None or state.test_model == compute_model_digest(run_directory):
        return state
    log.warning(
        f"The model in {run_directory} does not have the digest that was evaluated, so its test "
        "score is withdrawn. Run `mltune evaluate` to score it."
    )
    withdrawn = {"stage": Stage.FINISHED, "test": None, "test_rows": None, "test_model": None}
    return state.model_copy(update=withdrawn)


def evaluate_table_once(
    ledger: Ledger,
    record: TableRecord,
    model: FinalModel,
    test: HeldOutSet,
    y_pred: Array,
    allow_reuse: bool,
    compute_score: Callable[[], EvaluationResult],
) -> EvaluationResult:
    """`evaluate_once` for the test rows of a table. `y_pred` has one entry per test row."""
    table_path = _get_test_table_path(record.spec)
    table_key = compute_digest(os.fsencode(table_path.resolve())) if table_path else None
    with ledger.lock("evaluate"):
        history = ledger.list_evaluations()
        scored_snapshots = [
            test.rebuilt_snapshots,
            snapshot_ledger.find_scored_snapshots(ledger, test.snapshot),
        ]
        for sibling in ledger.find_siblings(table_path) if table_path else ():
            if evaluations := _read_sibling_evaluations(sibling, table_key):
                history += evaluations
                scored_snapshots.append(
                    snapshot_ledger.find_scored_snapshots(sibling, test.snapshot)
                )
        # The run's ids may come from another ledger, or predate a concurrent run's snapshot.
        recognition = Recognition(test.snapshot.fingerprints, lambda _: test.snapshot.columns)
        recognition.search(chain.from_iterable(scored_snapshots), is_enough=lambda: False)
        snapshot = replace(test.snapshot, ids=recognition.get_row_ids(default=test.snapshot.ids))
        row_ids = snapshot.ids[test.positions]
        request = EvaluationRequest(
            run_directory=record.directory,
            model=_identify_model(model, record, y_pred, test.rows, row_ids),
            row_ids=row_ids,
            allow_reuse=allow_reuse,
            alias_ids=_list_alias_ids(recognition, test.positions, row_ids),
            target=_describe_target(record, test.rows),
            save_snapshot=partial(save_snapshot, snapshot=snapshot, is_scored=True),
            table_key=table_key,
        )
        return evaluate_once(ledger, request, history, compute_score)


def _get_test_table_path(spec: TableSpec) -> Path | None:
    path = spec.split.test if isinstance(spec.split.test, str) else spec.data.path
    return Path(path) if path else None


def _read_sibling_evaluations(sibling: Ledger, table_key: str | None) -> list[Evaluation]:
    """Another project's ledger is never upgraded, and its faults do not stop this one."""
    try:
        evaluations = sibling.list_evaluations() if sibling.is_current() else []
    except MltuneError as error:
        log.warning(f"Test evaluations in a neighbouring project are not counted. {error}")
        return []
    return [evaluation for evaluation in evaluations if evaluation.table_key == table_key]


def _list_alias_ids(recognition: Recognition, positions: Array, row_ids: Array) -> list[Array]:
    aliases = []
    for snapshot, match in (*recognition.versions, *recognition.ambiguous_versions):
        rows = match.rows[positions]
        alias_ids = np.where(rows >= 0, snapshot.ids[rows], row_ids)
        if not np.array_equal(alias_ids, row_ids):
            aliases.append(alias_ids)
    return aliases


def _describe_target(record: TableRecord, rows: ScoringRows) -> ScoredTarget:
    if record.task.kind == "clustering":
        return ScoredTarget(name="", codes=None, is_ordered=False)
    return ScoredTarget.from_values(
        normalize_name(record.spec.data.target),
        np.asarray(rows.y_true),
        is_ordered=record.task.kind == "regression",
    )


def _identify_model(
    model: FinalModel, record: TableRecord, y_pred: Array, rows: ScoringRows, row_ids: Array
) -> ModelIdentity:
    """The recipes are compared with recorded ones, so their layout must not change."""

    def hash_values(values: list[object], suffix: bytes) -> str:
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode() + suffix).hexdigest()

    state = record.state
    scorer = model.scorer
    metric = record.spec.metric
    code_digest = metric.digest if isinstance(metric, CustomMetricOptions) else None
    metric_settings = [value for value in (scorer.costs, scorer.quantile, code_digest) if value]
    order = np.argsort(row_ids)
    scored = () if model.task.kind == "clustering" else (rows.y_true, rows.weights)
    labels = b"".join(array[order].astype("<f4").tobytes() for array in scored if array is not None)

    configs = [member.config for member in model.members]
    weights = [member.weight for member in model.members]
    common: list[object] = [configs, record.spec.seed, scorer.name, *metric_settings]
    recipes: list[list[object]] = [[*common, record.spec.threshold, weights, state.table.data_hash]]
    if state.limits and state.limits["time"] is None:  # only then does a spec determine its model
        recipes.append([state.identity, state.limits])
    prediction_digest = hash_values([*common, scorer.threshold], y_pred.tobytes())
    test_data = labels + rows.hashes[order].tobytes()
    return ModelIdentity(
        digest=hash_values([compute_model_digest(record.directory), *common], test_data),
        recipes=[hash_values(recipe, labels) for recipe in recipes],
        predictions=sample_predictions(y_pred, row_ids),
        unrecorded_recipes=(prediction_digest, hash_values([prediction_digest], labels)),
    )
