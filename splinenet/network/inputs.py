"""The definitions of the network's inputs, and their computation from a batch."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.formula import Batch, ModelSpec
from splinenet.splines.basis import Basis, wrap_periodic

# An input's numeric key, factor key, level code and wrapping interval. Each may be None, and all
# are None for the offset.
type InputKey = tuple[str | None, str | None, int | None, tuple[float, float] | None]


@dataclass(frozen=True)
class Input:
    """The values of `numeric`, or 1, in the rows where `factor` has the level `code`."""

    name: str
    numeric: str | None = None
    factor: str | None = None
    code: int | None = None
    cycle: tuple[float, float] | None = None

    @property
    def is_offset(self) -> bool:
        return self.numeric is None and self.factor is None

    @property
    def family(self) -> Hashable:
        """A key shared by mutually exclusive inputs: at most one is non-zero in a row."""
        return self.numeric, self.factor, self.cycle

    def compute_values(self, batch: Batch) -> Floats:
        """Return the values in every row, before masking by factor level."""
        if self.is_offset:
            assert batch.offset is not None
            return batch.offset
        values = np.ones(batch.size) if self.numeric is None else batch.numeric[self.numeric]
        return (
            values
            if self.cycle is None
            else wrap_periodic(values, self.cycle[0], np.ptp(self.cycle))
        )


class InputRegistry:
    """Assigns input indices in order of request; terms that read the same values share an input."""

    def __init__(self, encoding: ModelSpec) -> None:
        self.encoding = encoding
        self._indices: dict[InputKey, int] = {}
        self._requested_names: list[str] = []

    def add_column(self, name: str, numeric: str | None, slots: str | None, slot: int) -> int:
        """Return the index of the input that holds `numeric` in the rows of one slot."""
        if slots is None:
            return self._register_input(name, (numeric, None, None, None))
        crossed = self.encoding.slots.get(slots)
        if crossed is not None and len(crossed.factors) == 1:
            # A factor without its baseline has the same indicators as the whole factor.
            slots, _, baseline = crossed.factors[0]
            slot += baseline is not None and slot >= baseline
        return self._register_input(name, (numeric, slots, slot, None))

    def add_margin(self, key: str, basis: Basis) -> int:
        """Return the index of the input that `basis` reads."""
        cycle = (float(basis.breaks[0]), float(basis.breaks[-1])) if basis.periodic else None
        return self._register_input(key, (key, None, None, cycle))

    def add_indicators(self, factor: str) -> tuple[int, ...]:
        """Return the input indices of a factor's indicators."""
        labels = enumerate(self.encoding.levels[factor])
        return tuple(
            self.add_column(f"{factor}[{label}]", None, factor, code) for code, label in labels
        )

    def add_offset(self) -> int:
        """Return the index of the input that holds the sum of the offsets."""
        return self._register_input("offset", (None, None, None, None))

    def _register_input(self, name: str, key: InputKey) -> int:
        if key not in self._indices:
            self._indices[key] = len(self._indices)
            self._requested_names.append(name)
        return self._indices[key]

    def build_inputs(self) -> Inputs:
        """Return the inputs, with unique names."""
        named: dict[str, Input] = {}
        for name, (numeric, factor, code, cycle) in zip(self._requested_names, self._indices):
            if cycle is not None and self._requested_names.count(name) > 1:
                name = f"{name} mod {cycle[1] - cycle[0]:g}"
            while name in named:
                name += "'"
            named[name] = Input(name, numeric, factor, code, cycle)
        return Inputs(self.encoding, tuple(named.values()))


@dataclass(frozen=True)
class Inputs:
    """The inputs in order, and the encoding that reads their data from a table."""

    encoding: ModelSpec
    items: tuple[Input, ...]

    @cached_property
    def families(self) -> list[Ints]:
        """The input indices of each `Input.family`."""
        families: dict[Hashable, list[int]] = {}
        for index, item in enumerate(self.items):
            families.setdefault(item.family, []).append(index)
        return [np.array(indices) for indices in families.values()]

    def build_matrix(self, batch: Batch, dtype: np.dtype) -> Floats:
        """Return the (rows, inputs) matrix."""
        matrix = np.zeros((batch.size, len(self.items)), dtype)
        for indices in self.families:
            first = self.items[indices[0]]
            if first.factor is None:
                matrix[:, indices[0]] = first.compute_values(batch)
                continue
            codes, input_codes = (
                batch.codes[first.factor],
                [self.items[n].code or 0 for n in indices],
            )
            # The extra last entry maps the code -1 to no input.
            columns = np.full(max(*input_codes, codes.max(initial=0)) + 2, -1)
            columns[input_codes] = indices
            rows = np.flatnonzero(columns[codes] >= 0)
            matrix[rows, columns[codes[rows]]] = first.compute_values(batch)[rows]
        return matrix

    def describe_levels(self) -> dict[str, dict[str, str | None]]:
        """Map each factor's labels to the names of their indicator inputs, or to None."""
        names = {(item.factor, item.code): item.name for item in self.items if item.numeric is None}
        return {
            factor: {str(label): names.get((factor, code)) for code, label in enumerate(labels)}
            for factor, labels in self.encoding.levels.items()
        }
