"""The tables of a journal in formats 1 and 2."""

import json
import math
import sqlite3

from mltune.core.jobs import TRAIN, VALIDATION

_FORMAT_1_TO_2 = """
BEGIN;
ALTER TABLE jobs ADD COLUMN scores TEXT;
CREATE TABLE arrivals (step INTEGER PRIMARY KEY, requests TEXT, starved INTEGER);
UPDATE jobs SET scores = encode_scores(validation, train);
PRAGMA user_version = 2;
COMMIT;
"""


def upgrade_journal(connection: sqlite3.Connection, version: int) -> None:
    """Upgrades the tables in place. Formats 2 and 3 have the same ones."""
    if version == 1:
        connection.create_function("encode_scores", 2, _encode_scores)
        connection.executescript(_FORMAT_1_TO_2)


def _encode_scores(validation: float | None, train: float | None) -> str:
    """Format 1 had a column for either score, with NULL for NaN."""
    scores = {VALIDATION: validation, TRAIN: train}
    return json.dumps({key: math.nan if score is None else score for key, score in scores.items()})
