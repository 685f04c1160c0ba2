"""The `Term` interface. docs/architecture.md shows how to add a term."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Ints
from splinenet.errors import OptionError
from splinenet.formula import Batch, MarginSpec, ModelSpec, as_frame
from splinenet.formula.reading import Variable
from splinenet.linalg.chunks import DesignChunk, allocate_segments
from splinenet.splines.basis import Basis
from splinenet.terms.writers import Writer

type Ranges = Mapping[str, tuple[float, float]]

GRID_SIZES = {0: 1, 1: 200, 2: 30, 3: 12, 4: 7}  # points per axis, by the number of numeric axes
_MAX_GRID_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class Points:
    """Values of a term's covariates: a batch for the kernels, and `columns` in the user's units."""

    batch: Batch
    columns: dict[str, Any]
    index: pd.Index

    def take_rows(self, rows: Ints) -> Points:
        columns = {key: values[rows] for key, values in self.columns.items()}
        return Points(self.batch.take(rows), columns, self.index[rows])


class TermCoordinates(NamedTuple):
    """The solver's coordinates of each of a term's components, in which penalties are diagonal.

    `matrix` has their coefficients as columns, or is None for the identity. `penalties` maps the
    suffix of each penalty's label to its diagonal. A term with equal levels may give both for one
    level.
    """

    matrix: Floats | None
    penalties: dict[str, Floats]


class LinearColumn(NamedTuple):
    """A design column: the array `key`, or 1, in the rows where `factor` has the code `slot`."""

    name: str
    key: str | None
    factor: str | None
    slot: int


@dataclass(frozen=True, eq=False)
class Component:
    """A row of the term table: a whole term, or its part for the `level`-th level of its `by`."""

    label: str
    columns: slice
    term: Term
    level: int | None = None

    @property
    def size(self) -> int:
        return self.columns.stop - self.columns.start


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    """Adjacent design columns from `start` onwards, with their penalties and constraints.

    Attributes
    ----------
    variables
        The arguments of the term's effect.
    margins, bases
        The options and the B-spline basis of each argument that has one.
    by, levels
        A variable that multiplies the effect, or a factor with one effect for each of `levels`.
    shrinks
        Whether the null space of the term's penalties is to be penalized too.
    is_eliminated
        Whether the term belongs to the factor whose levels the solver eliminates.
    predictor
        The index of the term's linear predictor.
    is_parametric
        Whether the coefficients are unpenalized, untransformed and reported one by one. Such
        terms come first in a design.
    is_random
        Whether the penalty is a distribution of the model, which every method and test keeps.
    is_isotropic
        Whether the arguments are coordinates in one unit.
    """

    label: str
    start: int
    variables: tuple[Variable, ...]
    margins: tuple[MarginSpec, ...] = ()
    bases: tuple[Basis, ...] = ()
    by: Variable | None = None
    levels: tuple[Any, ...] | None = field(default=None, repr=False)
    is_eliminated: bool = False
    predictor: int = 0
    shrinks: bool = False

    is_parametric: ClassVar[bool] = False
    is_random: ClassVar[bool] = False
    is_isotropic: ClassVar[bool] = False

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The name of each coefficient."""

    @property
    @abstractmethod
    def keys(self) -> tuple[str, ...]:
        """The keys of a `Batch` that the effect reads."""

    @property
    @abstractmethod
    def writers(self) -> Sequence[Writer]: ...

    @abstractmethod
    def make_coordinates(
        self, totals: Floats, terms: Sequence[Term], penalized: bool
    ) -> TermCoordinates:
        """Return the coordinates, given the columns' `totals` and all `terms` of the predictor."""

    @cached_property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.names))

    @cached_property
    def components(self) -> tuple[Component, ...]:
        return (Component(self.label, self.columns, self),)

    @property
    def short_label(self) -> str:
        """The label without `by`."""
        return self.label

    @property
    def signature(self) -> object:
        """What must be equal for a term to be the same in two models."""
        return self.label, self.columns.stop - self.start

    @property
    def multiplier_key(self) -> str | None:
        """The key of `by` if that is a number."""
        return self.by.key if self.by is not None and self.levels is None else None

    @property
    def level_key(self) -> str | None:
        """The key of `by` if that is a factor."""
        return self.by.key if self.by is not None and self.levels is not None else None

    @property
    def indicator_key(self) -> str | None:
        """The key of the codes, if the columns are the indicators of one set of codes."""
        return None

    @property
    def is_penalized(self) -> bool:
        """Whether a penalized fit gives the term a penalty."""
        return self.is_random

    @property
    def target_edf(self) -> float | None:
        """The effective degrees of freedom that the formula gives each component."""
        return None

    @property
    def group_key(self) -> str | None:
        """The key of the codes, if each code has its own adjacent columns, and equally many."""
        return self.indicator_key

    @property
    def level_count(self) -> int:
        """The number of codes of `group_key` that have columns."""
        return len(self.names)

    @property
    def effect_names(self) -> Sequence[str]:
        """The name of each column of a level, unless they are B-splines."""
        return ("Intercept",)

    @property
    def correlated_slots(self) -> tuple[slice, ...]:
        """The ranges of a level's columns whose correlations are estimated."""
        return ()

    def make_variance_forms(self, level_map: Floats, information: Floats) -> dict[str, Floats]:
        """Return F for each variance of a random term, which is tr(F C) for the covariance C.

        C is that of a level's coordinates, whose coefficients are the columns of `level_map` and
        whose sums of squares over all rows are `information`.
        """
        return {name: np.outer(row, row) for name, row in zip(self.effect_names, level_map)}

    @property
    def spline(self) -> Term | None:
        """The term that describes these columns by `bases`, if they are B-splines."""
        return self if self.bases else None

    @property
    def all_variables(self) -> tuple[Variable, ...]:
        return self.variables if self.by is None else (*self.variables, self.by)

    def iter_linear_columns(self) -> Iterator[LinearColumn]:
        """Describe each column, unless the columns are those of `bases`."""
        yield from ()

    def make_constraints(self) -> Floats | None:
        """Return A such that each component's coefficients c must satisfy A c >= 0."""
        return None

    def make_polynomial_span(self, degree: int) -> Floats:
        """Return the coefficients of the polynomials of a degree (-1, 0 or 1) within `bases`."""
        raise OptionError(f"{self.label!r} is not a smooth; term_table() has its test.")

    def parse_derivative(self, derivative: Any) -> dict[str, int]:
        """Return the order along each key that has a positive one."""
        if not isinstance(derivative, Integral) or derivative != 0:
            raise OptionError(f"derivative= needs a smooth, which {self.label} is not; see params.")
        return {}

    def evaluate_component(self, batch: Batch, orders: Mapping[str, int]) -> DesignChunk:
        """Return one component's columns, numbered from 0 and without `by`, or a derivative."""
        counts = np.cumsum([0, *(writer.segment_count for writer in self.writers)])
        starts, values = allocate_segments(int(counts[-1]), batch.size)
        for writer, first, last in zip(self.writers, counts, counts[1:]):
            writer.write_segments(batch, starts[first:last], values[first:last])
        return DesignChunk(starts - np.int32(self.start), values)

    def read_points(self, encoding: ModelSpec, table: Any) -> Points:
        """Read a table that has the term's columns, or a column named as each expression."""
        frame, columns = as_frame(table), {}
        batch = encoding.evaluate_keys(self.keys, frame)
        for variable in self.variables:
            if variable.key in frame:
                columns[variable.key] = frame[variable.key].array
            elif variable.fields or variable.as_labels:
                columns |= {name: frame[name].array for name in variable.expression.columns}
            else:
                key = variable.key
                columns[key] = encoding.restore_values(key, batch.numeric[key])
        return Points(batch, columns, frame.index)

    def make_grid(self, encoding: ModelSpec, ranges: Ranges) -> Points:
        """Return every level of each factor, crossed with even steps over each training range."""
        return self.read_points(encoding, self.make_grid_frame(encoding, ranges))

    def make_grid_frame(
        self, encoding: ModelSpec, ranges: Ranges, max_size: int = _MAX_GRID_POINTS
    ) -> pd.DataFrame:
        """Return the points of `make_grid`, with the numeric axes shortened to fit `max_size`."""
        if not self.variables:
            raise OptionError(f"{self.label} has no covariate to vary; params has its value.")
        numeric_count = sum(not variable.as_labels for variable in self.variables)
        if numeric_count not in GRID_SIZES or any(variable.fields for variable in self.variables):
            raise OptionError(f"{self.label} has no default grid; give the points as a frame, at=.")

        def make_axis(variable: Variable) -> Any:
            if variable.as_labels:
                return pd.Index(list(encoding.levels[variable.key]), tupleize_cols=False)
            if variable.is_discrete:
                return np.array([False, True])
            count = min(GRID_SIZES[numeric_count], max(int(max_size ** (1 / numeric_count)), 2))
            values = np.linspace(*ranges[variable.key], count)
            return encoding.restore_values(variable.key, values)

        axes = {variable.key: make_axis(variable) for variable in self.variables}
        return pd.DataFrame(self._cross_axes(axes))

    def _cross_axes(self, axes: Mapping[str, Any]) -> dict[str, Any]:
        sizes = [len(axis) for axis in axes.values()]
        if sizes[1:] and prod(sizes) > _MAX_GRID_POINTS:
            raise OptionError(
                f"A grid for {self.label} would be too large; give the points as at=."
            )
        indices = np.indices(sizes).reshape(len(sizes), -1)
        return {key: axis[rows] for (key, axis), rows in zip(axes.items(), indices)}
