"""Predicts one row with all the fold models of a config in one pass.

For one row, a model's time is mostly the overhead of its calls. A stack treats its models as the
rows of a batch, and decodes them with a copy of one model whose scalar parameters are vectors.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mltune.core.types import Array, Json
from mltune.tabular.models.base import Model, softmax
from mltune.tabular.models.boosting_model import BoostingModel
from mltune.tabular.models.gp import GpModel
from mltune.tabular.models.sparse_linear import SparseEncoder, SparseLinearModel
from mltune.tabular.models.transformed import TransformedTarget
from mltune.tabular.preprocessing.rows import Features
lazy from mltune.engine.trees import TEST, TreeSum, concatenate_trees
lazy from mltune.tabular.models.network import NetworkModel
lazy from mltune.tabular.models.stacked_forward import StackedForward

# From each model's input, which has one row, to the models' concatenated predictions.
Stack = Callable[[Sequence[Features]], Array]
TEST_STRIDE = 4  # between the `TEST` words of consecutive columns


class StackedModels:
    """Predicts one row with every model of an ensemble. It is thread-safe."""

    def __init__(self, models: Sequence[Model], configs: Sequence[Json]) -> None:
        self._models = models
        groups = defaultdict(list)
        for index, config in enumerate(configs):
            groups[json.dumps(config, sort_keys=True)].append(index)
        self._groups = list(groups.values())
        self._positions = np.argsort(np.concatenate(self._groups))

    @cached_property
    def _stacks(self) -> list[Stack]:
        return [_build_stack([self._models[index] for index in group]) for group in self._groups]

    def predict(self, inputs: Sequence[Features]) -> Array:
        """Returns shape (models,) or (models, classes), from each model's input."""
        predictions = [
            stack([inputs[index] for index in group])
            for stack, group in zip(self._stacks, self._groups, strict=True)
        ]
        return np.concatenate(predictions).take(self._positions, 0)


def _build_stack(models: Sequence[Any]) -> Stack:
    match models[0]:
        case TransformedTarget():
            return _stack_transformed_targets(models)
        case BoostingModel():
            return _stack_boosters(models)
        case GpModel():
            return _stack_gaussian_processes(models)
        case SparseLinearModel() if not models[0].encoder.vocabularies:
            return _stack_sparse_models(models)
        case NetworkModel():
            return _stack_networks(models)
    return lambda inputs: np.concatenate(
        [model.predict(features) for model, features in zip(models, inputs, strict=True)]
    )


def _stack_attributes[Stacked: Model](models: Sequence[Stacked], *names: str) -> Stacked:
    """Returns a copy of the first model, in which each of `names` has every model's value."""
    stacked = copy.copy(models[0])
    for name in names:
        setattr(stacked, name, np.array([getattr(model, name) for model in models]))
    return stacked


def _encode_inputs(models: Sequence[Any], inputs: Sequence[Features]) -> list[Array]:
    return [model.encoder.transform(row) for model, row in zip(models, inputs, strict=True)]


def _stack_transformed_targets(models: Sequence[TransformedTarget]) -> Stack:
    predict_inner = _build_stack([model.model for model in models])
    decoder = _stack_attributes(models, "shift", "factor", "max_output")
    return lambda inputs: decoder.factor * decoder._invert(predict_inner(inputs))


def _stack_networks(models: Sequence[NetworkModel]) -> Stack:
    forward = StackedForward([model.net for model in models], [model.weights for model in models])
    decoder = _stack_attributes(models, "centre", "scale")
    return lambda inputs: decoder._decode_outputs(forward(_encode_inputs(models, inputs)))


