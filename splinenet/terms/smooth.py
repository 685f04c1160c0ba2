"""Smooths: B-splines and their tensor products."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Ints, Mask, compute_kronecker
from splinenet.errors import OptionError
from splinenet.formula import Batch, ModelSpec, SmoothSpec
from splinenet.linalg.chunks import DesignChunk, allocate_segments
from splinenet.splines import kernels
from splinenet.splines.penalty import make_shape_conditions
from splinenet.terms.base import GRID_SIZES, Component, Points, Ranges, Term, TermCoordinates
from splinenet.terms.margins import diagonalize_penalty, make_local_coordinates
from splinenet.terms.writers import SlotWriter


class TensorCoordinates(NamedTuple):
    """Uncentered coordinates with the constant first, their penalties, and those to keep."""

    vectors: Floats
    penalties: dict[str, Floats]
    retained: Mask


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothTerm(Term):
    """The tensor product of `bases`, in C order, once per level of a factor `by`."""

    spec: SmoothSpec

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one component's coefficients."""
        return tuple(basis.size for basis in self.bases)

    @cached_property
    def columns(self) -> slice:
        return slice(self.start, self.start + prod(self.shape) * len(self.levels or [None]))

    @cached_property
    def components(self) -> tuple[Component, ...]:
        if self.levels is None:
            return (Component(self.label, self.columns, self),)
        starts = range(self.start, self.columns.stop, size := prod(self.shape))
        return tuple(
            Component(f"{self.label}[{level}]", slice(start, start + size), self, index)
            for index, (level, start) in enumerate(zip(self.levels, starts))
        )

    @property
    def names(self) -> list[str]:
        return [f"{each.label}.{index}" for each in self.components for index in range(each.size)]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(margin.key for margin in self.margins)

    @property
    def short_label(self) -> str:
        return self.spec.label

    @property
    def signature(self) -> SmoothSpec:
        return self.spec

    @property
    def is_penalized(self) -> bool:
        return not self.spec.is_fixed

    @property
    def target_edf(self) -> float | None:
        return self.spec.edf

    @property
    def writers(self) -> list[SmoothTerm]:
        return [self]

    @cached_property
    def segment_count(self) -> int:
        return prod(basis.degree + 1 for basis in self.bases[:-1]) * self.bases[-1].segment_count

    def _write_basis(
        self, batch: Batch, starts: Ints, values: Floats, offset: int, orders: Mapping[str, int]
    ) -> None:
        *outer, (basis, key) = zip(self.bases, self.keys)
        right = allocate_segments(basis.segment_count, batch.size) if outer else (starts, values)
        basis.write_segments(batch.numeric[key], *right, offset, orders.get(key, 0))
        stride = basis.size
        while outer:
            basis, key = outer.pop()
            left, width = allocate_segments(basis.segment_count, batch.size), basis.degree + 1
            basis.write_segments(batch.numeric[key], *left, 0, orders.get(key, 0))
            out = (
                allocate_segments(width * len(right[0]), batch.size) if outer else (starts, values)
            )
            kernels.multiply_rowwise(*left, width, stride, *right, *out)
            right, stride = out, stride * basis.size

    def write_segments(self, batch: Batch, starts: Ints, values: Floats) -> None:
        self._write_basis(batch, starts, values, self.start, {})
        if self.by is not None:
            left = allocate_segments(1, batch.size)
            SlotWriter((self.multiplier_key,), self.level_key, 0).write_segments(batch, *left)
            kernels.multiply_rowwise(*left, 1, prod(self.shape), starts, values, starts, values)

    def evaluate_component(self, batch: Batch, orders: Mapping[str, int]) -> DesignChunk:
        starts, values = allocate_segments(self.segment_count, batch.size)
        self._write_basis(batch, starts, values, 0, orders)
        return DesignChunk(starts, values)

    def parse_derivative(self, derivative: Any) -> dict[str, int]:
        keys, orders = self.keys, derivative
        if isinstance(derivative, Mapping) and set(derivative) <= set(keys):
            orders = [derivative.get(key, 0) for key in keys]
        elif isinstance(derivative, Integral) and (derivative == 0 or len(keys) == 1):
            orders = [derivative] * len(keys)
        if not isinstance(orders, list | tuple) or len(orders) != len(keys):
            example = f"{(1,) + (0,) * (len(keys) - 1)} or {{{keys[0]!r}: 1}}" if keys[1:] else "1"
            raise OptionError(
                f"derivative must give an order for each margin of {self.label}, such as "
                f"{example}, got {derivative!r}."
            )
        for key, basis, order in zip(keys, self.bases, orders):
            if not (isinstance(order, Integral) and 0 <= int(order) <= basis.degree):
                raise OptionError(
                    f"The derivative along {key} must be a whole number from 0 to the spline's "
                    f"degree, {basis.degree}, got {order!r}."
                )
        return {key: int(order) for key, order in zip(keys, orders) if order}

    def make_grid(self, encoding: ModelSpec, ranges: Ranges) -> Points:
        count = GRID_SIZES[len(self.keys)]
        count = count if self.keys[1:] else max(count, 4 * self.bases[0].interval_count)
        numeric = self._cross_axes(
            {
                k: np.linspace(b.breaks[0], b.breaks[-1], count)
                for k, b in zip(self.keys, self.bases)
            }
        )
        columns = {key: encoding.restore_values(key, values) for key, values in numeric.items()}
        size = count ** len(self.keys)
        return Points(Batch(size, numeric, {}), columns, pd.RangeIndex(size))

    def make_constraints(self) -> Floats | None:
        return make_shape_conditions(self.bases[0], self.spec.shape) if self.spec.shape else None

    def make_polynomial_span(self, degree: int) -> Floats:
        lines = [
            np.vander(b.greville / b.greville[-1], 1 + (degree > 0 and not b.periodic), True)
            for b in self.bases
        ]
        degrees = np.indices([line.shape[1] for line in lines]).sum(axis=0).ravel()
        # An interaction contains no plane; there, linear means linear along each margin.
        limit = degree * len(lines) if self.spec.kind == "ti" else degree
        return compute_kronecker(lines)[:, degrees <= limit]

    def _mark_repeated(self, terms: Sequence[Term]) -> Mask:
        """Mark the coordinates of a `te` that a smooth of fewer margins already has."""
        varies = np.indices([b.free_count for b in self.bases]).reshape(len(self.bases), -1) > 0
        repeated, axes = np.zeros(varies.shape[1], bool), [(m.key, m.period) for m in self.margins]
        for other in terms:
            covered = {(margin.key, margin.period) for margin in other.margins}
            if (
                isinstance(other, SmoothTerm)
                and covered < set(axes)
                and other.spec.by == self.spec.by
            ):
                inside = np.array([axis in covered for axis in axes])
                used = varies[inside].all(axis=0) if other.spec.kind == "ti" else varies.any(axis=0)
                repeated |= used & ~varies[~inside].any(axis=0)
        return repeated

    def _diagonalize(
        self, means: Floats, terms: Sequence[Term], penalized: bool
    ) -> TensorCoordinates:
        count, is_interaction, axes = len(self.bases), self.spec.kind == "ti", []
        for index, basis in enumerate(self.bases):
            others = tuple(j for j in range(count) if j != index)
            margin_means = means.reshape(self.shape).sum(others) if is_interaction else None
            axes.append(
                (diagonalize_penalty if penalized else make_local_coordinates)(basis, margin_means)
            )
        vectors, penalties = axes[0].vectors, axes[0].roughness[None]
        if count > 1:
            vectors = compute_kronecker([axis.vectors for axis in axes])
            grids = np.meshgrid(*[axis.roughness for axis in axes], indexing="ij")
            penalties = np.reshape(grids, (count, -1))
        retained = np.ones(vectors.shape[1], bool)
        if penalized and count > 1 and not is_interaction:
            retained &= ~self._mark_repeated(terms)
        suffixes = [f" along {key}" for key in self.keys] if count > 1 else [""]
        return TensorCoordinates(vectors, dict(zip(suffixes, penalties)), retained)

    def make_coordinates(
        self, totals: Floats, terms: Sequence[Term], penalized: bool
    ) -> TermCoordinates:
        size, is_interaction = prod(self.shape), self.spec.kind == "ti"
        # A varying coefficient's totals include its multiplier, so they do not locate the data.
        sums = np.ones(size) if self.multiplier_key else totals.reshape(-1, size).sum(axis=0)
        means, penalized = sums / sums.sum(), penalized and self.is_penalized
        vectors, penalties, retained = self._diagonalize(means, terms, penalized)
        if not (self.multiplier_key or is_interaction):
            # B-splines sum to one, so a number subtracted from every coefficient shifts the
            # function and keeps its roughness. One coordinate then becomes redundant.
            shifts = means @ vectors
            vectors = vectors - shifts
            retained[0 if penalized else shifts.argmax()] = False
        penalties = {suffix: diagonal[retained] for suffix, diagonal in penalties.items()}
        return TermCoordinates(vectors[:, retained], penalties)
