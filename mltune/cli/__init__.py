"""The `mltune` command. This module loads no numeric library, so that `--help` is quick."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import mltune
from mltune.cli.strict_command import StrictCommand
from mltune.core.cpu import SINGLE_THREAD_ENVIRONMENT

START_TIME = time.monotonic()  # `search.time` covers the imports too
INTERRUPTED_EXIT_CODE = 130


def _combine_options(*decorators: Callable[..., Any]) -> Callable[..., Any]:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _format_examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  mltune {command}" for command in commands)


def _run_command(name: str, options: dict[str, Any]) -> None:
    try:
        if name == "tune" and not (options["spec"] or options["overrides"] or options["cluster"]):
            from mltune.engine.native import LIBRARIES

            LIBRARIES[
                "float32"
            ].start()  # the default portfolio has networks; compile while pandas loads
        from mltune.cli import commands

        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        commands.run_command(name, options, START_TIME)
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED_EXIT_CODE)


def _drop_options(options: dict[str, Any], names: tuple[str, ...], message: str) -> dict[str, Any]:
    """Returns `options` without `names`. Raises with `message` if one of those is set."""
    if any(options[name] for name in names):
        raise click.UsageError(message)
    return {name: value for name, value in options.items() if name not in names}


_PATH = click.Path(path_type=Path)
_set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a spec key, such as model.width=64.",
)
_quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress and no notes.")
_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print only the summary, as JSON."
)
_require_option = click.option(
    "--require", multiple=True, metavar="CONDITION", help='Exit 4 unless it holds: "rmse<0.5".'
)
_reuse_option = click.option(
    "--reuse-test", is_flag=True, help="Score test rows that another model was scored on."
)
_threshold_option = click.option(
    "--threshold", type=float, metavar="T", help="Give the positive class above this probability."
)
_labelled_data_options = _combine_options(
    click.option("--data", type=_PATH, help="New labelled rows to score."), _set_option
)
_horizon_option = click.option(
    "--horizon", type=int, metavar="STEPS", help="Forecast this many time steps of each series."
)
_by_option = click.option(
    "--by", multiple=True, metavar="COLUMN", help="Add scores by this column's values."
)
_runs_argument = click.argument("runs", type=_PATH, nargs=-1, required=True)
_prediction_options = _combine_options(
    click.argument("run", type=_PATH),
    click.argument("data", type=_PATH, required=False),
    click.option(
        "--output",
        "-o",
        type=_PATH,
        help="A .csv, .parquet, .jsonl or .xlsx file. [default: CSV on standard output]",
    ),
    click.option(
        "--formula-text",
        type=click.Choice(["escape", "raw"]),
        help="In CSV, prefix an apostrophe to text such as =1+1, or write it unchanged.",
    ),
    click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an id."),
    _set_option,
    _quiet_option,
)
_worker_options = _combine_options(
    click.option(
        "--workers",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Jobs at once. [default: the usable cores; for a script, 1]",
    ),
    click.option("--cluster", metavar="ADDRESS", help="Run the jobs on this Dask scheduler."),
)
_fitting_options = _combine_options(
    click.argument("spec", type=_PATH, required=False),
    click.option("--data", type=_PATH, help="The table; short for --set data.path=."),
    click.option("--target", metavar="COLUMN", help="The column to predict."),
    _horizon_option,
    _set_option,
    click.option("--out", type=_PATH, help="The run directory. [default: runs/NAME-HASH]"),
    _worker_options,
    _require_option,
    _json_option,
    _quiet_option,
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_format_examples(
        "tune --data houses.csv --target price --time 60s", "evaluate runs/houses-1a2b3c4d"
    )
    + "\n\nExit codes: 0 done; 1 no trial succeeded, or the run had to stop; 2 bad input; "
    "3 test rows already used; 4 a --require not met; 130 interrupted.",
)
@click.version_option(mltune.__version__, prog_name="mltune", message="%(prog)s %(version)s")
def cli() -> None:
    """AutoML and hyperparameter tuning for tables and for your own scripts."""


cli.command_class = StrictCommand


@cli.command(
    epilog=_format_examples("train spec.yaml", "train spec.yaml --set optimizer.learning_rate=0.01")
)
@_fitting_options
def train(**options: Any) -> None:
    """Fit one config and show its scores and loss curve."""
    _run_command("train", options)


@cli.command(
    epilog=_format_examples(
        "tune spec.yaml",
        "tune --data houses.csv --target price --time 60s",
        "tune --data sales.csv --target sales --horizon 28",
        'tune spec.yaml --json --require "rmse<0.5"',
    )
)
@_fitting_options
@click.option(
    "--time", "duration", metavar="DURATION", help="A limit on the entire command: 90s, 5m, 2h."
)
@click.option("--evaluate", is_flag=True, help="Then score the test rows.")
@_reuse_option
def tune(**options: Any) -> None:
    """Search for the best config and fit the final model.

    The same command resumes an unfinished run. Larger limits extend it, until it is evaluated.
    """
    _run_command("tune", options)


@cli.command(epilog=_format_examples("refit runs/may --data history.csv --out runs/june"))
@click.argument("run", type=_PATH)
@click.option("--data", type=_PATH, required=True, help="All the rows to learn from, old and new.")
@click.option("--out", type=_PATH, required=True, help="The directory of the new run.")
@click.option("--spec", type=_PATH, help="RUN's spec, if it names a custom metric or estimator.")
@_combine_options(_set_option, _worker_options, _require_option, _json_option, _quiet_option)
def refit(**options: Any) -> None:
    """Train a run's final model again on new data, with no search."""
    _run_command("refit", options)


