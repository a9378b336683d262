"""Search spaces: nested configs in which ranges replace some of the values."""

from mltune.tuning.space.axis import Axis, is_number
from mltune.tuning.space.space import Space

__all__ = ["Axis", "Space", "is_number"]
