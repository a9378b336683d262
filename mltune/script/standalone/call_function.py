"""Calls the user's function with a config, and prints what it reports.

Usage: python call_function.py FILE.py:NAME CONFIG_PATH TRIAL_JSON
"""

import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REPORT_PREFIX = "mltune.report "
RESULT_PREFIX = "mltune.result "


class TrialStopped(BaseException):
    """Raised by `Trial.report` to end a pruned trial. `except Exception` does not catch it."""


@dataclass(frozen=True)
class Trial:
    """The optional second argument of a function that is tuned.

    Attributes:
        number: The trial's number, from 1.
        seed: A seed for this trial: the spec's `seed` + `number` - 1.
        budget: The units to train up to, or None without `objective.budget`.
        checkpoint: A directory of the trial's own, or None without a run directory.
    """

    number: int
    seed: int
    budget: int | None
    checkpoint: Path | None
    _on_report: Callable[[Any], None] = field(repr=False)

    def report(self, value: float | Mapping[str, float]) -> None:
        """Reports one unit of the budget: the objective's value, or a dict of metrics.

        If the trial is pruned, this call does not return.
        """
        self._on_report(value)


def call_function(function: Callable[..., Any], config: Any, trial: Trial) -> Any:
    """Passes `trial` to a second parameter that is required, or is named `trial`."""
    parameters = []
    with suppress(TypeError, ValueError):  # a built-in function may have no signature
        parameters = list(inspect.signature(function).parameters.values())[1:]
    for index, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.name == "trial" and parameter.kind != parameter.POSITIONAL_ONLY:
            return function(config, trial=trial)
        if index == 0 and parameter.default is parameter.empty:
            return function(config, trial)
    return function(config)


def convert_report(report: Any) -> float | dict[str, float]:
    """Entries of a dict that are not scalars, such as arrays and strings, are ignored."""
    if not isinstance(report, Mapping):
        return float(report)
    metrics = {}
    for name, value in report.items():
        if not isinstance(value, str | bytes):
            with suppress(TypeError, ValueError, RuntimeError):
                metrics[str(name)] = float(value.item() if hasattr(value, "item") else value)
    return metrics


def _load_function(name: str) -> Any:
    location, _, function_name = name.rpartition(":")
    if not location.endswith(".py"):
        sys.path[0] = os.getcwd()
        return getattr(importlib.import_module(location), function_name)
    path = Path(location).absolute()
    sys.path[0] = str(path.parent)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return getattr(module, function_name)


def _main(name: str, config_path: str, trial_json: str) -> None:
    output_descriptor = os.dup(1)  # the function may redirect its standard output
    settings = json.loads(trial_json)
    report_count = 0

    def write_message(prefix: str, report: Any) -> None:
        os.write(output_descriptor, f"\n{prefix}{json.dumps(convert_report(report))}\n".encode())

    def on_report(report: Any) -> None:
        nonlocal report_count
        if report_count == settings["budget"]:
            raise TrialStopped
        report_count += 1
        write_message(REPORT_PREFIX, report)

    config = json.loads(Path(config_path).read_text("utf-8"))
    checkpoint = Path(settings["checkpoint"])
    trial = Trial(settings["trial"], settings["seed"], settings["budget"], checkpoint, on_report)
    sys.argv = sys.argv[1:2]
    with suppress(TrialStopped):
        result = call_function(_load_function(name), config, trial)
        if inspect.isgenerator(result):
            for report in result:
                on_report(report)
                if report_count == settings["budget"]:
                    break
        elif result is not None:
            write_message(RESULT_PREFIX, result)


if __name__ == "__main__":
    _main(*sys.argv[1:])
