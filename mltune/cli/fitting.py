"""The commands that make and score a run."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mltune.cli.output import Output, build_document
from mltune.core import requirements
from mltune.core.exceptions import InputError, MltuneError
from mltune.core.requirements import MODEL_COSTS, Requirement
from mltune.core.serialization import Number
from mltune.core.shell import format_shell_command
from mltune.reporting import progress, terminal, wording
from mltune.reporting.terminal import print_line, print_notes
from mltune.run.kind import Command, EvaluationOptions, RunRequest
from mltune.run.record import RunRecord
from mltune.run.registry import plan_request
from mltune.run.session import Session
from mltune.storage.files import translate_storage_errors, write_atomic
lazy from mltune.api.base_run import BaseRun
lazy from mltune.api.refit import create_refit_request
lazy from mltune.api.run import load
lazy from mltune.cli.starter import build_starter_spec
lazy from mltune.run.evaluation import evaluate_run
lazy from mltune.script.options import ScriptSpec
lazy from mltune.tabular.data.leakage import describe_findings
lazy from mltune.tabular.run.ledger import find_ledger
lazy from mltune.tabular.spec.json_schema import build_json_schema
lazy from mltune.tabular.spec.plan import make_plan
lazy from mltune.tabular.spec.sections import parse_spec
lazy from mltune.tabular.splitting.description import describe_split


def _enforce_requirements(
    record: RunRecord, conditions: list[Requirement], scores: dict[str, Number], partition: str
) -> None:
    if any(condition.metric in MODEL_COSTS for condition in conditions):
        scores = scores | record.measure_costs()
    requirements.enforce_requirements(conditions, scores, partition)


class FittingCommands(Output):
    def train(self, **options: Any) -> None:
        self._fit("train", **options)

    def tune(self, **options: Any) -> None:
        self._fit("tune", **options)

    def _fit(
        self,
        command: Command,
        spec: Path | None,
        overrides: tuple[str, ...],
        out: Path | None,
        workers: int | None,
        cluster: str | None,
        require: tuple[str, ...],
        evaluate: bool = False,
        reuse_test: bool = False,
        **flags: object,
    ) -> None:
        if spec is None and flags["data"] is None and not overrides:
            raise InputError(
                f"Give a spec, or a table: mltune {command} --data FILE --target COLUMN"
            )
        conditions = [Requirement.parse(text) for text in require]
        request = RunRequest(
            command=command,
            document=build_document(spec, overrides, **flags),
            output_directory=out,
            worker_count=workers,
            cluster=cluster,
            start_time=self.start_time,
        )
        self._run_request(request, conditions, evaluate, reuse_test)

    def refit(self, run: Path, spec: Path | None, require: tuple[str, ...], **options: Any) -> None:
        conditions = [Requirement.parse(text) for text in require]
        request = create_refit_request(load(spec, run) if spec else load(run), **options)
        self._run_request(replace(request, start_time=self.start_time), conditions)

    def _run_request(
        self,
        request: RunRequest,
        conditions: list[Requirement],
        evaluate: bool = False,
        reuse_test: bool = False,
    ) -> None:
        record = self._run_session(request, conditions, evaluate)
        try:
            # The test set is not scored unless the validation scores meet every condition.
            conditions += record.list_requirements()
            scores = record.summary.validation_metrics
            _enforce_requirements(record, conditions, scores, "validation")
            if evaluate:
                record = evaluate_run(record, EvaluationOptions(request.document, reuse_test))
        finally:
            if record.state.test:
                terminal.show_test_result(record, self.out)
            terminal.show_results(record, self.out)
            print_line(self.out, f"\nSaved in {format_shell_command(record.summary.run)}")
            self.print_json(record.summary.to_json())
        if not record.state.test and (hint := record.suggest_evaluation(request.document)):
            print_line(self.out, hint, "dim")

    def _run_session(
        self, request: RunRequest, conditions: list[Requirement], will_evaluate: bool
    ) -> RunRecord:
        kind = plan_request(request)
        observer = progress.SearchProgress(self.err)
        session = Session(kind, observer)
        if (metric_names := kind.list_metric_names()) is not None:
            requirements.validate_metric_names(conditions, metric_names)
        if will_evaluate:
            kind.check_has_test_set()
        progress.show_plan(kind, self.err)
        try:
            with closing(observer):
                return session.run()
        except (KeyboardInterrupt, MltuneError) as error:
            if session.record is not None:
                self._show_unfinished(session.record, isinstance(error, KeyboardInterrupt))
            raise

    def _show_unfinished(self, record: RunRecord, is_interrupted: bool) -> None:
        terminal.show_results(record, self.out)
        self.print_json(record.summary.to_json())
        if is_interrupted:
            command = format_shell_command("mltune", *sys.argv[1:])
            message = f"To resume, run the same command again: {command}"
            print_line(terminal.create_console(stderr=True), message)

    def evaluate(
        self,
        run: Path,
        out: Path | None,
        reuse_test: bool,
        require: tuple[str, ...],
        known: tuple[str, ...],
    ) -> None:
        conditions = [Requirement.parse(text) for text in require]
        loaded = load(run, out)
        if not isinstance(loaded, BaseRun):
            raise InputError(f"{run} is an export, which has no test rows. Add --data FILE.")
        if (metric_names := loaded.record.list_metric_names()) is not None:
            requirements.validate_metric_names(conditions, metric_names)
        scores = loaded.evaluate(reuse_test, known)["metrics"]
        terminal.show_test_result(loaded.record, self.out, with_title=True)
        self.print_json(loaded.summary)
        _enforce_requirements(loaded.record, conditions, scores, "test")

    def init(
        self,
        data: Path,
        target: str | None,
        horizon: int | None,
        overrides: tuple[str, ...],
        output: Path | None,
    ) -> None:
        output = output or Path(f"{data.name.split('.')[0]}.yaml")
        has_target = bool(target) or any("target=" in override for override in overrides)
        if not has_target and horizon is None:
            overrides = ("data.task=clustering", *overrides)
        document = build_document(None, overrides, data=data, target=target, horizon=horizon)
        with document.locate_errors():
            spec = parse_spec(document.values)
            plan = make_plan(spec, "tune", ledger=find_ledger(spec, output))
        table = plan.dataset.summary
        text = build_starter_spec(plan, document.values, output.parent)
        terminal.show_columns(self.out, table.columns)
        print_line(self.out, "\n" + wording.format_task(table, plan.scorer.name))
        print_line(self.out, wording.format_row_counts(table.rows))
        print_line(self.out, f"Split: {describe_split(plan.spec.split, table.scope)}")
        print_notes(self.out, (*table.notes, *describe_findings(table.leakage)))
        with translate_storage_errors(output):
            if output.is_file() and output.read_bytes() not in (b"", text.encode()):
                raise InputError(f"{output} exists, and is left as it is. Give -o another name.")
            output.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(output, text)
        self.print_json(table.to_json() | {"spec": str(output)})
        print_line(
            self.out, f"Wrote {output}. Next: mltune tune {format_shell_command(str(output))}"
        )

    def schema(self) -> None:
        print(json.dumps(build_json_schema(ScriptSpec.model_json_schema()), indent=2))
