"""The formulas of a model that has one for each parameter of its family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from splinenet.errors import FormulaError
from splinenet.formula.dots import expand_smooth_dot
from splinenet.formula.parsing import parse_formula
from splinenet.formula.terms import ParametricSpec, RandomSpec, SmoothSpec


class FormulaSet(NamedTuple):
    """The formula with the response, and by parameter that of each further linear predictor.

    A further formula of None is an intercept. `response_format` is the family's.
    """

    main: str
    further: Mapping[str, str | None] = {}
    response_format: str = "number"

    def __str__(self) -> str:
        return "; ".join([self.main, *filter(None, self.further.values())])


def split_formulas(formulas: Any) -> tuple[str, dict[str, str]]:
    """Return the first of one or several formulas, and the others by the name on their left."""
    if not (isinstance(formulas, list | tuple) and formulas):
        return formulas, {}
    further = dict[str, str]()
    for formula in formulas[1:]:
        name, tilde, _ = map(str.strip, str(formula).partition("~"))
        if not (isinstance(formula, str) and name and tilde):
            raise FormulaError(
                "A further formula is text with its parameter on the left, as in 'scale ~ z', got "
                f"{formula!r}."
            )
        if name in further:
            raise FormulaError(f"{name!r} has two formulas; join their terms in one.")
        further[name] = formula
    return formulas[0], further


def expand_smooth_dots(formulas: FormulaSet, *arguments: Any) -> FormulaSet:
    """Apply `expand_smooth_dot` to each formula, as if each had the response on its left."""
    main, further = expand_smooth_dot(formulas.main, *arguments), dict(formulas.further)
    for name, formula in formulas.further.items():
        if formula is not None:
            original = f"{(left := parse_formula(main).left)} ~{formula.partition('~')[2]}"
            if (expanded := expand_smooth_dot(original, *arguments)) != original:
                further[name] = f"{name} ~{expanded.split('~', 1 + left.count('~'))[-1]}"
    return formulas._replace(main=main, further=further)


def assign_predictor[Spec: (ParametricSpec, RandomSpec, SmoothSpec)](
    spec: Spec, index: int, name: str | None
) -> Spec:
    """Return the term in linear predictor `index`, with labels that start with any `name`."""
    if name is None:
        return spec
    changes: dict[str, Any] = {"label": f"{name} ~ {spec.label}", "predictor": index}
    if isinstance(spec, ParametricSpec):
        changes["names"] = tuple(f"{name} ~ {each}" for each in spec.names)
    return replace(spec, **changes)
