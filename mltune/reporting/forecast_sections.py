"""The report's section on a forecast: single series, and the test score by horizon."""

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from mltune.core.exceptions import MltuneError
from mltune.core.formatting import format_number
from mltune.reporting.charts import BLUE, DARK_GREY, Section, truncate_label
from mltune.tabular.inspection.forecast_windows import SeriesWindow, sample_forecast_window
from mltune.tabular.run.evaluate import PREDICTION_INTERVAL_LEVEL
from mltune.tabular.run.record import TableRecord

MAX_DATE_TICKS = 6


def build_forecast_sections(record: TableRecord) -> list[Section]:
    """Returns no section unless the run is a finished forecast."""
    if record.spec.forecast is None or record.state.final is None:
        return []
    section = Section("Forecasts")
    try:
        sample = sample_forecast_window(record, record.load_model())
    except MltuneError as error:
        section.why_empty = f"the model or its table cannot be read. {error}"
        return [section]
    section.text = (
        f"The {'test set' if sample.is_test else 'last validation window'}: actual values in grey, "
        f"and the forecast with its {PREDICTION_INTERVAL_LEVEL:.0%} interval in blue."
    )
    for group, windows in (("Largest", sample.largest), ("Worst", sample.worst)):
        for window in windows:
            score = f"{sample.metric} {format_number(window.score, 3)}"
            _add_series_chart(section, f"{group}: {truncate_label(window.name)} ({score})", window)
    if (test := record.state.test) and test.by_horizon:
        with section.add_chart("Test score by horizon", "steps ahead", record.metric) as axes:
            axes.plot(range(1, len(test.by_horizon) + 1), test.by_horizon, ".-", color=BLUE)
    return [section]


def _add_series_chart(section: Section, caption: str, window: SeriesWindow) -> None:
    forecast = window.forecast
    with section.add_chart(caption) as axes:
        axes.fill_between(
            forecast.index, forecast["low"], forecast["high"], color=BLUE, alpha=0.2, linewidth=0
        )
        for actual in (window.history, forecast["actual"]):
            axes.plot(actual, ".-", color=DARK_GREY, linewidth=0.8, ms=2)
        axes.plot(forecast["prediction"], ".-", color=BLUE, ms=2)
        if forecast.index.dtype.kind == "M":
            locator = AutoDateLocator(minticks=3, maxticks=MAX_DATE_TICKS)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
