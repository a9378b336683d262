"""The persistent state of a run. It is stored as one entry of the journal."""

from enum import StrEnum
from typing import Self

from pydantic import Field

from mltune.core.serialization import FrozenModel
from mltune.core.types import Json
from mltune.migrations.run_state import upgrade_state
from mltune.run.summary import EvaluationResult
from mltune.storage.journal import Journal
from mltune.tuning.options import STOPPING_LIMITS


class Stage(StrEnum):
    SEARCHING = "searching"  # also after an interrupt, a crash or a search with no success
    FINISHED = "finished"
    EVALUATED = "evaluated"


class RunState(FrozenModel):
    """A subclass gives `kind` a default: the name under which its kind is registered."""

    kind: str
    stage: Stage = Stage.SEARCHING
    identity: str
    command: str
    spec: Json
    spec_files: list[str] = Field(default=[])  # relative to the run directory
    stop_reason: str = "unfinished"
    seconds: float | None = None
    versions: dict[str, str] = Field(default={})
    test: EvaluationResult | None = None

    @classmethod
    def read(cls, journal: Journal) -> Self | None:
        """Returns None if the journal holds no run, or a run of another kind than `cls`."""
        stored = upgrade_state(journal.get("state"), journal.get)
        kind_field = cls.model_fields["kind"]
        if stored is None or not (kind_field.is_required() or kind_field.default == stored["kind"]):
            return None
        return cls.model_validate(stored)

    @classmethod
    def read_required(cls, journal: Journal) -> Self:
        """As `read`, for a caller that has already stored or found the state."""
        if (state := cls.read(journal)) is None:
            raise LookupError(f"The journal holds no {cls.__name__}.")
        return state

    def save(
        self, journal: Journal, arrays: dict[str, Json] | None = None, **changes: object
    ) -> Self:
        """Stores and returns this state with `changes`, and `arrays` in the same commit."""
        state = self.model_copy(update=changes)
        journal.put(arrays, state=state.to_state())
        return state

    def get_stopping_limits(self) -> Json:
        """Returns the limits under which the run finished."""
        return {key: self.spec["search"].get(key) for key in STOPPING_LIMITS}
