"""Paired differences between runs on the validation rows that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from mltune.core.formatting import KeyPath, format_key_path, format_number
from mltune.core.hashing import mix_bits
from mltune.core.serialization import FrozenModel, Number
from mltune.core.types import Array, Json
from mltune.migrations.table_run import select_common_hashes
from mltune.run.record import RunRecord
from mltune.run.resuming import find_differing_keys
from mltune.storage.journal import Journal
from mltune.tabular.evaluation.interval import (
    compute_jackknife_margin,
    compute_jackknife_scores,
    compute_serial_margin,
)
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer
from mltune.tabular.run.record import TableRecord
from mltune.tabular.splitting.fingerprints import are_among, find_positions

MAX_CONFLICT_FRACTION = 0.05  # of the shared rows; fewer are left out of the comparison

Verdict = Literal["better", "worse", "within noise", "not comparable"]


@dataclass(frozen=True)
class ComparisonInput:
    """A run's final model or, until it has one, its best trial."""

    record: TableRecord
    rows: ScoringRows
    contents: Array | None  # hashes of the rows' values, if they are stored separately
    y_pred: Array | None

    @classmethod
    def from_record(cls, record: TableRecord, journal: Journal) -> ComparisonInput:
        arrays = journal.get_arrays("validation") or {}
        rows = ScoringRows(
            y_true=arrays["truth"],
            weights=arrays["weights"],
            groups=arrays["units"],
            is_time_split=arrays["timed"],
            hashes=arrays["hashes"],
            scales=arrays.get("scales"),
        )
        y_pred = None
        if best_trial := record.results.best_trial:
            y_pred = journal.read_predictions(best_trial.trial, len(record.task.classes))
        if record.state.final:
            y_pred = record.load_model().out_of_fold
        return cls(record, rows, arrays.get("contents"), y_pred)

    @property
    def threshold(self) -> float | Literal["tune"]:
        """The saved one, if the run has a final model."""
        final = self.record.state.final
        if final and final.threshold is not None:
            return final.threshold
        return self.record.scorer.threshold


class Difference(FrozenModel):
    """A run less the first one, by the first's metric."""

    verdict: Verdict
    reason: str = ""
    metric: str | None = None
    rows: int = 0
    value: Number = None
    low: Number = None
    high: Number = None

    def __str__(self) -> str:
        if self.verdict == "not comparable":
            return f"Cannot be compared: {self.reason}."
        bounds = " to ".join(format_number(bound, 3) or "open" for bound in (self.low, self.high))
        return f"{self.value or 0:+.3g} (95% CI {bounds}): {self.verdict}"


class ComparedRun(FrozenModel):
    folder: str
    trials: int
    metric: str
    validation: Number
    difference: Difference | None  # None for the first
    differs: dict[str, tuple[Any, Any]]  # spec keys: the first run's value, and this one's


def compare(runs: Sequence[tuple[RunRecord, Journal]]) -> list[ComparedRun]:
    """Compares every run with the first. Only tabular runs have rows to pair."""
    inputs = [
        ComparisonInput.from_record(record, journal) if isinstance(record, TableRecord) else None
        for record, journal in runs
    ]
    first_record = runs[0][0]
    compared_runs = []
    for index, (record, _) in enumerate(runs):
        if index == 0:
            difference = None
        elif (first := inputs[0]) and (other := inputs[index]):
            difference = compute_difference(first, other)
        else:
            difference = Difference(verdict="not comparable", reason="a script has no rows to pair")
        compared_runs.append(
            ComparedRun(
                folder=record.summary.run,
                trials=len(record.results.latest),
                metric=record.metric,
                validation=record.summary.validation,
                difference=difference,
                differs=_diff_specs(first_record.state.spec, record.state.spec),
            )
        )
    return compared_runs


def _diff_specs(left: Json, right: Json) -> dict[str, tuple[Any, Any]]:
    specs = [_simplify_spec(left), _simplify_spec(right)]
    model_types = [spec.get("model", {}).get("type") for spec in specs]
    if model_types[0] != model_types[1]:
        specs = [
            spec | {"model": model_type, "optimizer": None}
            for spec, model_type in zip(specs, model_types, strict=True)
        ]
    return {
        format_key_path(path): (_get_value(specs[0], path), _get_value(specs[1], path))
        for path in find_differing_keys(specs[0], specs[1])
    }


def _simplify_spec(spec: Json) -> Json:
    """Drops derived keys, and reduces a choice of models, which is long, to their types."""
    search = {key: value for key, value in spec["search"].items() if key not in ("first", "cores")}
    simplified = spec | {"search": search, "split": spec.get("split", {}) | {"follows": None}}
    if "choice" in spec.get("model", {}):
        simplified["model"] = {"type": [model["type"] for model in spec["model"]["choice"]]}
    return simplified


def _get_value(spec: Any, path: KeyPath) -> Any:
    return _get_value(spec.get(path[0]), path[1:]) if path and isinstance(spec, dict) else spec


