"""Compute a saved network's inputs from raw columns, with the file's "preprocessing" entry.

`InputEncoder` does not use splinenet, so a server can copy it. docs/backends.md defines the
operations. It calls the numpy and pandas functions that the file names: load only trusted files.
"""

import json
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline, CubicSpline


def extrapolate_basis(basis, x, low, high, extrapolation):
    x = np.asarray(x, float)
    values = basis(x.clip(low, high) if extrapolation == "clip" else x)
    if extrapolation not in ("clip", "extend"):
        values[(x < low) | (x > high)] = 0.0 if extrapolation == "zero" else np.nan
    return values


def evaluate_bsplines(x, knots, degree, first_index, extrapolation):
    basis = BSpline(knots, np.eye(len(knots) - degree - 1)[:, first_index:], degree)
    return extrapolate_basis(basis, x, knots[0], knots[-1], extrapolation)


def evaluate_cubic_splines(x, knots, values, periodic, extrapolation):
    splines = CubicSpline(knots, values, bc_type="periodic" if periodic else "natural")

    def evaluate_basis(x):
        inside = x if periodic else x.clip(knots[0], knots[-1])
        return splines(inside) + (x - inside)[:, None] * splines(inside, 1)

    return extrapolate_basis(evaluate_basis, x, knots[0], knots[-1], extrapolation)


def evaluate_orthogonal_polynomials(x, alpha, norms):
    p = [np.ones(len(x)), x - alpha[0]]
    for k in range(1, len(alpha)):
        p.append((x - alpha[k]) * p[k] - norms[k] / norms[k - 1] * p[k - 1])
    return np.column_stack(p[1:]) / np.sqrt(norms[1:])


def convert_to_days(x):
    x = pd.Series(x)
    if x.dtype.kind == "M":
        x = pd.to_datetime(x, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    return x / pd.Timedelta(days=1)


OPERATIONS = {
    "field": lambda matrix, index: np.asarray(matrix)[:, index],
    "wrap": lambda x, start, end: start + (x - start) % (end - start),
    "days": convert_to_days,
    "powers": lambda x, degree: np.column_stack([x**k for k in range(1, degree + 1)]),
    "orthogonal_polynomials": evaluate_orthogonal_polynomials,
    "bsplines": evaluate_bsplines,
    "cubic_splines": evaluate_cubic_splines,
    "attribute": getattr,
    "call": lambda method, /, *args, **kwargs: method(*args, **kwargs),
    "subscript": lambda x, index: x[tuple(index) if isinstance(index, list) else index],
    "slice": slice,
    "float": float,
    "dict": dict,
    "date": date.fromisoformat,
}


class InputEncoder:
    """Evaluates the "preprocessing" entry on a data frame of complete rows."""

    def __init__(self, preprocessing, frame, functions=None, offset=None):
        self.preprocessing, self.frame = preprocessing, frame.reset_index(drop=True)
        self.operations = OPERATIONS | {
            "column": self.read_column,
            "argument": {"offset": offset}.get,
            "function": lambda name, /, *args, **kwargs: functions[name](*args, **kwargs),
            "variable": lambda name: self.variables[name],
            "indicator": lambda name, index: self.codes[name] == index,
            "contrast": lambda name, values: np.take(values, self.codes[name]),
        }
        self.variables = {k: self.evaluate_node(v) for k, v in preprocessing["variables"].items()}
        self.codes = {k: self.match_levels(k, **v) for k, v in preprocessing["factors"].items()}

    def build_matrix(self):
        """Return the (rows, inputs) matrix that the network takes."""
        matrix = np.empty((len(self.frame), len(self.preprocessing["inputs"])))
        for index, node in enumerate(self.preprocessing["inputs"]):
            matrix[:, index] = self.evaluate_node(node)
        return matrix

    def evaluate_node(self, node):
        if isinstance(node, list):
            return [self.evaluate_node(item) for item in node]
        if not isinstance(node, dict):
            return node
        module, _, name = node["op"].rpartition(".")
        function = getattr({"np": np, "pd": pd}[module], name) if module else self.operations[name]
        kwargs = {key: self.evaluate_node(value) for key, value in node.get("kwargs", {}).items()}
        return function(*self.evaluate_node(node["args"]), **kwargs)

    def read_column(self, name, column_type, zone=None, order=None):
        column = self.frame[name]
        if order:
            return column.astype(object).astype(pd.CategoricalDtype(order, ordered=True))
        if column_type == "date":
            return pd.to_datetime(column).dt.tz_convert(zone) if zone else pd.to_datetime(column)
        return column.astype(float) if column_type == "number" else column

    def match_levels(self, name, value, levels, allow_unseen):
        indices = {level: index for index, level in enumerate(self.evaluate_node(levels))}
        codes = np.array([indices.get(label, -1) for label in self.evaluate_node(value)])
        if not allow_unseen and (codes < 0).any():
            raise ValueError(f"{name!r} has an unknown level at row {codes.argmin()}.")
        return codes


def main():
    from statsmodels.datasets import grunfeld

    import splinenet as sn

    data = grunfeld.load_pandas().data
    res = sn.gam("invest ~ scale(np.log(value)) + poly(capital, 2) + C(firm, Sum)", data).fit()
    net = res.to_network("numpy")
    with tempfile.TemporaryDirectory() as directory:
        net.save(path := Path(directory, "investment.npz"))
        with np.load(path) as file:
            preprocessing = json.loads(str(file["preprocessing"]))

    print(json.dumps(preprocessing["variables"]))
    matrix = InputEncoder(preprocessing, data.head()).build_matrix()
    print(pd.DataFrame({"from the file": net.native(matrix), "fit": res.predict(data.head())}))


if __name__ == "__main__":
    main()
