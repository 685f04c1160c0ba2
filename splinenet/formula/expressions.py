"""Bind an expression's names to columns, frozen values and functions, and evaluate it."""

import ast
import builtins
import copy
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from splinenet.errors import DataError, FormulaError, SplineNetError
from splinenet.formula import functions
from splinenet.formula.diagnosis import explain_unknown_column
from splinenet.formula.functions import FUNCTIONS, MODULES, STATEFUL_TRANSFORMS
from splinenet.formula.limits import require_dense_width
from splinenet.formula.syntax import get_dotted_name, parse_python, restore_names, to_text

_COLUMN_SOURCE = "_c0"
_CROSSING = re.compile(rf"{functions.CROSS_FUNCTION}\([_c\d, ]*\)")
_ATTRIBUTE = re.compile(r"(?<!np)\.[^\W\d]")
_ORDER_OPERATION = re.compile(r"[<>]|\.(?:[lg][te]|between|clip|cat)\b")
_GLOBALS = {"__builtins__": {}, **FUNCTIONS, **MODULES}
_R_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None, "NA": None, "pi": np.pi}


@dataclass(frozen=True)
class Expression:
    """An expression whose names are bound, so that it is independent of the caller's scope.

    `source` is Python code in which ``_c0``, ``_k0`` and ``_f0`` denote the first of `columns`,
    `constants` and `functions`. The state of a transform such as ``scale`` is a dict in
    `constants`, which the first evaluation fills. `text` is the expression as the formula has it.
    """

    text: str
    columns: tuple[str, ...]
    source: str = _COLUMN_SOURCE
    constants: tuple[Any, ...] = ()
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)

    @property
    def is_column(self) -> bool:
        """Whether the expression is a bare column reference."""
        return self.source == _COLUMN_SOURCE

    @property
    def is_crossing(self) -> bool:
        """Whether the expression combines the labels of bare columns, whatever their types."""
        return _CROSSING.fullmatch(self.source) is not None

    @property
    def names(self) -> tuple[str, ...]:
        """The identifiers and attributes in `source`."""
        return () if self.is_column else _compile_source(self.source).co_names

    @property
    def stateful(self) -> bool:
        """Whether the expression has a transform that learns state from the training data."""
        return any(name in STATEFUL_TRANSFORMS for name in self.names)

    @property
    def needs_series(self) -> bool:
        """Whether operands must be series, for methods or user functions; arrays are faster."""
        return bool(self.functions) or _ATTRIBUTE.search(self.source) is not None

    @property
    def may_use_order(self) -> bool:
        """Whether the expression has an order comparison, or calls a user function that might."""
        return bool(self.functions) or _ORDER_OPERATION.search(self.source) is not None

    def evaluate(self, operands: Sequence[Any]) -> Any:
        """Compute the expression from one operand for each of `columns`."""
        if self.needs_series:
            # Operands are copied because a user function may modify its argument.
            operands = [pd.Series(operand, copy=True) for operand in operands]
        names = {
            name: functions.get_transform(name)
            for name in self.names
            if name in STATEFUL_TRANSFORMS
        }
        for prefix, values in ("_c", operands), ("_k", self.constants):
            names.update((f"{prefix}{index}", value) for index, value in enumerate(values))
        names.update((f"_f{index}", f) for index, f in enumerate(self.functions.values()))
        try:
            with np.errstate(all="ignore"):
                return eval(_compile_source(self.source), _GLOBALS, names)
        except SplineNetError:
            raise
        except Exception as error:
            raise DataError(f"Cannot compute {self.text}: {_format_error(error)}.") from error

    def require_allowed(self) -> None:
        """Raise a `FormulaError` unless every node of the expression is on the allow-list."""
        columns = [f"_c{index}" for index in range(len(self.columns))]
        others = [f"_k{index}" for index in range(len(self.constants))]
        others += [f"_f{index}" for index in range(len(self.functions))]
        functions.require_allowed(parse_python(self.source), self.text, columns, others)


@lru_cache(maxsize=256)
def _compile_source(source: str) -> CodeType:
    return compile(ast.Expression(parse_python(source)), "<formula>", "eval")


def _format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")


