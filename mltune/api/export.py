"""Exports a run's model with a model card, without the journal or the validation rows."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mltune.core.exceptions import InputError
from mltune.reporting.card import format_model_card
from mltune.run.directory import LOCK_FILE, lock_directory
from mltune.storage.directory_update import (
    commit_files,
    create_staging_directory,
    finish_pending_commit,
    has_committed_file,
)
from mltune.storage.files import translate_storage_errors, write_atomic
from mltune.storage.journal import Journal
from mltune.tabular.monitoring.provenance import PROVENANCE_KEY
from mltune.tabular.monitoring.scored_model import build_export_provenance
from mltune.tabular.pipeline.mlflow_model import save_mlflow_model
from mltune.tabular.pipeline.model import MODEL_FILE_PATTERNS, FinalModel
from mltune.tabular.pipeline.threshold import restate_summary
from mltune.tabular.run.all_rows import refit_on_all_rows
from mltune.tabular.run.record import TableRecord
from mltune.tabular.summary import TableRunSummary

CARD_FILE = "card.md"
MLFLOW_MODEL_PATH = "data/model"
MLFLOW_MANIFEST = "MLmodel"
MLFLOW_FILES = (MLFLOW_MANIFEST, "conda.yaml", "python_env.yaml", "requirements.txt")
MLFLOW_PACKAGE_PATH = "code/mltune"
STAGING_DIRECTORY = ".mltune-staging"


def find_export(directory: Path) -> Path | None:
    """Return the model directory if `directory` is a plain or an MLflow export."""
    for candidate in (directory, directory / MLFLOW_MODEL_PATH):
        if FinalModel.exists(candidate):
            return candidate
    return None


def export(
    record: TableRecord, model: FinalModel, output_directory: Path, all_rows: bool, mlflow: bool
) -> None:
    """Write `model` to `output_directory`, atomically replacing an earlier export there."""
    _validate_output_directory(output_directory)
    summary = _summarize_export(record, model)
    if all_rows:
        model = refit_on_all_rows(record, model)
    reference = {key: value for key, value in model.reference.items() if key != "history"}
    reference[PROVENANCE_KEY] = build_export_provenance(record, model, all_rows).to_state()
    model = replace(model, out_of_fold=None, reference=reference)
    card = format_model_card(summary, model, all_rows)
    with translate_storage_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with (
            lock_directory(output_directory),
            create_staging_directory(output_directory / STAGING_DIRECTORY) as staging,
        ):
            # Everything is written before anything is replaced, in case the disk is full.
            model_staging = staging / "model"
            model_staging.mkdir()
            model.write_files(model_staging)
            if mlflow:
                save_mlflow_model(model, model_staging, staging / "mlflow")
                write_atomic(staging / "mlflow" / CARD_FILE, card)
                _install_mlflow_export(staging / "mlflow", output_directory)
            else:
                write_atomic(model_staging / CARD_FILE, card)
                commit_files(model_staging, output_directory, MODEL_FILE_PATTERNS)
                _delete_mlflow_files(output_directory)


def _validate_output_directory(directory: Path) -> None:
    if not directory.exists():
        return
    if directory.is_dir():
        names = {path.name for path in directory.iterdir()} - {LOCK_FILE}
        is_export = has_committed_file(directory, CARD_FILE) and find_export(directory) is not None
        # A staging directory remains from a killed export, which had passed this validation.
        if not names or is_export or STAGING_DIRECTORY in names:
            return
    raise InputError(
        f"-o {directory} exists, and is no earlier export. Give a new or empty directory."
    )


def _install_mlflow_export(staging: Path, directory: Path) -> None:
    """Replace the code, which also reads the old model; then the model; then `MLmodel`."""
    finish_pending_commit(directory)

    def list_files(root: Path, pattern: str) -> set[Path]:
        return {path.relative_to(root) for path in root.glob(pattern) if path.is_file()}

    def move_files(paths: set[Path]) -> None:
        for path in sorted(paths, key=lambda path: path.name == MLFLOW_MANIFEST):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).replace(directory / path)

    code_files = list_files(staging, "code/**/*")
    stale_code_files = list_files(directory, f"{MLFLOW_PACKAGE_PATH}/**/*.py") - code_files
    move_files(code_files)
    for path in stale_code_files:
        (directory / path).unlink()
    (directory / MLFLOW_MODEL_PATH).parent.mkdir(exist_ok=True)
    commit_files(staging / MLFLOW_MODEL_PATH, directory / MLFLOW_MODEL_PATH, MODEL_FILE_PATTERNS)
    move_files(list_files(staging, "*"))
    for pattern in MODEL_FILE_PATTERNS:  # of an earlier plain export
        for path in list(directory.glob(pattern)):
            path.unlink()


def _delete_mlflow_files(directory: Path) -> None:
    """Delete those of an earlier MLflow export, if any, but none that the user has added."""
    if not (directory / MLFLOW_MANIFEST).is_file():
        return
    for name in MLFLOW_FILES:
        (directory / name).unlink(missing_ok=True)
    for path in (directory / MLFLOW_MODEL_PATH, directory / MLFLOW_PACKAGE_PATH):
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):  # it is not empty
            path.parent.rmdir()


def _summarize_export(record: TableRecord, model: FinalModel) -> TableRunSummary:
    """Return the run's summary, with its scores restated if `model` has another threshold."""
    summary = record.summary
    if summary.threshold in (None, model.scorer.threshold):
        return summary
    with (
        translate_storage_errors(record.directory),
        Journal.open_for_reading(record.directory) as journal,
    ):
        validation = journal.get_arrays("validation") or {}
    return restate_summary(summary, model, validation["truth"], validation["weights"])
