"""Packages a saved model for MLflow, with a signature, its code and its requirements."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import distribution, packages_distributions, requires, version
from pathlib import Path
from typing import Any

from mltune.core import local_classes
from mltune.core.exceptions import InputError
from mltune.tabular.models import parse_model_options
from mltune.tabular.models.estimator import EstimatorOptions
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import parse_class_labels

LOADER_MODULE = "mltune.api.served"


@dataclass
class Dependencies:
    distributions: set[str] = field(default_factory=set)  # installable by name and version
    code_paths: set[Path] = field(default_factory=set)  # modules and packages to bundle


def save_mlflow_model(model: FinalModel, model_directory: Path, output_directory: Path) -> None:
    """`model_directory` holds the files of `model`. mltune is bundled, as no index has it."""
    try:
        import mlflow.pyfunc
    except ModuleNotFoundError:
        raise InputError("--mlflow needs MLflow: pip install mlflow.") from None
    dependencies = find_dependencies(_list_estimator_packages(model))
    requirements = [line for line in requires("mltune-cli") or () if "extra ==" not in line]
    names = {re.split(r"[^\w-]", line)[0] for line in requirements} | dependencies.distributions
    mlflow.pyfunc.save_model(
        str(output_directory),
        loader_module=LOADER_MODULE,
        data_path=str(model_directory),
        code_paths=[str(path) for path in (Path(__file__).parents[2], *dependencies.code_paths)],
        pip_requirements=[f"{name}=={version(name)}" for name in sorted(names)],
        signature=_build_signature(model),
    )


def _build_signature(model: FinalModel) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

    # mltune validates the cells. MLflow's own types would reject valid ones, such as an integer
    # in a `double` column, `23.4 kmpl`, or a numeric level of a category.
    inputs = [ColSpec(AnyType(), feature.name) for feature in model.schema.features]
    parameters = [ParamSpec("details", "boolean", False)]
    output_type = "long"
    if model.task.kind == "regression":
        output_type = "double"
        parameters.append(ParamSpec("interval", "double", 0.0))
    elif model.task.classes:
        label_kind = parse_class_labels(model.task.classes).dtype.kind
        output_type = {"i": "long", "b": "boolean"}.get(label_kind, "string")
    if model.task.positive is not None:
        parameters.append(ParamSpec("threshold", "double", 0.0))
    return ModelSignature(
        inputs=Schema(inputs),
        outputs=Schema([ColSpec(output_type, "prediction")]),
        params=ParamSchema(parameters),
    )


def _list_estimator_packages(model: FinalModel) -> Iterator[str]:
    for member in model.members:
        options = parse_model_options(member.config)
        if not isinstance(options, EstimatorOptions):
            continue
        if options.class_name.startswith(local_classes.MODULE_NAME):
            raise InputError(
                "--mlflow cannot bundle a `model.class` that is defined in a notebook or a script. "
                "Move the class into a module, and train again."
            )
        yield options.class_name.partition(".")[0]


def find_dependencies(package_names: Iterable[str]) -> Dependencies:
    """Resolve top-level import names. Local code is bundled, and its imports are resolved too."""
    dependencies = Dependencies()
    pending = list(package_names)
    distributions = packages_distributions() if pending else {}
    visited = {"mltune", "__main__", *sys.stdlib_module_names}
    while pending:
        name = pending.pop()
        if name in visited:
            continue
        visited.add(name)
        if (module_spec := importlib.util.find_spec(name)) is None:  # an optional import
            continue
        locations = module_spec.submodule_search_locations or [str(module_spec.origin)]
        for path in map(Path, locations):
            providers = [
                provider
                for provider in distributions.get(name, ())
                if _is_installed_from_index(provider, path)
            ]
            dependencies.distributions.update(providers)
            if not providers and path.exists():
                dependencies.code_paths.add(path)
                pending += _list_imported_packages(path)
    return dependencies


def _is_installed_from_index(distribution_name: str, path: Path) -> bool:
    """False for an editable, local or VCS installation (PEP 610), or one that `path` shadows."""
    metadata = distribution(distribution_name)
    is_shadowed = Path(str(metadata.locate_file(path.name))).resolve() != path.resolve()
    return metadata.read_text("direct_url.json") is None and not is_shadowed


def _list_imported_packages(path: Path) -> Iterator[str]:
    for source in path.rglob("*.py") if path.is_dir() else [path]:
        try:
            tree = ast.parse(source.read_bytes())
        except SyntaxError, ValueError:  # an extension module, or a file that is never imported
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
