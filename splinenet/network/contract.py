"""The interface between splinenet and a backend plugin.

A backend is any callable, usually a class, that takes a `Blueprint` and returns a `Runtime`. It
is registered under the entry-point group ``splinenet.backends``.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from splinenet.errors import SplineNetError as SplineNetError

type Array = NDArray[np.floating]
type Operation = Literal["scale", "shift", "power", "exp", "sigmoid", "erf", "arctan"]


class Layer(NamedTuple):
    """The map ``x -> weight @ x + bias``. `weight` has shape (out, in)."""

    weight: sparse.csr_array
    bias: Array


class Step(NamedTuple):
    """One elementwise operation of an inverse link.

    "scale", "shift" and "power" are ``x * value``, ``x + value`` and ``x ** value``. The other
    operations take no value.
    """

    operation: Operation
    value: float = 0.0


@dataclass(frozen=True)
class Blueprint:
    """A backend-independent description of a network.

    Attributes
    ----------
    layers
        A ReLU follows every layer but the last, which has an output for each linear predictor.
    link
        The steps from the linear predictor to the mean, in order; none for the identity, and none
        with several outputs.
    inputs
        The name of each input.
    levels
        For each factor, the input that is 1 at each level. A level that has none maps to None.
    periods
        For each periodic input, the interval into which its values are wrapped.
    domain
        For each numeric input, the interval on which `error_bound` holds.
    error_bound
        The bound on the distance to the fit's linear predictor.
    preprocessing
        How to compute each input from the raw columns, as JSON data: the expression trees of
        the "variables", "factors" and "inputs", with every learned constant.
    outputs
        With several linear predictors, the name and the error bound of each; otherwise empty.

    Examples
    --------
    >>> layer = Layer(sparse.csr_array([[2.0]]), np.array([1.0]))
    >>> Blueprint((layer,), (Step("exp"),), ("x",)).metadata()["inputs"]
    '["x"]'
    """

    layers: tuple[Layer, ...]
    link: tuple[Step, ...]
    inputs: tuple[str, ...]
    levels: dict[str, dict[str, str | None]] = field(default_factory=dict)
    periods: dict[str, tuple[float, float]] = field(default_factory=dict)
    domain: dict[str, tuple[float, float]] = field(default_factory=dict)
    error_bound: float = 0.0
    preprocessing: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, float] = field(default_factory=dict)

    @property
    def dtype(self) -> np.dtype:
        """The type of the weights, of the inputs, and of the arithmetic."""
        return self.layers[0].bias.dtype

    def metadata(self) -> dict[str, str]:
        """Return every attribute but the layers as JSON text, to be stored in a saved file."""
        names = ("inputs", "levels", "periods", "domain", "error_bound", "link", "preprocessing")
        return {
            name: json.dumps(getattr(self, name))
            for name in names + ("outputs",) * bool(self.outputs)
        }


class Runtime(Protocol):
    """A network as built by one backend."""

    @property
    def native(self) -> Any:
        """The backend's own object."""

    def predict(self, inputs: Array) -> Array:
        """Return the mean for each row of a (rows, inputs) matrix, in the blueprint's type.

        With `Blueprint.outputs`, return the (rows, outputs) matrix of linear predictors.
        """

    def save(self, path: Path) -> None:
        """Write exactly this one file, which must be usable without splinenet."""


class Backend(Protocol):
    """The callable that an entry point of the group ``splinenet.backends`` refers to.

    It gets a blueprint with `outputs` only if its attribute ``supports_several_outputs`` is true.
    """

    def __call__(self, blueprint: Blueprint, /) -> Runtime:
        """Build the network, leaving the blueprint unchanged."""
