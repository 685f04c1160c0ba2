"""Parametric terms: the intercept, numbers, factors and their interactions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from splinenet.arrays import Floats
from splinenet.formula import ParametricSpec
from splinenet.terms.base import LinearColumn, Term, TermCoordinates
from splinenet.terms.writers import SlotWriter


@dataclass(frozen=True, eq=False, kw_only=True)
class ParametricTerm(Term):
    """The adjacent `runs` of columns of one formula term."""

    runs: tuple[ParametricSpec, ...]

    is_parametric = True

    @cached_property
    def names(self) -> list[str]:
        return [name for run in self.runs for name in run.names]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        keys = (key for run in self.runs for key in (*run.numeric, run.slots))
        return tuple(key for key in dict.fromkeys(keys) if key is not None)

    @cached_property
    def writers(self) -> list[SlotWriter]:
        starts = accumulate((len(run.names) for run in self.runs), initial=self.start)
        return [SlotWriter(r.numeric or (None,), r.slots, s) for r, s in zip(self.runs, starts)]

    @property
    def indicator_key(self) -> str | None:
        return None if self.runs[1:] or self.runs[0].numeric else self.runs[0].slots

    def make_coordinates(
        self, totals: Floats, terms: Sequence[Term], penalized: bool
    ) -> TermCoordinates:
        return TermCoordinates(None, {})

    def iter_linear_columns(self) -> Iterator[LinearColumn]:
        for run in self.runs:
            keys = run.numeric or (None,)
            for index, name in enumerate(run.names):
                yield LinearColumn(name, keys[index % len(keys)], run.slots, index // len(keys))


class EliminatedFactor(ParametricTerm):
    """A fixed factor whose levels are too many to report and to test one by one."""

    is_parametric = False


INTERCEPT = ParametricTerm(
    label="Intercept", start=0, variables=(), runs=(ParametricSpec("Intercept", ("Intercept",)),)
)
