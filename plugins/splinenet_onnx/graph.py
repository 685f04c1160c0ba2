"""A blueprint as an ONNX model that needs only standard operators."""

import math

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from splinenet.network.contract import Blueprint, Layer, Step

OPSET = 17
# A layer is dense up to DENSE_SIZE entries, or DENSE_RATIO entries per non-zero weight.
DENSE_SIZE = 1 << 13
DENSE_RATIO = 8


def build_model(blueprint: Blueprint) -> onnx.ModelProto:
    """Return the model from "inputs", (rows, inputs), to "mean" and "linear", each (rows, 1).

    With several linear predictors there is only "linear", with a column for each.
    """
    graph = _GraphBuilder(blueprint.dtype)
    # With the features first, a sparse layer gathers contiguous runs of memory.
    values = graph.add_node("Transpose", "inputs")
    for depth, layer in enumerate(blueprint.layers):
        values = graph.add_layer(graph.add_node("Relu", values) if depth else values, layer)
    values = graph.add_node("Transpose", values, name="linear")
    for step in blueprint.link:
        values = graph.add_step(values, step)
    if not blueprint.outputs:
        graph.add_node("Identity", values, name="mean")

    element_type = helper.np_dtype_to_tensor_dtype(blueprint.dtype)
    inputs = [
        helper.make_tensor_value_info("inputs", element_type, ["rows", len(blueprint.inputs)])
    ]
    outputs = [
        helper.make_tensor_value_info(name, element_type, ["rows", len(blueprint.outputs) or 1])
        for name in (("linear",) if blueprint.outputs else ("mean", "linear"))
    ]
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "splinenet", inputs, outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="splinenet",
    )
    helper.set_model_props(model, blueprint.metadata())
    return model


class _GraphBuilder:
    """Collects nodes and constants. Each method returns the name of the value that it adds."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str, name: str = "", **attributes: int) -> str:
        name = name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_floats(self, values: ArrayLike) -> str:
        return self._add_constant(np.asarray(values, dtype=self.dtype))

    def add_indices(self, values: ArrayLike) -> str:
        return self._add_constant(np.asarray(values, dtype=np.int64))

    def _add_constant(self, values: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def add_layer(self, x: str, layer: Layer) -> str:
        weight, bias = layer
        if math.prod(weight.shape) <= max(DENSE_SIZE, DENSE_RATIO * weight.nnz):
            product = self.add_node("MatMul", self.add_floats(weight.toarray()), x)
        else:
            product = self._add_sparse_product(x, layer)
        return self.add_node("Add", product, self.add_floats(bias[:, None]))

    def _add_sparse_product(self, x: str, layer: Layer) -> str:
        """Multiply in blocks of rows, each padded with zero weights to a power-of-two length."""
        weight = layer.weight
        lengths = np.diff(weight.indptr)
        padded = 1 << np.ceil(np.log2(np.maximum(lengths, 1))).astype(int)
        data, columns = np.append(weight.data, 0), np.append(weight.indices, 0)
        blocks = []
        for length in np.unique(padded):
            rows, offsets = np.flatnonzero(padded == length)[:, None], np.arange(length)
            entries = np.where(offsets < lengths[rows], weight.indptr[rows] + offsets, weight.nnz)
            gathered = self.add_node("Gather", x, self.add_indices(columns[entries]))
            blocks.append(
                self.add_node("MatMul", self.add_floats(data[entries][:, None]), gathered)
            )
        joined = self.add_node(
            "Squeeze", self.add_node("Concat", *blocks, axis=0), self.add_indices([1])
        )
        order = np.argsort(padded, kind="stable")
        return self.add_node("Gather", joined, self.add_indices(np.argsort(order)))

    def add_step(self, x: str, step: Step) -> str:
        match step.operation:
            case "scale" | "shift" | "power":
                operator = {"scale": "Mul", "shift": "Add", "power": "Pow"}[step.operation]
                return self.add_node(operator, x, self.add_floats(step.value))
            case "exp":
                return self.add_node("Exp", x)
            case "sigmoid":
                # onnxruntime's Sigmoid rounds small probabilities to zero.
                return self._invert_one_plus(self.add_node("Exp", self.add_node("Neg", x)))
            case "erf":
                return self.add_node("Erf", x) if self.dtype == np.float32 else self._add_erf(x)
            case "arctan":
                return self.add_node("Atan", x) if self.dtype == np.float32 else self._add_arctan(x)

    # onnxruntime has neither Erf nor Atan in float64. Both are integrals of smooth functions,
    # which Gauss-Legendre quadrature gives to rounding.

    def _add_erf(self, x: str) -> str:
        x = self._add_clip(x, 6.0)
        gaussian = self.add_node("Exp", self.add_node("Neg", self._add_squared_nodes(x)))
        return self._add_clip(self._add_integral(x, gaussian, 2 / math.sqrt(math.pi)), 1.0)

    def _add_arctan(self, x: str) -> str:
        # Halving the angle brings the argument into (-1, 1).
        x = self._add_clip(x, 1e100)
        secant = self.add_node(
            "Sqrt", self.add_node("Add", self.add_node("Mul", x, x), self.add_floats(1))
        )
        half = self.add_node("Mul", x, self._invert_one_plus(secant))
        return self._add_integral(half, self._invert_one_plus(self._add_squared_nodes(half)), 2.0)

    def _add_squared_nodes(self, x: str) -> str:
        """Return the squares of the quadrature's nodes between 0 and x."""
        return self.add_node(
            "Mul", self.add_node("Mul", x, x), self.add_floats(((_NODES + 1) / 2) ** 2)
        )

    def _add_integral(self, x: str, integrand: str, factor: float) -> str:
        mean = self.add_node("MatMul", integrand, self.add_floats(factor / 2 * _WEIGHTS[:, None]))
        return self.add_node("Mul", x, mean)

    def _invert_one_plus(self, x: str) -> str:
        return self.add_node("Div", self.add_floats(1), self.add_node("Add", x, self.add_floats(1)))

    def _add_clip(self, x: str, limit: float) -> str:
        return self.add_node("Clip", x, self.add_floats(-limit), self.add_floats(limit))


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
