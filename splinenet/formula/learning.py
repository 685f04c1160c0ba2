"""Learn an encoding from the training data: column types, factor levels and parametric layout."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from splinenet.errors import DataError, FormulaError
from splinenet.formula.columns import BOOLEAN, CATEGORY, Column, ColumnType, make_not_numeric_error
from splinenet.formula.diagnosis import (
    explain_mistyped,
    find_case_variants,
    format_values,
    require_valid_factor,
    warn_user,
)
from splinenet.formula.encoding import ModelSpec
from splinenet.formula.levels import ObservedLevels, find_levels, merge_levels
from splinenet.formula.limits import MAX_COEFFICIENTS, require_coefficients
from splinenet.formula.parametric import ParametricLayout, Product, Slots, format_field_keys
from splinenet.formula.plan import FormulaPlan
from splinenet.formula.random import make_random_specs
from splinenet.formula.reading import CompleteRows, Variable
from splinenet.formula.sets import assign_predictor
from splinenet.formula.smooths import compute_min_basis_size, deduplicate_smooths
from splinenet.formula.syntax import quote_name
from splinenet.formula.terms import ParametricSpec, RandomSpec, SmoothSpec

type Levels = Mapping[str, tuple[Any, ...]]

_MAX_RESPONSE_LEVELS = 50  # the cost of a row grows with their square


def scan_levels(plan: FormulaPlan, rows: CompleteRows) -> dict[str, ObservedLevels]:
    """Return the labels in one partition, as input to `merge_levels` and then `learn_model_spec`.

    Numbers parsed as text raise a `DataError` before their labels count toward the level limit.
    """
    columns = _index_columns(plan, rows)
    _require_numbers(
        plan, columns, rows.columns[len(plan.variables) : len(plan.required_variables)]
    )
    for key, column in columns.items():
        is_plain_text = column.kind.name == "text" and (key, False) in plan.variables
        if is_plain_text and len(column.labels) > MAX_COEFFICIENTS:
            require_valid_factor(key, column.labels)
    return _collect_levels(plan, rows)


def _index_columns(plan: FormulaPlan, rows: CompleteRows) -> dict[str, Column]:
    # If re() also reads a key as labels, other terms use the column's own type.
    pairs = list(zip(plan.variables.values(), rows.columns))
    columns = {v.key: c for v, c in pairs if v.as_labels}
    return columns | {v.key: c for v, c in pairs if not v.as_labels}


def _collect_levels(plan: FormulaPlan, rows: CompleteRows) -> dict[str, ObservedLevels]:
    for key, column in _find_numeric_randoms(plan, rows).items():
        if any(label % 1 for label in column.labels):
            raise FormulaError(_explain_numeric_random(key))
    return {
        variable.key: find_levels(column, variable.key, rows.kept is None)
        for variable, column in zip(plan.required_variables, rows.columns)
        if column.kind.is_factor
    }


def _find_numeric_randoms(plan: FormulaPlan, rows: CompleteRows) -> dict[str, Column]:
    """Return the numeric columns in ``s(z, bs="re")``, for which mgcv fits a random slope."""
    return {
        key: column
        for (key, as_labels), column in zip(plan.variables, rows.columns)
        if as_labels and key in plan.mgcv_randoms and column.kind.name == "text"
        if all(isinstance(label, Real) and not isinstance(label, bool) for label in column.labels)
    }


def _explain_numeric_random(key: str) -> str:
    return (
        f"{key!r} is numeric, so in mgcv s({key}, bs='re') is one random slope. Write "
        f"re({key}) for a random intercept per value, (0 + {key} | g) for a random slope per level "
        f"of g, or {key} for a fixed slope."
    )


def _warn_ambiguous_factors(plan: FormulaPlan, rows: CompleteRows, levels: Levels) -> None:
    for key in _find_numeric_randoms(plan, rows):
        warn_user(f"{_explain_numeric_random(key)} The integers are fitted as group labels.")
    text_keys = dict.fromkeys(
        variable.key
        for variable, column in zip(plan.variables.values(), rows.columns)
        if column.kind.name == "text" and not variable.key.startswith("C(")
    )
    for key in text_keys:
        if variants := find_case_variants(levels[key]):
            warn_user(
                f"{key!r} has the levels {variants[0]!r} and {variants[1]!r}, which differ only in "
                f"case; merge them with .str.lower(), or write C({quote_name(key)}) to keep both."
            )


def learn_model_spec(
    plan: FormulaPlan, rows: CompleteRows, levels: Levels | None = None
) -> tuple[ModelSpec, CompleteRows]:
    """Return the encoding, and the rows with their columns in the order of its variables.

    If `levels` covers the whole data, `rows` is needed only for the column types.
    """
    requested, count = plan.required_variables, len(plan.variables)
    learned = [
        _learn_variable(*arguments) for arguments in zip(requested, rows.columns, rows.sources)
    ]
    columns = _index_columns(plan, rows)
    _require_numbers(plan, columns, rows.columns[count : len(requested)])
    for variable, column in zip(requested[:count], rows.columns):
        if column.kind.name == "text" and not variable.as_labels:
            require_valid_factor(variable.key, column.labels)
    observed = {
        **(merge_levels([_collect_levels(plan, rows)]) if levels is None else levels),
        **plan.declared,
    }

    pairs = {(v.key, v.as_labels): (v, c) for v, c in zip(learned[:count], rows.columns)}
    for key in dict.fromkeys(smooth.by for smooth in plan.smooths if smooth.by):
        if columns[key].kind.name == "boolean":
            pairs[key, True] = _convert_boolean_to_factor(*pairs[key, False])
            observed[key] = (False, True)
        elif not columns[key].kind.is_factor and (key, True) in pairs:
            raise FormulaError(
                f"{key!r} is a number in by= and a factor in re(); write by=C({key}) for a smooth "
                f"per level, or by=I({key}) for a varying coefficient."
            )
    serial_keys = (plan.serial.time_key, plan.serial.series_key) if plan.serial else ()
    pairs = dict(sorted(pairs.items(), key=lambda item: item[0][0] in serial_keys))
    variables = tuple(variable for variable, _ in pairs.values())
    factor_levels = {
        variable.key: tuple(observed[variable.key]) for variable in variables if variable.as_labels
    }
    kinds = {key: column.kind for key, column in columns.items()}
    response_levels = _get_response_levels(plan, rows.columns[len(requested) - 1], observed)
    parts = [
        _learn_terms(plan.select_predictor(name), variables, columns, factor_levels)
        for name in plan.predictors
    ]
    names = list(plan.predictors)
    if plan.response_format == "classes":
        names = [str(level) for level in (response_levels or ())[1:]]
        parts *= len(names)

    def collect_specs(member: str) -> tuple[Any, ...]:
        return tuple(
            assign_predictor(spec, index, name)
            for index, (name, part) in enumerate(zip(names, parts))
            for spec in getattr(part, member)
        )

    smooths = collect_specs("smooths")
    terms = [*plan.terms, *(term for each in plan.random_effects for term in each.terms)]
    fixed_factors = {key for term in terms for key in term if kinds[key].is_factor}
    fixed_factors.update(smooth.by for smooth in smooths if smooth.by)
    encoding = ModelSpec(
        formula=plan.formula,
        response=plan.outcome.key,
        response_levels=response_levels,
        smooths=smooths,
        random_effects=collect_specs("random_effects"),
        parametric_terms=collect_specs("parametric_terms"),
        levels=factor_levels,
        variables=tuple(each for each in variables if each.key not in serial_keys),
        offsets=tuple(learned[count:-1]),
        outcome=learned[-1],
        arguments=plan.arguments,
        slots={key: each for part in parts for key, each in part.slots.items()},
        products={key: each for part in parts for key, each in part.products.items()},
        random_only_factors=tuple(key for key in plan.group_keys if key not in fixed_factors),
        serial=plan.serial,
        serial_variables=tuple(each for each in variables if each.key in serial_keys),
    )
    _warn_ambiguous_factors(plan, rows, observed)
    return encoding, replace(rows, columns=[*(c for _, c in pairs.values()), *rows.columns[count:]])


class _PredictorTerms(NamedTuple):
    parametric_terms: list[ParametricSpec]
    random_effects: tuple[RandomSpec, ...]
    smooths: tuple[SmoothSpec, ...]
    slots: dict[str, Slots]
    products: dict[str, Product]


def _learn_terms(
    plan: FormulaPlan,
    variables: tuple[Variable, ...],
    columns: Mapping[str, Column],
    factor_levels: Levels,
) -> _PredictorTerms:
    """Return the terms of one formula."""
    kinds = {key: column.kind for key, column in columns.items()}
    smooths = deduplicate_smooths([request.resolve_options(kinds) for request in plan.smooths])
    layout = _build_layout(plan, variables, columns, factor_levels)

    curves = [request.resolve_options(kinds) for request in plan.random_curves]
    random_effects, sizes = make_random_specs(plan.random_effects, curves, layout, factor_levels)
    size = layout.size + sum(sizes) - max([0, *sizes, *layout.factor_sizes.values()])
    for smooth in smooths:
        size += (compute_min_basis_size(smooth) - 1) * len(factor_levels.get(smooth.by or "", [0]))
        require_coefficients(size, f"With {smooth.label}, the model", "lower k or use fewer levels")
    require_coefficients(size, "The model", "use fewer levels or terms")
    return _PredictorTerms(layout.blocks, random_effects, smooths, layout.slots, layout.products)


def _learn_variable(
    variable: Variable, column: Column, sources: tuple[ColumnType, ...]
) -> Variable:
    kind = column.kind
    fields = tuple(column.labels) if kind.name == "matrix" else ()
    return Variable(variable.key, variable.expression, kind.is_factor, kind, sources, fields)


def _convert_boolean_to_factor(variable: Variable, column: Column) -> tuple[Variable, Column]:
    codes = Column(CATEGORY, column.values.astype(np.int32), (False, True))
    return replace(variable, as_labels=True, kind=CATEGORY), codes


def _require_numbers(
    plan: FormulaPlan, columns: Mapping[str, Column], remaining: list[Column]
) -> None:
    """Check the types of margins and `by` variables, and of offsets and response in `remaining`."""
    smooths = [*plan.smooths, *plan.random_curves]
    consumers = [(key, columns[key], smooth.text) for smooth in smooths for key in smooth.keys]
    consumers += [
        (variable.key, column, "An offset") for variable, column in zip(plan.offsets, remaining)
    ]
    if plan.serial:
        consumers.append((plan.serial.time, columns[plan.serial.time_key], "ar()"))
    for key, column, consumer in consumers:
        if column.kind.is_factor:
            raise make_not_numeric_error(column, key, consumer)
    response = remaining[-1]
    is_text = response.kind.name == "text" and not plan.outcome.as_labels
    if is_text and explain_mistyped(response.labels):
        raise make_not_numeric_error(response, plan.outcome.key, "The response")
    consumers += [(smooth.by, columns[smooth.by], "by=") for smooth in plan.smooths if smooth.by]
    if not plan.outcome.key.startswith("cbind("):
        consumers.append((plan.outcome.key, response, "The response"))
    for key, column, consumer in consumers:
        if column.kind.name == "matrix":
            raise FormulaError(f"{consumer} needs one column, but {key} has {len(column.labels)}.")
    for variable, column in zip([*plan.offsets, plan.outcome], remaining):
        if column.kind.name == "date" or (
            column.kind.name == "duration" and column is not response
        ):
            raise DataError(
                f"{variable.key!r} holds {column.kind}, which can only be a covariate; convert it "
                "to a number, such as the days since a start."
            )


def _get_response_levels(
    plan: FormulaPlan, column: Column, observed: Levels
) -> tuple[Any, ...] | None:
    if not column.kind.is_factor:
        return (False, True) if column.kind.name == "boolean" else None
    levels = tuple(observed[key := plan.outcome.key])
    found = f"but it has {len(levels):,}: {format_values(levels)}"
    if plan.response_format == "number" and len(levels) != 2:
        raise DataError(
            f"The response {key!r} must be numbers or have two levels, {found}. Give "
            'family="multinomial" or "ordinal", or compare it with one level inside I().'
        )
    if not 2 <= len(levels) <= _MAX_RESPONSE_LEVELS:
        raise DataError(
            f"The response {key!r} must have 2 to {_MAX_RESPONSE_LEVELS} levels, {found}. Merge "
            "levels, or give a family for numbers."
        )
    is_unordered = column.kind.name == "text" and key not in plan.declared
    if plan.response_format == "ordered" and is_unordered and isinstance(levels[0], str):
        raise DataError(
            f"The ordinal response {key!r} is text, which has no order: {format_values(levels)}. "
            f"Make it a pandas Categorical, or write C({key}, levels=[...]) from lowest to highest."
        )
    return levels


def _build_layout(
    plan: FormulaPlan,
    variables: tuple[Variable, ...],
    columns: Mapping[str, Column],
    levels: Levels,
) -> ParametricLayout:
    kinds = {key: column.kind for key, column in columns.items()}
    terms = sorted([*plan.terms, *_find_group_mean_terms(plan, variables, kinds, levels)], key=len)
    fields = {variable.key: variable.fields for variable in variables if variable.fields}
    reserved_keys = {
        *kinds,
        *(name for key in fields for name in format_field_keys(key, fields[key])),
    }
    factors = {key: labels for key, labels in levels.items() if kinds[key].is_factor}
    spanning = {*factors, *(key for key, column in columns.items() if column.spans_intercept)}
    layout = ParametricLayout(factors, plan.contrasts, fields, reserved_keys, spanning)
    for term in terms:
        layout.add_term(term)
    return layout


def _find_group_mean_terms(
    plan: FormulaPlan,
    variables: tuple[Variable, ...],
    kinds: Mapping[str, ColumnType],
    levels: Levels,
) -> list[tuple[str]]:
    """Return a main effect for each `by` factor that has none, so each level has its own mean."""
    # g, C(g) and C(g, Sum) are the same grouping.
    grouping = {variable.key: variable.expression.text for variable in variables}
    present = {grouping[each.key] for each in plan.random_effects if each.terms == ((),)}
    for term in plan.terms:
        term_kinds = [kinds[key] for key in term]
        if term_kinds == [BOOLEAN] or all(kind.is_factor for kind in term_kinds):
            present.update(grouping[key] for key in term)
    added: dict[str, tuple[str]] = {}
    for smooth in plan.smooths:
        if smooth.by and smooth.by in levels and grouping[smooth.by] not in present:
            added.setdefault(grouping[smooth.by], (smooth.by,))
    return list(added.values())
