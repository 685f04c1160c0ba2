"""The design of whitened rows: linear combinations of each row and its lags."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats, Mask
from splinenet.design.design import Design
from splinenet.formula.batch import Batch
from splinenet.linalg.chunks import DesignChunk, allocate_segments
from splinenet.splines.kernels import LANES

_MAX_CHANGE_SHARE = 0.01


def _get_attributes(design: Design) -> dict[str, object]:
    return {each.name: getattr(design, each.name) for each in fields(Design)}


@dataclass(frozen=True, eq=False)
class WhitenedDesign(Design):
    """A row has the segments of its own covariates and of each lag, times `Batch.multipliers`."""

    lag_count: int = 1

    @classmethod
    def from_design(cls, design: Design, lag_count: int) -> WhitenedDesign:
        return cls(**_get_attributes(design), lag_count=lag_count)  # type: ignore[arg-type]

    @cached_property
    def _original(self) -> Design:
        return Design(**_get_attributes(self))  # type: ignore[arg-type]

    @property
    def has_intercept(self) -> bool:
        """False, because a whitened intercept is not a column of ones."""
        return False

    @cached_property
    def segment_count(self) -> int:
        return (self.lag_count + 1) * self._original.segment_count

    def evaluate_chunk(self, batch: Batch, buffer: DesignChunk | None = None) -> DesignChunk:
        if buffer is not None and buffer.size == batch.size:
            starts, values = buffer.starts, buffer.values
        else:
            starts, values = allocate_segments(self.segment_count, batch.size)
        # Interleaving keeps the scalar segments first.
        chunk, stride = None, self.lag_count + 1
        for lag, rows in zip(range(stride), (batch, *batch.lags), strict=True):
            assert rows.multipliers is not None
            chunk = self._original.evaluate_chunk(rows, chunk)
            starts[lag::stride] = chunk.starts
            flat = values.reshape(len(values), -1)[lag::stride]
            multipliers = rows.multipliers.repeat(LANES)
            np.multiply(chunk.values.reshape(flat.shape), multipliers, out=flat)
            # A lag from another series has no weight, and must not reach that series' columns.
            if lag and len(unused := np.flatnonzero(rows.multipliers == 0)):
                starts[lag::stride, unused] = starts[::stride, unused]
        assert chunk is not None
        return DesignChunk(starts, values, stride * chunk.scalar_count)


class RowSubtractor:
    """Forms the differences of rows in one chunk after another, in a buffer that it reuses."""

    def __init__(self) -> None:
        self._buffer = allocate_segments(0, 0)

    def load_chunk(self, chunk: DesignChunk, multipliers: Floats | None, lag_count: int) -> Mask:
        """Take the rows times `multipliers`. Return which of them have valid differences.

        A segment whose columns seldom change, as in a smooth of time, gives one segment of
        differences rather than two. The rows just after a change are then left out.
        """
        is_changed = chunk.starts[:, 1:] != chunk.starts[:, :-1]
        self._is_steady = np.count_nonzero(is_changed, axis=1) <= _MAX_CHANGE_SHARE * chunk.size
        self._chunk, self._values = chunk, chunk.values.reshape(len(chunk.values), -1)
        if multipliers is not None:
            self._values = self._values * multipliers.repeat(LANES)
        # A constant cancels, but a chunk needs a segment.
        self._first = int(chunk.has_intercept and multipliers is None and len(chunk.starts) > 1)
        is_valid = np.arange(chunk.size) >= lag_count
        changes = np.flatnonzero(is_changed[self._is_steady].any(axis=0))
        is_valid[(changes[:, None] + np.arange(1, lag_count + 1)).clip(max=chunk.size - 1)] = False
        return is_valid

    def subtract_rows(self, later: slice, earlier: slice) -> DesignChunk:
        """Return the differences of two ranges of the loaded rows."""
        chunk, counts = self._chunk, 2 - self._is_steady[self._first :]
        if self._buffer[0].shape != (shape := (counts.sum(), later.stop - later.start)):
            self._buffer = allocate_segments(*shape)
        starts, values = self._buffer
        flat, index = values.reshape(len(values), -1), 0
        for segment, count in enumerate(counts, self._first):
            first, second = (
                self._values[segment, LANES * rows.start : LANES * rows.stop]
                for rows in (later, earlier)
            )
            starts[index] = chunk.starts[segment, later]
            if count == 1:
                np.subtract(first, second, out=flat[index])
            else:
                flat[index], starts[index + 1] = first, chunk.starts[segment, earlier]
                np.negative(second, out=flat[index + 1])
            index += count
        scalar_count = int(counts[: max(chunk.scalar_count - self._first, 0)].sum())
        return DesignChunk(starts, values, scalar_count)
