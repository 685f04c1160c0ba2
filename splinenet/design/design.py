"""The design matrix X, which is never built: only the non-zeros of short chunks of rows are."""

import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.data.source import split_rows
from splinenet.errors import OptionError
from splinenet.formula.batch import Batch
from splinenet.linalg.block_gram import BlockProducts
from splinenet.linalg.chunks import CrossProducts, DesignChunk, allocate_segments, pad_columns
from splinenet.linalg.levels import LevelLayout
from splinenet.splines.kernels import LANES
from splinenet.terms import Component, Term
from splinenet.terms.writers import INTERCEPT_WRITER, Writer, pack_writers
from splinenet.threads import map_threads

_CHUNK_SEGMENTS = 140_000  # about 5 MB, which stays in the cache
_MIN_CHUNK_ROWS = 500


class Orthogonalization(NamedTuple):
    """Parametric `column` is replaced by X `vector`, or by zeros if that is only rounding error."""

    column: int
    vector: Floats
    is_aliased: bool = False


def _split_batch(batch: Batch, segment_count: int) -> Iterator[Batch]:
    step = max(_MIN_CHUNK_ROWS, _CHUNK_SEGMENTS // segment_count)
    for start in range(0, batch.size, step):
        yield batch if batch.size <= step else batch.take(slice(start, start + step))


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of some terms, the parametric ones first.

    Normal equations lose a column that is nearly a combination of the others, such as a time in
    epoch seconds beside the intercept. Each of `orthogonalizations` therefore replaces such a
    column by its residual, and `restore_params` maps coefficients back. `constant` combines the
    leading columns into a column of ones, if the parametric terms span one.

    With several linear predictors, the columns are those of all. A row has only the terms of the
    one with the index `predictor`, or with None all terms.
    """

    terms: tuple[Term, ...]
    orthogonalizations: tuple[Orthogonalization, ...] = ()
    constant: Floats | None = None
    predictor: int | None = field(default=None, kw_only=True)

    is_absorbed: ClassVar[bool] = False  # whether the rows alone no longer give the Hessian

    @cached_property
    def size(self) -> int:
        """The number of columns."""
        return max(term.columns.stop for term in self.terms)

    @cached_property
    def active_terms(self) -> list[Term]:
        """The terms that a row has."""
        return [term for term in self.terms if self.predictor in (None, term.predictor)]

    @property
    def predictors(self) -> list[Design]:
        """The design of each linear predictor."""
        return self._separate_predictors or [self]

    @cached_property
    def _separate_predictors(self) -> list[Design]:
        count = 1 + max(term.predictor for term in self.terms)
        members = self.terms, self.orthogonalizations, self.constant
        return [Design(*members, predictor=index) for index in range(count) if count > 1]

    @cached_property
    def column_predictors(self) -> Ints:
        """The linear predictor of each column."""
        sizes = [term.columns.stop - term.start for term in self.terms]
        return np.repeat([term.predictor for term in self.terms], sizes)

    @cached_property
    def parametric_count(self) -> int:
        return len(self.parametric_names)

    @property
    def parametric_names(self) -> list[str]:
        return [name for term in self.terms if term.is_parametric for name in term.names]

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @cached_property
    def smooths(self) -> list[Term]:
        """The terms that have spline bases."""
        return [term for term in self.terms if term.bases]

    @cached_property
    def layout(self) -> LevelLayout | None:
        """The columns of the eliminated factor, if there is one."""
        if not (terms := [term for term in self.terms if term.is_eliminated]):
            return None
        return LevelLayout(self.size, terms[0].level_count, tuple(t.columns for t in terms))

    @property
    def dense_size(self) -> int:
        """The number of columns that are not eliminated."""
        return self.size if self.layout is None else len(self.layout.dense_indices)

    @property
    def gram_size(self) -> int:
        """The cost of adding two Gram matrices, as a `summary_size` for `Source.reduce`."""
        return self.dense_size**2 + (self.size - self.dense_size) // 4

    def make_cross_products(self, row_count: int) -> CrossProducts | BlockProducts:
        """Return an accumulator of X'WX and X'r for about `row_count` rows."""
        product_count = row_count * self.segment_count**2 // 2
        if self.layout is None:
            return CrossProducts(self.size, product_count)
        return BlockProducts(self.layout, product_count)

    @cached_property
    def components(self) -> tuple[Component, ...]:
        return tuple(component for term in self.terms for component in term.components)

    @property
    def has_intercept(self) -> bool:
        """Whether column 0 is the intercept."""
        return self.active_terms[0].writers[0] == INTERCEPT_WRITER

    def find_components(self, label: str) -> list[Component]:
        """Return the component with this label, or every level of a term. Spaces are ignored."""

        def normalize_label(text: object) -> str:
            return "".join(str(text).replace("`", "").split())

        expected = normalize_label(label)
        spellings = [(c, (c.label, c.term.label, c.term.short_label)) for c in self.components]
        for rank in range(3):
            found = [c for c, labels in spellings if normalize_label(labels[rank]) == expected]
            if found and all(component.term is found[0].term for component in found):
                return found
        labels = [component.label for component in self.components]
        nearest = difflib.get_close_matches(str(label), labels, n=8, cutoff=0)
        raise OptionError(
            f"{label!r} does not name one term of the model; the nearest labels are "
            f"{', '.join(map(repr, nearest))}."
        )

    def restore_params(self, coefficients: Floats) -> Floats:
        """Map coefficients of the orthogonalized columns, along axis 0, to the user's."""
        if not self.orthogonalizations:
            return coefficients
        result = coefficients.copy()
        result[[each.column for each in self.orthogonalizations]] = 0.0
        for column, vector, _ in self.orthogonalizations:
            result[: len(vector)] += np.multiply.outer(vector, coefficients[column])
        return result

    def orthogonalize_contrasts(self, contrasts: Any) -> Any:
        """Map the rows of a dense or sparse matrix from `params` to the design's coefficients."""
        if not self.orthogonalizations:
            return contrasts
        from scipy import sparse

        count = self.parametric_count
        blocks = self.restore_params(np.eye(count)), sparse.eye_array(self.size - count)
        return contrasts @ sparse.block_diag(blocks, "csr")

    @cached_property
    def _packing(self) -> tuple[list[Writer], int]:
        """The writers, with those of the eliminated factor last, where a slice separates them."""
        terms = self.active_terms
        writers, count = pack_writers(w for t in terms if not t.is_eliminated for w in t.writers)
        return writers + [w for t in terms if t.is_eliminated for w in t.writers], count

    @cached_property
    def segment_count(self) -> int:
        return len(self.orthogonalizations) + sum(each.segment_count for each in self._packing[0])

    def evaluate_chunk(self, batch: Batch, buffer: DesignChunk | None = None) -> DesignChunk:
        """Evaluate the design on a short batch, overwriting `buffer` if it has as many rows."""
        (writers, single_count), extra_count = self._packing, len(self.orthogonalizations)
        if buffer is not None and buffer.size == batch.size:
            starts, values, reused_count = buffer.starts, buffer.values, int(buffer.has_intercept)
        else:
            (starts, values), reused_count = allocate_segments(self.segment_count, batch.size), 0
        first = extra_count + reused_count
        for writer in writers[reused_count:]:
            last = first + writer.segment_count
            writer.write_segments(batch, starts[first:last], values[first:last])
            first = last
        if (mask := batch.column_mask) is not None:
            windows = np.lib.stride_tricks.sliding_window_view(mask, LANES)
            values[extra_count:] *= windows[starts[extra_count:]]
        if extra_count:
            self._apply_orthogonalizations(starts, values)
        has_intercept = not extra_count and mask is None and writers[0] == INTERCEPT_WRITER
        return DesignChunk(starts, values, extra_count + single_count, has_intercept)

    def _apply_orthogonalizations(self, starts: Ints, values: Floats) -> None:
        """Write the residuals into the leading segments, and zero the columns that they replace."""
        count = len(self.orthogonalizations)
        original, retained = DesignChunk(starts[count:], values[count:]), np.ones(self.size + LANES)
        values[:count] = 0.0
        for i, (column, vector, is_aliased) in enumerate(self.orthogonalizations):
            starts[i], retained[column] = column, 0.0
            if not is_aliased:
                values[i, :, 0] = original.multiply_vector(
                    np.pad(vector, (0, len(retained) - len(vector)))
                )
        leading = retained[: self.parametric_count + LANES]
        windows = np.lib.stride_tricks.sliding_window_view(leading, LANES).copy()
        for segment in np.flatnonzero(original.starts[:, 0] < self.parametric_count):
            original.values[segment] *= windows.take(original.starts[segment], axis=0)

    def iter_chunks(self, batch: Batch) -> Iterator[tuple[Batch, DesignChunk]]:
        """Yield a batch in cache-sized parts, each with its chunk, which overwrites the last."""
        chunk = None
        for part in _split_batch(batch, self.segment_count):
            yield part, (chunk := self.evaluate_chunk(part, chunk))

    def iter_predictor_chunks(self, batch: Batch) -> Iterator[tuple[Batch, list[DesignChunk]]]:
        """Like `iter_chunks`, with a chunk for each linear predictor."""
        designs = self.predictors
        chunks: list[Any] = [None] * len(designs)
        # A family's arrays share the cache with the segments.
        for part in _split_batch(batch, sum(each.segment_count + 4 for each in designs)):
            yield part, (chunks := [d.evaluate_chunk(part, c) for d, c in zip(designs, chunks)])

    def map_chunks(self, batch: Batch, function: Callable[[Batch, DesignChunk], Floats]) -> Floats:
        """Return `function` of each chunk, computed on the thread pool and concatenated by row."""
        if batch.size <= _MIN_CHUNK_ROWS:
            return function(batch, self.evaluate_chunk(batch)) if batch.size else np.empty(0)

        def map_rows(rows: slice) -> list[Floats]:
            return [function(*pair) for pair in self.iter_chunks(batch.take(rows))]

        return np.concatenate(
            [x for part in map_threads(map_rows, split_rows(batch.size)) for x in part]
        )

    def multiply_vector(self, batch: Batch, coefficients: Floats) -> Floats:
        """Return X b."""
        padded = pad_columns(coefficients)
        return self.map_chunks(batch, lambda _, chunk: chunk.multiply_vector(padded))
