"""The `ar` term, which describes the errors and adds no column to the design."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from splinenet.errors import FormulaError, LimitError
from splinenet.formula.expressions import evaluate_option
from splinenet.formula.syntax import Atom, restore_names, to_text

MAX_ORDER = 6  # a pass over the rows costs the square of the order
_PARAMETERS = ("t", "by", "order")


@dataclass(frozen=True)
class SerialSpec:
    """Autoregressive errors along the expression `time`, within each level of `by`.

    `time_key` is a key of `Batch.numeric`. Only the training rows have the keys of an `ar` term,
    so prediction does not need its columns.
    """

    time: str
    by: str | None = None
    order: int = 1
    is_automatic: bool = False

    @property
    def time_key(self) -> str:
        return self.time if self.is_automatic else f"ar({self.time})"

    @property
    def series_key(self) -> str | None:
        """The key of the series in `Batch.codes`."""
        return None if self.by is None else f"ar(by={self.by})"


def read_serial_call(atom: Atom, scope: Mapping[str, Any]) -> tuple[ast.expr, ast.expr | None, int]:
    """Validate a call of `ar`, and return its time, its `by` and its order."""
    call, text = atom.tree, atom.text
    assert isinstance(call, ast.Call)
    nodes = dict(zip(_PARAMETERS, call.args))
    nodes |= {restore_names(option.arg or "**", ""): option.value for option in call.keywords}
    is_valid = len(nodes) == len(call.args) + len(call.keywords) and "t" in nodes
    by = nodes["by"] if "by" in nodes and to_text(nodes["by"]) != "None" else None
    if (
        not is_valid
        or nodes.keys() - _PARAMETERS
        or any(isinstance(node, ast.Constant) for node in (nodes["t"], by))
    ):
        raise FormulaError(
            "ar() takes a time column without quotes, and optionally by= and order=, as in "
            f"ar(t, by=g, order=1); got {text}."
        )
    order = evaluate_option(nodes["order"], scope, text) if "order" in nodes else 1
    if isinstance(order, bool) or not isinstance(order, Integral) or order < 0:
        raise FormulaError(f"In {text}, order must be a whole number of at least 0, got {order!r}.")
    if int(order) > MAX_ORDER:
        raise LimitError(f"In {text}, order may be at most {MAX_ORDER}, got {order}.")
    return nodes["t"], by, int(order)