@cli.command(
    epilog=_format_examples(
        "evaluate runs/houses-1a2b3c4d",
        'evaluate spec.yaml --require "rmse<0.5"',
        "evaluate model --data march.csv --by region",
    )
)
@_combine_options(
    click.argument("run", type=_PATH), _reuse_option, _require_option, _json_option, _quiet_option
)
@click.option("--out", type=_PATH, help="With a spec: its run directory, if it has several.")
@click.option(
    "--known",
    multiple=True,
    metavar="COLUMN",
    help="Confirm that a column reported as leakage is known at prediction time.",
)
@_combine_options(_labelled_data_options, _by_option)
def evaluate(**options: Any) -> None:
    """Score the final model on the test rows, once; or on the new rows of --data.

    RUN is a run directory, or a spec that has exactly one run. With --data it may be an export.
    """
    if options["data"]:
        message = "--known is for the test evaluation; run that first, without --data."
        _run_command("evaluate_data", _drop_options(options, ("known",), message))
    else:
        names = ("data", "by", "overrides")
        _run_command("evaluate", _drop_options(options, names, "--by and --set need --data."))


@cli.command(
    epilog=_format_examples(
        "predict runs/houses-1a2b3c4d new.csv -o prices.csv",
        "predict spec.yaml new.csv --set data.encoding=cp1252",
    )
)
@_prediction_options
@click.option("--interval", type=float, metavar="LEVEL", help="Add low and high, as for 0.9.")
@_threshold_option
@click.option("--history", type=_PATH, help="For a forecast: newer labelled rows to start from.")
@click.option("--validation", is_flag=True, help="Instead of DATA: out-of-fold predictions.")
@click.option("--like", type=_PATH, help="Take the columns and ids of this sample submission.")
@click.option(
    "--like-values",
    type=click.Choice(["labels", "probabilities"]),
    help="What --like writes for two classes. [default: inferred from the sample]",
)
def predict(**options: Any) -> None:
    """Write one prediction for each row of DATA, in order. DATA may be - for standard input.

    Without DATA, a forecast gives the horizon after its history.
    """
    _run_command("predict", options)


@cli.command(
    epilog=_format_examples(
        "explain runs/churn --by region", "explain runs/churn new.csv -o why.csv"
    )
)
@_combine_options(_prediction_options, _json_option)
@_by_option
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="With DATA: each row's prediction and its K largest contributions.",
)
def explain(**options: Any) -> None:
    """Show feature importance and partial dependence; or, with DATA, Shapley values."""
    _run_command("explain", options)


