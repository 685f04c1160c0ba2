"""Derive the moments of a design on a subset of another's knots, with no pass over the rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source, sort_by_codes
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization, restrict_blocks
from splinenet.fitting.moments import Moments, compute_linear_moments
from splinenet.splines.basis import Basis


def _find_refinements(coarse: Design, fine: Design) -> list[Floats | None] | None:
    """Return for each component R with X_coarse = X_fine R, as None where the two are the same."""
    maps: list[Floats | None] = []
    for first, second in zip(coarse.components, fine.components):
        pairs = list(zip(first.term.bases, second.term.bases))
        if all(a.degree == b.degree and np.array_equal(a.breaks, b.breaks) for a, b in pairs):
            maps.append(None)
        elif len(pairs) == 1 and Basis.is_within(*pairs[0]):
            maps.append(Basis.compute_refinement(*pairs[0]))
        else:
            return None
    return maps


@dataclass(eq=False)
class MomentCache:
    """`compute_linear_moments` for designs of one formula that differ only in their knots.

    Every `start` must be the same constant. `coordinates` are those of the last fit.
    """

    source: Source
    last: tuple[Design, Moments] | None = None
    coordinates: Reparameterization | None = None
    _sorted: Source | None = None

    def get_source(self, design: Design) -> Source:
        """Return the rows, sorted by any eliminated factor so that its sums need no merging."""
        if design.layout is None:
            return self.source
        key = next(str(term.group_key) for term in design.terms if term.is_eliminated)
        self._sorted = self._sorted or sort_by_codes(self.source, key)
        return self._sorted

    def get_moments(self, design: Design, start: Floats) -> Moments:
        maps = self.last and _find_refinements(design, self.last[0])
        if self.last and maps and all(each is None for each in maps):
            return self.last[1]
        if not (self.last and maps) or design.layout is not None:  # sparse sums are not refined
            self.last = None
            self.last = design, compute_linear_moments(design, self.get_source(design), start)
            return self.last[1]
        fine, (gram, score, rss, totals) = self.last
        restrict = partial(restrict_blocks, [each.columns for each in fine.components], maps)
        gram = restrict(restrict(gram).T)
        return Moments((gram + gram.T) / 2, restrict(score), rss, restrict(totals))
