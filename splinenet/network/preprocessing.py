"""Describe, as JSON expression trees, how a network's inputs are computed from raw columns.

A node is a JSON scalar, a list of nodes, or ``{"op": name, "args": [...], "kwargs": {...}}``.
docs/backends.md defines the operations.
"""

import ast
import inspect
import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from splinenet.formula import ColumnType, ModelSpec
from splinenet.formula.functions import FUNCTIONS, MODULES, STATEFUL_TRANSFORMS, get_transform
from splinenet.formula.parametric import format_field_keys
from splinenet.formula.reading import Variable
from splinenet.network.inputs import Input, Inputs

type Node = Any

_UFUNCS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.Invert: "invert",
    ast.UAdd: "positive",
    ast.USub: "negative",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}


def describe_preprocessing(inputs: Inputs) -> dict[str, Any]:
    """Return the numeric variables and the factors by name, and one node for each input."""
    encoding = inputs.encoding
    variables, factors = {}, {}
    numeric: dict[str, Node] = {}  # by the keys of `Batch.numeric`
    for variable in encoding.variables:
        key, node = variable.key, _describe_variable(variable)
        if variable.as_labels:
            factors[key] = {
                "value": node,
                "levels": _describe_constant(encoding.levels[key]),
                "allow_unseen": key in encoding.random_only_factors,
            }
            continue
        variables[key], numeric[key] = node, _make_node("variable", key)
        for index, field in enumerate(format_field_keys(key, variable.fields)):
            numeric[field] = _make_node("field", numeric[key], index)
    for key, product in encoding.products.items():
        operands = [numeric[name] for name in product.numeric]
        operands += [_make_node("contrast", name, list(row)) for name, row in product.contrasts]
        numeric[key] = _reduce_nodes("np.multiply", operands)
    nodes = [_describe_input(item, encoding, numeric) for item in inputs.items]
    return {"variables": variables, "factors": factors, "inputs": nodes}


def _make_node(op: str, /, *args: Node, **kwargs: Node) -> Node:
    return {"op": op, "args": list(args)} | ({"kwargs": kwargs} if kwargs else {})


def _reduce_nodes(op: str, operands: Sequence[Node]) -> Node:
    return reduce(partial(_make_node, op), operands)


def _describe_input(item: Input, encoding: ModelSpec, numeric: Mapping[str, Node]) -> Node:
    if item.is_offset:
        offsets = [_describe_variable(variable) for variable in encoding.offsets]
        if (column := encoding.arguments.get("offset")) is not None:
            offsets.append(_make_node("column", column, "number"))
        elif "offset" in encoding.arguments:
            offsets.append(_make_node("argument", "offset"))
        return _reduce_nodes("np.add", offsets)
    operands = [] if item.numeric is None else [numeric[item.numeric]]
    if item.cycle is not None:
        operands = [_make_node("wrap", *operands, *item.cycle)]
    if item.factor in encoding.slots:
        code = item.code or 0
        for key, size, baseline in encoding.slots[item.factor].factors:
            code, index = divmod(code, size)
            index += baseline is not None and index >= baseline
            operands.append(_make_node("indicator", key, index))
    elif item.factor is not None:
        operands.append(_make_node("indicator", item.factor, item.code))
    return _reduce_nodes("np.multiply", operands)


def _describe_column(name: str, kind: ColumnType) -> Node:
    options: dict[str, Node] = {} if kind.zone is None else {"zone": str(kind.zone)}
    if kind.order:
        options["order"] = _describe_constant(kind.order)
    return _make_node("column", name, "label" if kind.is_factor else kind.name, **options)


def _describe_variable(variable: Variable) -> Node:
    expression, kind = variable.expression, variable.kind
    assert kind is not None
    kinds = [kind] if expression.is_column else variable.sources
    bindings = {
        "_c": list(map(_describe_column, expression.columns, kinds)),
        "_k": list(expression.constants),
        "_f": list(expression.functions),
    }
    names = {f"{p}{i}": value for p, values in bindings.items() for i, value in enumerate(values)}
    node = _describe_syntax(ast.parse(expression.source, mode="eval").body, names)
    return _make_node("days", node) if kind.name in ("date", "duration") else node


