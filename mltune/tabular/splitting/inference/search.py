"""Chooses the group axis and the time axis among the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import clusters, probe, recurrence, screening, series
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.group_candidates import (
    build_group_axis,
    find_group_candidates,
    label_groups,
)
from mltune.tabular.splitting.inference.sampling import (
    encode_target,
    sample_groups,
    sample_rows,
    take_rows,
)
from mltune.tabular.splitting.inference.time_candidates import (
    TimeCandidate,
    TimeEvidence,
    find_time_candidates,
)
from mltune.tabular.splitting.inference.timestamps import build_time_axis

MIN_ROWS = 40
MIN_SCREENED_ROWS = 1_000
MAX_SCREENED_ROWS = 20_000
MAX_SCREENED_CELLS = 300_000
MAX_WEIGHED_GROUPS = 8
MAX_GROUP_FITS = 3
MAX_TIME_PROBES = 2
MAX_SERIES_KEYS = 3
MIN_AMBIGUOUS_LOG_ODDS = -2.0
MIN_RECURRENCE_RATE = 0.8
MAX_EPISODE_RATE = 0.3
EPISODE_TERM = 2.0


@dataclass(frozen=True)
class _WeighedGroup:
    axis: DependenceAxis
    rows: Array  # a sample of entire groups
    log_odds: float  # that new rows have unseen values
    variance_ratio: float
    min_error_ratio: float  # below which no values are held out


class AxisSearch:
    """Screens candidates on a sample, and confirms the best few with quick fits."""

    def __init__(
        self,
        columns: Sequence[Column],
        features: Sequence[Column],
        target: Column,
        keys: Array,
        is_original: Array,
    ) -> None:
        self.columns = {column.name: column for column in [*features, *columns]}
        self.feature_names = {column.name for column in features}
        self.target = target
        self.keys = keys
        self.is_original = is_original
        max_rows = MAX_SCREENED_CELLS // max(len(columns), 1)
        max_rows = int(np.clip(max_rows, MIN_SCREENED_ROWS, MAX_SCREENED_ROWS))
        rows = self._sample_rows(np.zeros(len(keys), bool), max_rows)
        sample_target = target.take(rows)
        # Each output takes a fit of its own.
        self.max_group_probes = max(MAX_GROUP_FITS // encode_target(sample_target).shape[1], 1)
        sample_features = screening.select_probe_features(take_rows(features, rows), sample_target)
        sample_columns = screening.select_axis_columns(
            take_rows(columns, rows), sample_features, sample_target
        )
        self.features = [self.columns[column.name] for column in sample_features]
        self.time_candidates = find_time_candidates(
            sample_columns, sample_features, sample_target, len(rows) < is_original.sum()
        )
        # A date that the user dropped may have been recorded after the outcome.
        self.time_candidates.sort(
            key=lambda item: (-item.evidence, item.column_names[0] not in self.feature_names)
        )
        self.group_candidates = find_group_candidates(
            sample_columns, sample_features, sample_target, keys[rows]
        )

    def find_axes(self) -> tuple[DependenceAxis | None, DependenceAxis | None]:
        """The group axis and the time axis."""
        groups = self._weigh_groups()
        panel = max(groups, key=lambda item: item.log_odds, default=None)
        time = self._find_time(panel, hold_out_groups=False)
        series_time, series_key = self._find_series(groups, time)
        time = time or series_time
        if reference := self._select_reference_time(time):
            groups = [
                self._update_by_time(group, reference, is_series_key=group is series_key)
                for group in groups
            ]
        groups.sort(key=lambda item: -item.log_odds - np.log(item.variance_ratio))
        recurring_axis = None
        plausible_groups = [item for item in groups if item.log_odds >= MIN_AMBIGUOUS_LOG_ODDS]
        plausible_groups.sort(key=lambda item: item.log_odds <= 0)
        for group in plausible_groups[: self.max_group_probes]:
            if group.log_odds <= 0 and recurring_axis:
                break
            if not (axis := self._confirm_group(group)):
                continue
            if group.log_odds <= 0 or (axis.error_ratio or 0) < group.min_error_ratio:
                recurring_axis = recurring_axis or replace(axis, values_recur=True)
                continue
            time = time and self._find_time(group, hold_out_groups=True)
            if time and self._compute_recurrence_rate(group, time) < MAX_EPISODE_RATE:
                return None, time  # later rows have unseen values anyway
            return axis, time
        return recurring_axis, time

    def _sample_rows(self, missing: Array, max_rows: int) -> Array:
        rows = np.flatnonzero(self.is_original & ~missing)
        return np.asarray(rows[sample_rows(self.keys[rows], max_rows)])

    def _get_columns(self, names: Sequence[str]) -> list[Column]:
        return [self.columns[name] for name in names]

    def _weigh_groups(self) -> list[_WeighedGroup]:
        groups = []
        for candidate in self.group_candidates[:MAX_WEIGHED_GROUPS]:
            sources = self._get_columns(candidate.column_names)
            if candidate.kind == "spatial":
                axis = clusters.build_spatial_axis(sources, self.keys)
            else:
                axis = label_groups(sources, self.keys)
            is_excluded = axis.missing | ~self.is_original
            rows = sample_groups(axis.values, is_excluded, self.keys, probe.MAX_PROBE_ROWS)
            sample_sources = take_rows(sources, rows)
            min_ratio = recurrence.compute_min_error_ratio(axis, sample_sources, self.target)
            if candidate.variance_ratio < min_ratio:
                continue
            log_odds = recurrence.compute_unseen_log_odds(
                replace(axis, missing=is_excluded),
                sample_sources,
                take_rows(self.features, rows),
                self.target.take(rows),
                rows,
            )
            if np.isfinite(log_odds):
                groups.append(
                    _WeighedGroup(axis, rows, log_odds, candidate.variance_ratio, min_ratio)
                )
        return groups

    def _find_series(
        self, groups: Sequence[_WeighedGroup], time: DependenceAxis | None
    ) -> tuple[DependenceAxis | None, _WeighedGroup | None]:
        """The calendar axis of a forecasting table, and the group that identifies its series."""
        for candidate in self.time_candidates[:MAX_TIME_PROBES]:
            is_superseded = time is not None and candidate.column_names != time.column_names
            if candidate.evidence != TimeEvidence.CALENDAR or is_superseded:
                continue
            axis = build_time_axis(self._get_columns(candidate.column_names))
            features = [item for item in self.features if item.name not in axis.column_names]
            for group in (None, *groups[:MAX_SERIES_KEYS]):
                labels = group.axis.values if group else np.zeros_like(self.keys)
                is_included = self.is_original & ~axis.missing
                rows = np.flatnonzero(is_included & ~group.axis.missing if group else is_included)
                if series.is_autocorrelated_series(
                    axis.values, labels, rows, features, self.target
                ):
                    return axis, group
        return None, None

    def _select_reference_time(self, time: DependenceAxis | None) -> DependenceAxis | None:
        """An axis that can show recurrence. An irregular number may be relative to each group."""
        for candidate in self.time_candidates:
            is_confirmed = time is not None and candidate.column_names == time.column_names
            if is_confirmed and candidate.evidence > TimeEvidence.NUMBER:
                return time
        for candidate in self.time_candidates:
            if candidate.evidence == TimeEvidence.CALENDAR:
                return build_time_axis(self._get_columns(candidate.column_names))
        return None

    def _compute_recurrence_rate(self, group: _WeighedGroup, time: DependenceAxis) -> float:
        rows = group.rows[~time.missing[group.rows]]
        if not len(rows):
            return 0.0
        return recurrence.compute_recurrence_rate(group.axis.values[rows], time.values[rows])

    def _update_by_time(
        self, group: _WeighedGroup, time: DependenceAxis, is_series_key: bool
    ) -> _WeighedGroup:
        """Time shows whether values recur, except that returning patients look like stores."""
        if set(group.axis.column_names) & set(time.column_names):
            return group if group.axis.kind == "spatial" else replace(group, log_odds=-np.inf)
        rate = self._compute_recurrence_rate(group, time)
        # Series that start at different times put unseen values in the test set at their true rate.
        recurs = is_series_key or rate >= MIN_RECURRENCE_RATE
        if recurs and not recurrence.has_individual_name(group.axis):
            return replace(group, log_odds=min(group.log_odds, 0))
        if rate < MAX_EPISODE_RATE:
            return replace(group, log_odds=group.log_odds + EPISODE_TERM)
        return group

    def _confirm_group(self, group: _WeighedGroup) -> DependenceAxis | None:
        names = group.axis.column_names
        # Numbers stay, so that a quantity's smooth effect is not taken for a group effect.
        features = [
            column
            for column in self.features
            if column.name not in names or column.rule.kind != "text" or len(names) > 1
        ]
        gap = probe.measure_group_gap(
            take_rows(features, group.rows),
            self.target.take(group.rows),
            group.axis.values[group.rows],
            is_feature=self.feature_names.issuperset(names),
        )
        if not gap.is_significant:
            return None
        is_spatial = group.axis.kind == "spatial"
        axis = group.axis if is_spatial else build_group_axis(self._get_columns(names))
        return replace(axis, error_ratio=gap.ratio)

    def _find_time(
        self, group: _WeighedGroup | None, hold_out_groups: bool
    ) -> DependenceAxis | None:
        for candidate in self.time_candidates[:MAX_TIME_PROBES]:
            is_coordinate = group and candidate.column_names[0] in group.axis.column_names
            if hold_out_groups and is_coordinate and candidate.evidence == TimeEvidence.NUMBER:
                continue
            if axis := self._confirm_time(candidate, group, hold_out_groups):
                return axis
        return None

    def _confirm_time(
        self, candidate: TimeCandidate, group: _WeighedGroup | None, hold_out_groups: bool
    ) -> DependenceAxis | None:
        axis = build_time_axis(self._get_columns(candidate.column_names))
        rows = self._sample_rows(axis.missing, probe.MAX_PROBE_ROWS)
        labels = None
        if group and (hold_out_groups or not set(group.axis.column_names) & set(axis.column_names)):
            # In a large panel, random rows would be too few for each series.
            rows = group.rows[~axis.missing[group.rows]]
            labels = group.axis.values[rows] if hold_out_groups else None
        if len(rows) < MIN_ROWS or np.ptp(axis.values[rows]) == 0:
            return None
        other_features = [item for item in self.features if item.name not in axis.column_names]
        time_features = self._get_columns(sorted(self.feature_names & set(axis.column_names)))
        gap = probe.measure_time_gap(
            take_rows([*other_features, *time_features], rows),
            self.target.take(rows),
            axis.values[rows],
            axis.column_names,
            labels,
        )
        return replace(axis, error_ratio=gap.ratio) if gap.is_significant else None
