"""Floating-point error bounds for a neuron's weighted sum, in any order of summation."""

from dataclasses import dataclass

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.network.layers.signal import Signal

# Weights are themselves computed in float64, by a few operations each.
CONSTRUCTION_ERROR = 8 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class NeuronBounds:
    """The range of each neuron of a layer, rounding included.

    Neurons with the same value in `groups` are mutually exclusive: at most one is non-zero at any
    point.
    """

    low: Floats
    high: Floats
    groups: Ints


def get_unit_roundoff(dtype: np.dtype) -> float:
    """Return the largest relative error of one correctly rounded operation."""
    return float(np.finfo(dtype).eps) / 2


def round_to_dtype(values: Floats, dtype: np.dtype) -> Floats:
    """Round `values` to `dtype`, and return them in float64."""
    return values.astype(dtype).astype(np.float64)


class ProductBounds:
    """Bounds on the products of weight and neuron in each entry of a signal."""

    def __init__(self, signal: Signal, neurons: NeuronBounds) -> None:
        entries = signal.weight.tocoo()
        rows, groups = entries.row, neurons.groups[entries.col]
        order = np.lexsort((groups, rows))
        rows, groups, columns = rows[order], groups[order], entries.col[order]
        self._starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(groups, prepend=-1))
        self._rows, self._row_count = rows[self._starts], len(signal)
        self.weights = entries.data[order]
        self.low, self.high = neurons.low[columns], neurons.high[columns]

    def bound_sum(self, magnitudes: Floats) -> Floats:
        """Bound each entry's sum of `magnitudes`, counting one product per exclusive group."""
        largest = np.maximum.reduceat(magnitudes, self._starts)
        return np.bincount(self._rows, largest, self._row_count).astype(float)

    def bound_signed_sum(self, sign: float) -> Floats:
        """Bound each entry's sum of the products that have this sign, in absolute value."""
        weights = sign * self.weights
        return self.bound_sum(np.maximum(np.maximum(weights * self.low, weights * self.high), 0))


def bound_rounding_error(signal: Signal, neurons: NeuronBounds, dtype: np.dtype) -> Floats:
    """Bound the rounding error of each entry of `signal`, given the computed neuron values.

    It has three sources: the stored weights, the products (exact for a power of two), and the
    additions. No partial sum exceeds the sum of all the terms of one sign, and the last is the
    entry itself. The bound is infinite where `dtype` could overflow.
    """
    roundoff, limits = get_unit_roundoff(dtype), np.finfo(dtype)
    products = ProductBounds(signal, neurons)
    weights, bias = products.weights, signal.bias
    inexact = abs(np.frexp(weights)[0]) != 0.5
    weight_error = abs(round_to_dtype(weights, dtype) - weights)
    weight_error += inexact * (roundoff + CONSTRUCTION_ERROR) * abs(weights)
    error = products.bound_sum(weight_error * np.maximum(-products.low, products.high))
    error += abs(round_to_dtype(bias, dtype) - bias) + (
        signal.depth > 0
    ) * CONSTRUCTION_ERROR * abs(bias)

    partial_sum = np.maximum(
        products.bound_signed_sum(1.0) + np.maximum(bias, 0),
        products.bound_signed_sum(-1.0) + np.maximum(-bias, 0),
    )
    magnitude = np.maximum(-signal.low, signal.high) + signal.error
    additions = np.maximum(products.bound_sum(np.ones(len(weights))) + (bias != 0) - 1, 0)
    error += roundoff * (np.maximum(additions - 1, 0) * partial_sum + (additions > 0) * magnitude)
    # The factor covers second-order errors, and the last term covers underflow.
    error = error * (1 + 2 * roundoff * (additions + 2)) + (additions + 1) * float(limits.tiny)
    return np.where(partial_sum < float(limits.max), error, np.inf)
