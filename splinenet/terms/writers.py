"""Writers, which evaluate design columns as the segments of `splinenet.splines.kernels`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.formula import Batch
from splinenet.splines.kernels import LANES


class Writer(Protocol):
    @property
    def segment_count(self) -> int: ...

    def write_segments(self, batch: Batch, starts: Ints, values: Floats) -> None:
        """Fill the start column and the values of each segment, for every row."""


@dataclass(frozen=True)
class SlotWriter:
    """A few adjacent values per row, placed by the code of the factor `slots`.

    `keys` name the values in `Batch.numeric`; None stands for the number 1. See `ParametricSpec`.
    """

    keys: tuple[str | None, ...]
    slots: str | None
    start: int

    @property
    def segment_count(self) -> int:
        return -(-len(self.keys) // LANES)

    def write_segments(self, batch: Batch, starts: Ints, values: Floats) -> None:
        values.fill(0.0)
        if self.slots is None:
            present: np.ndarray | float = 1.0
            starts[0] = self.start
        else:
            codes = batch.codes[self.slots]
            present = codes >= 0
            starts[0] = np.maximum(codes, 0) * len(self.keys) + self.start
        for segment in range(1, len(starts)):
            starts[segment] = starts[0] + segment * LANES
        for index, key in enumerate(self.keys):
            column = present if key is None else batch.numeric[key]
            if key is not None and self.slots is not None:
                column = column * present
            values[index // LANES, :, index % LANES] = column


INTERCEPT_WRITER = SlotWriter((None,), None, 0)


def pack_writers(writers: Iterable[Writer]) -> tuple[list[Writer], int]:
    """Merge adjacent dense columns into shared segments.

    Return the writers with those of a single value first, and the number of those.
    """
    packed: list[Writer] = []
    for writer in writers:
        last = packed[-1] if packed else None
        if (
            isinstance(writer, SlotWriter)
            and isinstance(last, SlotWriter)
            and writer.slots is last.slots is None
            and writer.start == last.start + len(last.keys)
        ):
            packed[-1] = replace(last, keys=last.keys + writer.keys)
        else:
            packed.append(writer)
    singles: list[Writer] = [w for w in packed if isinstance(w, SlotWriter) and len(w.keys) == 1]
    return singles + [w for w in packed if not any(w is each for each in singles)], len(singles)
