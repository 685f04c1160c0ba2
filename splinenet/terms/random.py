"""Random intercepts, slopes and curves: the same few columns for each level of a factor."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.formula import Batch, ModelSpec, RandomSpec, SmoothSpec
from splinenet.linalg.chunks import DesignChunk
from splinenet.terms.base import LinearColumn, Points, Ranges, Term, TermCoordinates
from splinenet.terms.margins import diagonalize_penalty, make_basis
from splinenet.terms.smooth import SmoothTerm
from splinenet.terms.writers import SlotWriter

_MAX_GRID_POINTS = 20_000  # of all levels together, unless each has only two


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomTerm(Term):
    """`width` columns for each of `groups`, the levels of the last of `variables`."""

    spec: RandomSpec
    groups: tuple[Any, ...]

    is_random = True

    @property
    @abstractmethod
    def width(self) -> int: ...

    @cached_property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.width * len(self.groups))

    @property
    def group_key(self) -> str:
        return self.spec.key

    @property
    def level_count(self) -> int:
        return len(self.groups)

    def make_grid(self, encoding: ModelSpec, ranges: Ranges) -> Points:
        """Return each level, crossed with even steps along each covariate."""
        *covariates, factor = self.variables
        levels = pd.Index(list(self.groups), tupleize_cols=False)
        within = pd.DataFrame(index=[0])
        if covariates:
            single = replace(self, variables=tuple(covariates))
            within = single.make_grid_frame(encoding, ranges, _MAX_GRID_POINTS // len(levels))
        frame = within.take(np.tile(np.arange(len(within)), len(levels))).reset_index(drop=True)
        frame[factor.key] = levels.repeat(len(within))
        return self.read_points(encoding, frame)


class RandomEffects(RandomTerm):
    """An intercept, slopes, or both."""

    @property
    def width(self) -> int:
        return len(self.spec.effects)

    @property
    def effect_names(self) -> tuple[str, ...]:
        return self.spec.effects

    @property
    def correlated_slots(self) -> tuple[slice, ...]:
        blocks = pairwise(accumulate(self.spec.block_sizes, initial=0))
        return tuple(slice(start, stop) for start, stop in blocks if stop - start > 1)

    @property
    def _suffixes(self) -> list[str]:
        return [
            "" if key is None else f":{n}" for n, key in zip(self.spec.effects, self.spec.numeric)
        ]

    @property
    def names(self) -> list[str]:
        suffixes = self._suffixes
        return [f"{self.label}[{group}]{suffix}" for group in self.groups for suffix in suffixes]

    @property
    def signature(self) -> object:
        return self.spec, len(self.groups)

    @property
    def indicator_key(self) -> str | None:
        return self.group_key if self.spec.numeric == (None,) else None

    @property
    def keys(self) -> tuple[str, ...]:
        return *(key for key in self.spec.numeric if key), self.group_key

    @property
    def writers(self) -> list[SlotWriter]:
        return [SlotWriter(self.spec.numeric, self.group_key, self.start)]

    def make_coordinates(
        self, totals: Floats, terms: Sequence[Term], penalized: bool
    ) -> TermCoordinates:
        identity = np.eye(self.width)
        penalties = dict(zip(self._suffixes, identity))
        return TermCoordinates(identity if self.width > 1 else None, penalties)

    def iter_linear_columns(self) -> Iterator[LinearColumn]:
        factor, effects = self.group_key, list(zip(self._suffixes, self.spec.numeric))
        for code, group in enumerate(self.groups):
            for suffix, key in effects:
                yield LinearColumn(f"{factor}[{group}]{suffix}", key, factor, code)


class RandomCurves(RandomTerm):
    """A curve for each level, with one variance for the roughness and one for each polynomial."""

    @cached_property
    def spline(self) -> SmoothTerm:
        (margin,), (covariate, factor) = self.spec.margins, self.variables
        return SmoothTerm(
            label=self.label,
            start=self.start,
            variables=(covariate,),
            margins=self.spec.margins,
            bases=(make_basis(margin, np.array(self.spec.breaks), margin.degree),),
            by=factor,
            levels=self.groups,
            spec=SmoothSpec("s", self.label, self.spec.margins, self.group_key),
        )

    @property
    def width(self) -> int:
        return self.spline.bases[0].size

    @property
    def names(self) -> list[str]:
        return [f"{self.label}[{g}].{index}" for g in self.groups for index in range(self.width)]

    @property
    def keys(self) -> tuple[str, ...]:
        return *self.spline.keys, self.group_key

    @property
    def writers(self) -> list[SmoothTerm]:
        return [self.spline]

    def parse_derivative(self, derivative: Any) -> dict[str, int]:
        return self.spline.parse_derivative(derivative)

    def evaluate_component(self, batch: Batch, orders: Mapping[str, int]) -> DesignChunk:
        chunk, codes = self.spline.evaluate_component(batch, orders), batch.codes[self.group_key]
        starts = chunk.starts + codes.clip(0) * np.int32(self.width)
        return DesignChunk(starts, chunk.values * (codes >= 0)[:, None])

    def make_variance_forms(self, level_map: Floats, information: Floats) -> dict[str, Floats]:
        """Return the forms of each part's mean square over the rows."""
        (key,), shares = self.spline.keys, information / information[0]
        basis = self.spline.bases[0]
        names = ["Intercept", f"line in {key}", f"parabola in {key}"]
        names = names[: 1 if basis.periodic else basis.penalty_order]
        names += [f"curve in {key}"] * (len(shares) - len(names))
        return {name: np.diag(shares * np.equal(names, name)) for name in names}

    def make_coordinates(
        self, totals: Floats, terms: Sequence[Term], penalized: bool
    ) -> TermCoordinates:
        vectors, roughness = diagonalize_penalty(self.spline.bases[0], None)
        products = np.reshape(self.spec.inner_products, (self.width, self.width))
        # The priors are independent, so the parts must be uncorrelated over the rows.
        count = int(np.sum(roughness == 0))
        for index in range(count):
            line = vectors[:, index] / np.sqrt(vectors[:, index] @ products @ vectors[:, index])
            vectors[:, index] = line
            vectors[:, index + 1 :] -= np.outer(line, line @ products @ vectors[:, index + 1 :])
        suffixes = (" intercept", " slope", " curvature")[:count]
        penalties = dict(zip(suffixes, np.eye(len(roughness)))) | {"": roughness}
        return TermCoordinates(vectors, penalties)
