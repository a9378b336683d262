"""Forward and backward passes of h = activation(h W^T + b), in blocks of (rows, neurons)."""

import numpy as np

from mltune.core.types import Array
from mltune.engine.activations import RELU, apply_activation, apply_dropout, backpropagate
from mltune.engine.embeddings import (
    accumulate_tables,
    add_table_gradient,
    fill_inputs,
    finish_table_gradient,
)
from mltune.engine.jit import compiled
from mltune.engine.layout import (
    BIASES,
    BLOCK_ROWS,
    MATRIX,
    NEURONS,
    WIDTH,
    Network,
    Workspace,
    allocate_workspace,
)
from mltune.engine.losses import compute_loss_and_deltas
from mltune.engine.native import LIBRARIES, PackedArguments
from mltune.engine.products import (
    Matrix,
    broadcast_row,
    multiply_matrices,
    transpose_view,
    view_buffer,
)


@compiled
def _view_layer(buffer: Array, layers: Array, layer: int, row_count: int) -> Matrix:
    return view_buffer(buffer, row_count * layers[layer, NEURONS], row_count, layers[layer, WIDTH])


@compiled
def _view_weights(vector: Array, layers: Array, layer: int) -> Matrix:
    return view_buffer(
        vector, layers[layer, MATRIX], layers[layer, WIDTH], layers[layer - 1, WIDTH]
    )


@compiled
def _run_forward(
    net: Network, weights: Array, work: Workspace, x: Array, rows: Array, dropout: float, key: int
) -> Matrix:
    layers = net.layers
    row_count = len(rows)
    neurons = _view_layer(work.neurons, layers, 0, row_count)
    fill_inputs(net, weights, work.table, x, rows, neurons)
    for layer in range(1, len(layers)):
        inputs = neurons
        neurons = _view_layer(work.neurons, layers, layer, row_count)
        biases = broadcast_row(weights[layers[layer, BIASES] :], row_count, neurons.columns)
        multiply_matrices(
            inputs,
            transpose_view(_view_weights(weights, layers, layer)),
            biases,
            neurons,
            work.scratch,
        )
        if layer < len(layers) - 1:
            derivatives = _view_layer(work.derivatives, layers, layer, row_count).values
            apply_activation(net.activation, neurons.values, derivatives)
            if dropout > 0:
                apply_dropout(neurons.values, dropout, key + layer)
                if net.activation != RELU:
                    apply_dropout(derivatives, dropout, key + layer)
    return neurons


@compiled
def _run_backward(
    net: Network, weights: Array, work: Workspace, row_count: int, gradient: Array, accumulate: bool
) -> None:
    """Writes `gradient`, or adds to it if `accumulate`. Input deltas remain in `work`."""
    layers = net.layers
    ones = broadcast_row(work.ones, 1, row_count)
    zeros = broadcast_row(work.zeros, row_count, len(work.zeros))
    for layer in range(len(layers) - 1, 0, -1):
        deltas = _view_layer(work.deltas, layers, layer, row_count)
        inputs = _view_layer(work.neurons, layers, layer - 1, row_count)
        bias_gradient = view_buffer(gradient, layers[layer, BIASES], 1, deltas.columns)
        multiply_matrices(
            ones, deltas, bias_gradient if accumulate else zeros, bias_gradient, work.scratch
        )
        matrix_gradient = _view_weights(gradient, layers, layer)
        multiply_matrices(
            transpose_view(deltas),
            inputs,
            matrix_gradient if accumulate else zeros,
            matrix_gradient,
            work.scratch,
        )
        input_deltas = _view_layer(work.deltas, layers, layer - 1, row_count)
        if layer > 1 or len(net.tables) > 1:
            multiply_matrices(
                deltas, _view_weights(weights, layers, layer), zeros, input_deltas, work.scratch
            )
        if layer > 1:
            derivatives = _view_layer(work.derivatives, layers, layer - 1, row_count).values
            backpropagate(
                net.activation, net.dropout, inputs.values, derivatives, input_deltas.values
            )


@compiled
def fill_gradient(
    net: Network,
    weights: Array,
    work: Workspace,
    data: tuple[Array, Array, Array],
    rows: Array,
    key: int,
    gradient: Array,
) -> float:
    """Returns the mean loss over `rows` of (x, y, row weights), without penalties."""
    x, y, row_weights = data
    accumulate_tables(net, weights, work.table)
    tables = gradient[net.embedding_start : net.penalised]
    for index in range(len(tables)):
        tables[index] = 0
    total_loss = 0.0
    for start in range(0, len(rows), BLOCK_ROWS):
        block = rows[start : start + BLOCK_ROWS]
        outputs = _run_forward(net, weights, work, x, block, net.dropout, key + start)
        deltas = _view_layer(work.deltas, net.layers, len(net.layers) - 1, len(block))
        total_loss += compute_loss_and_deltas(
            net.loss, outputs, deltas, y, row_weights, block, 1 / len(rows)
        )
        _run_backward(net, weights, work, len(block), gradient, start > 0)
        add_table_gradient(
            net, x, block, _view_layer(work.deltas, net.layers, 0, len(block)), tables
        )
    finish_table_gradient(net, tables)
    return total_loss


@compiled
def fill_outputs(
    net: Network,
    weights: Array,
    work: Workspace,
    x: Array,
    rows: Array,
    outputs: Array,
    is_new_workspace: int,
) -> None:
    if is_new_workspace:
        accumulate_tables(net, weights, work.table)
    for start in range(0, len(rows), BLOCK_ROWS):
        neurons = _run_forward(net, weights, work, x, rows[start : start + BLOCK_ROWS], 0.0, start)
        block = outputs[start * neurons.columns :]
        for index in range(len(neurons.values)):
            block[index] = neurons.values[index]


def compute_loss_and_gradient(
    net: Network,
    weights: Array,
    work: Workspace,
    data: tuple[Array, Array, Array],
    rows: Array,
    key: int,
    gradient: Array,
) -> float:
    """`fill_gradient`, in double precision."""
    return LIBRARIES["float64"].call(fill_gradient, net, weights, work, data, rows, key, gradient)


class Forward:
    """The forward pass with fixed weights. It pools one workspace for each concurrent caller."""

    def __init__(self, net: Network, weights: Array, work: Workspace | None = None) -> None:
        self._net = net
        self._weights = weights
        self._library = weights.dtype.name
        self._idle_workspaces = [(PackedArguments(net, weights, work), 1)] if work else []

    def __call__(self, x: Array) -> Array:
        net = self._net
        weights = self._weights
        if self._library == "float64" and net.is_linear and net.size == net.dense + 1:
            # Least squares then needs no compiled code, and never waits for the compiler.
            return np.einsum("ij,j->i", x, weights[:-1])[:, None] + weights[-1]
        try:
            packed_arguments, is_new_workspace = self._idle_workspaces.pop()
        except IndexError:
            packed_arguments = PackedArguments(net, weights, allocate_workspace(net, weights.dtype))
            is_new_workspace = 1
        outputs = np.empty((len(x), net.layers[-1, WIDTH]))
        rows = np.arange(len(x))
        LIBRARIES[self._library].call(
            fill_outputs,
            packed_arguments,
            np.ascontiguousarray(x),
            rows,
            outputs.ravel(),
            is_new_workspace,
        )
        self._idle_workspaces.append((packed_arguments, 0))
        return outputs