class RowPairs(NamedTuple):
    """Positions of the validation rows that two runs share."""

    left: Array
    right: Array
    conflict_count: int  # rows with equal keys and different targets


def pair_rows(left: ComparisonInput, right: ComparisonInput) -> RowPairs:
    """Pairs on the strictest hash first: near-duplicates can share a key, so it is not enough."""
    left_levels = _list_pairing_hashes(left, right)
    right_levels = _list_pairing_hashes(right, left)
    positions = np.full(len(left.rows.hashes), -1)
    is_free = np.ones(len(right.rows.hashes), bool)
    for left_hashes, right_hashes in zip(left_levels, right_levels, strict=True):
        pending = np.flatnonzero(positions < 0)
        free = np.flatnonzero(is_free)
        matches = find_positions(left_hashes[pending], right_hashes[free])
        matched = free[matches[matches >= 0]]
        positions[pending[matches >= 0]] = matched
        is_free[matched] = False
    is_paired = positions >= 0
    conflicts = are_among(left.rows.hashes[~is_paired], right.rows.hashes[is_free])
    return RowPairs(np.flatnonzero(is_paired), positions[is_paired], int(conflicts.sum()))


def _list_pairing_hashes(run: ComparisonInput, other: ComparisonInput) -> list[Array]:
    keys = run.rows.hashes
    if (hashes := select_common_hashes(keys, run.contents, other.contents)) is not None:
        return [hashes]
    contents = np.asarray(run.contents)
    targets = np.asarray(run.rows.y_true, np.float64).view(np.uint64)
    return [mix_bits(keys) + contents, contents, mix_bits(keys) + targets]


def compute_difference(first: ComparisonInput, other: ComparisonInput) -> Difference:
    if reason := _find_missing_predictions(first, other):
        return Difference(verdict="not comparable", reason=reason)
    pairs = pair_rows(first, other)
    if reason := _find_row_mismatch(first, other, pairs):
        return Difference(verdict="not comparable", reason=reason)
    scorer = first.record.scorer.without_code
    return compute_paired_difference(
        first.rows.take(pairs.left),
        (replace(scorer, threshold=first.threshold), np.asarray(first.y_pred)[pairs.left]),
        (replace(scorer, threshold=other.threshold), np.asarray(other.y_pred)[pairs.right]),
    )


def compute_paired_difference(
    rows: ScoringRows, first: tuple[Scorer, Array], other: tuple[Scorer, Array]
) -> Difference:
    """`first` and `other` are each a scorer, of the same metric, and predictions for `rows`."""
    scores = []
    jackknife_scores = []
    for scorer, y_pred in (first, other):
        scores.append(scorer.score(np.asarray(rows.y_true), y_pred, rows.weights))
        jackknife_scores.append(compute_jackknife_scores(scorer, rows, y_pred))
    with np.errstate(invalid="ignore"):
        value = float(scores[1] - scores[0])
        differences = jackknife_scores[1] - jackknife_scores[0]
    if not np.isfinite(value):
        reason = f"{scorer.name} is not defined on these rows"
        return Difference(verdict="not comparable", reason=reason)
    margin = compute_jackknife_margin(differences)
    if rows.is_time_split and np.isfinite(margin):
        margin = compute_serial_margin(differences[np.isfinite(differences)])
    return Difference(
        verdict=get_verdict(value - margin, value + margin, scorer),
        metric=scorer.name,
        rows=len(rows.hashes),
        value=value,
        low=value - margin,
        high=value + margin,
    )


def get_verdict(low: float, high: float, scorer: Scorer) -> Verdict:
    """`low` and `high` are the bounds of a difference of scores."""
    if low > 0 or high < 0:
        return "better" if low * scorer.metric.sign < 0 else "worse"
    return "within noise"


def _find_missing_predictions(first: ComparisonInput, other: ComparisonInput) -> str | None:
    if "clustering" in (first.record.task.kind, other.record.task.kind):
        return "silhouettes are not stored row by row"
    if first.y_pred is None or other.y_pred is None:
        return "a run has no fully trained trial yet"
    return None


def _find_row_mismatch(
    first: ComparisonInput, other: ComparisonInput, pairs: RowPairs
) -> str | None:
    left = first.rows.take(pairs.left)
    right = other.rows.take(pairs.right)
    shared_count = len(pairs.left) + pairs.conflict_count
    smaller_count = min(len(first.rows.hashes), len(other.rows.hashes))
    has_same_scope = first.record.state.table.scope == other.record.state.table.scope
    if not has_same_scope or 2 * shared_count <= smaller_count:
        return "the validation rows differ; use the same table and `split`"
    if (
        first.record.task != other.record.task
        or pairs.conflict_count > MAX_CONFLICT_FRACTION * shared_count
        or not np.array_equal(np.asarray(left.y_true), np.asarray(right.y_true))
    ):
        return "the targets or their classes differ"
    if not np.array_equal(np.asarray(left.weights), np.asarray(right.weights)):
        return "the row weights differ"
    return None
