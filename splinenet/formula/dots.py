"""Expand ``s(.)`` to a term for each column that the formula does not otherwise use."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from splinenet.errors import FormulaError
from splinenet.formula.columns import read_column
from splinenet.formula.limits import require_coefficients
from splinenet.formula.parsing import split_dot
from splinenet.formula.syntax import quote_name, restore_names, tokenize_formula
from splinenet.formula.tables import DataTable

MIN_SMOOTHED_VALUES = 10  # as many as the smallest default basis has functions
_DOT = re.compile(r"(?<![\w.])s\(\s*\.\s*(?=[,)])")
_PLACEHOLDER = "s(_dot_"
_FIRST_ROW_COUNT = 1_000

type DistinctValues = Mapping[str, frozenset[float]]


def collect_distinct_values(data: Any, names: Sequence[str]) -> DistinctValues:
    """Return up to `MIN_SMOOTHED_VALUES` values of each column of numbers or times."""
    table, found = DataTable(data), {}
    table.load_columns(names)
    for name in names:
        column = read_column(table.get_column(name), name)
        if column.kind.name in ("number", "date", "duration"):
            for values in column.values[:_FIRST_ROW_COUNT], column.values:
                found[name] = frozenset(pd.Series(values).dropna().unique()[:MIN_SMOOTHED_VALUES])
                if len(found[name]) == MIN_SMOOTHED_VALUES:
                    break
    return found


def expand_smooth_dot(
    formula: str,
    get_columns: Callable[[], Collection[str]],
    arguments: Sequence[Any],
    collect_values: Callable[[Sequence[str]], DistinctValues],
) -> str:
    """Return the formula with ``s(.)`` written out. `arguments` are the weights and the offset."""
    if not (isinstance(formula, str) and _DOT.search(formula)):
        return formula
    tokens = [lexeme for lexeme, _ in tokenize_formula(_DOT.sub(_PLACEHOLDER, formula))]
    index, *others = (i for i, lexeme in enumerate(tokens) if lexeme.startswith(_PLACEHOLDER))
    is_added = tokens[index - 1] in "~+" and "".join(tokens[index + 1 : index + 2]) in "+-"
    if others or "." in tokens or not is_added:
        raise FormulaError("s(.) must be added once, on its own, and not beside another '.'.")
    options, reserved = (
        tokens[index].removeprefix(_PLACEHOLDER),
        [a for a in arguments if isinstance(a, str)],
    )
    with_dot = restore_names(" ".join([*tokens, "+", "."]))
    names = [name for name in split_dot(with_dot, get_columns())[1] if name not in reserved]
    require_coefficients(len(names), "s(.)", "choose among the columns with select()")
    values = collect_values(names)
    terms = [
        f"s({quote_name(name)}{options}"
        if len(values.get(name, ())) >= MIN_SMOOTHED_VALUES
        else quote_name(name)
        for name in names
    ]
    tokens[index] = " + ".join(terms) or "1"
    return (
        restore_names(" ".join(tokens)).replace("( ", "(").replace(" )", ")").replace("| |", "||")
    )
