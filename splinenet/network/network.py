"""The public `Network` class."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.atomic import write_atomically
from splinenet.errors import SplineNetWarning
from splinenet.families import Family
from splinenet.formula import EncodedRows
from splinenet.network.contract import Blueprint, Layer, Runtime
from splinenet.network.domain import Box
from splinenet.network.inputs import Inputs
from splinenet.prediction.parameters import convert_predictors, label_values
from splinenet.prediction.rows import RowChecker

# The backend receives chunks of rows for which the widest layer has about this many values.
CHUNK_VALUES = 1 << 18
MIN_CHUNK_ROWS = 64


class Network:
    """A feed-forward ReLU network that matches a fit, as `Results.to_network` returns it.

    Examples
    --------
    >>> import splinenet as sn
    >>> data = {"x": np.linspace(0, 3, 50), "y": np.sin(np.linspace(0, 3, 50))}
    >>> res = sn.gam("y ~ s(x, k=8)", data).fit()
    >>> net = res.to_network(tol=1e-2)
    >>> net.inputs, net.depth
    (['x'], 1)
    >>> bool(abs(net.predict(data) - res.predict(data)).max() <= net.error_bound <= 1e-2)
    True
    """

    def __init__(
        self,
        blueprint: Blueprint,
        runtime: Runtime,
        inputs: Inputs,
        confined: tuple[str, ...],
        checker: RowChecker,
        family: Family,
        scale: float,
    ) -> None:
        self._family, self._scale = family, scale
        self._blueprint, self._runtime = blueprint, runtime
        self._inputs, self._confined = inputs, confined
        limits = {key: limits for key, limits in checker.limits.items() if key not in confined}
        self._checker = replace(checker, limits=limits)

    def __repr__(self) -> str:
        return (
            f"<Network of {self._inputs.encoding.formula!r}: depth {self.depth}, "
            f"width {self.width}, {self.n_weights:,} weights in {self._blueprint.dtype}, "
            f"error_bound {self.error_bound:.3g}>"
        )

    @property
    def layers(self) -> list[Layer]:
        """A ``(weight, bias)`` pair per layer, the weight a scipy sparse array (out, in).

        A ReLU follows every layer but the last. These alone compute the linear predictor.
        """
        return list(self._blueprint.layers)

    @property
    def inputs(self) -> list[str]:
        """The names of the columns of `encode`."""
        return list(self._blueprint.inputs)

    @property
    def outputs(self) -> dict[str, float]:
        """The error bound of each linear predictor, by its parameter's name, in `layers`' order."""
        return dict(self._blueprint.outputs) or {self._family.predictor_names[0]: self.error_bound}

    @property
    def native(self) -> Any:
        """The backend's own object, which computes the mean from the matrix of `encode`.

        With several `outputs`, or a response with levels, it computes the linear predictors.
        """
        return self._runtime.native

    @property
    def error_bound(self) -> float:
        """A bound on the distance to the fit's linear predictor on `domain`, rounding included."""
        return self._blueprint.error_bound

    @property
    def domain(self) -> Box:
        """The interval of each numeric expression on which `error_bound` holds.

        Terms without a product also match the fit outside it, up to a relative rounding error.
        """
        return dict(self._blueprint.domain)

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.layers) - 1

    @property
    def width(self) -> int:
        """The number of neurons in the widest hidden layer."""
        return max((len(layer.bias) for layer in self.layers[:-1]), default=0)

    @property
    def n_weights(self) -> int:
        """The number of non-zero weights, excluding biases."""
        return sum(int(layer.weight.nnz) for layer in self.layers)

    def encode(self, data: Any, *, offset: Any = None) -> Floats:
        """Return the rows-by-inputs matrix, in the network's type; an incomplete row is NaN.

        It holds each expression's raw values, wrapped into the period for a periodic smooth, and
        each factor's coded columns. `offset` is as in `Results.predict`.
        """
        encoded = self._inputs.encoding.encode(data, offset=offset)
        return encoded.expand_rows(self._inputs.build_matrix(encoded.batch, self._blueprint.dtype))

    def predict(self, data: Any, which: str = "mean", *, offset: Any = None) -> Any:
        """Return the mean for each row, computed by the backend; an incomplete row gives NaN.

        `which` may also be "linear" or a parameter's name, as in `Results.predict`.
        It warns if an input of a product term is outside `domain` and, like `Results.predict`, if a
        value is far outside the training range.
        """
        encoded = self._inputs.encoding.encode(data, offset=offset)
        self._warn_outside_domain(encoded)
        encoded = self._checker.check_rows(encoded)
        batch, dtype = encoded.batch, self._blueprint.dtype
        chunk_rows = max(MIN_CHUNK_ROWS, CHUNK_VALUES // max(self.width, len(self.inputs), 1))
        values = np.empty((batch.size, len(self.outputs)))
        for start in range(0, batch.size, chunk_rows):
            rows = slice(start, start + chunk_rows)
            matrix = self._inputs.build_matrix(batch.take(rows), dtype)
            values[rows] = np.reshape(self._runtime.predict(matrix), (len(matrix), -1))
        family, linear = self._family, values.T
        if len(linear) == 1 and family.response_format == "number":
            if isinstance(which, str) and which == "mean":
                return label_values(encoded, linear[0])
            linear = family.link.compute_linear(linear)
        levels = self._inputs.encoding.response_levels
        return convert_predictors(family, levels, self._scale, encoded, linear, which)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the backend's own file, which runs without splinenet.

        If the write fails, an existing file at `path` is unchanged.
        """
        with write_atomically(path) as temporary:
            self._runtime.save(temporary)

    def _warn_outside_domain(self, encoded: EncodedRows) -> None:
        for key in self._confined:
            values, (low, high) = encoded.batch.numeric[key], self._blueprint.domain[key]
            outside = np.flatnonzero((values < low) | (values > high))
            if len(outside):
                restored = self._inputs.encoding.restore_values(
                    key, np.array([low, high, values[outside[0]]])
                )
                start, stop, first = (f"{x:g}" if isinstance(x, float) else x for x in restored)
                warnings.warn(
                    f"{key!r} is outside the network's domain, {start} to {stop}, in "
                    f"{len(outside):,} of {len(values):,} rows, first at "
                    f"{encoded.describe_row(outside[0])} ({first}). The network does not match the "
                    "fit there; convert again with a wider domain=.",
                    SplineNetWarning,
                    stacklevel=3,
                )
