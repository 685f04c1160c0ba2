"""A blueprint as a ``torch.nn.Sequential``."""

import torch
from torch import nn

from splinenet.network.contract import Blueprint, Layer, Step

# A layer is dense up to DENSE_SIZE entries, or DENSE_RATIO entries per non-zero weight.
DENSE_SIZE = 1 << 15
DENSE_RATIO = 8

_BINARY = {"scale": torch.mul, "shift": torch.add, "power": torch.pow}
_UNARY = {"exp": torch.exp, "sigmoid": torch.sigmoid, "erf": torch.erf, "arctan": torch.atan}


class SparseLinear(nn.Module):
    """A linear layer that stores and trains only its non-zero weights.

    It uses dense tensors, because some optimizers and ``torch.export`` reject sparse ones.
    """

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        entries = layer.weight.tocoo()
        self.out_features, self.in_features = map(int, entries.shape)
        self.weight = nn.Parameter(torch.tensor(entries.data))
        self.bias = nn.Parameter(torch.tensor(layer.bias))
        self.register_buffer("rows", torch.tensor(entries.row, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor(entries.col, dtype=torch.int64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # With the features first, each weight moves one contiguous run of memory.
        features = x.transpose(0, 1).contiguous()
        products = features.index_select(0, self.columns) * self.weight[:, None]
        sums = self.bias[:, None].expand(-1, x.shape[0]).index_add(0, self.rows, products)
        return sums.transpose(0, 1)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, non_zeros={len(self.weight)}"


class InverseLink(nn.Module):
    """Maps the linear predictor to the mean."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        super().__init__()
        self.steps = [(step.operation, step.value) for step in steps]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for operation, value in self.steps:
            x = _BINARY[operation](x, value) if operation in _BINARY else _UNARY[operation](x)
        return x

    def extra_repr(self) -> str:
        return ", ".join(f"{name} {value:g}" if value else name for name, value in self.steps)


def build_module(blueprint: Blueprint) -> nn.Sequential:
    """Return the map from (rows, inputs) to the (rows, 1) means, or to the several outputs."""
    modules = [module for layer in blueprint.layers for module in (_build_linear(layer), nn.ReLU())]
    link = [InverseLink(blueprint.link)] if blueprint.link else []
    return nn.Sequential(*modules[:-1], *link)


def _build_linear(layer: Layer) -> nn.Module:
    out_features, in_features = map(int, layer.weight.shape)
    if not 0 < out_features * in_features <= max(DENSE_SIZE, DENSE_RATIO * layer.weight.nnz):
        return SparseLinear(layer)
    # The meta device skips initialization, so the caller's random state is unchanged.
    linear = nn.Linear(in_features, out_features, device="meta")
    linear.weight = nn.Parameter(torch.tensor(layer.weight.toarray()))
    linear.bias = nn.Parameter(torch.tensor(layer.bias))
    return linear
