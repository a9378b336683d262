"""The input layer: dense columns are copied, and positions are looked up in learned tables.

A category's position is its row. A number's position lies between two knots, at quantiles of its
column, and their rows are interpolated. A numeric table stores differences between knots, so a
gradient moves all later knots together and the curve stays smooth. This is the piecewise-linear
embedding of Gorishniy et al. (2022), at a cost per row that does not depend on the bins.
"""

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.layout import Network
from mltune.engine.products import Matrix

# Unsigned indices avoid the check for negative ones, which would prevent vectorisation.
U = np.uint64


@compiled
def accumulate_tables(net: Network, weights: Array, table: Array) -> None:
    """Fills `table` with the cumulative sums of the numeric tables' stored differences."""
    size = U(net.embedding_size)
    start = U(net.embedding_start)
    for column in range(net.ordered_tables):
        first = U(net.tables[column]) * size
        end = U(net.tables[column + 1]) * size
        for index in range(first, first + size):
            table[index] = weights[start + index]
        for index in range(first + size, end):
            table[index] = table[index - size] + weights[start + index]


@compiled
def fill_inputs(
    net: Network, weights: Array, table: Array, x: Array, rows: Array, inputs: Matrix
) -> None:
    size = U(net.embedding_size)
    dense = U(net.dense)
    for row in range(len(rows)):
        source_row = U(rows[row])
        row_offset = U(row * inputs.columns)
        for column in range(dense):
            inputs.values[row_offset + column] = x[source_row, column]
    for row in range(len(rows) if len(net.tables) > 1 else 0):
        source_row = U(rows[row])
        row_offset = U(row * inputs.columns)
        for column in range(U(len(net.tables) - 1)):
            position = x[source_row, dense + column]
            knot = U(position)
            table_offset = (U(net.tables[column]) + knot) * size
            input_offset = row_offset + dense + column * size
            if column < net.ordered_tables:
                fraction = position - x.dtype.type(knot)
                for k in range(size):
                    low = table[table_offset + k]
                    inputs.values[input_offset + k] = low + fraction * (
                        table[table_offset + size + k] - low
                    )
            else:
                for k in range(size):
                    inputs.values[input_offset + k] = weights[
                        U(net.embedding_start) + table_offset + k
                    ]


@compiled
def add_table_gradient(net: Network, x: Array, rows: Array, deltas: Matrix, tables: Array) -> None:
    """Accumulates `deltas` into the gradient of the table rows that `rows` look up."""
    size = U(net.embedding_size)
    dense = U(net.dense)
    for row in range(len(rows)):
        row_offset = U(row * deltas.columns)
        for column in range(U(len(net.tables) - 1)):
            position = x[U(rows[row]), dense + column]
            knot = U(position)
            table_offset = (U(net.tables[column]) + knot) * size
            input_offset = row_offset + dense + column * size
            fraction = position - x.dtype.type(knot)
            for k in range(size):
                tables[table_offset + k] += (
                    deltas.values[input_offset + k] - fraction * deltas.values[input_offset + k]
                )
            if column < net.ordered_tables:
                for k in range(size):
                    tables[table_offset + size + k] += fraction * deltas.values[input_offset + k]


@compiled
def finish_table_gradient(net: Network, tables: Array) -> None:
    """Converts the gradient of numeric tables' rows to that of the stored differences."""
    for column in range(net.ordered_tables):
        first = net.tables[column] * net.embedding_size
        end = net.tables[column + 1] * net.embedding_size
        for index in range(end - net.embedding_size - 1, first - 1, -1):
            tables[U(index)] += tables[U(index + net.embedding_size)]
