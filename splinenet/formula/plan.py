"""Bind a formula to a table's column names, before any row is read."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from splinenet.errors import FormulaError
from splinenet.formula.diagnosis import explain_unknown_column, suggest_backticks_on_error
from splinenet.formula.expressions import bind_expression, evaluate_option
from splinenet.formula.functions import CROSS_FUNCTION
from splinenet.formula.parsing import (
    SPECIAL_FUNCTIONS,
    BarAtom,
    ParsedFormula,
    expand_terms,
    parse_formula,
)
from splinenet.formula.random import RandomRequest
from splinenet.formula.reading import Variable, list_columns
from splinenet.formula.serial import SerialSpec, read_serial_call
from splinenet.formula.sets import FormulaSet
from splinenet.formula.smooths import SmoothRequest, read_call
from splinenet.formula.syntax import Atom, to_text

_TERM_LISTS = ("terms", "smooths", "random_effects", "random_curves")


@dataclass
class FormulaPlan:
    """A formula bound to column names: picklable, with no reference to the caller's scope.

    `variables` is keyed by a variable's key and whether it is read as labels. `terms` are the
    parametric terms, as tuples of keys. `contrasts` and `declared` hold the options of ``C()``.
    `mgcv_randoms` has the keys of the random effects that are written ``s(g, bs="re")``.
    `serial` is the `ar` term. The lists of terms hold those of all formulas; `predictors` has
    each formula's parameter, or None for the first, and its slice of each list.
    """

    formula: str
    outcome: Variable
    arguments: dict[str, str | None]
    variables: dict[tuple[str, bool], Variable] = field(default_factory=dict)
    offsets: list[Variable] = field(default_factory=list)
    smooths: list[SmoothRequest] = field(default_factory=list)
    random_effects: list[RandomRequest] = field(default_factory=list)
    random_curves: list[SmoothRequest] = field(default_factory=list)
    terms: list[tuple[str, ...]] = field(default_factory=list)
    contrasts: dict[str, Any] = field(default_factory=dict)
    declared: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    mgcv_randoms: set[str] = field(default_factory=set)
    serial: SerialSpec | None = None
    response_format: str = "number"
    predictors: dict[str | None, dict[str, slice]] = field(default_factory=dict)

    def select_predictor(self, name: str | None) -> FormulaPlan:
        """Return the plan with the terms of one formula."""
        slices = self.predictors[name].items()
        return replace(self, **{key: getattr(self, key)[part] for key, part in slices})

    @property
    def required_variables(self) -> list[Variable]:
        """All variables to read, in the order that the encoding expects for building a batch."""
        return [*self.variables.values(), *self.offsets, self.outcome]

    @property
    def group_keys(self) -> list[str]:
        """The grouping factors of the random effects and curves."""
        keys = [each.key for each in self.random_effects] + [c.by for c in self.random_curves]
        return [key for key in dict.fromkeys(keys) if key]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the fit reads."""
        return list_columns(self.required_variables, self.arguments.values())

    @property
    def stateful(self) -> tuple[str, ...]:
        """The keys of expressions, such as ``scale(x)``, that learn state from all rows."""
        return tuple(
            variable.key for variable in self.required_variables if variable.expression.stateful
        )


def plan_formula(
    formula: str | FormulaSet,
    columns: Collection[str],
    *,
    weights: Any = None,
    offset: Any = None,
    scope: Mapping[str, Any],
) -> FormulaPlan:
    """Parse a formula and resolve its names among `columns` and in `scope`.

    Examples
    --------
    >>> plan = plan_formula("y ~ s(np.log(x)) + scale(z)", ["w", "x", "y", "z"], scope={})
    >>> plan.columns, plan.stateful
    (('x', 'z', 'y'), ('scale(z)',))
    """
    supplied = {"offset": offset, "weights": weights}
    arguments = {
        name: values if isinstance(values, str) else None
        for name, values in supplied.items()
        if values is not None
    }
    formulas = formula if isinstance(formula, FormulaSet) else FormulaSet(formula)
    try:
        with suggest_backticks_on_error(formulas.main, columns):
            return _PlanBuilder(formulas, columns, arguments, scope).plan
    except RecursionError as error:
        raise FormulaError("A term is nested too deeply; compute it as a column.") from error


