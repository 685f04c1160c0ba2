"""The model specification learned at the fit, which encodes new data as a batch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Ints, Mask
from splinenet.errors import DataError, OptionError, SplineNetError, require_choice
from splinenet.formula import state
from splinenet.formula.batch import Batch
from splinenet.formula.columns import (
    Column,
    make_not_numeric_error,
    read_column,
    read_labels,
    restore_values,
)
from splinenet.formula.diagnosis import explain_unknown_column
from splinenet.formula.expressions import Expression
from splinenet.formula.matching import LevelIndex
from splinenet.formula.parametric import Product, Slots, format_field_keys
from splinenet.formula.reading import CompleteRows, Variable, describe_row, list_columns, read_rows
from splinenet.formula.serial import SerialSpec
from splinenet.formula.tables import DataTable
from splinenet.formula.terms import ParametricSpec, RandomSpec, SmoothSpec
from splinenet.formula.trials import split_trials


@dataclass(frozen=True)
class EncodedRows:
    """The complete rows of a table, encoded as a batch.

    `kept` is their mask over `full_index`, or None if no row was dropped.
    """

    batch: Batch
    kept: Mask | None
    full_index: pd.Index

    @cached_property
    def index(self) -> pd.Index:
        """The index labels of the kept rows."""
        return self.full_index if self.kept is None else self.full_index[self.kept]

    @property
    def dropped_count(self) -> int:
        """The number of rows dropped for a missing value or a zero weight."""
        return len(self.full_index) - self.batch.size

    def expand_rows(self, values: Floats) -> Floats:
        """Expand values of the kept rows to all rows, with NaN in the dropped ones."""
        if self.kept is None:
            return values
        expanded = np.full((len(self.kept), *values.shape[1:]), np.nan, values.dtype)
        expanded[self.kept] = values
        return expanded

    def describe_row(self, position: int) -> str:
        """Describe a row of the batch for a message, as in ``row 17``."""
        return describe_row(self.full_index, self.kept, position)

    def read_groups(self, values: pd.Series, name: str) -> Column:
        """Return the groups of the kept rows, given a label for every row."""
        column = read_labels(values, name)
        column = column if self.kept is None else column.take_rows(self.kept)
        if (missing := column.find_missing()) is not None:
            raise DataError(
                f"{name!r} is missing at {self.describe_row(int(missing.argmax()))}; give every "
                "row of the fit a group, or drop that row."
            )
        return column


@dataclass(frozen=True)
class ModelSpec:
    """A formula with the levels, column types and transform states of its fit; it holds no rows.

    `response_levels` are the labels coded from 0, or None for a numeric response. `levels` has the
    labels of each factor in `Batch.codes`; a smooth's `by` is a factor if it is a key there.
    `arguments` maps "weights" and "offset", if the fit had them, to a column name, or to None for
    an array. `random_only_factors` are the keys that accept unseen levels. `serial` is the `ar`
    term, and `serial_variables` are read for it alone, together with the response.
    `eliminated` has the labels of the terms whose levels the solver eliminates; a fit sets it.
    """

    formula: str
    response: str
    response_levels: tuple[Any, ...] | None
    smooths: tuple[SmoothSpec, ...]
    random_effects: tuple[RandomSpec, ...]
    parametric_terms: tuple[ParametricSpec, ...]
    levels: dict[str, tuple[Any, ...]]
    variables: tuple[Variable, ...]
    offsets: tuple[Variable, ...]
    outcome: Variable
    arguments: dict[str, str | None]
    slots: dict[str, Slots]
    products: dict[str, Product]
    random_only_factors: tuple[str, ...]
    serial: SerialSpec | None = None
    serial_variables: tuple[Variable, ...] = ()
    eliminated: tuple[str, ...] = ()

    @property
    def training_variables(self) -> tuple[Variable, ...]:
        """The variables of a batch with a response, in the order that `build_batch` expects."""
        return *self.variables, *self.serial_variables, *self.offsets, self.outcome

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that prediction needs."""
        return list_columns([*self.variables, *self.offsets], [self.arguments.get("offset")])

    @cached_property
    def _level_indices(self) -> dict[str, LevelIndex]:
        return {key: LevelIndex(key, levels) for key, levels in self.levels.items()}

    def require_group_columns(self, names: Collection[str]) -> None:
        """Raise a `DataError` if the grouping column of a random effect is not in `names`."""
        for variable in self.variables:
            if variable.key in self.random_only_factors and variable.expression.is_column:
                (name,) = variable.expression.columns
                if name not in names:
                    raise DataError(
                        f"{explain_unknown_column(name, names)} re({variable.key}) reads it; to "
                        "predict for the population, list that term in exclude=, or add the column "
                        "with a label that was not in the training data, such as 'new'."
                    )

    def encode(
        self,
        data: Any,
        *,
        response: bool = False,
        offset: Any = None,
        weights: Any = None,
        missing: str = "drop",
    ) -> EncodedRows:
        """Encode the complete rows of a table; the batch may be empty.

        With `response`, the response and the weights are read too. `offset` and `weights` override
        the arguments of the fit, and are required if those were arrays.
        """
        require_choice("missing", missing, ("drop", "raise"))
        table = DataTable(data)
        arguments = {"offset": offset, "weights": weights} if response else {"offset": offset}
        for name, values in arguments.items():
            if values is None:
                arguments[name] = self.arguments.get(name)
                if name in self.arguments and arguments[name] is None:
                    raise DataError(
                        f"The fit took {name} as an array, so give {name}= for these rows too."
                    )
            elif name not in self.arguments:
                raise OptionError(f"The fit had no {name}= argument, so omit it here too.")
        self.require_group_columns(table.names)
        variables = self.training_variables if response else (*self.variables, *self.offsets)
        table.load_columns(list_columns(variables, arguments.values()))
        extras = read_row_arguments(table, arguments)
        rows = read_rows(table, variables, extras, drop=missing == "drop")
        return EncodedRows(self.build_batch(rows, extras, response), rows.kept, table.index)

    def build_batch(self, rows: CompleteRows, extras: Collection[str], response: bool) -> Batch:
        """Build a batch from columns in the order variables, offsets, response, extras."""
        variables = self.variables + self.serial_variables if response else self.variables
        numeric, codes = self._encode_variables(variables, rows, self.slots, self.products)
        remaining = iter(rows.columns[len(variables) :])
        offsets = [next(remaining).values for _ in self.offsets]
        outcome = next(remaining) if response else None
        arguments = {name: next(remaining).values for name in extras}
        offsets += [arguments["offset"]] if "offset" in arguments else []
        offset = sum(offsets[1:], start=offsets[0]) if offsets else None
        y, weights = None, arguments.get("weights")
        if outcome is not None and outcome.kind.is_factor:
            levels = LevelIndex(self.response, self.response_levels or ())
            y = levels.encode_column(outcome, rows.describe_row).astype(np.float64)
        elif outcome is not None:
            y, weights = split_trials(outcome, weights, rows)
        return Batch(rows.size, numeric, codes, y, weights, offset)

    def _encode_variables(
        self,
        variables: Sequence[Variable],
        rows: CompleteRows,
        slots: Mapping[str, Slots],
        products: Mapping[str, Product],
    ) -> tuple[dict[str, Floats], dict[str, Ints]]:
        numeric: dict[str, Floats] = {}
        codes: dict[str, Ints] = {}
        for variable, column in zip(variables, rows.columns):
            key = variable.key
            if variable.as_labels:
                allow_unseen = key in self.random_only_factors
                levels = self._level_indices[key]
                codes[key] = levels.encode_column(column, rows.describe_row, allow_unseen)
            elif variable.fields:
                numeric.update(zip(format_field_keys(key, variable.fields), column.values))
            else:
                numeric[key] = column.values
        for key, recipe in slots.items():
            codes[key] = recipe.compute_codes(codes)
        for key, product in products.items():
            numeric[key] = product.compute_values(key, numeric, codes)
        return numeric, codes

    def select_keys(self, keys: Iterable[str]) -> ModelSpec:
        """Return the specification with only the variables, slots and products that `keys` need."""
        required = set(keys)
        slots = {key: recipe for key, recipe in self.slots.items() if key in required}
        products = {key: recipe for key, recipe in self.products.items() if key in required}
        required.update(factor[0] for recipe in slots.values() for factor in recipe.factors)
        for product in products.values():
            required.update(product.numeric, dict(product.contrasts))
        variables = tuple(
            each
            for each in self.variables
            if not required.isdisjoint([each.key, *format_field_keys(each.key, each.fields)])
        )
        return replace(self, variables=variables, slots=slots, products=products)

    def evaluate_variables(
        self, variables: Sequence[Variable], table: DataTable, selected: ModelSpec | None = None
    ) -> Batch:
        """Compute `variables`, and the slots and products of `selected`, in every row."""
        table.load_columns(list_columns(variables))
        rows = read_rows(table, variables, {}, drop=False)
        derived = ({}, {}) if selected is None else (selected.slots, selected.products)
        return Batch(rows.size, *self._encode_variables(variables, rows, *derived))

    def evaluate_keys(self, keys: Iterable[str], data: Any) -> Batch:
        """Compute the arrays for `keys` in every row; a missing value raises a `DataError`.

        `data` has either the columns of a key's expression, or a column named as the key.
        """
        table, selected = DataTable(data), self.select_keys(keys)
        variables = [
            replace(v, expression=Expression(v.key, (v.key,))) if v.key in table.names else v
            for v in selected.variables
        ]
        return self.evaluate_variables(variables, table, selected)

    def restore_values(self, key: str, values: Floats) -> Any:
        """Convert values of ``Batch.numeric[key]`` to a pandas index of dates or durations.

        The values of a numeric column are returned unchanged.
        """
        for variable in self.variables + self.serial_variables:
            if variable.key == key and variable.kind and not variable.as_labels:
                return restore_values(variable.kind, values)
        return values

    @property
    def term_specs(self) -> tuple[ParametricSpec | RandomSpec | SmoothSpec, ...]:
        """The terms in the order of the design's columns."""
        return *self.parametric_terms, *self.random_effects, *self.smooths

    def to_state(self) -> dict[str, Any]:
        """Serialize to JSON-compatible data. User functions are stored by name only."""
        return state.make_spec_record({}).write(self)

    @classmethod
    def from_state(cls, saved: Any, functions: state.Functions | None = None) -> ModelSpec:
        """Deserialize without executing code; `functions` maps names to the user functions."""
        try:
            members = state.make_spec_record(functions or {}).read(saved)
            terms = members.pop("term_specs")
            spec = cls(
                parametric_terms=tuple(t for t in terms if isinstance(t, ParametricSpec)),
                random_effects=tuple(t for t in terms if isinstance(t, RandomSpec)),
                smooths=tuple(t for t in terms if isinstance(t, SmoothSpec)),
                **members,
            )
            if not terms or spec.term_specs != terms:
                raise ValueError("the terms are missing or out of order")
            return spec
        except SplineNetError:
            raise
        except Exception as error:
            raise DataError(f"The saved formula is damaged ({error!r}); save it again.") from error


def read_row_arguments(table: DataTable, arguments: Mapping[str, Any]) -> dict[str, Column]:
    """Read the weights and the offset; each is a column name, an array or None."""
    extras = {}
    for name, values in arguments.items():
        if values is not None:
            label = values if isinstance(values, str) else name
            column = extras[name] = read_column(table.read_argument(name, values), label)
            if column.kind.is_factor:
                raise make_not_numeric_error(column, label, f"{name}=")
            if column.kind.name not in ("number", "boolean"):
                raise DataError(f"{name} must be numbers, but {label!r} holds {column.kind}.")
    return extras
