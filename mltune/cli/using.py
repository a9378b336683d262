"""The commands that use finished runs."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mltune.api.predictor import Predictor
from mltune.api.run import Run, load_predictor
from mltune.api.submission import ValueKind, build_submission, warn_about_unused_rows
from mltune.cli.output import Output, build_document
from mltune.core.exceptions import InputError, RequirementNotMet
from mltune.core.formatting import format_count
from mltune.core.shell import format_shell_command
from mltune.core.types import Json
from mltune.reporting import hand_off, wording
from mltune.reporting.status import print_status
from mltune.reporting.terminal import print_line
from mltune.run import housekeeping
from mltune.run.outputs import check_output_path
from mltune.run.registry import open_runs
from mltune.run.status import read_status, watch_status
from mltune.run.table_files import CsvWriter, FormulaText, select_writer
from mltune.storage.files import open_atomic, translate_storage_errors
from mltune.tabular.run.comparison import compare
lazy from mltune.reporting.html import write_report

MIN_COMPARED_RUNS = 2
MISSING_TABLE_MESSAGE = "Give a table to predict, or else --validation."


def parse_reading_keys(overrides: tuple[str, ...]) -> Json:
    settings = build_document(None, overrides).values
    if set(settings) - {"data"} or not isinstance(keys := settings.get("data", {}), dict):
        raise InputError("--set: this command takes only the `data` keys for reading a file.")
    return keys


def _require_run(predictor: Predictor) -> Run:
    if not isinstance(predictor, Run):
        raise InputError(
            f"{predictor.folder} is an export, and has no validation rows. Name its run."
        )
    return predictor


class UsingCommands(Output):
    def predict(
        self,
        run: Path,
        data: Path | None,
        validation: bool,
        overrides: tuple[str, ...],
        output: Path | None,
        formula_text: FormulaText | None,
        like: Path | None,
        like_values: ValueKind | None,
        history: Path | None,
        **options: Any,
    ) -> None:
        if validation and data is not None:
            raise InputError(MISSING_TABLE_MESSAGE)
        if history and (validation or like):
            raise InputError("--history cannot be combined with --validation or --like.")
        if like and (validation or options["keep"] or options["interval"]):
            raise InputError("--like sets the columns: omit --keep, --interval and --validation.")
        if like_values and not like:
            raise InputError("--like-values needs --like.")
        reading = parse_reading_keys(overrides)
        predictor = load_predictor(run)
        if isinstance(predictor, Run) and (test := predictor.record.state.test) and test.look > 1:
            print_line(
                self.err,
                f"Test evaluations: {wording.format_evaluation_count(test)}.",
                "yellow",
            )
        if validation:
            batches: Iterable[pd.DataFrame] = [_require_run(predictor).validation_table(**options)]
        elif not like and (history or predictor.is_forecaster):
            if options.pop("threshold") is not None:
                raise InputError("--threshold requires a target with two classes.")
            batches = [predictor.forecast(data, history, **options | reading)]
        elif data is None:
            raise InputError(MISSING_TABLE_MESSAGE)
        elif like:
            threshold = options["threshold"]
            batches = [build_submission(predictor, data, like, like_values, threshold, reading)]
            if isinstance(predictor, Run):
                warn_about_unused_rows(predictor.record)
        else:
            batches = predictor.prediction_blocks(data, **options | reading)
        csv_writer = CsvWriter(formula_text, range(1 if like else len(options["keep"])))
        inputs = [data, like, history]
        self._write_batches(batches, "prediction", predictor, inputs, output, csv_writer)

    def _write_batches(
        self,
        batches: Iterable[pd.DataFrame],
        noun: str,
        predictor: Predictor,
        inputs: list[Path | None],
        output: Path | None,
        csv_writer: CsvWriter,
    ) -> None:
        if output is None or str(output) == "-":
            csv_writer(sys.stdout.buffer, batches)
            return
        records = [predictor.record] if isinstance(predictor, Run) else []
        model_files = (
            []
            if records
            else [*predictor.folder.rglob("*.npz"), *predictor.folder.rglob("model.json")]
        )
        check_output_path(output, records, *filter(None, inputs), *model_files)
        write_table = select_writer(output, csv_writer)
        with translate_storage_errors(output):
            output.parent.mkdir(parents=True, exist_ok=True)
            with open_atomic(output) as file:
                row_count = write_table(file, batches)
        print_line(self.err, f"Wrote {format_count(row_count, noun)} to {output}")

    def explain(
        self,
        run: Path,
        data: Path | None,
        by: tuple[str, ...],
        keep: tuple[str, ...],
        overrides: tuple[str, ...],
        output: Path | None,
        formula_text: FormulaText | None,
        top: int | None,
    ) -> None:
        if (by or self.as_json) if data else (output or keep or overrides or top or formula_text):
            raise InputError(
                "--by and --json are for a run alone; -o, --keep, --top, --formula-text and --set "
                "need DATA."
            )
        predictor = load_predictor(run)
        if data is not None:
            reading = parse_reading_keys(overrides)
            if top:
                batches = predictor.iter_reason_codes(data, top, keep, **reading)
            else:
                batches = predictor.iter_contributions(data, keep, **reading)
            csv_writer = CsvWriter(formula_text, range(len(keep)))
            self._write_batches(batches, "explanation", predictor, [data], output, csv_writer)
            return
        explanation = _require_run(predictor).build_explanation(by)
        hand_off.show_explanation(self.out, explanation)
        self.print_json(explanation.to_json())

    def export(self, run: Path, output: Path, **options: Any) -> None:
        _require_run(load_predictor(run)).export(output, **options)
        size = hand_off.format_size(housekeeping.measure_directory_size(output))
        print_line(
            self.out,
            f"Wrote {format_shell_command(str(output))} ({size}); its model card is card.md.",
        )

    def report(self, runs: tuple[Path, ...], output: Path | None) -> None:
        path, compared = write_report(runs, output)
        if compared:
            hand_off.show_comparison(self.out, compared)
        print_line(self.out, f"Wrote {path}")

    def runs(self, directory: Path | None) -> None:
        if listed_runs := housekeeping.list_runs(directory):
            hand_off.show_runs(self.out, listed_runs)
        else:
            print_line(
                self.out, f"There is no run in {directory or 'runs'}. `mltune tune` makes one."
            )
        self.print_json([run.to_json() for run in listed_runs])

    def status(self, run: Path, watch: bool) -> None:
        for status in watch_status(run) if watch else [read_status(run)]:
            print_status(self.out, status)
            if self.as_json:
                print(status.model_dump_json(indent=None if watch else 2), flush=True)

    def compare(self, runs: tuple[Path, ...], require: str | None) -> None:
        with open_runs(runs) as opened_runs:
            if len(opened_runs) < MIN_COMPARED_RUNS:
                raise InputError("Name two runs or more; `mltune runs` lists them.")
            compared = compare(opened_runs)
        hand_off.show_comparison(self.out, compared)
        self.print_json([run.to_json() for run in compared])
        first = compared[0]
        last = compared[-1]
        if require and last.difference and last.difference.verdict != "better":
            raise RequirementNotMet(
                f"{last.folder} is not better than {first.folder}: {last.difference}"
            )

    def clean(self, runs: tuple[Path, ...]) -> None:
        size = hand_off.format_size(housekeeping.delete_checkpoints(runs))
        print_line(
            self.out,
            f"Deleted {size} of checkpoints.",
        )
