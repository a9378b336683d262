"""AutoGluon-TimeSeries on one table, on its own Python. benchmarks/forecast.py runs it.

It reads history.csv, future.csv and task.json in the working directory, and writes peer.csv.
"""

import json
from pathlib import Path

import pandas as pd
from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

# The members of its `fast_training` preset, and a pretrained model that suits two cores.
MEMBERS = {
    "SeasonalNaive": {},
    "ETS": {},
    "Theta": {},
    "RecursiveTabular": {},
    "DirectTabular": {},
    "Chronos": {"model_path": "amazon/chronos-bolt-tiny"},
}
OUTPUT_COLUMNS = {"0.5": "prediction", "0.05": "low", "0.95": "high"}


def read_frame(path: str, static_columns: list[str]) -> TimeSeriesDataFrame:
    frame = pd.read_csv(path, parse_dates=["time"])
    static = frame[["series", *static_columns]].drop_duplicates("series")
    return TimeSeriesDataFrame.from_data_frame(
        frame.drop(columns=static_columns),
        id_column="series",
        timestamp_column="time",
        static_features_df=static if static_columns else None,
    )


def main() -> None:
    task = json.loads(Path("task.json").read_text())
    history = read_frame("history.csv", task["static"])
    predictor = TimeSeriesPredictor(
        target="value",
        prediction_length=task["horizon"],
        freq=task["frequency"],
        known_covariates_names=task["known"],
        eval_metric="MASE",
        eval_metric_seasonal_period=task["season"],
        quantile_levels=[0.05, 0.5, 0.95],
        path="peer",
        verbosity=1,
    )
    predictor.fit(history, hyperparameters=MEMBERS, time_limit=task["seconds"])
    future = read_frame("future.csv", []) if task["known"] else None
    forecasts = pd.DataFrame(predictor.predict(history, known_covariates=future))
    forecasts = forecasts.rename(columns=OUTPUT_COLUMNS).rename_axis(["series", "time"])
    forecasts.to_csv("peer.csv")
    print(json.dumps(predictor.model_names()))


if __name__ == "__main__":
    main()
