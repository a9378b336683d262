"""mltune as a scikit-learn estimator. It writes only to a temporary directory."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mltune.api.predictor import ExportedModel
from mltune.config.document import SpecDocument
from mltune.core.cpu import count_usable_cores
from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.types import Array, Json
from mltune.run.kind import RunRequest
from mltune.run.registry import plan_request
from mltune.run.session import Session
from mltune.storage.ledger import Ledger
from mltune.tabular.io.frames import to_frame
from mltune.tabular.parsing.column import ColumnFormat
from mltune.tabular.preprocessing.schema import Feature
from mltune.tabular.run.record import TableRecord
from mltune.tabular.spec.families import parse_families
from mltune.tabular.spec.sections import parse_spec

DEFAULT_TRIALS = 12
TARGET = "(target)"
WEIGHT = "(weight)"
MAX_SEED = 2**31 - 1
MAX_DENSE_CELLS = 250_000_000  # of a sparse input, which is converted: 2 GB


class _Tuner(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        time: str | float | None = None,
        trials: int | None = None,
        spec: Json | None = None,
        workers: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.time = time
        self.trials = trials
        self.spec = spec
        self.workers = workers
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.non_deterministic = self.time is not None
        return tags

    def _validate_features(self, X: Any, reset: bool) -> pd.DataFrame:
        """A pandas, Polars or Arrow table may contain text and dates; an array is numeric."""
        if hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns"):
            X = to_frame(X)
        validated = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=isinstance(X, pd.DataFrame),
            accept_sparse="csr",
            ensure_all_finite="allow-nan",
        )
        if sparse.issparse(validated):
            row_count, column_count = validated.shape
            if row_count * column_count > MAX_DENSE_CELLS:
                raise ValueError(
                    f"X is a sparse {row_count:,} x {column_count:,} matrix, and at most "
                    f"{MAX_DENSE_CELLS:,} cells are converted to dense. Pass its categories and "
                    "text unencoded, in a DataFrame."
                )
            validated = validated.toarray()
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        names = getattr(self, "feature_names_in_", default_names)
        return pd.DataFrame(validated).reset_index(drop=True).set_axis(list(names), axis=1)

    def _build_spec(self, feature_names: list[str], data_overrides: Json) -> Json:
        spec = dict(self.spec or {})
        data = spec.get("data", {}) | data_overrides | {"target": TARGET}
        if not hasattr(self, "feature_names_in_") and not data.keys() & {"features", "drop"}:
            # Unnamed columns are all features, even one that resembles a row identifier.
            data["features"] = feature_names
        limits = {"time": self.time, "trials": self.trials}
        search = dict(spec.get("search", {}))
        search |= {key: value for key, value in limits.items() if value is not None}
        if not search.keys() & limits:
            search["trials"] = DEFAULT_TRIALS
        # The caller does the scoring, so no test rows are held out.
        spec |= {"data": data, "search": search, "split": spec.get("split", {}) | {"test": 0}}
        if isinstance(self.random_state, int | np.integer):
            spec["seed"] = int(self.random_state)
        elif self.random_state is not None:
            spec["seed"] = int(check_random_state(self.random_state).randint(MAX_SEED))
        return spec

    def _resolve_worker_count(self) -> int | None:
        """As for `n_jobs`, -1 is every core and -2 is all but one."""
        if self.workers is None or self.workers >= 0:
            return self.workers
        return max(count_usable_cores() + 1 + self.workers, 1)

    def _run_search(
        self, features: pd.DataFrame, y: Array, sample_weight: Any, data_overrides: Json
    ) -> Self:
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(features), sample_weight)
        check_consistent_length(features, y, sample_weight)
        frame = features.assign(**{TARGET: y})
        if sample_weight is not None:
            if not np.any(np.asarray(sample_weight)):
                raise ValueError("Every value of sample_weight is zero.")
            frame[WEIGHT] = column_or_1d(sample_weight)
            data_overrides = data_overrides | {"weight": WEIGHT}
        document = SpecDocument.open(self._build_spec(list(features), data_overrides))
        with tempfile.TemporaryDirectory() as directory:
            request = RunRequest(
                command="tune",
                document=document,
                data=frame,
                output_directory=Path(directory, "run"),
                worker_count=self._resolve_worker_count(),
                ledger=Ledger(Path(directory, "ledger.db")),
            )
            try:
                record = cast(TableRecord, Session(plan_request(request)).run())
            except InputError as error:
                raise ValueError(f"{error} (n_samples={len(frame)})") from error
            self.summary_ = record.summary.to_json()
            self.trials_ = record.trials
            self.model_ = ExportedModel(Path("the estimator"), record.load_model())
        return self

    def _predict_table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self.model_.predict_table(self._validate_features(X, reset=False))


class Regressor(RegressorMixin, _Tuner):  # type: ignore[misc]
    """A scikit-learn regressor that runs a search in `fit`.

    Args:
        time: The search's time limit, such as `"30s"`.
        trials: The search's trial limit. With no limit at all, it is 12.
        spec: A spec as a dict, without `data.path` and `data.target`. The default is the portfolio.
        workers: The number of parallel trials. None or -1 uses every core.
        random_state: A seed, or a `RandomState` to draw one from. None is the spec's `seed`.

    Attributes:
        summary_: The run's summary, as in summary.json.
        trials_: The table of trials.
        model_: The final model, with the methods of `mltune.load(export)`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs the search, and fits the final model.

        Args:
            X: A table, an array or a sparse matrix.
            y: The target of each row.
            sample_weight: The weight of each row.

        Returns:
            The estimator.

        Raises:
            ValueError: If the data or the spec is invalid.
        """
        features = self._validate_features(X, reset=True)
        y = column_or_1d(y, warn=True)
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        return self._run_search(features, y, sample_weight, {"task": "regression"})

    def predict(self, X: Any) -> Array:
        """Returns a value for each row of `X`.

        Raises:
            NotFittedError: Before `fit`.
            ValueError: If the columns of `X` differ from those in `fit`.
        """
        return self._predict_table(X)["prediction"].to_numpy(float)


class Classifier(ClassifierMixin, _Tuner):  # type: ignore[misc]
    """A scikit-learn classifier that runs a search in `fit`.

    Args:
        time: The search's time limit, such as `"30s"`.
        trials: The search's trial limit. With no limit at all, it is 12.
        spec: A spec as a dict, without `data.path` and `data.target`. The default is the portfolio.
        workers: The number of parallel trials. None or -1 uses every core.
        random_state: A seed, or a `RandomState` to draw one from. None is the spec's `seed`.

    Attributes:
        summary_: The run's summary, as in summary.json.
        trials_: The table of trials.
        model_: The final model, with the methods of `mltune.load(export)`.
        classes_: The sorted labels.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs the search, and fits the final model.

        Args:
            X: A table, an array or a sparse matrix.
            y: The target of each row.
            sample_weight: The weight of each row.

        Returns:
            The estimator.

        Raises:
            ValueError: If the data or the spec is invalid.
        """
        features = self._validate_features(X, reset=True)
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        data: Json = {"task": "classification"}
        if len(self.classes_) == 2:
            data["positive"] = self._find_positive_index()
        return self._run_search(features, class_indices, sample_weight, data)

    def _find_positive_index(self) -> int:
        """Return the index of `data.positive` in `classes_`, matched as the command matches it."""
        label = (self.spec or {}).get("data", {}).get("positive")
        if label is None:
            return 1
        class_names = tuple(map(str, self.classes_))
        index = Feature("", ColumnFormat("text"), class_names).level_number(str(label).strip())
        if index < 0:
            hint = suggest_name(label, class_names)
            raise ValueError(f"data.positive: {quote_value(label)} is not a class. {hint}")
        return index

    def predict(self, X: Any) -> Array:
        """Returns a label of `classes_` for each row of `X`.

        Raises:
            NotFittedError: Before `fit`.
            ValueError: If the columns of `X` differ from those in `fit`.
        """
        class_indices = self._predict_table(X)["prediction"].to_numpy()
        return self.classes_[class_indices]

    def _has_probabilities(self) -> bool:
        """Meta-estimators also ask before `fit`, when only the spec can tell."""
        if hasattr(self, "model_"):
            return self.model_.has_probabilities
        if not self.spec or "model" not in self.spec:
            return True
        with suppress(InputError):  # `fit` reports an invalid spec
            families = parse_families(parse_spec(self._build_spec([TARGET], {})))
            corners = (options for family in families for options in family.list_corner_options())
            return not any(options.lacks_probabilities() for options in corners)
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Returns (rows of `X`, `classes_`). Absent for a model without probabilities.

        Raises:
            NotFittedError: Before `fit`.
            ValueError: If the columns of `X` differ from those in `fit`.
        """
        table = self._predict_table(X)
        names = [f"p_{index}" for index in range(len(self.classes_))]
        return table.reindex(columns=names, fill_value=0).to_numpy(float)
