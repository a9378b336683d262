"""Train, tune and honestly score models on tables."""

# Lazy, so that `mltune --help` imports no numeric library.
lazy from mltune.api.ask_tell import Study
lazy from mltune.api.base_run import BaseRun, ScriptRun
lazy from mltune.api.estimators import Classifier, Regressor
lazy from mltune.api.fitting import train, tune
lazy from mltune.api.function import SearchResult, maximize, minimize
lazy from mltune.api.monitoring import compare, evaluate
lazy from mltune.api.run import Run, load
lazy from mltune.core.exceptions import InputError, MltuneError, TestRowsUsed

__version__ = "0.2.0"
__all__ = [
    "BaseRun",
    "Classifier",
    "InputError",
    "MltuneError",
    "Regressor",
    "Run",
    "ScriptRun",
    "SearchResult",
    "Study",
    "TestRowsUsed",
    "compare",
    "evaluate",
    "load",
    "maximize",
    "minimize",
    "train",
    "tune",
]
