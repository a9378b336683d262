"""Charts as self-contained images."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from mltune.core.types import Array
from mltune.reporting.wording import escape_control_characters

BLUE = "#2563a8"
ORANGE = "#d9701a"
GREY = "#a4abb5"
DARK_GREY = "#555555"
PALETTE = (BLUE, ORANGE, "#3a9a5c", "#8a5cb8", "#c23b4b", "#2a9fb0", "#8c6d31", DARK_GREY)
MIN_OUTLIER_SAMPLE = 5
MID_LUMINANCE = 0.5
MAX_BAR_COUNT = 20
MAX_TICK_COUNT = 10
MAX_UNROTATED_CHARACTERS = 30  # in all the tick labels of an axis
MAX_MINOR_TICK_RATIO = 60  # a log axis with a wider range is labelled only at powers of 10
STYLE = {
    "text.parse_math": False,  # a column name such as $x$ must stay text
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777f8a",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@dataclass
class Section:
    title: str
    text: str = ""
    charts: list[tuple[str, str]] = field(default_factory=list)  # caption, data URL
    why_empty: str = ""  # the reason to display when there are no charts

    @contextmanager
    def add_chart(
        self, caption: str, x: str = "", y: str = "", height: float = 2.9
    ) -> Iterator[Any]:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
            figure = Figure((4.2, height), layout="constrained")
            axes = figure.add_subplot(xlabel=truncate_label(x, 50), ylabel=truncate_label(y, 40))
            yield axes
            image = io.BytesIO()
            figure.savefig(
                image,
                format="svg",
                dpi=160,
                metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")),
            )
        self.charts.append(
            (caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())
        )

    def add_bar_chart(
        self, caption: str, x: str, names: Sequence[str], values: Sequence[float]
    ) -> None:
        ranked = sorted(zip(values, names, strict=True), reverse=True)[:MAX_BAR_COUNT][::-1]
        with self.add_chart(caption, x, height=0.9 + 0.24 * len(ranked)) as axes:
            axes.barh(range(len(ranked)), [value for value, _ in ranked], color=BLUE)
            axes.set_yticks(range(len(ranked)), [truncate_label(name) for _, name in ranked])


def truncate_label(text: object, max_length: int = 24) -> str:
    label = escape_control_characters(text).replace("\n", " ")
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def set_log_scale(axes: Any, axis_name: str = "x") -> None:
    """Uses plain number labels, as the default ones need `text.parse_math`."""
    getattr(axes, f"set_{axis_name}scale")("log")
    axis = getattr(axes, f"{axis_name}axis")
    low, high = axis.get_data_interval()
    multiples = (1, 2, 5) if high < MAX_MINOR_TICK_RATIO * low else (1,)
    axis.set_major_locator(LogLocator(subs=multiples, numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def clip_outliers(axes: Any, scores: Array, sign: int) -> None:
    """Limits the y axis, so that a few very bad scores do not compress the rest."""
    costs = sign * scores[np.isfinite(scores)]
    if len(costs) >= MIN_OUTLIER_SAMPLE and (spread := np.quantile(costs, 0.75) - costs.min()) > 0:
        max_cost = min(costs.max(), costs.min() + 3 * spread)
        margin = (max_cost - costs.min()) / 20
        axes.set_ylim(sorted((sign * (costs.min() - margin), sign * (max_cost + margin))))


def draw_heat_map(
    axes: Any, cells: Any, columns: Sequence[object], rows: Sequence[object], colormap: str
) -> None:
    image = axes.imshow(cells, cmap=colormap, aspect="auto")
    for axis, names in ((axes.xaxis, columns), (axes.yaxis, rows)):
        step = math.ceil(len(names) / MAX_TICK_COUNT)
        axis.set_ticks(
            range(0, len(names), step), [truncate_label(name, 12) for name in names[::step]]
        )
    label_length = sum(len(truncate_label(name, 12)) for name in columns[:MAX_TICK_COUNT])
    if label_length > MAX_UNROTATED_CHARACTERS:
        axes.tick_params("x", labelrotation=45)
    if max(cells.shape) > MAX_TICK_COUNT:
        axes.figure.colorbar(image)
        return
    for row, values in enumerate(cells):
        for column, value in enumerate(values):
            red, green, blue, _ = image.to_rgba(value)
            luminance = (red + 2 * green + blue) / 4
            color = "black" if luminance >= MID_LUMINANCE else "white"
            text = _format_cell(value)
            axes.text(column, row, text, ha="center", va="center", color=color, fontsize=8)


def _format_cell(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.3g}"
