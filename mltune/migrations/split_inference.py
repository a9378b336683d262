"""Formats 1 and 2 did not record whether a run's split was stated or inferred."""

from collections.abc import Sequence

from mltune.core.notes import Note

# Format 2 began the note about an inferred split with one of these.
_NOTE_PREFIXES = ("Split by ", "Copies stay on one side")


def has_inference_note(notes: Sequence[Note]) -> bool:
    """Whether a run's `notes` show that its groups, time or duplicate sets were inferred."""
    return any(note.message.startswith(_NOTE_PREFIXES) for note in notes)
