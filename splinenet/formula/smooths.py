"""Read and check the arguments of `s`, `te`, `ti` and `re`."""

import ast
import difflib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from splinenet.errors import FormulaError, LimitError
from splinenet.formula.columns import ColumnType, read_column
from splinenet.formula.expressions import evaluate_option
from splinenet.formula.limits import (
    MAX_ACTIVE,
    MAX_COEFFICIENTS,
    MAX_DEGREE,
    MAX_ISOTROPIC_MARGINS,
    MAX_MAGNITUDE,
    MAX_MARGINS,
    MAX_PENALTY_ORDER,
    require_coefficients,
)
from splinenet.formula.syntax import Atom, restore_names, to_text
from splinenet.formula.terms import MarginSpec, SmoothSpec

SHAPES = ("increasing", "decreasing", "convex", "concave")
_EXTRAPOLATIONS = ("linear", "constant")
_KNOT_RULES = ("quantile", "uniform")
_MARGIN_OPTIONS = ("k", "degree", "knots", "period", "m", "extrapolate")
_OPTIONS = (*_MARGIN_OPTIONS, "by", "shape", "adaptive", "fx", "edf")
_FIXED_SIZES = {1: 10, 2: 5, 3: 4, 4: 4}  # the default k of a margin with fx=True, as in mgcv
_EXCLUSIVE_CONTROLS = [
    *(("adaptive=True", other) for other in ("fx=True", "edf=", "m=")),
    *(("edf=", other) for other in ("fx=True", "shape=")),
]
_OPTION_HINTS = {
    **dict.fromkeys(("sp", "lam", "id"), "write edf= for a given amount of smoothing"),
    **dict.fromkeys(("df", "n_splines"), "write k= for the number of basis functions"),
    "spline_order": "write degree=",
    "constraints": "write shape=",
}
_BASIS_HINTS = {
    **dict.fromkeys(("cc", "cp"), "write period= with the length of the cycle, as in period=24"),
    **dict.fromkeys(("fs", "sz"), 'a random curve has one column and one factor: s(x, g, bs="fs")'),
    "re": "write re(g) for random intercepts, or (0 + x | g) for random slopes",
    "ad": "write adaptive=True",
    "mpi": "write shape='increasing'",
    "mpd": "write shape='decreasing'",
    "cx": "write shape='convex'",
    "cv": "write shape='concave'",
}


@dataclass(frozen=True)
class SmoothCall:
    """The arguments of a special term as syntax trees, and its evaluated options."""

    kind: str
    text: str
    arguments: Sequence[ast.expr]
    by: ast.expr | None
    options: dict[str, Any]


def read_call(atom: Atom, scope: Mapping[str, Any]) -> SmoothCall:
    """Validate a call of `s`, `te`, `ti`, `re` or `offset`, and evaluate its options."""
    assert isinstance(atom.tree, ast.Call)
    kind, text, arguments = str(atom.callee), atom.text, atom.tree.args
    nodes = {restore_names(option.arg or "**", ""): option.value for option in atom.tree.keywords}
    if kind in ("re", "offset"):
        if len(arguments) != 1 or nodes:
            raise FormulaError(f"{kind}() takes one column and no options, got {text}.")
        return SmoothCall(kind, text, arguments, None, {})
    if "bs" in nodes:
        basis = evaluate_option(nodes.pop("bs"), scope, text)
        bases = [str(name) for name in (basis if _is_sequence(basis) else [basis])]
        if bases == ["re"] and len(arguments) == 1 and not nodes:
            return SmoothCall("re", text, arguments, None, {})
        if bases == ["fs"] and kind == "s" and len(arguments) == 2:
            return _read_random_curves(text, arguments, nodes, scope)
        if set(bases) != {"bs"}:
            hints = [_BASIS_HINTS[name] for name in bases if name in _BASIS_HINTS]
            hint = hints[0] if hints else "every smooth is a B-spline, so leave it out"
            raise FormulaError(f"{text} has no option bs={basis!r}; {hint}.")
    for name in nodes.keys() - _OPTIONS:
        nearest = difflib.get_close_matches(name.lower(), _OPTIONS, n=1)
        hint = f"write {nearest[0]}=" if nearest else f"the options are {', '.join(_OPTIONS)}"
        raise FormulaError(f"{text} has no option {name!r}; {_OPTION_HINTS.get(name, hint)}.")
    _require_arguments(kind, text, arguments)
    by = nodes.pop("by", None)
    options = {name: evaluate_option(node, scope, text) for name, node in nodes.items()}
    return SmoothCall(kind, text, arguments, None if by and to_text(by) == "None" else by, options)


