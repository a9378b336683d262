"""The allowlist of classes that a spec or a saved model may name, and pickle-free serialization.

skops calls any trusted type with arguments from the file. So beyond its defaults (scikit-learn's
estimators, arrays, ufuncs, plain values) only INERT_TYPES are trusted, and classes in the
estimator's package that are estimators too or are restored without running their code.
"""

import inspect
import io
import json
import re
import sys
import zipfile
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from pickle import Pickler
from typing import Any

import numpy as np
lazy from sklearn import base

from mltune.core import local_classes as class_registry
from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import format_list, quote_value, suggest_name
from mltune.core.libraries import import_skops
from mltune.core.types import Json
from mltune.migrations.sklearn_trees import add_categorical_attributes, migrate_trees
lazy from mltune.core.cpu import ignore_warnings

_SPEC_KEY = ("model", "class")
RUN_MARKER_FILES = ("run.db", "model.json")
MIN_SKOPS_PROTOCOL = 2  # earlier protocols name types differently, and mltune never wrote them
# The constructors, `__setstate__` and `__del__` of these touch nothing but the instance.
INERT_TYPES = re.compile(
    r"""collections\.(OrderedDict|defaultdict)
    | numpy\.(dtype|matrix|poly1d) | scipy\.sparse\._\w+\.(bsr|coo|csc|csr|dia)_(array|matrix)
    | scipy\.(interpolate\._bsplines\.BSpline | optimize\._optimize\.OptimizeResult)
    | sklearn\.( tree\._tree\.Tree | ensemble\._hist_gradient_boosting\.predictor\.TreePredictor
      | neighbors\._(kd_tree\.KD|ball_tree\.Ball)Tree | metrics\._dist_metrics\.\w+Distance(32|64)
      | (_loss\.(link|_?loss) | gaussian_process\.kernels)\.(?!ABC)[A-Z]\w+ | utils\._bunch\.Bunch
      | gaussian_process\._gpc\._BinaryGaussianProcessClassifierLaplace
      | calibration\._(CalibratedClassifier|SigmoidCalibration|TemperatureScaling)
      | neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer | multiclass\._ConstantPredictor
      | model_selection\._split\.\w*(KFold|Split) | metrics\._scorer\._PassthroughScorer )""",
    re.VERBOSE,
)
# Their `__setstate__` only parses the model that it is given.
BOOSTERS = ("lightgbm.basic.Booster", "xgboost.core.Booster")
# scikit-learn's meta-estimators call the method that these attributes name, on what they hold.
METHOD_KEYS = ("stack_method_", "response_method", "chain_method_")
METHODS = {"auto", "predict", "predict_proba", "predict_log_proba", "decision_function"}


@cache
def _is_in_run_directory(module: str) -> bool:
    """Locates `module` without importing it, because an import would run its code."""
    search_path = None
    for part in module.split("."):
        module_spec = PathFinder.find_spec(part, search_path)
        if module_spec is None:
            return False
        search_path = list(module_spec.submodule_search_locations or [])
        parents = search_path or [str(Path(module_spec.origin or ".").parent)]
        if any(
            (Path(parent) / marker).exists() for parent in parents for marker in RUN_MARKER_FILES
        ):
            return True
    return False


def _import_object(name: str) -> object:
    module, _, attribute = name.rpartition(".")
    parts = name.split(".")
    if not module or not all(part.isidentifier() for part in parts):
        raise SpecKeyError(
            _SPEC_KEY, f"got {quote_value(name)}; use a qualified name, such as sklearn.svm.SVC."
        )
    if parts[0] in sys.stdlib_module_names or "__main__" in parts or _is_in_run_directory(module):
        raise SpecKeyError(
            _SPEC_KEY,
            f"{name} is not an estimator in an installed module. In Python, pass the class.",
        )
    try:
        loaded = import_module(module)
    except (ImportError, OSError) as error:
        message = (
            f"cannot import {module}: {error}. Install it, or put its directory on PYTHONPATH."
        )
        raise SpecKeyError(_SPEC_KEY, message) from None
    if not hasattr(loaded, attribute):
        classes = [candidate for candidate in dir(loaded) if candidate[0].isupper()]
        raise SpecKeyError(
            _SPEC_KEY, f"{module} has no {attribute}. {suggest_name(attribute, classes)}"
        )
    return getattr(loaded, attribute)


def _is_estimator(kind: type) -> bool:
    return hasattr(kind, "fit") and hasattr(kind, "predict")


def resolve_estimator_class(name: str) -> type:
    candidate = _import_object(name)
    if not isinstance(candidate, type) or not _is_estimator(candidate):
        raise SpecKeyError(
            _SPEC_KEY, f"{name} is not an estimator: name a class with `fit` and `predict`."
        )
    return candidate


