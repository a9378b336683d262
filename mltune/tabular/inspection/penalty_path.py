"""A ridge or lasso model's coefficients as its penalty changes."""

import math
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.dataset import Dataset
from mltune.tabular.models import build_model, parse_model_options
from mltune.tabular.models.base import FitContext, Model
from mltune.tabular.models.network import NetworkModel
from mltune.tabular.models.transformed import TransformedTarget
from mltune.tabular.preprocessing.rows import Fold
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.run.record import TableRecord

PENALTY_COUNT = 11
MIN_PENALTY = 1e-3
MAX_PENALTIES = {"l1": 1, "l2": 100}
MAX_ROWS = 5_000
MAX_COLUMNS = 300
MAX_ENCODED_LEVELS = 256
OPTIMIZER = {"type": "lbfgs", "epochs": 100}


class PenaltyPath(NamedTuple):
    key: str  # `l1` or `l2`
    chosen: float
    penalties: Array
    coefficients: dict[str, Array]  # by term, on standardised inputs


def compute_penalty_path(record: TableRecord, dataset: Dataset) -> PenaltyPath | None:
    """Fit the path on a sample of the first fold's training rows, if the model is small enough.

    Return None for a model with derived features, as the path would describe another model.
    """
    final = record.state.final
    if final is None or final.ensemble or final.best.coefficients is None:
        return None
    config = final.best.config["model"]
    key = "l1" if config.get("l1") else "l2"
    if not config.get(key) or dataset.shape.output_count > 1:
        return None
    if any(transformer.names for transformer in record.saved_model.transformers):
        return None
    numeric_count = len(dataset.schema.numeric_names)
    product_count = math.comb(numeric_count + config["degree"], numeric_count) - numeric_count - 1
    column_count = dataset.shape.count_encoded_columns(MAX_ENCODED_LEVELS) + product_count
    if not 0 < column_count <= MAX_COLUMNS:
        return None
    optimizer = final.best.config["optimizer"]
    if optimizer["type"] != "exact":
        optimizer = OPTIMIZER
    train = dataset.get_fold(0).train
    fold = Fold(train.take(get_subsample_slice(len(train), MAX_ROWS)), None)
    penalties = np.geomspace(
        min(config[key], MIN_PENALTY), max(config[key], MAX_PENALTIES[key]), PENALTY_COUNT
    )
    fits = []
    for penalty in penalties:
        options = parse_model_options({"model": config | {key: penalty}, "optimizer": optimizer})
        model = build_model(options, dataset.task, 0)
        model.advance(FitContext(fold, record.scorer.without_code), options.get_budget(1))
        fits.append(_get_standardised_coefficients(model, dataset.schema))
    paths = {term: np.array([fit[term] for fit in fits]) for term in fits[0]}
    return PenaltyPath(key, config[key], penalties, paths) if paths else None


def _get_standardised_coefficients(model: Model, schema: Schema) -> dict[str, float]:
    """Return the penalised weights by term, in the target's units. The last output is used."""
    network = model.model if isinstance(model, TransformedTarget) else model
    assert isinstance(network, NetworkModel)
    _intercept, *terms = network.get_coefficients(schema)
    weights = network.weights[: network.net.penalised].reshape(-1, network.encoder.dense_width)[-1]
    scale = 1 if network.log_link else network.scale
    return dict(zip(terms, (scale * weights).tolist(), strict=False))