def _read_random_curves(
    text: str,
    arguments: Sequence[ast.expr],
    nodes: Mapping[str, ast.expr],
    scope: Mapping[str, Any],
) -> SmoothCall:
    for name in nodes.keys() - _MARGIN_OPTIONS:
        raise FormulaError(
            f"{text} has no option {name!r}; a random curve takes {', '.join(_MARGIN_OPTIONS)}."
        )
    _require_arguments("te", text, arguments)
    options = {name: evaluate_option(node, scope, text) for name, node in nodes.items()}
    return SmoothCall("fs", text, arguments[:1], arguments[1], options)


def _require_arguments(kind: str, text: str, arguments: Sequence[ast.expr]) -> None:
    if not arguments or any(isinstance(node, ast.Constant) for node in arguments):
        raise FormulaError(
            f"{text} must name its columns without quotes and its options by name, as in "
            f"{kind}(x, k=10)."
        )
    if len(arguments) > MAX_MARGINS:
        raise LimitError(
            f"{text} has {len(arguments)} margins, and the limit is {MAX_MARGINS}; add up smooths "
            "of fewer columns."
        )
    if len(arguments) > 1:
        names = [to_text(node) for node in arguments]
        if kind == "s" and len(arguments) > MAX_ISOTROPIC_MARGINS:
            margins = ", ".join(restore_names(ast.unparse(node)) for node in arguments)
            raise FormulaError(
                f"s() takes at most {MAX_ISOTROPIC_MARGINS} columns; write te({margins})."
            )
        if len(set(names)) < len(names):
            raise FormulaError(f"{text} has the same margin twice; name each column once.")


