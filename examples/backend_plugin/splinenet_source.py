"""A backend whose saved file is a Python module that needs only the standard library.

Install it with ``pip install ./examples/backend_plugin``, then ``res.to_network("source")``.
Python's floats are doubles, so a float32 network is computed in higher precision.
"""

from pathlib import Path
from typing import Any

import numpy as np

from splinenet.network.contract import Array, Blueprint

STEPS = {
    "scale": "x * {value!r}",
    "shift": "x + {value!r}",
    "power": "math.pow(x, {value!r})",
    "exp": "math.exp(x)",
    "sigmoid": "(1 + math.tanh(x / 2)) / 2",
    "erf": "math.erf(x)",
    "arctan": "math.atan(x)",
}

TEMPLATE = """\
import math

METADATA = {metadata!r}
LAYERS = {layers!r}


def predict(row):
    for layer in LAYERS:
        sums = [bias + sum(weight * row[i] for i, weight in terms) for bias, terms in layer]
        row = [max(value, 0.0) for value in sums]
    x = sums[0]
{link}    return x
"""


class SourceRuntime:
    """`native` is the generated function from one row of inputs to its mean."""

    def __init__(self, blueprint: Blueprint) -> None:
        layers = []
        for weight, bias in blueprint.layers:
            rows = weight.astype(float).tolil()
            terms = [list(zip(*row)) for row in zip(rows.rows, rows.data)]
            layers.append(list(zip(bias.tolist(), terms)))
        link = [STEPS[step.operation].format(value=step.value) for step in blueprint.link]
        self.source = TEMPLATE.format(
            metadata=blueprint.metadata(),
            layers=layers,
            link="".join(f"    x = {line}\n" for line in link),
        )
        module: dict[str, Any] = {}
        exec(self.source, module)
        self.native = module["predict"]

    def predict(self, inputs: Array) -> Array:
        return np.array([self.native(row) for row in inputs.tolist()], dtype=inputs.dtype)

    def save(self, path: Path) -> None:
        path.write_text(self.source, encoding="utf-8")
