"""A builder that adds vectors of neurons to a network and exports sparse layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from splinenet.arrays import Floats, Ints
from splinenet.network.contract import Layer
from splinenet.network.layers.rounding import (
    NeuronBounds,
    ProductBounds,
    bound_rounding_error,
    get_unit_roundoff,
)
from splinenet.network.layers.signal import Signal, pad_columns, stack_signals


class NetworkBuilder:
    """A ReLU network under construction, on inputs that lie between `low` and `high`.

    Inputs with the same value in `groups` are mutually exclusive: at most one is non-zero in any
    row.
    """

    def __init__(
        self, low: Floats, high: Floats, dtype: DTypeLike = "float64", groups: Ints | None = None
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.roundoff = get_unit_roundoff(self.dtype)
        self.inputs = _select_neurons(0, 0, low, high, np.zeros(len(low)))
        self._neurons = [NeuronBounds(low, high, np.arange(len(low)) if groups is None else groups)]
        self._hidden: list[list[Signal]] = []

    def bound_rounding(self, signal: Signal) -> Floats:
        """Bound the error that computing `signal` would add to `signal.error`."""
        return bound_rounding_error(signal, self._neurons[signal.depth], self.dtype)

    def add_relu(
        self, signal: Signal, *, rounding: Floats | float | None = None, groups: Ints | None = None
    ) -> Signal:
        """Add one neuron per entry of `signal` to the next layer, and return their outputs.

        `rounding` overrides the bound on the sums' rounding error. `groups` holds integers below
        ``len(signal)``, equal for neurons that are never non-zero together.
        """
        depth = signal.depth
        if depth == len(self._hidden):
            self._hidden.append([])
            self._neurons.append(NeuronBounds(np.empty(0), np.empty(0), np.empty(0, dtype=int)))
        error = signal.error + (self.bound_rounding(signal) if rounding is None else rounding)
        low, high = np.maximum(signal.low, 0), np.maximum(signal.high, 0)
        layer = self._neurons[depth + 1]
        first = len(layer.high)
        local_groups = np.arange(len(signal)) if groups is None else groups
        self._hidden[depth].append(signal)
        self._neurons[depth + 1] = NeuronBounds(
            np.zeros(first + len(signal)),
            np.concatenate([layer.high, high + error]),
            np.concatenate([layer.groups, first + local_groups]),
        )
        return _select_neurons(depth + 1, first, low, high, error)

    def propagate_to(self, signal: Signal, depth: int) -> Signal:
        """Propagate a bounded signal to `depth`, with one neuron per entry and layer."""
        if signal.depth == depth:
            return signal
        shift = np.minimum(signal.low, 0)
        shifted = self.add_relu(signal - shift)
        while shifted.depth < depth:
            shifted = self.add_relu(shifted, rounding=0.0)
        return shifted + shift

    def align_depths(self, *signals: Signal) -> list[Signal]:
        """Propagate `signals` to their maximum depth."""
        depth = max(signal.depth for signal in signals)
        return [self.propagate_to(signal, depth) for signal in signals]

    def sum_scalars(self, scalars: Sequence[Signal], fan_in: int | None = None) -> Signal:
        """Sum scalars of any depths. They may be unbounded, but must not read a signed input.

        With `fan_in`, long sums are computed as trees, which have a smaller rounding error.
        """
        ordered = sorted(scalars, key=lambda signal: signal.depth)
        total = ordered[0]
        for signal in ordered[1:]:
            while total.depth < signal.depth:
                total = self._propagate_sum(total, fan_in)
            total = total + signal
        while fan_in is not None and total.weight.nnz > fan_in:
            total = self._propagate_sum(total, fan_in)
        return total

    def _propagate_sum(self, scalar: Signal, fan_in: int | None) -> Signal:
        """Propagate `scalar` by one layer, as partial sums of one sign, which a ReLU preserves."""
        neurons, entries = self._neurons[scalar.depth], scalar.weight.tocoo()
        if not entries.nnz:
            return replace(scalar, depth=scalar.depth + 1, weight=sparse.csr_array((1, 0)))
        negative, bundles = entries.data < 0, np.zeros(entries.nnz, dtype=int)
        if fan_in is not None:
            for side in (negative, ~negative):
                ranks = np.unique(neurons.groups[entries.col[side]], return_inverse=True)[1]
                bundles[side] = ranks // fan_in
        labels, rows = np.unique(2 * bundles + negative, return_inverse=True)
        zeros = np.zeros(len(labels))
        weight = sparse.csr_array((abs(entries.data), (rows, entries.col)))
        sums = Signal(scalar.depth, weight, zeros, zeros, zeros, zeros)
        sums = sums.with_bounds(0, ProductBounds(sums, neurons).bound_signed_sum(1.0))
        output = self.add_relu(sums).transform(1.0 - 2 * (labels % 2)) + scalar.bias
        return output.with_bounds(scalar.low, scalar.high).with_error(output.error + scalar.error)

    def build_layers(self, output: Signal) -> list[Layer]:
        """Return the layers that compute `output`, with unused neurons pruned."""
        layers: list[Layer] = []
        weight, bias = output.weight.copy(), output.bias
        for depth in range(output.depth, 0, -1):
            weight.eliminate_zeros()
            columns = np.unique(weight.indices)
            if not len(columns):
                return self._fold_constants([Layer(weight, bias), *layers])
            layers.insert(0, Layer(weight[:, columns], bias))
            used = stack_signals(self._hidden[depth - 1])[columns]
            weight, bias = used.weight, used.bias
        weight.eliminate_zeros()
        return [Layer(pad_columns(weight, len(self.inputs)), bias), *layers]

    def _fold_constants(self, layers: list[Layer]) -> list[Layer]:
        """Replace `layers`, whose first has no weights, by one constant layer."""
        value = layers[0].bias
        for weight, bias in layers[1:]:
            value = weight @ np.maximum(value, 0) + bias
        return [Layer(sparse.csr_array((len(value), len(self.inputs))), value)]


def _select_neurons(depth: int, first: int, low: Floats, high: Floats, error: Floats) -> Signal:
    count = len(low)
    weight = sparse.csr_array(
        (np.ones(count), first + np.arange(count), np.arange(count + 1)),
        shape=(count, first + count),
    )
    return Signal(depth, weight, np.zeros(count), low, high, error)