@dataclass(frozen=True)
class SmoothRequest:
    """A smooth with bound columns, whose options are resolved once the column types are known."""

    kind: str
    text: str
    keys: tuple[str, ...]
    by: str | None
    options: dict[str, Any]

    def resolve_options(self, kinds: Mapping[str, ColumnType]) -> SmoothSpec:
        """Validate the options, and convert periods and knots to the units of the columns."""
        is_fixed, edf = bool(self._read_flag("fx")), self._read_edf()
        option_values = [self._broadcast_option(name) for name in _MARGIN_OPTIONS]
        if self.kind == "s" and self.keys[1:]:
            option_values[0] = [self._read_isotropic_size()] * len(self.keys)
        margins = tuple(
            self._resolve_margin(key, kinds[key], *row)
            for key, *row in zip(self.keys, *option_values)
        )
        margins = tuple(self._complete_margin(each, is_fixed, edf) for each in margins)
        if (active := math.prod(margin.degree + 1 for margin in margins)) > MAX_ACTIVE:
            raise LimitError(
                f"{self.text} has {active:,} non-zero B-splines per row, and the "
                f"limit is {MAX_ACTIVE:,}; lower degree."
            )
        shape = self.options.get("shape")
        if shape is not None:
            if not isinstance(shape, str) or shape not in SHAPES:
                raise self._make_error("shape", f"one of {', '.join(map(repr, SHAPES))}", shape)
            if self.kind != "s" or margins[1:] or margins[0].period is not None:
                raise FormulaError(f"shape= works only in s(x) without a period, got {self.text}.")
        if (adaptive := self._read_flag("adaptive")) and len(margins) > 1:
            raise FormulaError(f"adaptive=True needs a smooth of one column, got {self.text}.")
        controls: dict[str, object] = {
            "fx=True": is_fixed,
            "edf=": edf,
            "m=": any(each.m != 2 for each in margins),
        }
        controls |= {"adaptive=True": adaptive, "shape=": shape}
        for first, second in _EXCLUSIVE_CONTROLS:
            if controls[first] and controls[second]:
                raise FormulaError(
                    f"{first} and {second} do not go together in {self.text}; keep one."
                )
        if is_fixed or edf or controls["m="] or (self.kind == "s" and margins[1:]):
            adaptive = False
        label = f"{self.kind}({', '.join(self.keys)})"
        return SmoothSpec(self.kind, label, margins, self.by, shape, adaptive, is_fixed, edf)

    def _read_flag(self, option: str) -> bool | None:
        if (value := self.options.get(option)) is not None and not isinstance(
            value, bool | np.bool_
        ):
            raise self._make_error(option, "True, False or None", value)
        return None if value is None else bool(value)

    def _read_edf(self) -> float | None:
        if (value := self.options.get("edf")) is None:
            return None
        if isinstance(value, bool) or not (
            isinstance(value, Real) and 0 < float(value) < MAX_COEFFICIENTS
        ):
            raise self._make_error("edf", f"a positive number below {MAX_COEFFICIENTS:,}", value)
        return float(value)

    def _read_isotropic_size(self) -> int | None:
        """Return the `k` of each margin, for a `k` that counts all the functions, as in mgcv."""
        for option in "k", "degree", "m", "period":
            if _is_sequence(value := self.options.get(option)) or (option == "period" and value):
                raise FormulaError(
                    f"{self.text} treats all directions alike, so {option}= cannot be given for "
                    f"one column; write te({', '.join(self.keys)}, ...) for that."
                )
        if (k := self.options.get("k")) in (None, -1):
            return None
        require_coefficients(k := self._parse_integer("k", k, 4), self.text, "lower k")
        return max(math.ceil(k ** (1 / len(self.keys)) - 1e-9), 4)

    def _complete_margin(self, margin: MarginSpec, is_fixed: bool, edf: float | None) -> MarginSpec:
        """Give a size to a margin whose smoothing is not estimated, which could not guide one."""
        if not (margin.has_default_size and (is_fixed or edf)):
            return margin
        count = len(self.keys)
        k = max(_FIXED_SIZES[count], math.ceil((3 * (edf or 0)) ** (1 / count)), margin.degree + 1)
        return replace(margin, k=k)

    def _make_error(self, option: str, expected: str, value: Any) -> FormulaError:
        return FormulaError(f"In {self.text}, {option} must be {expected}, got {value!r}.")

    def _broadcast_option(self, option: str) -> list[Any]:
        value: Any = self.options.get(option)
        if not _is_sequence(value):
            return [value] * len(self.keys)
        require_coefficients(len(value), self.text, f"give fewer values for {option}")
        values = list(value)
        if option == "knots" and not any(
            item is None or _is_sequence(item) or _is_rule(item) for item in values
        ):
            return [values] * len(self.keys)
        if option == "m" and len(self.keys) == 1:
            raise self._make_error("m", "one order; mgcv's m=c(3, 2) is degree=3, m=2", value)
        if len(values) != len(self.keys):
            raise self._make_error(
                option, f"one value, or one for each of {len(self.keys)} margins", value
            )
        return values

    def _parse_integer(self, option: str, value: Any, minimum: int) -> int:
        if isinstance(value, bool) or not isinstance(value, Real) or value % 1 or value < minimum:
            raise self._make_error(option, f"a whole number of at least {minimum}", value)
        return int(value)  # type: ignore[call-overload]

    def _resolve_margin(
        self,
        key: str,
        kind: ColumnType,
        k: Any,
        degree: Any,
        knots: Any,
        period: Any,
        m: Any,
        extrapolate: Any,
    ) -> MarginSpec:
        if isinstance(k, Real) and k == -1:  # mgcv's value for the default
            k = None
        if degree is None:
            # k=3, the minimum in mgcv, is too small for a cubic basis.
            degree = 2 if isinstance(k, Real) and k == 3 else 3
        degree = self._parse_integer("degree", degree, 1)
        if degree > MAX_DEGREE:
            raise LimitError(f"In {self.text}, degree may be at most {MAX_DEGREE}, got {degree}.")
        if k is not None:
            k = self._parse_integer(f"k (for degree {degree})", k, degree + 1)
            require_coefficients(k, self.text, "lower k")
        if period is not None:
            days = self._parse_number(
                "period", period, ColumnType("duration") if _is_time(kind) else kind
            )
            if not 1 / MAX_MAGNITUDE <= days <= MAX_MAGNITUDE:
                expected = f"positive, from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}"
                raise self._make_error("period", expected, period)
            period = days
        if _is_sequence(knots):
            require_coefficients(len(knots), self.text, "give fewer values for knots")
            knots = tuple(sorted(self._parse_number("knots", knot, kind) for knot in knots))
            if len(set(knots)) < len(knots):
                raise self._make_error("knots", "distinct", list(knots))
            implied = len(knots) + 1 + (degree if period is None else 0)
            if k not in (None, implied):
                raise self._make_error("k", f"left out or {implied}, as its knots imply", k)
        elif knots is not None and not _is_rule(knots):
            raise self._make_error(
                "knots", "'quantile', 'uniform' or a list of interior knots", knots
            )
        m, highest = (
            2 if m is None else self._parse_integer("m", m, 1),
            min(max(degree, 2), MAX_PENALTY_ORDER),
        )
        if m > highest:
            raise self._make_error("m", f"from 1 to {highest} at degree {degree}", m)
        if not (
            extrapolate is None or (isinstance(extrapolate, str) and extrapolate in _EXTRAPOLATIONS)
        ):
            raise self._make_error("extrapolate", "'linear' or 'constant'", extrapolate)
        return MarginSpec(key, k, degree, knots, period, m, extrapolate == "constant")

    def _parse_number(self, option: str, value: Any, kind: ColumnType) -> float:
        expected = "a finite number" + (f" of days or a {kind.name}" if _is_time(kind) else "")
        number = math.nan
        try:
            if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
                number = float(value)
            elif kind.name == "duration" and isinstance(value, str | timedelta | np.timedelta64):
                # pandas would read a bare "7" as nanoseconds.
                if not isinstance(value, str) or not value.replace(".", "").strip().isdigit():
                    number = pd.Timedelta(value) / pd.Timedelta(days=1)
            elif kind.name == "date" and isinstance(value, str | date | np.datetime64):
                timestamp = pd.Timestamp(value)
                timestamp = timestamp.tz_localize(kind.zone) if timestamp.tz is None else timestamp
                number = read_column(pd.Series([timestamp]), option).total
        except (ValueError, OverflowError) as error:
            raise self._make_error(option, expected, value) from error
        if not math.isfinite(number):
            raise self._make_error(option, expected, value)
        return number


