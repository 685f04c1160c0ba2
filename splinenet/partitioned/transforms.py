"""Learn the state of `center`, `scale`, `poly` and the like from all partitions.

Each needs only its argument's range and low moments. Raw moments would cancel, so a partition
sends a Gauss quadrature rule instead: m weighted points that share the first 2m - 1 moments of its
values. Two rules concatenated and reduced to m points are a rule for both partitions.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigh_tridiagonal

from splinenet.arrays import Floats
from splinenet.errors import DataError, FormulaError
from splinenet.formula import Column, FormulaPlan
from splinenet.formula.columns import make_not_numeric_error
from splinenet.formula.expressions import Expression
from splinenet.formula.functions import MISSING_VALUE_FUNCTIONS, STATEFUL_TRANSFORMS, get_transform
from splinenet.formula.reading import Variable
from splinenet.formula.scan import RowReader
from splinenet.formula.tables import DataTable
from splinenet.partitioned.partitions import Partitions


class _QuadratureRule(NamedTuple):
    points: Floats
    weights: Floats
    low: float
    high: float


def _compute_recurrence(points: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    """Return a and b with p[k+1] = (x - a[k]) p[k] - b[k] p[k-1], for orthogonal monic p.

    b[0] is the total weight. There are fewer than `count` terms if there are fewer distinct points.
    """
    origin = np.average(points, weights=weights)
    points = points - origin
    centers, ratios = [], [weights.sum()]
    previous, current = np.zeros(len(points)), np.sqrt(weights / weights.sum())
    while True:
        following = points * current
        centers.append(following @ current)
        following -= centers[-1] * current + np.sqrt(ratios[-1]) * previous
        norm = np.linalg.norm(following)
        if len(centers) == count or not norm > 1e-11 * np.abs(points).max():
            return origin + np.array(centers), np.array(ratios)
        ratios.append(norm**2)
        previous, current = current, following / norm


def _reduce_rule(rule: _QuadratureRule, count: int) -> _QuadratureRule:
    if len(rule.points) <= count:
        return rule
    centers, ratios = _compute_recurrence(rule.points, rule.weights, count)
    points, vectors = eigh_tridiagonal(centers - centers[0], np.sqrt(ratios[1:]))
    return rule._replace(points=points + centers[0], weights=ratios[0] * vectors[0] ** 2)


@dataclass(frozen=True, eq=False)
class _TransformCall:
    """A call of a transform in `variable`. `state` is shared with the variable's expression."""

    variable: Variable
    name: str
    argument: Variable
    options: dict[str, Any]
    state: dict[str, Any]

    @property
    def point_count(self) -> int:
        return self.options["degree"] + 1 if self.name == "poly" else 2

    def summarize_column(self, column: Column) -> _QuadratureRule:
        if column.kind.is_factor:
            raise make_not_numeric_error(
                column, self.variable.expression.columns[0], self.variable.key
            )
        if column.kind.name not in ("number", "boolean"):
            raise _make_unsupported_error(self.variable, f"{self.name}() of {column.kind}")
        values = column.values
        exact_rule = _QuadratureRule(
            values, np.ones(len(values)), float(values.min()), float(values.max())
        )
        return _reduce_rule(exact_rule, self.point_count)

    def set_state(self, rule: _QuadratureRule) -> None:
        options, state = self.options, self.state
        centers, ratios = _compute_recurrence(rule.points, rule.weights, self.point_count)
        if self.name == "poly":
            if len(centers) < self.point_count:
                raise DataError(
                    f"{self.variable.key} needs more distinct values than its degree; lower it."
                )
            state["alpha"] = dict(enumerate(centers[:-1].tolist()))
            state["norms2"] = dict(enumerate(np.cumprod(ratios).tolist()))
        elif "lower_bound" in options:
            for bound, value in ("lower_bound", rule.low), ("upper_bound", rule.high):
                state[bound] = value if options[bound] is None else options[bound]
        else:
            center = options.get("center", True)
            if center is True:
                center = state["center"] = float(centers[0])
            if options.get("scale", options.get("rescale")) is True:
                squares = rule.weights @ (rule.points - (center or 0.0)) ** 2
                with np.errstate(all="ignore"):  # one row gives NaN, which `read_rows` rejects
                    state["scale"] = float(np.sqrt(squares / (round(ratios[0]) - options["ddof"])))


