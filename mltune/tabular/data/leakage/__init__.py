"""Detects features that predict the target implausibly well. See docs/leakage.md."""

from mltune.tabular.data.leakage.detection import find_leakage, find_post_outcome_dates
from mltune.tabular.data.leakage.findings import confirm_findings, describe_findings

__all__ = ["confirm_findings", "describe_findings", "find_leakage", "find_post_outcome_dates"]
