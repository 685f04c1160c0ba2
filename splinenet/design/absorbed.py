"""The design that remains when an eliminated factor is projected out of the other columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.design import Design
from splinenet.formula import ParametricSpec
from splinenet.formula.batch import Batch
from splinenet.linalg.chunks import DesignChunk, allocate_segments
from splinenet.linalg.elimination import Elimination
from splinenet.splines.kernels import LANES
from splinenet.terms.parametric import EliminatedFactor

_MIN_PROBE_COUNT = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedDesign(Design):
    """A row is x - C' A^-1 z, for the dense part x and the level's part z of a row of `original`.

    The last term holds probes: a random projection of A^(-1/2) z. With the identity as their
    Hessian they add the levels' leverage to a row exactly, and to a cluster without bias.
    """

    original: Design
    elimination: Elimination

    is_absorbed = True

    @classmethod
    def from_design(cls, design: Design, elimination: Elimination) -> AbsorbedDesign:
        terms, start = [], 0
        for term in design.terms:
            if not term.is_eliminated:
                terms.append(replace(term, start=start))
                start = terms[-1].columns.stop
        names = ("probe",) * max(_MIN_PROBE_COUNT, elimination.penalty.shape[1])
        runs = (ParametricSpec("probes", names),)
        probes = EliminatedFactor(
            label="probes", start=start, variables=(), runs=runs, is_eliminated=True
        )
        is_dense = design.constant is not None and len(design.constant) == design.parametric_count
        constant = design.constant if is_dense else None
        members = (*terms, probes), design.orthogonalizations, constant
        return cls(*members, original=design, elimination=elimination)

    @property
    def layout(self) -> None:
        return None

    @property
    def has_intercept(self) -> bool:
        return False

    @property
    def segment_count(self) -> int:
        return -(-self.size // LANES)

    @cached_property
    def _signs(self) -> np.ndarray:
        """A random sign for each level and probe."""
        shape = len(self.elimination.penalty), len(self.terms[-1].names)
        return 2 * np.random.default_rng(0).integers(0, 2, shape, np.int8) - np.int8(1)

    def _compute_probes(self, levels: np.ndarray, whitened: Floats) -> Floats:
        """Spread each of a level's columns over its own probes, so that no two of them mix."""
        signs = self._signs[levels]
        slots = np.arange(signs.shape[1]) % whitened.shape[1]
        return signs * whitened[:, slots] / np.sqrt(np.bincount(slots))[slots]

    def evaluate_chunk(self, batch: Batch, buffer: DesignChunk | None = None) -> DesignChunk:
        gram, first = self.elimination.gram, self.terms[-1].start
        dense, levels, entries = gram.sums.layout.split_chunk(self.original.evaluate_chunk(batch))
        roots = gram.coordinates.level @ self.elimination.roots[levels]
        whitened = np.einsum("iab,ia->ib", roots, entries)
        matrix = np.zeros((batch.size, (self.segment_count + 1) * LANES))
        dense.add_transposed(np.ones(batch.size), matrix, np.arange(batch.size, dtype=np.int32))
        gram.sums.levels.subtract_rows(levels, np.einsum("iab,ib->ia", roots, whitened), matrix)
        matrix[:, first : self.size] = self._compute_probes(levels, whitened)
        starts, values = allocate_segments(self.segment_count, batch.size)
        starts[:] = LANES * np.arange(self.segment_count)[:, None]
        values[:] = matrix.reshape(batch.size, -1, LANES)[:, :-1].transpose(1, 0, 2)
        return DesignChunk(starts, values)
