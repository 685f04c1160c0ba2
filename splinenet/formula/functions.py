"""The built-in functions of formulas, and the allow-list for saved expressions."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from splinenet.errors import FormulaError

CROSS_FUNCTION = "_cross"  # the grouping a:b of a random effect


def _format_label(label: Any) -> str:
    """Return text that is the same for 7, 7.0 and "7", with its colons escaped."""
    is_whole = isinstance(label, float) and label.is_integer()
    return str(int(label) if is_whole else label).replace("\\", "\\\\").replace(":", "\\:")


def _cross_factors(*factors: Any) -> pd.Categorical:
    """Return the combinations that occur, labelled as ``a:b``."""
    codes, labels = np.zeros(len(factors[0]), np.int64), np.array([""], object)
    for index, factor in enumerate(factors):
        own_codes, own_labels = pd.factorize(pd.Series(factor, copy=False))
        texts = np.array([":" * bool(index) + _format_label(x) for x in own_labels], object)
        codes, pairs = pd.factorize(codes * len(texts) + own_codes)
        labels = labels[pairs // len(texts)] + texts[pairs % len(texts)]
    merged, labels = pd.factorize(labels, sort=True)
    return pd.Categorical.from_codes(merged[codes], labels)


def _bind_counts(successes: Any, failures: Any) -> dict[str, Any]:
    """Return both counts, which are missing in a row without trials."""
    counts = np.array(np.broadcast_arrays(successes, failures), float)
    counts[:, ~counts.any(axis=0)] = np.nan
    return {"successes": counts[0], "failures": counts[1]}


FUNCTIONS: dict[str, Any] = {
    "cbind": _bind_counts,
    "I": lambda values: values,
    "c": lambda *values: values,
    CROSS_FUNCTION: _cross_factors,
    "exp10": lambda values: np.power(10.0, values),
    **{
        name: getattr(np, name)
        for name in ("log", "log2", "log10", "log1p", "exp", "exp2", "sqrt", "abs", "sin", "cos")
    },
}
MODULES = {"np": np, "pd": pd}
STATEFUL_TRANSFORMS = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
CONTRASTS = ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")

_MISSING_VALUE_METHODS = frozenset(
    {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "isfinite", "nan_to_num"}
)
# An expression that uses one of these is evaluated before rows with missing values are dropped.
MISSING_VALUE_FUNCTIONS = _MISSING_VALUE_METHODS | {"cbind"}

# These aggregate over rows, unless axis= applies them across columns.
CROSS_ROW_FUNCTIONS = frozenset(
    {"mean", "median", "std", "var", "sum", "min", "max", "quantile", "percentile", "mode"}
    | {"nanmean", "nanmedian", "nanstd", "nanmin", "nanmax", "rank", "qcut", "groupby"}
    | {"shift", "diff", "pct_change", "cumsum", "rolling", "ffill", "bfill", "interpolate"}
)

FUNCTION_HINTS = {
    **dict.fromkeys(("factor", "as.factor", "ordered"), "write C(g) for a factor"),
    **dict.fromkeys(("s", "te", "ti", "re", "offset", "C"), "it must be a term of its own"),
    **dict.fromkeys(("mean", "sd", "std"), "write center(x) or scale(x)"),
    "t2": "write te(x, z)",
    "ns": "write s(x)",
    "lo": "write s(x)",
    "lag": "add the shifted column to the data",
    "as.numeric": "convert the column in the data",
    "ifelse": "write np.where(condition, a, b)",
    "relevel": "write C(g, Treatment('level'))",
}

_MODULE_FUNCTIONS = {
    "np": {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | {"where", "clip", "round", "digitize", "interp", "isin", "nan_to_num", "sinc", "select"},
    "pd": {"cut", "isna", "notna", "to_datetime", "to_timedelta", "to_numeric"},
}
_METHODS = _MISSING_VALUE_METHODS.union(
    ("abs", "astype", "between", "clip", "eq", "ne", "lt", "le", "gt", "ge", "isin", "map"),
    ("mask", "pow", "replace", "round", "where", "values", "to_numpy"),
    ("str", "lower", "upper", "strip", "len", "startswith", "endswith", "contains", "slice"),
    ("dt", "year", "quarter", "month", "day", "hour", "minute", "second", "date", "days"),
    ("dayofweek", "day_of_week", "weekday", "dayofyear", "day_of_year", "day_name", "month_name"),
    ("isocalendar", "week", "total_seconds", "normalize", "floor", "days_in_month"),
)
_NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Subscript, ast.Slice),
    *(ast.Constant, ast.Tuple, ast.List, ast.Load, ast.operator, ast.unaryop, ast.cmpop),
)


def make_cross_row_error(text: str) -> FormulaError:
    """Return the error for an expression that is not a function of its own row."""
    return FormulaError(
        f"{text} depends on more than its own row, so it would change at prediction; write "
        "center(x) or scale(x), or compute it as a column of the data."
    )


def get_transform(name: str) -> Any:
    """Return one of formulaic's stateful transforms or contrasts."""
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]


def require_allowed(
    tree: ast.expr, text: str, columns: Collection[str], others: Collection[str]
) -> None:
    """Raise a `FormulaError` if a bound expression has a node that is not on the allow-list.

    `columns` has the identifiers of its columns, and `others` those of its constants and functions.
    """
    modules = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=module) as root, attr=name) if module in MODULES:
                modules.add(root)
                allowed = name in _MODULE_FUNCTIONS[module]
            case ast.Attribute(attr=name):
                allowed = name in _METHODS and _uses_column(node, columns)
            case ast.Name(id=name):
                allowed = node in modules or any(
                    name in known for known in (columns, others, FUNCTIONS, STATEFUL_TRANSFORMS)
                )
            case ast.BinOp() | ast.Call():
                # Constant subtrees were folded at the fit, so a valid file has none.
                name, allowed = ast.unparse(node), _uses_column(node, columns)
            case _:
                name, allowed = type(node).__name__, isinstance(node, _NODES)
        if not allowed:
            raise FormulaError(
                f"{text} uses {name!r}, which a saved model may not run; compute it as a column "
                "of the data, or in a user function that you pass to load() in functions=."
            )


def _uses_column(tree: ast.AST, columns: Collection[str]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in columns for node in ast.walk(tree))
