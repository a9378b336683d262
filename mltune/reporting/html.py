"""The HTML report: one file that needs no network."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from mltune.core.cpu import limit_blas_threads
from mltune.core.formatting import format_number
from mltune.reporting.page import build_comparison_page, build_run_page
from mltune.run.directory import PathLike
from mltune.run.outputs import check_output_path
from mltune.run.registry import open_runs
from mltune.storage.files import translate_storage_errors, write_atomic
from mltune.tabular.run.comparison import ComparedRun, compare

REPORT_FILE = "report.html"


class WrittenReport(NamedTuple):
    path: Path
    comparison: list[ComparedRun]  # empty for a single run


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mltune.reporting", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    return environment.get_template("report.html.j2")


def write_report(patterns: Sequence[PathLike], output: PathLike | None = None) -> WrittenReport:
    """Writes the report on one run, or the comparison of several."""
    with open_runs(patterns) as runs, limit_blas_threads():
        compared_runs = compare(runs) if len(runs) > 1 else []
        if compared_runs:
            page = build_comparison_page(runs, compared_runs)
        else:
            page = build_run_page(*runs[0])
        html = _load_template().render(page=page)
    records = [record for record, _ in runs]
    default_directory = Path(records[0].summary.run) if len(records) == 1 else Path()
    path = Path(output or default_directory)
    if path.is_dir():
        path /= REPORT_FILE
    check_output_path(path, records)
    with translate_storage_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, html)
    return WrittenReport(path, compared_runs)
