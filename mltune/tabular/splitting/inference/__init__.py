"""Infers from a table's values how its rows depend on each other. See docs/splits.md."""

from mltune.tabular.splitting.inference.axis import AxisKind, Dependence, DependenceAxis
from mltune.tabular.splitting.inference.detection import build_axis, infer_dependence

__all__ = ["AxisKind", "Dependence", "DependenceAxis", "build_axis", "infer_dependence"]
