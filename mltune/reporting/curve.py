"""A learning curve drawn in text, with Braille cells of 2 x 4 dots."""

import numpy as np

from mltune.core.formatting import format_number
from mltune.core.types import Array

DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
CELL_HEIGHT, CELL_WIDTH = DOT_BITS.shape
BRAILLE_BLANK = 0x2800
SAMPLES_PER_CELL = 40  # enough that steep segments have no gaps
LOG_SCALE_RATIO = 20
LABEL_WIDTH = 8


def needs_log_scale(values: Array) -> bool:
    return bool(values.min() > 0 and values.max() > LOG_SCALE_RATIO * values.min())


def draw_curve(title: str, x: Array, y: Array, unit: str, width: int = 28, height: int = 7) -> str:
    """Returns an empty string unless there are several finite values."""
    is_finite = np.isfinite(y)
    x = x[is_finite]
    y = y[is_finite]
    if len(x) <= 1:
        return ""
    is_logarithmic = needs_log_scale(y)
    cells = _rasterize(x, np.log(y) if is_logarithmic else y, width, height)
    labels = {0: format_number(float(y.max()), 3), height - 1: format_number(float(y.min()), 3)}
    margin = " " * LABEL_WIDTH
    lines = [f"{margin}  {title} (log)" if is_logarithmic else f"{margin}  {title}"]
    for index, row in enumerate(cells):
        dots = "".join(chr(BRAILLE_BLANK + bits) if bits else " " for bits in row)
        lines.append(f"{labels.get(index, ''):>{LABEL_WIDTH}} │{dots}")
    start_label = f"{x[0]:g}"
    end_label = f"{x[-1]:g} {unit}".rjust(width - len(start_label))
    lines.append(f"{margin} └{'─' * width}")
    lines.append(f"{margin}  {start_label}{end_label}")
    return "\n".join(lines)


def _rasterize(x: Array, y: Array, width: int, height: int) -> Array:
    """The dot bits of each cell, with shape (height, width)."""
    positions = np.linspace(0, 1, width * SAMPLES_PER_CELL)
    values = np.interp(x[0] + positions * (x[-1] - x[0]), x, y - y.min())
    rows = np.rint((1 - values / (values.max() or 1)) * (CELL_HEIGHT * height - 1)).astype(int)
    columns = np.rint(positions * (CELL_WIDTH * width - 1)).astype(int)
    cells = np.zeros((height, width), int)
    bits = DOT_BITS[rows % CELL_HEIGHT, columns % CELL_WIDTH]
    np.bitwise_or.at(cells, (rows // CELL_HEIGHT, columns // CELL_WIDTH), bits)
    return cells