@cli.command(
    epilog=_format_examples("export runs/houses -o model", "export runs/houses -o model --all-rows")
)
@_combine_options(click.argument("run", type=_PATH), _threshold_option, _quiet_option)
@click.option("--output", "-o", type=_PATH, required=True, help="The directory to write.")
@click.option("--all-rows", is_flag=True, help="First refit an evaluated run on every row.")
@click.option("--mlflow", is_flag=True, help="Write an MLflow model.")
def export(**options: Any) -> None:
    """Write the model alone, with a card, for `predict` and `explain` elsewhere."""
    _run_command("export", options)


@cli.command(epilog=_format_examples("runs", "runs old-runs --json"))
@_combine_options(
    click.argument("directory", type=_PATH, required=False), _json_option, _quiet_option
)
def runs(**options: Any) -> None:
    """List the runs in DIRECTORY, by default runs/."""
    _run_command("runs", options)


@cli.command(epilog=_format_examples("status runs/houses-1a2b3c4d", "status spec.yaml --watch"))
@click.argument("run", type=_PATH)
@click.option("--watch", is_flag=True, help="Print every change until the search ends.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, one a line.")
def status(**options: Any) -> None:
    """Show a run's progress and its best trial, also while it is running."""
    _run_command("status", options)


@cli.command(
    epilog=_format_examples(
        "compare runs/*",
        "compare runs/old runs/new --require better",
        "compare model runs/new --data march.csv",
    )
)
@_combine_options(_runs_argument, _json_option, _quiet_option)
@click.option(
    "--require",
    type=click.Choice(["better"]),
    help="Exit 4 unless the last run is significantly better than the first.",
)
@_combine_options(_labelled_data_options, _reuse_option)
def compare(**options: Any) -> None:
    """Compare runs with the first, on the validation rows that they share.

    With --data, compare two runs or exports on the rows that neither trained on.
    """
    if options["data"]:
        _run_command("compare_data", options)
    else:
        names = ("data", "overrides", "reuse_test")
        message = "--set and --reuse-test need --data."
        _run_command("compare", _drop_options(options, names, message))


@cli.command(epilog=_format_examples("clean runs/*"))
@_combine_options(_runs_argument, _quiet_option)
def clean(**options: Any) -> None:
    """Delete checkpoints, and never a model, a result or the ledger."""
    _run_command("clean", options)


@cli.command(
    epilog=_format_examples("report runs/houses-1a2b3c4d", "report runs/a runs/b -o compared.html")
)
@_combine_options(_runs_argument, _quiet_option)
@click.option(
    "--output",
    "-o",
    type=_PATH,
    help="[default: report.html, in the run directory if there is one run]",
)
def report(**options: Any) -> None:
    """Write an HTML report on a run, or compare several."""
    _run_command("report", options)


@cli.command(
    epilog=_format_examples(
        "init houses.csv --target price -o houses.yaml",
        "init old.csv --target y --set data.encoding=cp1252",
    )
)
@_combine_options(click.argument("data", type=_PATH), _set_option, _json_option, _quiet_option)
@click.option(
    "--target", metavar="COLUMN", help="The column to predict. Leave it out to find clusters."
)
@_horizon_option
@click.option(
    "--output", "-o", type=_PATH, help="The spec to write. [default: the table's name, .yaml]"
)
def init(**options: Any) -> None:
    """Show how a table is read and write a commented spec."""
    _run_command("init", options)


@cli.command(epilog=_format_examples("schema > mltune.schema.json"))
def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    _run_command("schema", {})


def main() -> None:
    # Before NumPy loads: idle BLAS threads would spin beside the workers.
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    gc.set_threshold(100_000)
    gc.disable()  # until the imports are done, which make many objects and no garbage
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        cli(prog_name="mltune")
    except SystemExit as exit_request:
        # Everything is on disk. A normal exit would wait for abandoned jobs' threads.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(int(exit_request.code or 0))
