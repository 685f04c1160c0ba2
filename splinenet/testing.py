"""A conformance check for the authors of network backends."""

import copy
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse, special

from splinenet.network.contract import Array, Backend, Blueprint, Layer, Step
from splinenet.network.registry import load_backend

type Reader = Callable[[Path], Callable[[Array], Array]]

_LINKS: dict[Step, Callable[[Array], Array]] = {
    Step("scale", -0.3): lambda x: -0.3 * x,
    Step("shift", 0.7): lambda x: x + 0.7,
    Step("power", 2.0): np.square,
    Step("exp"): np.exp,
    Step("sigmoid"): special.expit,
    Step("erf"): special.erf,
    Step("arctan"): np.arctan,
}
_INVERSE_ROOT = (Step("power", 2.0), Step("shift", 1.0), Step("power", -0.5))


def check_backend(backend: str | Backend, read: Reader | None = None) -> None:
    """Raise an `AssertionError` that names the failing case if `backend` violates the contract.

    The backend is run in float64 and float32, on networks with no hidden layer, no input, a
    neuron without weights, and wide sparse layers; on each step of a link; and on zero, one and
    many rows. It must also save one file, and leave its arguments unchanged. If it declares
    ``supports_several_outputs``, it is run on such a network too.

    Parameters
    ----------
    backend : str or callable
        A registered name, or the object that an entry point would name.
    read : callable, optional
        Loads a saved file and returns a function from the input matrix to the means. With it,
        the file's predictions are checked too.

    Examples
    --------
    >>> check_backend("numpy")
    """
    build = load_backend(backend) if isinstance(backend, str) else backend
    has_several = getattr(build, "supports_several_outputs", False)
    for dtype in map(np.dtype, ("float64", "float32")):
        for name, blueprint, link, check_save in _iter_cases(dtype, has_several):
            try:
                _check_case(build, blueprint, link, check_save, read)
            except Exception as error:
                raise AssertionError(f"The backend fails on {name} in {dtype}: {error}") from error


def _iter_cases(
    dtype: np.dtype, has_several: bool
) -> Iterator[tuple[str, Blueprint, Callable[[Array], Array], bool]]:
    """Yield each case's name, blueprint and inverse link, and whether to check `save`."""
    shapes = {
        "a network with no hidden layer": (3, 1),
        "a network with no input": (0, 1),
        "a deep network": (2, *[6] * 12, 1),
    }
    for name, widths in shapes.items():
        yield name, _make_random_blueprint(widths, (), dtype), np.positive, False
    for step, function in _LINKS.items():
        network = _make_random_blueprint((2, 5, 1), (step,), dtype)
        yield f"the step {step.operation!r}", network, function, False
    wide = _make_random_blueprint((4, 700, 900, 1), _INVERSE_ROOT, dtype)
    yield "a wide sparse network with a link", wide, lambda x: 1 / np.sqrt(x**2 + 1), True
    if has_several:
        network = _make_random_blueprint((2, 5, 3), (), dtype)
        yield (
            "several outputs",
            replace(network, outputs=dict.fromkeys("abc", 0.0)),
            np.positive,
            True,
        )


def _make_random_blueprint(
    widths: tuple[int, ...], link: tuple[Step, ...], dtype: np.dtype
) -> Blueprint:
    random, layers = np.random.default_rng(0), []
    for input_count, output_count in pairwise(widths):
        weight = random.normal(size=(output_count, input_count)) / math.sqrt(
            min(input_count, 5) or 1
        )
        weight *= random.random(weight.shape) * input_count < 5
        weight[: output_count // 4] = 0.0
        bias = random.normal(size=output_count).astype(dtype)
        layers.append(Layer(sparse.csr_array(weight.astype(dtype)), bias))
    return Blueprint(tuple(layers), link, tuple(f"x{column}" for column in range(widths[0])))


def _check_case(
    build: Backend,
    blueprint: Blueprint,
    link: Callable[[Array], Array],
    check_save: bool,
    read: Reader | None,
) -> None:
    layers = copy.deepcopy(blueprint.layers)
    inputs = np.random.default_rng(1).normal(size=(37, len(blueprint.inputs)))
    inputs = inputs.astype(blueprint.dtype)
    values = inputs.astype(np.float64)
    for depth, (weight, bias) in enumerate(layers):
        values = (np.maximum(values, 0) if depth else values) @ weight.toarray().T + bias
    expected = values if blueprint.outputs else link(values[:, 0])

    runtime = build(blueprint)
    _assert_true(runtime.native is not None, "native is None")
    for row_count in (len(inputs), 1, 0):
        batch = inputs[:row_count].copy()
        mean = runtime.predict(batch)
        _assert_true(isinstance(mean, np.ndarray), f"predict returned a {type(mean).__name__}")
        _assert_true(
            mean.shape == (row_count, *expected.shape[1:]),
            f"predict returned the shape {mean.shape} for {row_count} rows",
        )
        _assert_true(mean.dtype == blueprint.dtype, f"predict returned {mean.dtype}")
        _assert_close(mean, expected[:row_count], blueprint, "predict")
        _assert_true(np.array_equal(batch, inputs[:row_count]), "predict changed its inputs")
    if check_save:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "network")
            runtime.save(path)
            _assert_true(
                list(Path(directory).iterdir()) == [path], "save must write exactly its path"
            )
            _assert_true(path.stat().st_size > 0, "save wrote an empty file")
            if read is not None and not blueprint.outputs:
                _assert_close(
                    np.ravel(read(path)(inputs)),
                    expected,
                    blueprint,
                    "the saved file",
                )
    for before, after in zip(layers, blueprint.layers):
        unchanged = not (before.weight != after.weight).nnz and np.array_equal(
            before.bias, after.bias
        )
        _assert_true(unchanged, "the blueprint's layers were changed")


def _assert_close(actual: Array, expected: Array, blueprint: Blueprint, source: str) -> None:
    error = np.max(abs(actual - expected) / (1 + abs(expected)), initial=0)
    _assert_true(
        error <= 200 * np.finfo(blueprint.dtype).eps, f"{source} has relative error {error:.2g}"
    )


def _assert_true(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)