def get_caller_scope(depth: int = 1) -> Mapping[str, Any]:
    """Return the variables of a calling frame; depth 0 is the function that calls this one."""
    frame = sys._getframe(depth + 1)
    return ChainMap(frame.f_locals, frame.f_globals)


class _Namespace(dict[str, Any]):
    """Resolves names in the order formula functions, caller's scope, R constants, builtins."""

    def __init__(self, scope: Mapping[str, Any], called: Collection[str]) -> None:
        super().__init__(MODULES)
        self.update((name, FUNCTIONS[name]) for name in called if name in FUNCTIONS)
        self.update((n, functions.get_transform(n)) for n in called if n in functions.CONTRASTS)
        self.scope = scope

    def __missing__(self, name: str) -> Any:
        for layer in self.scope, _R_CONSTANTS, vars(builtins):
            if name in layer:
                return layer[name]
        if name in functions.CONTRASTS:
            return functions.get_transform(name)
        raise NameError(name=name)


def _evaluate_in_scope(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    called = [get_dotted_name(n.func) or "" for n in ast.walk(node) if isinstance(n, ast.Call)]
    code = compile(ast.unparse(node), "<formula>", "eval")
    return eval(code, {**scope, **MODULES}, _Namespace(scope, called))


def evaluate_option(node: ast.expr, scope: Mapping[str, Any], context: str) -> Any:
    """Evaluate an option once in `scope`, without columns; `context` is for error messages."""
    if isinstance(node, ast.Constant):
        return node.value
    try:
        return copy.deepcopy(_evaluate_in_scope(node, scope))
    except NameError as error:
        raise FormulaError(
            f"In {context}, {error.name!r} is not one of your variables; an option takes a value, "
            "so put text in quotes and write a column as data['name']."
        ) from error
    except Exception as error:
        raise FormulaError(
            f"Cannot compute an option of {context}: {_format_error(error)}."
        ) from error


def bind_expression(
    tree: ast.expr, columns: Collection[str], scope: Mapping[str, Any]
) -> Expression:
    """Resolve every name in an expression: a column of the data first, then the caller's scope."""
    name = get_dotted_name(tree)
    if name is not None and name in columns:
        return Expression(name, (name,))
    binder = _NameBinder(to_text(tree), columns, scope)
    source = ast.unparse(binder.visit(copy.deepcopy(tree)))
    if not binder.columns:
        raise FormulaError(
            f"{explain_unknown_column(name or binder.text, columns)} A term must name a column, "
            "without quotes; it cannot be made of your variables alone."
        )
    constants = tuple(binder.constants)
    return Expression(binder.text, tuple(binder.columns), source, constants, binder.functions)


class _NameBinder(ast.NodeTransformer):
    """Rewrites a syntax tree to `Expression.source`, folding subtrees that use no column."""

    def __init__(self, text: str, available: Collection[str], scope: Mapping[str, Any]) -> None:
        self.text, self.available, self.scope = text, available, scope
        self.columns: list[str] = []
        self.constants: list[Any] = []
        self.functions: dict[str, Callable[..., Any]] = {}

    def uses_column(self, node: ast.AST) -> bool:
        name = get_dotted_name(node)
        if name is not None and name in self.available:
            return True
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call) and not self.is_method(node.func):
            children.remove(node.func)
        return any(map(self.uses_column, children))

    def is_method(self, function: ast.expr) -> bool:
        if not isinstance(function, ast.Attribute):
            return False
        return get_dotted_name(function.value) not in MODULES and self.uses_column(function.value)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Constant) or not isinstance(node, ast.expr):
            return self.generic_visit(node)
        name = get_dotted_name(node)
        if name is not None and name in self.available:
            if name not in self.columns:
                self.columns.append(name)
            return ast.Name(f"_c{self.columns.index(name)}")
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            raise FormulaError(f"In {self.text}, write ** for a power, not ^.")
        # A slice is not an expression on its own, and neither is an index tuple that has one.
        items = node.elts if isinstance(node, ast.Tuple) else [node]
        if isinstance(node, ast.Starred) or any(isinstance(item, ast.Slice) for item in items):
            return self.generic_visit(node)
        if not self.uses_column(node):
            return self.bind_constant(self.evaluate_constant(node))
        if isinstance(node, ast.BoolOp | ast.IfExp):
            raise FormulaError(f"In {self.text}, write &, | or np.where() to work row by row.")
        return self.bind_call(node) if isinstance(node, ast.Call) else self.generic_visit(node)

    def bind_constant(self, value: Any) -> ast.Name:
        if isinstance(value, ModuleType):
            raise FormulaError(explain_unknown_column(value.__name__, self.available))
        try:
            self.constants.append(copy.deepcopy(value))
        except TypeError as error:
            raise FormulaError(f"{self.text} uses a value that cannot be copied.") from error
        return ast.Name(f"_k{len(self.constants) - 1}")

    def evaluate_constant(self, node: ast.expr) -> Any:
        try:
            return _evaluate_in_scope(node, self.scope)
        except NameError as error:
            name = restore_names(error.name or "", "")
            if any(
                isinstance(n, ast.Call) and get_dotted_name(n.func) == name for n in ast.walk(node)
            ):
                raise self.make_call_error(name, node) from error
            name = get_dotted_name(node) or name
            raise FormulaError(explain_unknown_column(name, self.available)) from error
        except Exception as error:
            raise FormulaError(
                f"Cannot compute {to_text(node)}: {_format_error(error)}."
            ) from error

    def make_call_error(self, name: str, call: ast.expr) -> FormulaError:
        if name in STATEFUL_TRANSFORMS and isinstance(call, ast.Call) and call.args:
            return FormulaError(explain_unknown_column(to_text(call.args[0]), self.available))
        hint = f"write np.{name}" if callable(vars(np).get(name)) else "define or import it"
        hint = functions.FUNCTION_HINTS.get(name, hint)
        return FormulaError(f"Cannot call {name}() in {self.text}; {hint}.")

    def bind_call(self, node: ast.Call) -> ast.Call:
        name = get_dotted_name(node.func) or to_text(node.func)
        if name in STATEFUL_TRANSFORMS:
            self.check_size_options(node, name)
        is_library = self.is_method(node.func) or name.startswith(("np.", "pd."))
        is_cross_row = (
            is_library and getattr(node.func, "attr", "") in functions.CROSS_ROW_FUNCTIONS
        )
        if is_cross_row and all(option.arg != "axis" for option in node.keywords):
            raise functions.make_cross_row_error(self.text)
        arguments = [self.visit(argument) for argument in node.args]
        keywords = [self.visit(keyword) for keyword in node.keywords]
        if name in STATEFUL_TRANSFORMS:
            keywords.append(ast.keyword("_state", self.bind_constant({})))
        elif self.is_method(node.func):
            node.func = self.generic_visit(node.func)  # type: ignore[assignment]
        elif name not in FUNCTIONS:
            node.func = self.bind_function(node, name)
        return ast.Call(node.func, arguments, keywords)

    def check_size_options(self, node: ast.Call, name: str) -> None:
        sizes = [option.value for option in node.keywords if option.arg in ("df", "degree")]
        if name not in ("center", "scale", "standardize"):
            if any(map(self.uses_column, node.args[1:2] + sizes)):
                raise FormulaError(
                    f"{name}() takes one column, got {self.text}; for two columns write "
                    f"te(x, z), or multiply two calls of {name}()."
                )
            for size in map(self.evaluate_constant, node.args[1:2] + sizes):
                if isinstance(size, int | np.integer):
                    require_dense_width(int(size), self.text)

    def bind_function(self, call: ast.Call, name: str) -> ast.expr:
        try:
            function = _evaluate_in_scope(call.func, self.scope)
        except Exception as error:
            raise self.make_call_error(name, call.func) from error
        if not callable(function):
            raise self.make_call_error(name, call.func)
        if function in (min, max, sum):
            raise functions.make_cross_row_error(self.text)
        function_name = getattr(function, "__name__", "")
        for alias, module in MODULES.items():
            if vars(module).get(function_name) is function:
                return ast.Attribute(ast.Name(alias), function_name)
        self.functions[name] = function
        return ast.Name(f"_f{list(self.functions).index(name)}")
