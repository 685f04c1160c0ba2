"""Layout of parametric terms as slots and numeric arrays, with formulaic's rank rules and names."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.errors import DataError, FormulaError, SplineNetError
from splinenet.formula.diagnosis import format_values
from splinenet.formula.limits import require_coefficients, require_dense_width
from splinenet.formula.terms import ParametricSpec

# A part of a term: a variable's key, and whether it has reduced rank (omits its baseline).
type Part = tuple[str, bool]


@dataclass(frozen=True)
class Slots:
    """The level combination of a row among crossed factors, with the first varying fastest.

    Each entry of `factors` is a key, its column count, and the code of its baseline level or None.
    """

    factors: tuple[tuple[str, int, int | None], ...]

    def compute_codes(self, codes: Mapping[str, Ints]) -> Ints:
        """Return each row's slot index, or -1 where any factor is at its baseline."""
        slot_indices, stride = None, 1
        for key, size, baseline in self.factors:
            column = codes[key]
            if baseline == 0:
                column = column - np.int32(1)
            elif baseline is not None:
                column = np.insert(np.arange(size, dtype=np.int32), baseline, -1).take(column)
            if slot_indices is not None:
                column = np.where(
                    (slot_indices < 0) | (column < 0), -1, slot_indices + stride * column
                )
            slot_indices, stride = column, stride * size
        assert slot_indices is not None
        return slot_indices


@dataclass(frozen=True)
class Product:
    """A product of numeric arrays, and of contrasts given as a value for each level of a factor."""

    numeric: tuple[str, ...]
    contrasts: tuple[tuple[str, tuple[float, ...]], ...] = ()

    def compute_values(
        self, key: str, numeric: Mapping[str, Floats], codes: Mapping[str, Ints]
    ) -> Floats:
        """Return the product in each row."""
        arrays = [numeric[name] for name in self.numeric]
        arrays += [np.take(values, codes[name]) for name, values in self.contrasts]
        try:
            with np.errstate(over="raise"):
                return math.prod(arrays[1:], start=arrays[0])
        except FloatingPointError as error:
            raise DataError(f"{key!r} overflows; rescale its columns.") from error


@dataclass(frozen=True)
class _Coding:
    """The columns of one part: dense `products` or, if that is None, indicators but `baseline`."""

    key: str
    names: list[str]
    products: list[Product] | None = None
    baseline: int | None = None


class ParametricLayout:
    """Accumulates the blocks of parametric columns, and the definitions of the arrays they read."""

    def __init__(
        self,
        levels: Mapping[str, Sequence[Any]],
        contrasts: Mapping[str, Any],
        fields: Mapping[str, Sequence[str]],
        reserved: Collection[str],
        spanning: Collection[str],
    ) -> None:
        """`levels` has the keys that are coded as factors, and `reserved` every key in use.

        `spanning` has the keys whose columns sum to one: the factors, and complete spline bases.
        """
        self.levels, self.contrasts, self.fields = levels, contrasts, fields
        self.reserved, self.spanning = reserved, spanning
        self.blocks: list[ParametricSpec] = []
        self.slots: dict[str, Slots] = {}
        self.products: dict[str, Product] = {}
        self.size = 0
        self.factor_sizes: dict[str, int] = {}  # of the terms that are one factor's indicators
        self._spanned: set[frozenset[Part]] = set()

    def _encode_term(
        self, term: tuple[str, ...], spanned: set[frozenset[Part]]
    ) -> list[list[_Coding]]:
        """Return the codings of the parts of a term that are not `spanned`, and add them to it."""
        choices = [
            [((key, True),), ()] if key in self.spanning else [((key, False),)] for key in term
        ]
        spans = [sum(choice, ()) for choice in itertools.product(*choices)]
        spans = [span for span in spans if frozenset(span) not in spanned]
        spanned.update(map(frozenset, spans))
        return [[self._encode_part(*part) for part in parts] for parts in _merge_spans(spans)]

    def add_term(self, term: tuple[str, ...]) -> None:
        """Add the columns of a term that earlier terms do not span."""
        for codings in self._encode_term(term, self._spanned):
            self._add_blocks(":".join(term) or "Intercept", codings)

    def make_dense_columns(self, terms: Sequence[tuple[str, ...]]) -> dict[str, str | None]:
        """Return the array key, or None for 1, of each column of a separate list of terms."""
        columns, spanned = dict[str, str | None](), set[frozenset[Part]]()
        for codings in (each for term in terms for each in self._encode_term(term, spanned)):
            label = ":".join(coding.key for coding in codings)
            require_dense_width(math.prod(len(coding.names) for coding in codings), label)
            codings = [_make_dense(coding) for coding in codings]
            for choice in _list_combinations(codings, list(range(len(codings)))):
                key = self._register_product(codings, choice) if choice else None
                columns[_format_column_name(codings, choice) or "Intercept"] = key
        return columns

    def _add_blocks(self, label: str, codings: list[_Coding]) -> None:
        count = math.prod(len(coding.names) for coding in codings)
        self.size += count
        if is_factor := len(codings) == 1 and codings[0].products is None and count > 0:
            self.factor_sizes[label] = count
        dense_size = self.size - max(self.factor_sizes.values(), default=0)
        require_coefficients(dense_size, f"With {label}, the model", "use fewer levels or terms")
        if is_factor:
            names, slots = tuple(codings[0].names), self._register_slots(codings)
            self.blocks.append(ParametricSpec(label, names, (), slots))
            return
        if not codings:
            self.blocks.append(ParametricSpec(label, (label,)))
        if not codings or count == 0:
            return
        sparse = [index for index, coding in enumerate(codings) if coding.products is None]
        dense = [index for index in range(len(codings)) if index not in sparse]
        require_dense_width(math.prod(len(codings[index].names) for index in dense), label)
        # The first part varies fastest, so dense parts after a factor start new blocks.
        inner = [index for index in dense if not sparse or index < sparse[0]]
        outer = [index for index in dense if index not in inner]
        slots = self._register_slots([codings[index] for index in sparse])
        for fixed in _list_combinations(codings, outer):
            within = [fixed | choice for choice in _list_combinations(codings, inner)]
            slot_choices = _list_combinations(codings, sparse)
            columns = [slot | choice for slot in slot_choices for choice in within]
            names = tuple(_format_column_name(codings, column) for column in columns)
            numeric = tuple(self._register_product(codings, choice) for choice in within if choice)
            self.blocks.append(ParametricSpec(label, names, numeric, slots))

    def _register_slots(self, codings: list[_Coding]) -> str | None:
        if not codings or (len(codings) == 1 and codings[0].baseline is None):
            return codings[0].key if codings else None
        key = self._make_unique_key(
            ":".join(c.key if c.baseline is None else f"{c.key}[T]" for c in codings)
        )
        self.slots[key] = Slots(tuple((c.key, len(c.names), c.baseline) for c in codings))
        return key

    def _register_product(self, codings: list[_Coding], selection: dict[int, int]) -> str:
        parts = [(codings[index].products or [])[selection[index]] for index in sorted(selection)]
        product = Product(
            sum((part.numeric for part in parts), ()), sum((part.contrasts for part in parts), ())
        )
        if len(product.numeric) == 1 and not product.contrasts:
            return product.numeric[0]
        key = self._make_unique_key(_format_column_name(codings, selection))
        self.products[key] = product
        return key

    def _make_unique_key(self, key: str) -> str:
        return self._make_unique_key(key + "'") if key in self.reserved else key

    def _encode_part(self, key: str, reduced: bool) -> _Coding:
        if key not in self.levels:
            names = format_field_keys(key, self.fields.get(key, ()))[reduced:] or [key]
            return _Coding(key, names, [Product((name,)) for name in names])
        levels = list(self.levels[key])
        if self.contrasts.get(key) is not None and len(levels) > 1:
            try:
                return _encode_contrasts(key, levels, self.contrasts[key], reduced)
            except SplineNetError:
                raise
            except (ValueError, TypeError, IndexError) as error:
                raise FormulaError(
                    f"The contrasts of {key} do not fit its levels, {format_values(levels)}."
                ) from error
        if reduced:
            return _Coding(key, [f"{key}[T.{level}]" for level in levels[1:]], baseline=0)
        return _Coding(key, format_field_keys(key, levels))