def _make_unsupported_error(variable: Variable, description: str) -> FormulaError:
    return FormulaError(
        f"In {variable.key}, {description} cannot be learned across the partitions of a Dask "
        "frame; use s(), pass knots=, or compute it as a column of the data."
    )


def _is_stateful(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in STATEFUL_TRANSFORMS


def _compute_depth(node: ast.AST) -> int:
    """Return the nesting depth of the stateful transforms in an expression."""
    return _is_stateful(node) + max(map(_compute_depth, ast.iter_child_nodes(node)), default=0)


def _read_call(variable: Variable, node: ast.Call) -> _TransformCall:
    expression, name = variable.expression, ast.unparse(node.func)
    function = signature(get_transform(name))
    try:
        arguments = function.bind(
            *node.args, **{str(w.arg): w.value for w in node.keywords}
        ).arguments
    except TypeError as error:
        raise DataError(f"Cannot compute {variable.key}: {error}.") from error

    def make_expression(tree: ast.expr) -> Expression:
        return replace(expression, source=ast.unparse(tree))

    (_, data), *option_nodes = arguments.items()
    options = {key: each.default for key, each in function.parameters.items()}
    for key, tree in option_nodes:
        if (
            any(each.startswith("_c") for each in make_expression(tree).names)
            or make_expression(tree).is_column
        ):
            raise _make_unsupported_error(variable, f"{name}() with a column as its {key}")
        options[key] = make_expression(tree).evaluate([])
    if options.get("df") is not None or isinstance(options.get("constraints"), str):
        raise _make_unsupported_error(variable, f"{name}() with df= or constraints=")
    if name == "poly" and not (isinstance(options["degree"], int) and options["degree"] >= 0):
        raise DataError(f"The degree of {variable.key} must be a non-negative integer.")
    # With I() the argument keeps all columns of the expression, so the same rows are dropped.
    argument = Variable(variable.key, replace(expression, source=f"I({ast.unparse(data)})"))
    return _TransformCall(variable, name, argument, options, options["_state"])


def learn_transforms(plan: FormulaPlan, reader: RowReader, partitions: Partitions) -> None:
    """Fill the state of every transform in `plan`, in one pass for each level of nesting."""
    nodes = [
        (variable, node)
        for variable in plan.required_variables
        for node in ast.walk(ast.parse(variable.expression.source))
        if isinstance(node, ast.Call) and _is_stateful(node)
    ]
    calls_by_depth = [
        (_compute_depth(node), _read_call(variable, node)) for variable, node in nodes
    ]
    calls_by_depth = [
        (depth, call) for depth, call in calls_by_depth if not call.options.get("raw")
    ]
    for depth in sorted({depth for depth, _ in calls_by_depth}):
        calls = [call for level, call in calls_by_depth if level == depth]
        pending = [call.variable for level, call in calls_by_depth if level >= depth]
        ready = [
            each for each in plan.required_variables if not any(each is other for other in pending)
        ]
        for call, rule in zip(calls, _compute_rules(calls, ready, reader, partitions)):
            if rule is not None:
                call.set_state(rule)


def _compute_rules(
    calls: list[_TransformCall], ready: list[Variable], reader: RowReader, partitions: Partitions
) -> list[_QuadratureRule | None]:
    def visit_partition(partition: pd.DataFrame, _: int) -> Iterator[list[_QuadratureRule | None]]:
        table = DataTable(partition)
        columns = reader.read_rows(table, [*(call.argument for call in calls), *ready]).columns
        rules = []
        for call, column in zip(calls, columns):
            # An expression that handles missing values itself is computed before rows are dropped.
            if not MISSING_VALUE_FUNCTIONS.isdisjoint(call.variable.expression.names):
                column = RowReader({}, True).read_rows(table, [call.argument]).columns[0]
            rules.append(call.summarize_column(column) if column.values.size else None)
        yield rules

    def merge_rules(
        call: _TransformCall, left: _QuadratureRule | None, right: _QuadratureRule | None
    ) -> _QuadratureRule | None:
        if left is None or right is None:
            return left or right
        points, weights = (
            np.append(left.points, right.points),
            np.append(left.weights, right.weights),
        )
        union = _QuadratureRule(
            points, weights, min(left.low, right.low), max(left.high, right.high)
        )
        return _reduce_rule(union, call.point_count)

    rules = partitions.reduce_summaries(
        visit_partition, lambda *pair: list(map(merge_rules, calls, *pair))
    )
    return rules or []
