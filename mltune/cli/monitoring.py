"""`evaluate --data` and `compare --data`."""

from pathlib import Path

from mltune.api.monitoring import load_scored_model
from mltune.api.run import load_predictor
from mltune.cli.output import Output
from mltune.cli.using import parse_reading_keys
from mltune.core.cpu import limit_blas_threads
from mltune.core.exceptions import InputError, RequirementNotMet
from mltune.core.requirements import Requirement, enforce_requirements
from mltune.reporting.monitoring import show_data_comparison, show_data_evaluation
from mltune.tabular.monitoring.comparison import compare_on_data
from mltune.tabular.monitoring.evaluation import evaluate_on_data

COMPARED_MODEL_COUNT = 2


class MonitoringCommands(Output):
    def evaluate_data(
        self,
        run: Path,
        data: Path,
        out: Path | None,
        by: tuple[str, ...],
        overrides: tuple[str, ...],
        reuse_test: bool,
        require: tuple[str, ...],
    ) -> None:
        conditions = [Requirement.parse(text) for text in require]
        reading = parse_reading_keys(overrides)
        with limit_blas_threads():
            evaluation = evaluate_on_data(
                load_scored_model(load_predictor(run, out)),
                data,
                by=by,
                allow_reuse=reuse_test,
                reading=reading,
                requirements=conditions,
            )
        show_data_evaluation(self.out, evaluation)
        self.print_json(evaluation.to_json())
        enforce_requirements(
            conditions, evaluation.test.metrics | (evaluation.costs or {}), f"on {data},"
        )

    def compare_data(
        self,
        runs: tuple[Path, ...],
        data: Path,
        overrides: tuple[str, ...],
        reuse_test: bool,
        require: str | None,
    ) -> None:
        if len(runs) != COMPARED_MODEL_COUNT:
            raise InputError(f"--data compares two models, OLD and NEW; got {len(runs)}.")
        if str(data) == "-":
            raise InputError("--data -: each model reads the table, so give a file.")
        reading = parse_reading_keys(overrides)
        old, new = map(load_scored_model, runs)
        with limit_blas_threads():
            comparison = compare_on_data(old, new, data, allow_reuse=reuse_test, reading=reading)
        show_data_comparison(self.out, comparison)
        self.print_json(comparison.to_json())
        if require and comparison.difference.verdict != "better":
            raise RequirementNotMet(
                f"{runs[1]} is not better than {runs[0]}: {comparison.difference}"
            )