def _is_time(kind: ColumnType) -> bool:
    return kind.name in ("date", "duration")


def _is_rule(value: Any) -> bool:
    return isinstance(value, str) and value in _KNOT_RULES


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def deduplicate_smooths(smooths: Sequence[SmoothSpec]) -> tuple[SmoothSpec, ...]:
    """Drop duplicates, and add the period to the label of a periodic smooth if labels collide."""
    smooths = list(dict.fromkeys(smooths))
    counts = Counter((smooth.label, smooth.by) for smooth in smooths)
    by_label: dict[tuple[str, str | None], SmoothSpec] = {}
    for smooth in smooths:
        periods = [f"{margin.period:g}" for margin in smooth.margins if margin.period]
        if periods and counts[smooth.label, smooth.by] > 1:
            smooth = replace(smooth, label=f"{smooth.label[:-1]}, period={', '.join(periods)})")
        if by_label.setdefault((smooth.label, smooth.by), smooth) is not smooth:
            raise FormulaError(f"{smooth.label} appears twice with different options; keep one.")
    return tuple(by_label.values())


def compute_min_basis_size(smooth: SmoothSpec) -> int:
    """Return the minimum number of basis functions of a smooth, per level of `by`."""
    return math.prod(
        margin.k or (len(margin.knots) if isinstance(margin.knots, tuple) else margin.degree) + 1
        for margin in smooth.margins
    )