def _stack_sparse_models(models: Sequence[SparseLinearModel]) -> Stack:
    """One encoder has every model's knots and then every model's levels, as do the weights."""
    encoders = [model.encoder for model in models]
    encoder = SparseEncoder(
        knots=[knots for part in encoders for knots in part.knots],
        keys=[key for part in encoders for key in part.keys],
        vocabularies=[],
    )
    knot_weights = []
    level_weights = []
    for model in models:
        weights = model.weights * np.asarray(model.scale, float)
        knot_weights.append(weights[1 : model.encoder.first_level_column])
        level_weights.append(weights[model.encoder.first_level_column :])
    # The column of ones has no weight here, as each model has its own intercept.
    weights = np.concatenate([np.zeros_like(weights[:1]), *knot_weights, *level_weights])
    intercepts = np.array([model.centre + model.weights[0] * model.scale for model in models])
    sizes = [1, *map(len, knot_weights), *map(len, level_weights)]
    model_indices = np.arange(len(models))
    column_models = np.repeat([0, *model_indices, *model_indices], sizes)

    def predict_row(inputs: Sequence[Features]) -> Array:
        first = inputs[0]
        blocks = [block for row in inputs[1:] for block in (row.numeric, *row.derived)]
        features = replace(first, derived=(*first.derived, *map(np.asarray, blocks)))
        entries, _ = next(encoder.iter_submatrices(features))
        scores = intercepts.astype(float)
        terms = entries.values[:, None] * weights.take(entries.columns, 0)
        np.add.at(scores, column_models.take(entries.columns), terms)
        return softmax(scores) if models[0].task.classes else scores[:, 0]

    return predict_row


def _stack_boosters(models: Sequence[BoostingModel]) -> Stack:
    """All trees form one sum, in which each model has its range of columns and of outputs."""
    output_count = len(models[0].base)
    parts = []
    width = 0
    for index, model in enumerate(models):
        trees = model.read_trees()
        nodes = trees.nodes.copy()
        nodes[:, TEST] += TEST_STRIDE * width
        outputs = trees.outputs.astype(int) + index * output_count
        parts.append(trees._replace(nodes=nodes, outputs=outputs))
        width += model.encoder.matrix_width
    tree_sum = TreeSum(concatenate_trees(parts), width, len(models) * output_count)
    decoder = _stack_attributes(models, "base", "centre", "scale")

    def predict_row(inputs: Sequence[Features]) -> Array:
        totals = tree_sum(np.concatenate(_encode_inputs(models, inputs), axis=1))
        return decoder.decode_totals(totals.reshape(len(models), output_count))

    return predict_row


def _stack_gaussian_processes(models: Sequence[GpModel]) -> Stack:
    """Zeros pad the models to the same numbers of training rows and of columns."""
    posteriors = [model.posterior for model in models]
    row_count, width = np.max([model.fitted["x"].shape for model in models], axis=0)
    points = np.zeros((len(models), width, row_count))
    coefficients = np.zeros((len(models), row_count))
    length_scales = np.ones((len(models), width))
    is_column = np.zeros((len(models), width), bool)
    for index, (model, posterior) in enumerate(zip(models, posteriors, strict=True)):
        model_rows, model_width = model.fitted["x"].shape
        points[index, :model_width, :model_rows] = posterior._x.T
        coefficients[index, :model_rows] = posterior._coefficients
        length_scales[index, :model_width] = posterior.parameters.scales
        is_column[index, :model_width] = True
    squared_norms = np.square(points).sum(axis=1)
    centres = np.array([model.fitted["centre"] for model in models])
    scales = np.array([model.fitted["scale"] for model in models])

    def predict_row(inputs: Sequence[Features]) -> Array:
        queries = np.zeros(is_column.shape)
        queries[is_column] = np.concatenate(_encode_inputs(models, inputs), axis=1)[0]
        queries /= length_scales
        distances = np.vecmat(-2 * queries, points)
        distances += np.vecdot(queries, queries)[:, None]
        distances += squared_norms
        covariances = posteriors[0].kernel(np.maximum(distances, 0, out=distances))[0]
        return np.vecdot(covariances, coefficients) * scales + centres

    return predict_row