def _make_dense(coding: _Coding) -> _Coding:
    """Return the coding with an array for each indicator."""
    if coding.products is not None:
        return coding
    identity = np.eye(len(coding.names) + (coding.baseline is not None)).tolist()
    rows = [tuple(row) for code, row in enumerate(identity) if code != coding.baseline]
    return _Coding(coding.key, coding.names, [Product((), ((coding.key, row),)) for row in rows])


def format_field_keys(key: str, fields: Sequence[Any]) -> list[str]:
    """Return the column names of a matrix or a factor, as ``key[field]``."""
    return [f"{key}[{field}]" for field in fields]


def _encode_contrasts(key: str, levels: list[Any], contrasts: Any, reduced: bool) -> _Coding:
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    fields = list(contrasts.get_coding_column_names(levels, reduced_rank=reduced))
    pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
    names = [pattern.format(name=key, field=field) for field in fields]
    if isinstance(contrasts, TreatmentContrasts):
        omitted = set(levels).difference(fields)
        return _Coding(key, names, baseline=levels.index(omitted.pop()) if reduced else None)
    require_dense_width(len(names), key)
    matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=reduced), dtype=float)
    if np.array_equal(matrix, np.eye(len(levels))):
        return _Coding(key, names)
    if not np.isfinite(matrix).all():
        raise FormulaError(f"The contrasts of {key} must be finite numbers.")
    return _Coding(key, names, [Product((), ((key, tuple(row)),)) for row in matrix.T.tolist()])


def _list_combinations(codings: list[_Coding], indices: list[int]) -> list[dict[int, int]]:
    """List the choices of one column per part in `indices`, with the first varying fastest."""
    ranges = [range(len(codings[index].names)) for index in reversed(indices)]
    return [dict(zip(reversed(indices), choice)) for choice in itertools.product(*ranges)]


def _format_column_name(codings: list[_Coding], selection: dict[int, int]) -> str:
    return ":".join(codings[index].names[selection[index]] for index in sorted(selection))


def _merge_spans(spans: list[tuple[Part, ...]]) -> list[tuple[Part, ...]]:
    """Merge spans greedily: A + A:g, with g of reduced rank, is A:g with g of full rank."""
    merged: list[tuple[Part, ...]] = []
    for span in sorted(spans, key=len):
        for other in merged:
            extra = set(span).difference(other)
            if len(span) == len(other) + 1 and len(extra) == 1 and next(iter(extra))[1]:
                full_rank = tuple((part[0], False) if part in extra else part for part in span)
                merged = _merge_spans(
                    [*(previous for previous in merged if previous is not other), full_rank]
                )
                break
        else:
            merged.append(span)
    return merged
