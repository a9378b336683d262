"""Ending a search that has failed, in such a way that the same command tries again."""

from pathlib import Path

from mltune.core.exceptions import MltuneError
from mltune.core.formatting import format_count
from mltune.script.outage import Outage
from mltune.script.output import read_log_tail
from mltune.script.plan import ScriptPlan
from mltune.script.trial_directory import TrialDirectory
from mltune.storage.files import get_relative_path
from mltune.storage.journal import Journal
from mltune.tuning.results import Results

SHOWN_LINE_COUNT = 15
USAGE_EXIT_CODE = 2  # of argparse and Click


def discard_search(results: Results, journal: Journal, run_directory: Path) -> None:
    """No trial succeeded, and the cause may lie outside the run."""
    journal.delete_search()
    for trial in results.latest:
        TrialDirectory.for_trial(run_directory, trial).delete_state()


def build_outage_error(outage: Outage, run_directory: Path | None) -> MltuneError:
    last = outage.failures[0]
    return MltuneError(
        f"{len(outage.failures)} consecutive trials failed in the same way, and the config of "
        f"trial {outage.control_trial}, which succeeded earlier, now fails too. These failures are "
        "not recorded. Fix the cause, and run the same command to resume.\n"
        f"Trial {last.trial}: {last.note}{_format_log_tail(run_directory, last.trial)}"
    )


def build_no_result_error(
    results: Results, run_directory: Path | None, plan: ScriptPlan
) -> MltuneError:
    best = results.rank_trials()[0]
    trials = format_count(len(results.latest), "trial")
    if best.status == "complete":
        return MltuneError(f"No trial meets `require`, of {trials}. The best {best.note}.")
    subject = "call of the function" if plan.function else "trial"
    message = f"No {subject} succeeded, of {trials}. Trial {best.trial}: {best.note}"
    message += _format_log_tail(run_directory, best.trial)
    values = results.configs[best.trial].values()
    is_usage_error = best.note.startswith(f"exit code {USAGE_EXIT_CODE}:")
    if is_usage_error and any(isinstance(value, bool | list) for value in values):
        message += "\nA boolean or a list is passed as JSON. For a bare flag, use {args} in the "
        message += "command; for one argument for each item, use {args} or {*key}."
    return MltuneError(message)


def _format_log_tail(run_directory: Path | None, trial: int) -> str:
    if run_directory is None:
        return ""
    path = TrialDirectory.for_trial(run_directory, trial).log
    text = "".join(f"\n  {line}" for line in read_log_tail(path, SHOWN_LINE_COUNT))
    return f"\nThe end of {get_relative_path(path, Path.cwd())}:{text}" if text else ""
