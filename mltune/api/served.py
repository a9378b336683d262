"""The loader module of an MLflow export. Saved exports refer to it by name."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from mltune.api.predictor import ExportedModel
from mltune.core.exceptions import InputError
from mltune.tabular.pipeline.model import FinalModel


class _ServedModel:
    def __init__(self, directory: Path) -> None:
        self._model = ExportedModel(directory, FinalModel.load(directory))

    def predict(
        self, model_input: Any, params: dict[str, Any] | None = None
    ) -> pd.DataFrame | pd.Series:
        """Return only the predictions, as MLflow's evaluators require, unless `params` add more.

        MLflow fills in the signature's defaults, in which 0 denotes an unset number.
        """
        params = params or {}
        interval = params.get("interval") or None
        threshold = params.get("threshold") or None
        try:
            if interval or params.get("details", True):
                return self._model.predict_table(
                    model_input, interval=interval, threshold=threshold
                )
            return self._model.predict(model_input, threshold)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None  # HTTP 400


def _load_pyfunc(directory: str) -> _ServedModel:
    return _ServedModel(Path(directory))
