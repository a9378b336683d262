"""Compares a separate test file with the training table: shared groups, times and rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count
from mltune.core.notes import Note
from mltune.core.types import Array
from mltune.tabular.dataset import TestSetManifest
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.preprocessing.schema import read_features
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.subsets import TestSetLayout, build_layout
from mltune.tabular.spec.plan import read_labelled_table
from mltune.tabular.splitting.axes import SplitAxes, SplitColumns, build_split_axes
from mltune.tabular.splitting.choice import infer_split
from mltune.tabular.splitting.description import (
    describe_groups,
    describe_population,
    format_columns,
)
from mltune.tabular.splitting.fingerprints import are_among, hash_rows
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import SplitOptions

TOLERATED_DUPLICATE_FRACTION = 0.01  # of a test file's rows; so few hardly move a score
INDEPENDENT_DUPLICATE_FRACTION = 0.5  # tolerated in addition with `split.independent`
TOLERATED_DEVIATIONS = 3


@dataclass(frozen=True)
class Overlap:
    layout: TestSetLayout
    notes: tuple[Note, ...] = ()


def validate_separation(
    source: str, options: SplitOptions, test_labels: Array, training_labels: Array
) -> None:
    """Raises if test rows violate the stated `split.time` or `split.group`."""
    if options.time:
        is_crossing = test_labels <= training_labels.max()
        finding = "no later than the last training row"
    elif options.group and options.unseen_fraction == 1:
        is_crossing = np.isin(test_labels, training_labels)
        finding = "in a training group"
    else:
        return
    if is_crossing.any():
        raise InputError(
            f"{source}: {format_count(int(is_crossing.sum()), 'test row')} {finding}, which would "
            "make the score optimistic. Take those rows out of the test file."
        )


def find_overlap(record: TableRecord, test_identity: RowIdentity) -> Overlap:
    """Labels the test rows by the groups and times, stated or inferred, of the training table."""
    spec = record.spec
    options = spec.split
    population = describe_population(options, record.state.table.scope)
    unlabelled = Overlap(TestSetLayout(population))
    if options.is_kind_stated and not options.has_mixed_test_set:
        return unlabelled
    try:
        identity = RowIdentity(read_labelled_table(spec))
        path = Path(spec.data.path) if spec.data.path else None
        columns = SplitColumns(identity.table, spec.data, record.task.kind, path)
        if not options.is_kind_stated:
            keys = identity.compute_keys(with_target=record.task.kind != "classification")
            options = infer_split(columns, options, keys).options
        # Spatial clusters and duplicate sets have no labels that two tables share.
        comparable = {"spatial": None, "duplicates": None, "missing": "train"}
        options = options.model_copy(update=comparable)
        training = build_split_axes(columns, options, identity.fingerprints)
        test_path = Path(str(spec.split.test))
        test_columns = SplitColumns(test_identity.table, spec.data, record.task.kind, test_path)
        test = build_split_axes(test_columns, options, test_identity.fingerprints)
    except InputError as error:
        note = f"The test file was not checked for shared groups or times: {error}"
        return Overlap(unlabelled.layout, (Note.warning(note),))
    return _compare_axes(options, population, training, test, test_identity)


def _compare_axes(
    options: SplitOptions,
    population: str,
    training: SplitAxes,
    test: SplitAxes,
    test_identity: RowIdentity,
) -> Overlap:
    layout = TestSetLayout(population)
    notes = []
    test_rows = format_count(len(test_identity.fingerprints), "test row")
    if training.group and test.group:
        is_seen = are_among(test.group.values, training.group.values) & ~test.group.missing
        groups = describe_groups(options)
        layout = build_layout(population, groups, is_seen[get_row_order(test_identity)], None)
        if is_seen.any():
            notes.append(
                Note.warning(
                    f"{is_seen.sum():,} of {test_rows} have {groups} that occur in training. "
                    "Their score is optimistic for unseen ones."
                )
            )
    if training.time and test.time:
        earlier_count = int((test.time.values <= training.time.values.max()).sum())
        if earlier_count:
            notes.append(
                Note.warning(
                    f"{earlier_count:,} of {test_rows} are no later than the last "
                    f"training row by {format_columns(options.time_columns)}. Their score is "
                    "optimistic for later rows."
                )
            )
    return Overlap(layout, tuple(notes))


def get_row_order(identity: RowIdentity) -> Array:
    """Returns the order in which a test file's rows are scored, whatever their order in it."""
    return np.argsort(identity.format1_fingerprints)


def validate_duplicates(
    identity: RowIdentity, record: TableRecord, model: FinalModel, manifest: TestSetManifest
) -> list[Note]:
    """Returns notes, or raises if more test rows repeat a training row than chance explains."""
    raw = identity.table.raw
    names = manifest.duplicate_columns
    if names is None:
        test_hashes = identity.hash_columns(manifest.columns)
    elif features := [feature for feature in model.schema.features if feature.name in names]:
        test_hashes = hash_rows(read_features(raw, features, model.schema.reading))
    else:
        return []
    probability = manifest.duplicate_probability
    duplicate_count = int(are_among(test_hashes, manifest.duplicate_hashes).sum())
    row_count = len(test_hashes)
    max_count = probability * row_count + max(TOLERATED_DUPLICATE_FRACTION * row_count, 1)
    max_count += TOLERATED_DEVIATIONS * np.sqrt(row_count * probability * (1 - probability))
    if record.spec.split.independent:
        max_count += INDEPENDENT_DUPLICATE_FRACTION * row_count
    if duplicate_count > max_count:
        raise InputError(
            f"{raw.source}: {duplicate_count:,} of its {format_count(row_count, 'test row')} "
            "repeat a training or validation row, which would make the score optimistic. Take "
            "those rows out of the test file."
        )
    if not duplicate_count:
        return []
    duplicate_rows = format_count(duplicate_count, "test row")
    return [Note.warning(f"Identical to a training or validation row: {duplicate_rows}.")]
