"""Affine functions of one layer's neurons, with interval bounds and rounding error bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from splinenet.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Signal:
    """A vector of affine combinations of the neurons at one depth; depth 0 is the inputs.

    On the network's domain, and in exact arithmetic, each entry lies in [`low`, `high`]. `error`
    bounds the rounding error propagated from those neurons. The arithmetic operators keep all three
    valid.
    """

    depth: int
    weight: sparse.csr_array
    bias: Floats
    low: Floats
    high: Floats
    error: Floats

    __array_ufunc__ = None  # so that ``array * signal`` calls __rmul__

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, index: Any) -> Signal:
        rows = np.atleast_1d(np.arange(len(self))[index])
        arrays = (self.weight, self.bias, self.low, self.high, self.error)
        return Signal(self.depth, *(array[rows] for array in arrays))

    def __add__(self, other: Signal | Floats | float) -> Signal:
        if not isinstance(other, Signal):
            return replace(
                self, bias=self.bias + other, low=self.low + other, high=self.high + other
            )
        left, right = _pad_weights([self, other])
        return Signal(
            self.depth,
            left + right,
            self.bias + other.bias,
            self.low + other.low,
            self.high + other.high,
            self.error + other.error,
        )

    def __mul__(self, factor: Floats | float) -> Signal:
        factors = np.broadcast_to(np.asarray(factor, dtype=float), len(self))
        weight = self.weight.copy()
        weight.data *= np.repeat(factors, np.diff(weight.indptr))
        low, high = np.sort([self.low * factors, self.high * factors], axis=0)
        return Signal(self.depth, weight, self.bias * factors, low, high, self.error * abs(factors))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Signal | Floats | float) -> Signal:
        return self + other * -1.0

    def __rsub__(self, other: Floats | float) -> Signal:
        return self * -1.0 + other

    def transform(self, matrix: Floats | sparse.csr_array) -> Signal:
        """Return ``matrix @ self``; a vector is treated as one row."""
        rows = sparse.csr_array(np.atleast_2d(matrix) if isinstance(matrix, np.ndarray) else matrix)
        magnitudes = abs(rows)
        center, radius = rows @ (self.high + self.low) / 2, magnitudes @ (self.high - self.low) / 2
        return Signal(
            self.depth,
            rows @ self.weight,
            rows @ self.bias,
            center - radius,
            center + radius,
            magnitudes @ self.error,
        )

    def sum_into(self, targets: Ints | int) -> Signal:
        """Return the sums of the entries that share a target, for targets 0, 1, ..."""
        rows = np.broadcast_to(targets, len(self))
        return self.transform(sparse.csr_array((np.ones(len(self)), (rows, np.arange(len(self))))))

    def repeat_entries(self, count: int) -> Signal:
        """Repeat each entry `count` times, like `numpy.repeat`."""
        return self[np.repeat(np.arange(len(self)), count)]

    def with_bounds(self, low: Floats | float, high: Floats | float) -> Signal:
        """Return the same signal with bounds that the caller has proved."""
        zeros = np.zeros(len(self))
        return replace(self, low=zeros + low, high=zeros + high)

    def with_error(self, error: Floats | float) -> Signal:
        """Return the same signal with a rounding bound that the caller has proved."""
        return replace(self, error=np.zeros(len(self)) + error)


def stack_signals(signals: Sequence[Signal]) -> Signal:
    """Concatenate signals of equal depth."""
    fields = zip(*((each.bias, each.low, each.high, each.error) for each in signals))
    weight = sparse.vstack(_pad_weights(signals), format="csr")
    return Signal(signals[0].depth, weight, *map(np.concatenate, fields))


def pad_columns(weight: sparse.csr_array, width: int) -> sparse.csr_array:
    """Pad `weight` with zero columns to `width`, for neurons added to the layer since."""
    if weight.shape[1] == width:
        return weight
    return sparse.csr_array(
        (weight.data, weight.indices, weight.indptr), shape=(weight.shape[0], width)
    )


def _pad_weights(signals: Sequence[Signal]) -> list[sparse.csr_array]:
    assert len({signal.depth for signal in signals}) == 1, "signals must have equal depth"
    width = max(signal.weight.shape[1] for signal in signals)
    return [pad_columns(signal.weight, width) for signal in signals]
