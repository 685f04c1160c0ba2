"""Rows that combine several linear predictors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splinenet.design.design import Design
from splinenet.formula.batch import Batch
from splinenet.linalg.chunks import DesignChunk, allocate_segments


def get_multiplier_key(predictor: int) -> str:
    """Return the key in `Batch.numeric` of what a `StackedDesign` multiplies a predictor by."""
    return f"predictor({predictor})"


def join_chunks(chunks: Sequence[DesignChunk]) -> DesignChunk:
    """Return the sum of chunks of the same rows."""
    parts = [(chunk, slice(chunk.scalar_count)) for chunk in chunks]
    parts += [(chunk, slice(chunk.scalar_count, None)) for chunk in chunks]
    starts, values = allocate_segments(sum(len(chunk.starts) for chunk in chunks), chunks[0].size)
    np.concatenate([chunk.starts[segments] for chunk, segments in parts], out=starts)
    np.concatenate([chunk.values[segments] for chunk, segments in parts], out=values)
    scalar_count = sum(chunk.scalar_count for chunk in chunks)
    return DesignChunk(starts, values, scalar_count, chunks[0].has_intercept)


@dataclass(frozen=True, eq=False)
class StackedDesign(Design):
    """A row is the sum of every linear predictor's row, each times its own multiplier."""

    @classmethod
    def from_design(cls, design: Design) -> StackedDesign:
        return cls(design.terms, design.orthogonalizations, design.constant)

    @property
    def has_intercept(self) -> bool:
        return False

    @property
    def segment_count(self) -> int:
        return sum(each.segment_count for each in self.predictors)

    def evaluate_chunk(self, batch: Batch, buffer: DesignChunk | None = None) -> DesignChunk:
        chunks = []
        for index, design in enumerate(self.predictors):
            chunk = design.evaluate_chunk(batch)
            values = chunk.values * batch.numeric[get_multiplier_key(index)][:, None]
            chunks.append(DesignChunk(chunk.starts, values, chunk.scalar_count))
        return join_chunks(chunks)
