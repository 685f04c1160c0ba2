"""The numpy backend: sparse matrix products, saved as an ``.npz`` file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from splinenet.network.contract import Array, Blueprint, Layer, Step


@dataclass(frozen=True, eq=False)
class NumpyNetwork:
    """A function from a (rows, inputs) matrix to each row's mean, or its several outputs."""

    layers: tuple[Layer, ...]
    link: tuple[Step, ...]

    def __call__(self, inputs: Array) -> Array:
        values = np.asarray(inputs, dtype=self.layers[0].bias.dtype).T
        for depth, (weight, bias) in enumerate(self.layers):
            if depth:
                np.maximum(values, 0, out=values)
            values = weight @ values
            values += bias[:, None]
        mean = values[0] if len(values) == 1 else values.T
        for step in self.link:
            mean = _apply_step(step, mean)
        return mean


class NumpyRuntime:
    """Runs a `NumpyNetwork`."""

    supports_several_outputs = True

    def __init__(self, blueprint: Blueprint) -> None:
        self.native = NumpyNetwork(blueprint.layers, blueprint.link)
        self._metadata = blueprint.metadata()

    def predict(self, inputs: Array) -> Array:
        return self.native(inputs)

    def save(self, path: Path) -> None:
        """Write the metadata, and each layer's ``data_i, indices_i, indptr_i, shape_i, bias_i``."""
        arrays: dict[str, Any] = {"n_layers": len(self.native.layers), **self._metadata}
        for depth, (weight, bias) in enumerate(self.native.layers):
            arrays[f"bias_{depth}"] = bias
            for part in ("data", "indices", "indptr", "shape"):
                arrays[f"{part}_{depth}"] = getattr(weight, part)
        with path.open("wb") as file:
            np.savez_compressed(file, **arrays)


def _apply_step(step: Step, x: Array) -> Array:
    from scipy import special

    binary = {"scale": np.multiply, "shift": np.add, "power": np.power}
    unary = {"exp": np.exp, "sigmoid": special.expit, "erf": special.erf, "arctan": np.arctan}
    # A saturating link reaches its limit through an infinite intermediate value.
    with np.errstate(over="ignore", divide="ignore"):
        if step.operation in binary:
            return binary[step.operation](x, step.value)
        return unary[step.operation](x)


backend = NumpyRuntime
