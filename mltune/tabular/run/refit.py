"""`refit`: the request that trains a run's final configs on new data, with no search."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError
from mltune.core.types import Json
from mltune.migrations.table_run import upgrade_kind_keys
from mltune.run.directory import PARTITIONS_FILE
from mltune.run.kind import RunRequest
from mltune.tabular.metrics.custom import CustomMetricOptions
from mltune.tabular.pipeline.finalizers import ALL_TRIALS, DEFAULT_FINALIZER
from mltune.tabular.run.ledger import find_ledger
from mltune.tabular.run.record import TUNING_SECTIONS, TableRecord
from mltune.tabular.series.windows import PAST_ROLE
from mltune.tabular.spec.families import make_choice, parse_families
from mltune.tabular.spec.sections import parse_spec
from mltune.tuning.space import Space

log = logging.getLogger("mltune")

OVERRIDABLE_SECTIONS = ("data", "split")
TRUSTED_CLASS_PREFIX = "sklearn."
SPEC_REMEDY = "Name its spec: --spec FILE, or `mltune.load(FILE, out=RUN)` in Python."


def build_refit_request(
    record: TableRecord,
    user_document: SpecDocument | None,
    data: Any,
    output_directory: Path,
    overrides: Sequence[str] = (),
) -> RunRequest:
    """Returns a request whose only trials are the members of the final model of `record`.

    Args:
        record: The finished run.
        user_document: The spec that the user named, if any. Only the code that it names is run.
        data: The `Path` of the new table, or an in-memory table.
        output_directory: The directory of the new run.
        overrides: `KEY=VALUE` settings of the `data` and `split` sections.
    """
    _validate_overrides(overrides)
    if output_directory.resolve() == record.directory.resolve():
        raise InputError(f"{output_directory} is the run to refit. Give --out a new directory.")
    final = record.get_model_summary()
    configs = [record.get_config(trial) for trial in final.weights]
    _validate_estimator_classes(configs, user_document)
    path = data if isinstance(data, Path) else None
    spec = {
        name: section
        for name, section in record.spec.to_dict().items()
        if name not in TUNING_SECTIONS
    }
    spec |= {
        "data": _build_data_section(record, path),
        "split": _build_split_section(record),
        "model": make_choice([_build_model_section(config) for config in configs]),
        "search": {"strategy": "grid"},
        # Both train on the validation rows too, which are the newest under a time split.
        "final": ALL_TRIALS if final.ensemble else DEFAULT_FINALIZER,
    }
    if isinstance(record.spec.metric, CustomMetricOptions):
        spec["metric"] = _get_custom_metric(record.spec.metric, user_document).to_dict()
    document = SpecDocument.open(spec, overrides)
    with document.locate_errors():
        new_spec = parse_spec(document.values)
    if new_spec.split.test == 0:
        log.info(
            "Every labelled row is trained on, so this run has no test rows. "
            "Score it on later rows with `mltune evaluate --data`."
        )
    # The run's ledger keeps the rows that selected the configs out of the new test set.
    ledger_path = None
    if "ledger" in record.state.paths:
        ledger_path = (record.directory / record.state.paths["ledger"]).resolve()
    return RunRequest(
        command="tune" if len(configs) > 1 else "train",
        document=document,
        data=None if path else data,
        output_directory=output_directory,
        ledger=find_ledger(new_spec, output_directory, run_ledger=ledger_path),
    )


def _validate_overrides(overrides: Sequence[str]) -> None:
    for section in SpecDocument.open({}, overrides).values:
        if section not in OVERRIDABLE_SECTIONS:
            raise InputError(
                f"--set {section}: `refit` takes only `data` and `split` keys. "
                f"To change `{section}`, run `tune`."
            )


def _build_model_section(config: Json) -> Json:
    """Nests `optimizer` and `features` in the `model` section, as an option of a `choice`."""
    nested_sections = {name: section for name, section in config.items() if name != "model"}
    return {**config["model"], **nested_sections}


def _build_data_section(record: TableRecord, path: Path | None) -> Json:
    """Fixes the feature columns, so that a new column of the table never enters the model."""
    options = record.spec.data
    features = [feature.name for feature in record.saved_model.schema.features]
    features += [
        name for name, column in record.state.table.columns.items() if column.role == PAST_ROLE
    ]
    section: Json = options.to_dict() | {
        "path": path,
        "sample": None,
        "features": features,
        "drop": [],
    }
    # The new table may lack the columns that the model does not read.
    for key in ("categorical", "text", "known"):
        if section.get(key):
            section[key] = [name for name in section[key] if name not in options.drop]
    is_same_file = path and options.path and path.resolve() == Path(options.path).resolve()
    return section if is_same_file else section | {"skip_rows": 0}


def _build_split_section(record: TableRecord) -> Json:
    options = record.spec.split
    kind_keys = upgrade_kind_keys(options.get_kind_keys(), options.is_kind_stated)
    update = kind_keys | {"follows": None}
    if options.follows and options.independent is False:  # the groups are stored in that file
        update["follows"] = str(record.directory / PARTITIONS_FILE)
    # By time, the new rows would be the test set. A test file belongs to the old table.
    if record.state.table.scope == "time" or isinstance(options.test, str):
        update["test"] = 0.0
    return options.model_copy(update=update).to_dict()


def _get_custom_metric(
    recorded: CustomMetricOptions, user_document: SpecDocument | None
) -> CustomMetricOptions:
    if user_document is None:
        raise InputError(
            f"The run's metric is the custom function {recorded.function}, and a run directory "
            f"never executes code. {SPEC_REMEDY}"
        )
    with user_document.locate_errors():
        metric = parse_spec(user_document.values).metric
        if not isinstance(metric, CustomMetricOptions) or (
            (metric.name, metric.goal, metric.add_digest().digest)
            != (recorded.name, recorded.goal, recorded.digest)
        ):
            raise InputError(
                f"{user_document.source}: `metric` has changed since the run. "
                "Restore it, or tune again."
            )
    return metric


def _validate_estimator_classes(configs: list[Json], user_document: SpecDocument | None) -> None:
    """Raises `InputError` for a class outside scikit-learn that the user's spec does not name."""
    class_names = {config["model"]["class"] for config in configs if "class" in config["model"]}
    untrusted_names = {name for name in class_names if not name.startswith(TRUSTED_CLASS_PREFIX)}
    if untrusted_names and user_document is not None:
        with user_document.locate_errors():
            for family in parse_families(parse_spec(user_document.values)):
                space = Space({"class": family.model.get("class")})
                untrusted_names -= {
                    space.to_config(point)["class"] for point in space.iter_corners()
                }
    if untrusted_names:
        raise InputError(
            f"The run's model is the class {min(untrusted_names)}, and a run directory never "
            f"executes code. {SPEC_REMEDY}"
        )
