"""Refits an evaluated run's model on all rows, including the test rows."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from mltune.core.cpu import count_usable_cores
from mltune.core.exceptions import InputError, MltuneError
from mltune.core.types import Array
from mltune.executors.local import LocalWorkers
from mltune.storage.journal import Journal
from mltune.tabular.dataset import Dataset
from mltune.tabular.models import parse_model_options
from mltune.tabular.pipeline.forecast import LAST_TRAINED_STEP_KEY, load_history
from mltune.tabular.pipeline.model import FinalModel, Member
from mltune.tabular.preprocessing.background import concatenate_features
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.run.ledger import find_ledger
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.test_set import load_test_set
from mltune.tabular.series.history import History
from mltune.tabular.series.windows import SeriesWindows
from mltune.tabular.training.final_fit import build_refit_job
from mltune.tabular.training.objective import TableObjective


def refit_on_all_rows(record: TableRecord, model: FinalModel) -> FinalModel:
    """Member weights, the threshold and the intervals remain as fitted on the validation rows."""
    if record.state.test is None or (final := record.state.final) is None:
        raise InputError("--all-rows trains on the test rows, so run `mltune evaluate` first.")
    dataset = record.reload_unchanged_table().dataset
    reference = dict(model.reference)
    if dataset.series:
        dataset = _append_last_horizon(dataset, load_history(model)).weight_for_metric(
            record.metric
        )
        reference[LAST_TRAINED_STEP_KEY] = int(dataset.get_series().final_origins.max())
    else:
        dataset = _append_test_rows(dataset, record, model)
    objective = TableObjective(dataset, model.scorer.without_code, record.spec.seed)
    members = []
    with closing(LocalWorkers(objective, count_usable_cores())) as workers:
        futures = {
            trial: workers.submit(build_refit_job(record.results, trial)) for trial in final.weights
        }
        for trial, future in futures.items():
            config = record.results.configs[trial]
            output = future.result()
            if not output.checkpoint:
                message = f"Trial {trial} {output.result.status} on all rows ({output.result.note})"
                raise MltuneError(f"{message}. Export without --all-rows.")
            transformers = tuple(
                objective.transformer_cache.get_transformers(None, parse_model_options(config))
            )
            members.append(Member(config, final.weights[trial], output.checkpoint, transformers))
    reference["ranges"] = dataset.rows.features.compute_ranges()
    return replace(model, schema=dataset.schema, members=members, reference=reference)


def _append_test_rows(dataset: Dataset, record: TableRecord, model: FinalModel) -> Dataset:
    with Journal.open_for_reading(record.directory) as journal:
        test = load_test_set(record, model, journal, find_ledger(record.spec, record.directory))
    if test.new_classes:
        raise InputError(
            "The test rows have classes that are unseen in training. Tune with `split.test: 0`."
        )
    schema = model.schema.extend_levels(test.raw)
    rows = Rows(
        features=concatenate_features(dataset.rows.features, schema.read(test.raw, schema.reading)),
        target=_append_optional(dataset.rows.target, test.rows.y_true),
        weights=_append_optional(dataset.rows.weights, test.rows.weights),
    )
    groups = _append_optional(dataset.groups, test.rows.groups)
    return replace(dataset, schema=schema, rows=rows, groups=groups)


def _append_last_horizon(dataset: Dataset, full_history: History) -> Dataset:
    series = dataset.get_series()
    is_test = full_history.steps > series.final_origins[full_history.series]
    history = series.history.append(full_history.take(is_test))
    series = SeriesWindows(history, series.fold_origins, history.find_ends())
    features = history.build_features(dataset.schema, np.arange(len(history)), series.final_origins)
    rows = Rows(features, history.target, None)
    times = history.layout.frequency.to_times(history.steps)
    return replace(dataset, rows=rows, groups=times, series=series)


def _append_optional(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.append(first, second)
