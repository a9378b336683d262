"""`objective.test`, run once for the best trial, through the ledger."""

import hashlib
import json
from pathlib import Path

import numpy as np

from mltune.core.exceptions import InputError, MltuneError, SpecKeyError
from mltune.core.formatting import format_list
from mltune.core.jobs import Job, JobControl
from mltune.core.user_code import find_referenced_files
from mltune.run.evaluation_guard import EvaluationRequest, evaluate_once
from mltune.run.kind import EvaluationOptions
from mltune.run.resuming import find_differing_keys
from mltune.run.state import Stage
from mltune.run.summary import EvaluationResult
from mltune.script.command import CommandObjective
from mltune.script.dependencies import find_changed_files
from mltune.script.options import ScriptSpec, parse_script_spec
from mltune.script.output import read_log_tail
from mltune.script.plan import hash_script_code
from mltune.script.record import ScriptRecord
from mltune.script.template import split_command
from mltune.script.trial_directory import TrialDirectory
from mltune.storage.evaluations import ModelIdentity
from mltune.storage.files import get_relative_path
from mltune.storage.ledger import Ledger

LOG_TAIL_LINE_COUNT = 15
_KEY = ("objective", "test")


def _hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def score_best_trial(record: ScriptRecord, options: EvaluationOptions) -> EvaluationResult:
    """Runs the test command of the spec that the user named. The run's copy is never run."""
    if record.state.stage == Stage.SEARCHING or record.best_trial is None:
        raise InputError(f"{record.directory} is unfinished. Run its `tune` command again.")
    if options.document is None:
        raise InputError(
            "A run directory never runs code. Name its spec: "
            f"mltune evaluate SPEC --out {record.summary.run}"
        )
    with options.document.locate_errors():
        spec = parse_script_spec(options.document.values)
        _check_code_unchanged(record, spec)
        return _score_once(record, spec, record.best_trial.trial, options.allow_reuse)


def _check_code_unchanged(record: ScriptRecord, spec: ScriptSpec) -> None:
    state = record.state
    changed_files = [path[0] for path in find_differing_keys(state.code, hash_script_code(spec))]
    changed_files += find_changed_files(state.dependencies, Path(spec.objective.folder or "."))
    if changed_files:
        raise InputError(
            f"{format_list(changed_files)} has changed since {record.summary.run} was tuned. "
            "Restore it, or tune again."
        )


def _score_once(
    record: ScriptRecord, spec: ScriptSpec, trial: int, allow_reuse: bool
) -> EvaluationResult:
    if spec.objective.test is None:
        raise SpecKeyError(
            _KEY,
            "give the command that scores test data, as in `python score.py {checkpoint}`.",
        )
    script_directory = Path(spec.objective.folder or ".")
    ledger = Ledger.find(record.directory, script_directory)
    argv = split_command(spec.objective.test, _KEY)
    test_id = _compute_test_id(argv, script_directory, ledger.path.parent)
    model_digest = _hash_values(record.state.identity, trial, record.get_config(trial))
    request = EvaluationRequest(
        run_directory=record.directory,
        model=ModelIdentity(model_digest, recipes=[], predictions=None),
        row_ids=np.array([int(test_id, 16)], np.uint64),
        allow_reuse=allow_reuse,
    )
    # One lock per test command: while it runs, only an evaluation of the same one waits.
    with ledger.lock(test_id):
        history = ledger.list_evaluations()
        return evaluate_once(
            ledger, request, history, lambda: _run_test_command(record, spec, trial)
        )


def _compute_test_id(argv: list[str], script_directory: Path, ledger_directory: Path) -> str:
    """A script's test rows are not visible, so the paths in its command identify them.

    With no paths, the entire command does. File contents play no part, so an edited script does not
    get another first evaluation.
    """
    arguments = [script_directory / argument for argument in argv[1:] if Path(argument).suffix]
    paths = [*filter(Path.is_file, arguments), *find_referenced_files(argv, script_directory)]
    names = sorted({get_relative_path(path, ledger_directory) for path in paths})
    return _hash_values(names or [get_relative_path(script_directory, ledger_directory), argv])[:16]


def _run_test_command(record: ScriptRecord, spec: ScriptSpec, trial: int) -> EvaluationResult:
    goal = record.results.goal
    trial_directory = TrialDirectory.for_trial(record.directory, trial)
    options = spec.objective.model_copy(update={"command": spec.objective.test, "budget": None})
    objective = CommandObjective(record.spec.model_copy(update={"objective": options}), None)
    job = Job(record.get_config(trial), 0, (record.get_full_budget({}),), trial=trial)
    log = record.directory / "test-log.txt"
    log.unlink(missing_ok=True)
    curve, failure = objective.run_logged(job, JobControl(), trial_directory, log)
    if failure or not curve.metrics:
        reason = failure[1] if failure else "it reported no number"
        log_tail = "\n".join(read_log_tail(log, LOG_TAIL_LINE_COUNT))
        raise MltuneError(f"The test command failed, so nothing was recorded: {reason}\n{log_tail}")
    by_name = sorted(
        curve.metrics, key=lambda name: ("test" not in name.lower(), name != goal.name)
    )
    return EvaluationResult(
        value=curve.metrics[by_name[0]],
        low=None,
        high=None,
        metrics={name: curve.metrics[name] for name in by_name},
        baseline=None,
        rows=0,
        notes=(),
        resampled="",
        score_of="the test command",
    )
