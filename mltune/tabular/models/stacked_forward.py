"""The forward passes of several networks on one row each, with their arguments packed once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.engine.layout import WIDTH, Network, allocate_workspace
from mltune.engine.native import LIBRARIES, PackedArguments
from mltune.engine.network import Forward, fill_outputs


class _Buffers(NamedTuple):
    inputs: Array  # (1, total width)
    outputs: Array  # (networks, outputs)
    arguments: list[PackedArguments]  # of each network, with views of `inputs` and `outputs`


class StackedForward:
    """The networks have the same precision and outputs. Each concurrent caller has its buffers."""

    def __init__(self, networks: Sequence[Network], weights: Sequence[Array]) -> None:
        self._networks = list(zip(networks, weights, strict=True))
        self._library = weights[0].dtype.name
        self._idle_buffers: list[_Buffers] = []
        self._linear_passes = []
        # `Forward` runs these without compiled code, which may not be cached.
        if self._library == "float64" and networks[0].is_linear:
            self._linear_passes = list(map(Forward, networks, weights, strict=True))

    def __call__(self, rows: Sequence[Array]) -> Array:
        """Returns shape (networks, outputs), from each network's (1, width) input."""
        if self._linear_passes:
            pairs = zip(self._linear_passes, rows, strict=True)
            return np.concatenate([forward(row) for forward, row in pairs])
        try:
            buffers = self._idle_buffers.pop()
            is_new_workspace = 0
        except IndexError:
            buffers = self._allocate_buffers(rows)
            is_new_workspace = 1
        np.concatenate(rows, axis=1, out=buffers.inputs)
        library = LIBRARIES[self._library]
        for arguments in buffers.arguments:
            library.call(fill_outputs, arguments, is_new_workspace)
        outputs = buffers.outputs.copy()
        self._idle_buffers.append(buffers)
        return outputs

    def _allocate_buffers(self, rows: Sequence[Array]) -> _Buffers:
        inputs = np.concatenate(rows, axis=1)
        views = np.split(inputs, np.cumsum([row.shape[1] for row in rows[:-1]], dtype=int), axis=1)
        first_network, _ = self._networks[0]
        outputs = np.empty((len(rows), first_network.layers[-1, WIDTH]))
        arguments = []
        for (network, weights), x, output in zip(self._networks, views, outputs, strict=True):
            workspace = allocate_workspace(network, weights.dtype)
            arguments.append(PackedArguments(network, weights, workspace, x, np.arange(1), output))
        return _Buffers(inputs, outputs, arguments)
