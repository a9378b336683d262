"""Spec keys with special syntax.

These apply while a document is parsed, before its kind of objective is known. Validation and the
meaning of each key belong to the packages above.
"""

from mltune.core.formatting import KeyPath

CASE_INSENSITIVE_KEYS = {
    "activation",
    "class_weight",
    "embedding",
    "final",
    "kernel",
    "loss",
    "metric",
    "model",
    "optimizer",
    "sample",
    "schedule",
    "strategy",
    "target_transform",
    "task",
    "threshold",
    "type",
}
# An override of a key removes these mutually exclusive siblings, if the spec file set them.
EXCLUSIVE_KEYS = {
    "split.folds": ["validation"],
    "split.validation": ["folds"],
    "split.group": ["independent", "spatial", "unseen"],
    "split.time": ["independent"],
    "split.spatial": ["independent", "group"],
    "split.duplicates": ["independent"],
    "split.independent": ["group", "time", "gap", "spatial", "unseen", "duplicates"],
    "data.path": ["sample"],
    "data.sample": ["path"],
}
PATH_KEYS = (("data", "path"), ("split", "test"), ("split", "follows"), ("objective", "folder"))
USER_DEFINED_SECTIONS = {"params", "space", "objective", "monotone"}  # never normalised
# Names and labels are not converted: `positive: 01` is not the number 1.
_TEXT_KEYS = {
    "target",
    "positive",
    "id",
    "weight",
    "group",
    "sheet",
    "table",
    "features",
    "drop",
    "text",
    "categorical",
    "missing",
}
# A lone separator or a date format is not valid YAML, so `--set` takes these values verbatim.
VERBATIM_OVERRIDE_KEYS = {"separator", "decimal", "date_format"}
# For these sections, `model: mlp` is shorthand for `model: {type: mlp}`.
TYPED_SECTIONS = {"model", "optimizer"}


def is_text_key(path: KeyPath) -> bool:
    """Whether the scalars at or below `path` are strings, even if they parse as numbers."""
    return len(path) > 1 and path[0] in ("data", "split") and path[1] in _TEXT_KEYS


def is_fraction_text(text: str) -> bool:
    """Whether `text` is a number or a percentage, such as `20%`."""
    return text.rstrip("% ").replace(".", "").isdigit()


def is_fraction_value(path: KeyPath, text: str) -> bool:
    """Whether `text`, at a key of `PATH_KEYS`, is a fraction instead of a file path."""
    return path == ("split", "test") and is_fraction_text(text)