def _is_inert_package_class(name: str, package: str, loaders: dict[str, set[str]]) -> bool:
    if not name.startswith(f"{package}.") or package == "sklearn":
        return False
    kind = _import_object(name)
    if not isinstance(kind, type) or f"{kind.__module__}.{kind.__name__}" != name:
        return False  # a function, or a class that the package only imports
    hooks = [getattr(kind, hook) for hook in ("__setstate__", "__del__") if hasattr(kind, hook)]
    has_safe_hooks = name in BOOSTERS or all(inspect.getmodule(hook) is base for hook in hooks)
    # These two loaders set attributes or fill a named tuple; the others call the class.
    return _is_estimator(kind) or (has_safe_hooks and loaders[name] <= {"ObjectNode", "TupleNode"})


class _ObjectCollector(Pickler):
    """Collects the objects that an estimator references, using only pickle's traversal."""

    def __init__(self, estimator: object) -> None:
        super().__init__(io.BytesIO())
        self.objects: list[Any] = []
        self.dump(estimator)

    def persistent_id(self, part: object) -> None:
        if hasattr(part, "__dict__"):
            self.objects.append(part)


def _find_method_names(estimator: object) -> list[Any]:
    parts = map(vars, _ObjectCollector(estimator).objects)
    values = (np.ravel(part[key]) for part in parts for key in part.keys() & METHOD_KEYS)
    return [name for names in values for name in names if name is not None]


def _load(archive: bytes, class_name: str, nodes: list[Json]) -> Any:
    loaders: dict[str, set[str]] = {}
    for node in nodes:
        name = f"{node.get('__module__')}.{node.get('__class__')}"
        loaders.setdefault(name, set()).add(str(node.get("__loader__")))
    if nodes[-1]["protocol"] < MIN_SKOPS_PROTOCOL:
        raise ValueError(f"unsupported skops protocol {nodes[-1]['protocol']}")
    module = resolve_estimator_class(class_name).__module__
    package = module if module == class_registry.MODULE_NAME else module.partition(".")[0]
    names = import_skops().get_untrusted_types(data=archive)
    unlisted = (name for name in names if not INERT_TYPES.fullmatch(name))
    untrusted = [name for name in unlisted if not _is_inert_package_class(name, package, loaders)]
    if not untrusted:
        estimator = import_skops().loads(archive, trusted=names)
        untrusted = [name for name in _find_method_names(estimator) if name not in METHODS]
        if not untrusted:
            return estimator
    message = (
        f"{class_name} cannot be saved or opened safely, as it holds {format_list(untrusted)}."
    )
    raise SpecKeyError(
        _SPEC_KEY, f"{message} Use a class that holds arrays, plain values and estimators."
    )


def _list_schema_nodes(archive: bytes) -> list[Json]:
    """Returns the objects of a skops archive's schema, the root last."""
    nodes: list[Json] = []

    def collect_node(node: Json) -> Json:
        nodes.append(node)
        return node

    schema = zipfile.ZipFile(io.BytesIO(archive)).read("schema.json")
    json.loads(schema, object_hook=collect_node)
    return nodes


def load_estimator(archive: bytes, class_name: str, example: Any = None) -> Any:
    """Loads a skops archive. One from another scikit-learn version must predict on `example`."""
    from sklearn import __version__ as installed

    nodes = _list_schema_nodes(archive)
    version_nodes = (node["_sklearn_version"] for node in nodes if "_sklearn_version" in node)
    if not (
        other_versions := {json.loads(node["content"]) for node in version_nodes} - {installed}
    ):
        return _load(archive, class_name, nodes)
    try:
        with ignore_warnings():  # one version warning per tree
            estimator = _load(migrate_trees(archive, nodes), class_name, nodes)
        add_categorical_attributes(_ObjectCollector(estimator).objects)
        estimator.predict(example)
    except Exception as error:
        message = f"was saved with scikit-learn {min(other_versions)}, and fails under {installed}"
        raise InputError(f"{class_name} {message}. Train it again.") from error
    return estimator


def dump_estimator(estimator: Any) -> bytes:
    """Returns a skops archive of `estimator`, after verifying that it loads."""
    name = f"{type(estimator).__module__}.{type(estimator).__name__}"
    try:
        archive = import_skops().dumps(estimator)
        load_estimator(archive, name)
    except SpecKeyError:
        raise
    except Exception as error:
        message = f"{name} cannot be saved without pickle ({error}). Use another class."
        raise SpecKeyError(_SPEC_KEY, message) from None
    return archive