def _describe_syntax(tree: ast.expr | None, names: Mapping[str, Any]) -> Node:
    """Convert the syntax tree of `Expression.source`; `names` binds its identifiers."""
    describe = partial(_describe_syntax, names=names)
    match tree:
        case None:
            return None
        case ast.Constant(value):
            return _describe_constant(value)
        case ast.Name(name) if name in names:
            return names[name] if name.startswith("_c") else _describe_constant(names[name])
        case ast.List(items) | ast.Tuple(items):
            return list(map(describe, items))
        case ast.UnaryOp(op, operand) if type(op) in _UFUNCS:
            return _make_node(f"np.{_UFUNCS[type(op)]}", describe(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _UFUNCS:
            return _make_node(f"np.{_UFUNCS[type(op)]}", describe(left), describe(right))
        case ast.Attribute(value, name):
            return _make_node("attribute", describe(value), name)
        case ast.Subscript(value, index):
            match describe(value), describe(index):  # a spline basis is a dict of its columns
                case {"op": "bsplines" | "cubic_splines" as op, "args": args} as basis, int(key):
                    return _make_node("field", basis, key - (args[3] if op == "bsplines" else 1))
                case operands:
                    return _make_node("subscript", *operands)
        case ast.Slice(lower, upper, step):
            return _make_node("slice", *map(describe, (lower, upper, step)))
        case ast.Call() if all(keyword.arg for keyword in tree.keywords):
            return _describe_call(tree, names)
    return _make_node("unsupported", type(tree).__name__)


def _describe_call(call: ast.Call, names: Mapping[str, Any]) -> Node:
    args = [_describe_syntax(argument, names) for argument in call.args]
    keywords = {str(keyword.arg): keyword.value for keyword in call.keywords}
    state = names[ast.unparse(keywords.pop("_state"))] if "_state" in keywords else {}
    kwargs = {name: _describe_syntax(value, names) for name, value in keywords.items()}
    match call.func:
        case ast.Name(name) if name in STATEFUL_TRANSFORMS:
            arguments = inspect.signature(get_transform(name)).bind(*args, **kwargs)
            arguments.apply_defaults()
            return _describe_transform(name, arguments.arguments, state)
        case ast.Name("I"):
            return [*args, *kwargs.values()][0]
        case ast.Name("c"):
            return args
        case ast.Name("exp10"):
            return _make_node("np.power", 10.0, *args)
        case ast.Name(name) if name in FUNCTIONS:
            return _make_node(f"np.{name}", *args, **kwargs)
        case ast.Name(name):
            return _make_node("function", names[name], *args, **kwargs)
        case ast.Attribute(ast.Name(module), name) if module in MODULES:
            return _make_node(f"{module}.{name}", *args, **kwargs)
    return _make_node("call", _describe_syntax(call.func, names), *args, **kwargs)


def _describe_transform(name: str, arguments: Mapping[str, Node], state: dict[str, Any]) -> Node:
    """Return the node of a stateful transform, with the constants that it learned in `state`."""
    x = next(iter(arguments.values()))
    if name in ("center", "scale", "standardize"):
        for op, key in ("np.subtract", "center"), ("np.divide", "scale"):
            if state[key] is not None:
                x = _make_node(op, x, np.asarray(state[key], float).tolist())
        return x
    if name == "poly":
        if arguments["raw"]:
            return _make_node("powers", x, arguments["degree"])
        alpha, norms = ([float(state[k][i]) for i in sorted(state[k])] for k in ("alpha", "norms2"))
        return _make_node("orthogonal_polynomials", x, alpha, norms)
    knots, extrapolation = list(map(float, state["knots"])), arguments["extrapolation"]
    if name == "bs":
        first_index = 0 if arguments["include_intercept"] else 1
        return _make_node("bsplines", x, knots, arguments["degree"], first_index, extrapolation)
    # A natural or periodic cubic spline is determined by its values at the knots.
    periodic = bool(state["cyclic"])
    points = [*knots[:-1], knots[0]] if periodic else knots
    values = np.column_stack(list(get_transform(name)(np.array(points), _state=state).values()))
    return _make_node("cubic_splines", x, knots, values.tolist(), periodic, extrapolation)


def _describe_constant(value: Any) -> Node:
    """Return the node of a factor level or of a frozen variable."""
    match value:
        case datetime() | np.datetime64():
            return _make_node("pd.Timestamp", pd.Timestamp(value).isoformat())
        case timedelta() | np.timedelta64():
            return _make_node("pd.Timedelta", pd.Timedelta(value).isoformat())
        case date():
            return _make_node("date", value.isoformat())
        case np.floating():
            return _describe_constant(float(value))
        case np.generic():
            return _describe_constant(value.item())
        case float() if not math.isfinite(value):
            return _make_node("float", str(value))
        case None | str() | int() | float():
            return value
        case list() | tuple() | range() | pd.Index():
            return list(map(_describe_constant, value))
        case set() | frozenset():
            return _describe_constant(sorted(value, key=repr))
        case np.ndarray():
            return _make_node(
                "np.array", _describe_constant(list(value) if value.ndim else value[()])
            )
        case dict() | pd.Series() if not hasattr(value, "__missing__"):
            return _make_node("dict", _describe_constant(list(value.items())))
        case pd.Interval():
            return _make_node(
                "pd.Interval", *_describe_constant([value.left, value.right, value.closed])
            )
        case type() if value in (float, int, str, bool) or issubclass(value, np.number):
            return value.__name__
    return _make_node("unsupported", type(value).__name__)
