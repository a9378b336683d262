"""The public interface that every run has."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mltune.config.document import SpecDocument
from mltune.core.types import Json
from mltune.run.directory import PathLike
from mltune.run.evaluation import evaluate_run
from mltune.run.kind import EvaluationOptions
from mltune.run.record import RunRecord
lazy from mltune.reporting.html import write_report


class BaseRun:
    """A run of any kind of objective, as `train`, `tune` and `load` return it.

    Attributes:
        folder: The absolute path of the run directory.
    """

    def __init__(self, record: RunRecord, document: SpecDocument | None = None) -> None:
        self.record = record
        self.folder = record.directory
        self._document = document  # the spec that the user named; only its code is run

    @property
    def trials(self) -> pd.DataFrame:
        """A row per trial, best first, as in trials.csv."""
        return self.record.trials.copy()

    @property
    def summary(self) -> Json:
        """The content of summary.json."""
        return self.record.summary.to_json()

    def evaluate(self, reuse_test: bool = False, known: str | Sequence[str] = ()) -> Json:
        """Scores the test set once. Later calls return the recorded result.

        For a script, this runs `objective.test` with the best config.

        Args:
            reuse_test: Whether to score test rows on which another model was scored.
            known: Columns reported as target leakage that are known at prediction time.

        Returns:
            `summary["test"]`.

        Raises:
            TestRowsUsed: If another model was scored on the test rows and `reuse_test` is false.
            InputError: If the run is unfinished, its data or code has changed, or it has
                overwhelming evidence of leakage that neither `known` nor `data.known` confirms.
        """
        options = EvaluationOptions(
            document=self._document,
            allow_reuse=reuse_test,
            known_columns=[known] if isinstance(known, str) else known,
        )
        self._set_record(evaluate_run(self.record, options))
        result: Json = self.summary["test"]
        return result

    def _set_record(self, record: RunRecord) -> None:
        self.record = record

    def report(self, out: PathLike | None = None) -> Path:
        """Writes the HTML report.

        Args:
            out: The file or directory to write to. By default, report.html in the run directory.

        Returns:
            The path of the report.

        Raises:
            InputError: If `out` is a file that a run needs.
        """
        return write_report([self.record.directory], out).path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder)!r})"


class ScriptRun(BaseRun):
    """A run that tuned a command or a function. It holds no model, so it cannot predict."""
