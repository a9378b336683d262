"""Model states of formats 1 and 2. Every function returns a current state unchanged."""

import zlib

import numpy as np

from mltune.core.types import Json


def migrate_boosting_state(state: Json) -> Json:
    """Compresses the segments that hold LightGBM's model as plain text."""
    return state | {"stretches": [_compress_segment(segment) for segment in state["stretches"]]}


def _compress_segment(segment: Json) -> Json:
    if "text" not in segment:
        return segment
    deflated = np.frombuffer(zlib.compress(bytes(segment["text"]), 1), np.uint8)
    return {"first": segment["first"], "deflated": deflated}


def add_target_scale(state: Json) -> Json:
    """Adds `scale` to a `forest` or `kernel` state that was fitted to an unscaled target."""
    return {"scale": 1.0} | state


def migrate_estimator_state(state: Json) -> Json:
    """Adds the defaults for unnamed input columns and an unscaled target."""
    return {"columns": None, "target": [0, 1]} | state


def migrate_network_state(state: Json) -> Json:
    """Renames the key `kept` of every restart to `best_weights`."""
    restarts = [
        {"best_weights" if key == "kept" else key: value for key, value in restart.items()}
        for restart in state["starts"]
    ]
    return state | {"starts": restarts}
