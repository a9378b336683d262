"""Migrates trees that were saved before scikit-learn 1.10, which added categorical splits."""

import io
import json
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy from sklearn.tree import BaseDecisionTree
lazy from sklearn.tree._tree import NODE_DTYPE

from mltune.core.types import Array, Json

_NUMERIC = -1  # the category count of a numeric column
_OLD_ARGUMENT_COUNT = 3  # of the constructor of `Tree`
_NO_CATEGORIES = {"categorical_features": None, "is_categorical_": None}


def _serialize_array(values: Array) -> bytes:
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def migrate_trees(archive_bytes: bytes, nodes: list[Json]) -> bytes:
    """Returns the skops archive with migrated trees.

    `nodes` are the objects of its schema, the root last. They are updated in place.
    """
    trees = [
        node
        for node in nodes
        if node.get("__loader__") == "TreeNode"
        and len(node["__reduce__"]["args"]["content"]) == _OLD_ARGUMENT_COUNT
    ]
    if not trees:
        return archive_bytes
    with zipfile.ZipFile(io.BytesIO(archive_bytes)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for tree in trees:
        name = tree["content"]["content"]["nodes"]["file"]
        old = np.load(io.BytesIO(files[name]))
        new = np.zeros(len(old), NODE_DTYPE)  # zeros in the new fields mean a numeric split
        new[list(old.dtype.names)] = old
        files[name] = _serialize_array(new)

        arguments = tree["__reduce__"]["args"]["content"]
        width, classes, _ = arguments
        name = f"categories-{width['content']}.npy"
        files[name] = _serialize_array(np.full(int(width["content"]), _NUMERIC, np.intp))
        arguments.append(classes | {"file": name, "__id__": name})
    files["schema.json"] = json.dumps(nodes[-1]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def add_categorical_attributes(objects: Iterable[Any]) -> None:
    """Adds the missing categorical attributes to the decision trees among `objects`, in place."""
    for instance in objects:
        if isinstance(instance, BaseDecisionTree):
            vars(instance).update(_NO_CATEGORIES | vars(instance))
