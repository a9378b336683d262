"""A tabular run as its journal holds it, finished or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from mltune.config.document import SpecDocument
from mltune.core.cpu import limit_blas_threads
from mltune.core.exceptions import InputError
from mltune.core.notes import Note
from mltune.core.requirements import MODEL_COSTS, Requirement
from mltune.core.task import Task
from mltune.core.types import Json
from mltune.migrations.table_run import restore_out_of_fold, upgrade_split_keys
from mltune.run.directory import PARTITIONS_FILE, check_is_run
from mltune.run.record import RunDescription, RunRecord, read_state, shorten_path
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import JOURNAL_FILE, Journal
from mltune.tabular.data.labelled import resolve_column
from mltune.tabular.data.leakage import describe_findings
from mltune.tabular.dataset import Dataset
from mltune.tabular.dataset_loading import SplitTable, load_dataset
from mltune.tabular.metrics import Scorer
from mltune.tabular.models import MODELS, parse_model_options
from mltune.tabular.parsing.column import Column
from mltune.tabular.pipeline.conformal import ErrorModel
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.added_rows import drop_added_rows
from mltune.tabular.run.state import TableState
from mltune.tabular.spec.plan import build_space, read_labelled_table, split_series_table
from mltune.tabular.spec.sections import TableSpec, parse_spec
from mltune.tabular.splitting.description import describe_split
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.snapshot_ledger import read_snapshot
from mltune.tabular.splitting.splitter import Splitter
from mltune.tabular.summary import ModelSummary, TableRunSummary
from mltune.tabular.training.objective import build_goal
from mltune.tabular.training.validation import summarize_trial
from mltune.tuning.advice import Continuation
from mltune.tuning.options import SearchOptions
from mltune.tuning.results import Results
from mltune.tuning.space import Space

TUNING_SECTIONS = ("search", "optimizer", "features")  # best.yaml takes these from the config


class ReloadedTable(NamedTuple):
    """The dataset, and the requested columns of its rows, both parsed and as raw cells."""

    dataset: Dataset
    columns: list[Column]
    cells: pd.DataFrame


@dataclass
class TableRecord(RunRecord):
    state: TableState
    spec: TableSpec

    @classmethod
    def read(cls, directory: Path) -> TableRecord:
        check_is_run(directory)
        with (
            translate_storage_errors(directory / JOURNAL_FILE),
            Journal.open_for_reading(directory) as journal,
        ):
            return cls.from_journal(directory, journal)

    @classmethod
    def from_journal(cls, directory: Path, journal: Journal) -> Self:
        state = read_state(TableState, directory, journal)
        spec = _resolve_moved_paths(parse_spec(state.spec), directory, state.paths)
        goal = build_goal(spec.build_scorer(state.table.to_task()), spec.require)
        return cls(
            directory=directory.absolute(),
            results=Results(journal, state.table.rows.folds, goal),
            points=journal.read_points(),
            elapsed_seconds=journal.read_elapsed_seconds(),
            state=state,
            spec=spec,
        )

    def reload_state(self, journal: Journal) -> Self:
        state = TableState.read_required(journal)
        spec = _resolve_moved_paths(parse_spec(state.spec), self.directory, state.paths)
        record = replace(self, state=state, spec=spec)
        if "saved_model" in vars(self):
            record.saved_model = self.saved_model
        return record

    @property
    def task(self) -> Task:
        return self.state.table.to_task()

    @property
    def search(self) -> SearchOptions:
        return self.spec.search

    def get_full_budget(self, config: Json) -> float:
        return parse_model_options(config).get_budget(1)

    @property
    def scorer(self) -> Scorer:
        return self.spec.build_scorer(self.task)

    def load_dataset(self) -> Dataset:
        """The training and validation rows, read again."""
        return self.reload_table(()).dataset

    def reload_table(self, names: Sequence[str]) -> ReloadedTable:
        selections: list[tuple[list[Column], pd.DataFrame]] = []

        def load_table() -> SplitTable:
            source = self._read_split_table()
            table = source.identity.table
            rows = source.partitions.split.development
            resolved_names = [resolve_column(table.raw, name, ("column",)) for name in names]
            columns = [table.columns[name].take(rows) for name in resolved_names]
            selections.append((columns, table.raw.frame[resolved_names].iloc[rows]))
            return source

        has_text = any(column.words for column in self.state.table.columns.values())
        dataset = load_dataset(load_table, self.spec.data, has_text).dataset
        dataset = dataset.weight_for_metric(self.metric)
        [(columns, cells)] = selections
        return ReloadedTable(dataset, columns, cells)

    def _read_split_table(self) -> SplitTable:
        spec = self.spec
        path = self.directory / PARTITIONS_FILE
        snapshots = [read_snapshot(path.read_bytes(), path)] if path.exists() else []
        split_keys = upgrade_split_keys(spec.split.group, spec.split.time, bool(snapshots))
        split = spec.split.model_copy(update=split_keys)
        labelled = read_labelled_table(spec)
        if snapshots:
            labelled = drop_added_rows(labelled, snapshots[0], spec.data)
        if spec.forecast:
            return split_series_table(RowIdentity(labelled), spec, snapshots)
        with translate_storage_errors(self.directory):
            model = FinalModel.load(self.directory / "model") if self.state.final else None
        features = model.schema.features if model else ()
        formats = {feature.name: feature.rule for feature in features}
        labelled.restore_types(self.state.table.columns, formats)
        identity = RowIdentity(labelled)
        partitions = Splitter(identity, spec.data, split, self.task.kind, snapshots).split(split)
        return SplitTable(identity, split, self.task.kind, partitions)

    def reload_unchanged_table(self, names: Sequence[str] = ()) -> ReloadedTable:
        table = self.reload_table(names)
        if table.dataset.summary.data_hash != self.state.table.data_hash:
            if self.state.table.follows:  # the split cannot be repeated from the spec alone
                check_partitions_file(self.directory)
            raise InputError("The table has changed since the run. Restore it, or tune again.")
        return table

    def get_model_summary(self) -> ModelSummary:
        """Raises `InputError` if the run has no final model."""
        if self.state.final is None:
            raise InputError(
                f"{self.directory} has no final model: it is unfinished, or no trial succeeded. "
                "Run its `train` or `tune` command again."
            )
        return self.state.final

    def load_serving_model(self) -> FinalModel:
        """As `load_model`, but also while an extension is replacing the model and its summary."""
        model_directory = self.directory / "model"
        with translate_storage_errors(self.directory):
            if self.state.final is None and FinalModel.exists(model_directory):
                return FinalModel.load(model_directory)
        return self.load_model()

    def load_model(self) -> FinalModel:
        """Returns the final model, with its out-of-fold predictions."""
        weights = self.get_model_summary().weights
        with translate_storage_errors(self.directory):
            model = FinalModel.load(self.directory / "model")
            if model.out_of_fold is not None or self.task.kind == "clustering":
                return model
            with Journal.open_for_reading(self.directory) as journal:
                read_predictions = partial(journal.read_predictions, classes=len(self.task.classes))
                y_pred = restore_out_of_fold(weights, read_predictions, model.combiner.combine)
                y_true = (journal.get_arrays("validation") or {})["truth"]
        if self.task.kind == "regression":
            model.reference["errors"] = vars(ErrorModel.fit(y_pred, y_true, None))
        return replace(model, out_of_fold=y_pred)

    @cached_property
    def space(self) -> Space:
        return build_space(self.spec)

    @property
    def model_types(self) -> set[str]:
        return {config["model"]["type"] for config in self.results.configs.values()}

    @property
    def budget_unit(self) -> str:
        units = {MODELS[name].budget_unit for name in self.model_types}
        return units.pop() if len(units) == 1 else "budget"

    @property
    def has_model_families(self) -> bool:
        return "model.type" in self.key_columns

    @cached_property
    def saved_model(self) -> FinalModel:
        """`load_model()`, cached for the steps of one evaluation."""
        return self.load_model()

    def list_input_paths(self) -> list[Path]:
        tables = (self.spec.data.path, self.spec.split.test)
        return [
            *super().list_input_paths(),
            *(Path(path) for path in tables if isinstance(path, str)),
            *(self.directory / path for path in self.state.paths.values()),
        ]

    def build_best_spec(self) -> Json | None:
        if (final := self.state.final) is None:
            return None
        sections = self.spec.to_dict()
        spec = {name: section for name, section in sections.items() if name not in TUNING_SECTIONS}
        return spec | final.best.config | ({"final": "best"} if final.ensemble else {})

    def describe_run(self) -> RunDescription:
        if (final := self.state.final) is None:
            model = " ".join(sorted(self.model_types))
        else:
            model = "blend" if final.ensemble else final.best.config["model"]["type"]
        return RunDescription(
            data=self.spec.data.sample or Path(str(self.spec.data.path)).name,
            model=model,
            has_leakage=not all(finding.confirmed for finding in self.state.table.leakage),
        )

    def list_warnings(self) -> list[Note]:
        return list(describe_findings(self.state.table.leakage))

    def list_requirements(self) -> list[Requirement]:
        return [Requirement.parse(text) for text in self.spec.require or ()]

    def list_metric_names(self) -> list[str] | None:
        cost_names = () if self.spec.forecast else MODEL_COSTS
        return [*self.summary.validation_metrics, *cost_names] if self.state.final else None

    def measure_costs(self) -> dict[str, float]:
        if self.spec.forecast:
            raise InputError("Latency and size are not measured for a forecast.")
        with limit_blas_threads():
            return self.saved_model.measure_costs(self.load_dataset().rows.features)

    def suggest_evaluation(self, document: SpecDocument) -> str | None:
        return None if self.spec.split.test == 0 else super().suggest_evaluation(document)

    @cached_property
    def summary(self) -> TableRunSummary:
        table = self.state.table
        fields = dict(table) | self.build_summary_fields()
        notes = list(table.notes)
        if final := self.state.final:
            fields |= dict(final)
            notes += final.notes
            if not final.ensemble:
                notes += self.describe_boundary_hits(Continuation(shorten_path(self.directory)))
        elif incumbent := self.results.incumbent:
            fields["best"] = summarize_trial(incumbent, self.get_config(incumbent.trial))
        else:
            fields["best"] = None
        leakage_notes = tuple(describe_findings(table.leakage))
        if test := self.state.test:
            fields["test"] = test.model_copy(update={"notes": test.notes + leakage_notes})
        fields["notes"] = (*notes, *leakage_notes)
        return TableRunSummary(**fields, split=describe_split(self.spec.split, table.scope))


def check_partitions_file(run_directory: Path) -> None:
    """Raises `InputError` if the file that assigns rows to partitions was deleted."""
    if not (path := run_directory / PARTITIONS_FILE).exists():
        raise InputError(
            f"{path} is missing. It records which rows are the run's test rows. Restore it from a "
            "copy of the run, or tune again with another --out."
        )


def _resolve_moved_paths(spec: TableSpec, run_directory: Path, relative_paths: Json) -> TableSpec:
    """Prefers the paths relative to the run, as the project may have been moved or copied."""
    for section, key in (("data", "path"), ("split", "test")):
        if key not in relative_paths:
            continue
        options = getattr(spec, section)
        path = (run_directory / relative_paths[key]).resolve()
        if path.exists() and path != Path(getattr(options, key)).resolve():
            spec = spec.model_copy(update={section: options.model_copy(update={key: str(path)})})
    return spec
