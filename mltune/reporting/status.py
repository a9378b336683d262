"""The output of `mltune status`."""

from rich.console import Console

from mltune.core.formatting import format_count, format_number
from mltune.reporting.terminal import print_line
from mltune.reporting.wording import format_status_counts
from mltune.run.status import RunStatus, TrialStatus

MAX_PENDING_LINES = 8


def print_status(console: Console, status: RunStatus) -> None:
    print_line(console, f"{status.run}: {status.state}", "bold")
    counts = format_status_counts(status.trials)
    trial_limit = f" of {status.trial_limit:,}" if status.trial_limit else ""
    time_limit = f" of {status.time_limit:,.0f}" if status.time_limit else ""
    breakdown = f" ({counts})" if counts else ""
    config_count = sum(status.trials.values()) - status.repeats
    repeats = f", and {format_count(status.repeats, 'repeat')}" if status.repeats else ""
    print_line(console, f"Trials: {config_count:,}{trial_limit}{repeats}{breakdown}")
    print_line(console, f"Time: {status.seconds:,.0f}{time_limit} s")
    if best := status.best:
        print_line(
            console,
            f"Best: {status.metric} {format_number(best.validation)}, {_format_trial(best)}",
        )
    for trial in status.pending[:MAX_PENDING_LINES]:
        print_line(console, f"Pending: {_format_trial(trial)}")
    if len(status.pending) > MAX_PENDING_LINES:
        print_line(console, f"Pending: {len(status.pending) - MAX_PENDING_LINES:,} more")
    if status.state == "stopped":
        print_line(console, "To resume, run its `tune` command again.", "dim")


def _format_trial(trial: TrialStatus) -> str:
    settings = ", ".join(f"{key}={format_number(value)}" for key, value in trial.config.items())
    return f"trial {trial.trial} ({settings})" if settings else f"trial {trial.trial}"
