"""Tables with predictable folds, and reference fits by scikit-learn.

With as many folds as sites, each site is one fold. A time split has the folds of `TimeSeriesSplit`.
A test can therefore reproduce the scores of a run without access to its internals.
"""

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support import generate_table, prepare_spec

FEATURES = ["a", "b", "c"]
BY_SITE = {"test": 0, "group": "site", "folds": 3}
BY_TIME = {"test": 0, "time": "step", "folds": 3}


def make_survey(rows=120, classes=0, seed=0):
    """Returns `generate_table` with a site, a time step and a row weight."""
    weights = np.random.default_rng([seed, 1]).uniform(0.1, 3, rows).round(3)
    return generate_table(rows, classes, seed).assign(
        site=np.arange(rows) % 3, step=range(rows), w=weights
    )


def make_weighted_spec(frame, split, **sections):
    return prepare_spec(frame, data={"features": FEATURES, "weight": "w"}, split=split, **sections)


def list_folds(frame, split):
    """Training and validation rows of each fold, for `BY_SITE` or `BY_TIME`."""
    if "time" in split:
        folds = TimeSeriesSplit(split["folds"]).split(frame)
    else:
        folds = LeaveOneGroupOut().split(frame, groups=frame["site"])
    return [(frame.iloc[train], frame.iloc[valid]) for train, valid in folds]


def fit_ridge(rows, l2):
    """Returns the scikit-learn equivalent of `linear`, fitted to the weighted `rows`."""
    scaler = ColumnTransformer([("scaled", StandardScaler(), FEATURES)])
    model = make_pipeline(scaler, Ridge(l2 * rows["w"].sum()))
    return model.fit(rows, rows["y"], ridge__sample_weight=rows["w"])