class _PlanBuilder:
    def __init__(
        self,
        formulas: FormulaSet,
        columns: Collection[str],
        arguments: dict[str, str | None],
        scope: Mapping[str, Any],
    ) -> None:
        self.columns, self.scope = columns, scope
        self.contrasts: dict[str, Any] = {}
        self.declared: dict[str, tuple[Any, ...]] = {}
        parsed = parse_formula(formulas.main)
        outcome = self.bind_variable(parsed.response.tree, formulas.response_format != "number")
        self.plan = FormulaPlan(
            str(formulas),
            outcome,
            arguments,
            contrasts=self.contrasts,
            declared=self.declared,
            response_format=formulas.response_format,
        )
        for name in arguments.values():
            if name is not None and name not in columns:
                raise FormulaError(explain_unknown_column(name, columns))
        self.add_formula(None, formulas.main, parsed)
        for name, formula in formulas.further.items():
            text = formula or f"{name} ~ 1"
            with suggest_backticks_on_error(text, columns):
                self.add_formula(name, text, replace(parse_formula(text), response=parsed.response))
        if any(
            variable.expression.text == outcome.key for variable in self.plan.variables.values()
        ):
            raise FormulaError(f"{outcome.key!r} is the response, so it cannot be a term too.")

    def add_formula(self, name: str | None, formula: str, parsed: ParsedFormula) -> None:
        plan = self.plan
        starts = {key: len(getattr(plan, key)) for key in _TERM_LISTS}
        reserved = [column for column in plan.arguments.values() if column is not None]
        for term in expand_terms(parsed, self.columns, reserved):
            if name and len(term) == 1 and term[0].callee in ("ar", "offset"):
                raise FormulaError(f"{term[0].text} can only be in the first formula.")
            if len(term) == 1 and term[0].callee == "ar":
                self.add_serial_term(term[0])
            elif len(term) == 1 and isinstance(term[0], BarAtom):
                self.add_bar_term(term[0])
            elif len(term) == 1 and term[0].callee in SPECIAL_FUNCTIONS:
                self.add_special_term(term[0])
            else:
                plan.terms.append(tuple(self.add_variable(atom.tree) for atom in term))
        plan.predictors[name] = {k: slice(i, len(getattr(plan, k))) for k, i in starts.items()}
        own = plan.select_predictor(name)
        if not (own.terms or own.smooths or own.group_keys):
            raise FormulaError(f"{formula!r} has nothing to estimate; add a term or an intercept.")
        if () in own.terms and ("Intercept",) in own.terms:
            raise FormulaError(
                "The column 'Intercept' has the same name as the model's intercept; rename it, or "
                "remove one of the two with '- Intercept' or '- 1'."
            )

    def add_special_term(self, atom: Atom) -> None:
        call = read_call(atom, self.scope)
        if call.kind == "offset":
            self.plan.offsets.append(self.bind_variable(call.arguments[0]))
        elif call.kind == "re":
            key = self.add_variable(call.arguments[0], as_labels=True)
            self.plan.random_effects.append(RandomRequest(key))
            if atom.callee != "re" and not key.startswith("C("):
                self.plan.mgcv_randoms.add(key)
        else:
            keys = tuple(map(self.add_variable, call.arguments))
            is_random = call.kind == "fs"
            by = None if call.by is None else self.add_variable(call.by, is_random)
            requests = self.plan.random_curves if is_random else self.plan.smooths
            requests.append(SmoothRequest(call.kind, call.text, keys, by, call.options))

    def add_bar_term(self, atom: BarAtom) -> None:
        terms = expand_terms(atom.effects, self.columns, ())
        effects = tuple(tuple(self.add_variable(each.tree) for each in term) for term in terms)
        groupings = [term for term in expand_terms(atom.groups, self.columns, ()) if term]
        if not (effects and groupings):
            raise FormulaError(f"{atom.text} needs an effect before the bar and a factor after it.")
        for grouping in groupings:
            key = self.add_grouping(grouping)
            self.plan.random_effects.append(RandomRequest(key, effects, atom.is_correlated))

    def add_grouping(self, atoms: tuple[Atom, ...]) -> str:
        """Add the factor whose levels are the combinations of `atoms` that occur."""
        if len(atoms) == 1:
            return self.add_variable(atoms[0].tree, as_labels=True)
        key = ":".join(atom.text for atom in atoms)
        trees = [a.tree.args[0] if a.callee == "C" else a.tree for a in atoms]  # type: ignore[attr-defined]
        call = ast.Call(ast.Name(CROSS_FUNCTION, ast.Load()), trees, [])
        expression = replace(bind_expression(call, self.columns, self.scope), text=key)
        self.plan.variables.setdefault((key, True), Variable(key, expression, True))
        return key

    def add_serial_term(self, atom: Atom) -> None:
        if self.plan.serial is not None:
            raise FormulaError(f"A formula may have only one ar() term; remove {atom.text}.")
        time_tree, by_tree, order = read_serial_call(atom, self.scope)
        time, by = self.bind_variable(time_tree), by_tree and self.bind_variable(by_tree, True)
        self.plan.serial = spec = SerialSpec(time.key, by.key if by else None, order)
        for key, variable in (spec.time_key, time), (spec.series_key, by):
            if key and variable:
                self.plan.variables[key, variable.as_labels] = replace(variable, key=key)

    def add_variable(self, tree: ast.expr, as_labels: bool = False) -> str:
        variable = self.bind_variable(tree, as_labels)
        if "cbind" in variable.expression.names:
            raise FormulaError(f"{variable.key} can only be the response of a binomial model.")
        registered = self.plan.variables.setdefault((variable.key, variable.as_labels), variable)
        if registered.expression.columns != variable.expression.columns:
            raise FormulaError(f"{registered.key!r} is both a column and an expression; rename it.")
        return variable.key

    def bind_variable(self, tree: ast.expr, as_labels: bool = False) -> Variable:
        match tree:
            case ast.Call(func=ast.Name(id="C")):
                return self.bind_factor(tree)
        expression = bind_expression(tree, self.columns, self.scope)
        return Variable(expression.text, expression, as_labels)

    def bind_factor(self, call: ast.Call) -> Variable:
        key = to_text(call)
        nodes = dict(zip(("data", "contrasts", "third"), call.args))
        nodes.update((option.arg or "", option.value) for option in call.keywords)
        if "data" not in nodes or nodes.keys() - {"data", "contrasts", "levels"}:
            raise FormulaError(f"C() takes a column, its contrasts and levels=, got {key}.")
        if "contrasts" in nodes:
            self.contrasts[key] = evaluate_option(nodes["contrasts"], self.scope, key)
        if "levels" in nodes:
            levels = evaluate_option(nodes["levels"], self.scope, key)
            is_list = pd.api.types.is_list_like(levels, allow_sets=False)
            if not is_list or not all(map(pd.api.types.is_hashable, levels)):
                raise FormulaError(f"In {key}, levels must be a list of labels, got {levels!r}.")
            self.declared[key] = tuple(pd.Index(list(levels)).unique().tolist())
        return Variable(
            key, bind_expression(nodes["data"], self.columns, self.scope), as_labels=True
        )
