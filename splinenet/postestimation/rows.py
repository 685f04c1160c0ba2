"""Rows of the design in the coordinates of `params`, and sums of predictions over them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from splinenet.arrays import Floats
from splinenet.data.source import add_summaries
from splinenet.design.design import Design
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.postestimation.responses import Response

_PART_ENTRIES = 120_000  # segments of one part of a batch; its several chunks stay in the cache


class TableReducer(Protocol):
    """Sums a function of complete rows, which gets their raw columns and their encoding."""

    def __call__[Summary](
        self,
        summarize: Callable[[pd.DataFrame, Batch], Summary],
        combine: Callable[[Summary, Summary], Summary] = add_summaries,
    ) -> Summary: ...


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows' chunk for each linear predictor that has one, and the predictors' values."""

    chunks: dict[int, DesignChunk]
    linear: Floats

    def add_gradients(self, weights: Floats, out: Floats) -> None:
        """Add X'w to each output's row of `out`, for w by output, predictor and row."""
        for index, chunk in self.chunks.items():
            for values, row in zip(weights[:, index], out):
                chunk.add_transposed(np.ascontiguousarray(values), row)


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Evaluates the terms that read any of `keys`, or with None all terms and the offset."""

    fit: Fit
    keys: Collection[str] | None = None

    @cached_property
    def terms(self) -> tuple[Any, ...]:
        return tuple(
            term
            for term in self.fit.design.terms
            if self.keys is None or any(each.key in self.keys for each in term.all_variables)
        )

    @cached_property
    def designs(self) -> dict[int, Design]:
        indices = {term.predictor for term in self.terms}
        return {index: Design(self.terms, predictor=index) for index in sorted(indices)}

    @cached_property
    def _params(self) -> Floats:
        return pad_columns(self.fit.posterior.params)

    def allocate_gradients(self, *shape: int) -> Floats:
        """Return zeros with a last axis for `Rows.add_gradients`."""
        return np.zeros((*shape, len(self._params)))

    def iter_slices(self, row_count: int) -> Iterator[slice]:
        step = max(500, _PART_ENTRIES // self.fit.design.segment_count)
        return (slice(start, start + step) for start in range(0, row_count, step))

    def evaluate_rows(self, batch: Batch) -> Rows:
        chunks = {index: design.evaluate_chunk(batch) for index, design in self.designs.items()}
        linear = np.zeros((len(self.fit.design.predictors), batch.size))
        for index, chunk in chunks.items():
            linear[index] = chunk.multiply_vector(self._params)
        if self.keys is None and batch.offset is not None:
            linear[0] += batch.offset
        return Rows(chunks, linear)

    def build_matrices(self, batch: Batch) -> list[Any]:
        """Return the sparse design matrix of each linear predictor."""
        size, matrices = self.fit.design.size, []
        for design in self.designs.values():
            parts = design.iter_chunks(batch) if batch.size else ()
            blocks = [sparse.csr_array((0, size)), *(chunk.to_sparse(size) for _, chunk in parts)]
            matrices.append(sparse.vstack(blocks, "csr"))
        return matrices


def combine_matrices(slopes: Floats, matrices: Sequence[Any]) -> Any:
    """Return the gradient of one output in each row, given its slope in each predictor."""
    products = [sparse.diags_array(values) @ matrix for values, matrix in zip(slopes, matrices)]
    return sum(products[1:], start=products[0])


def sum_predictions(response: Response, evaluator: Evaluator, batch: Batch) -> Floats:
    """Return for each output the sum of its gradients, then of its values, then the row count."""
    totals = evaluator.allocate_gradients(len(response.labels or [None]))
    for part in evaluator.iter_slices(batch.size):
        rows = evaluator.evaluate_rows(batch.take(part))
        values = response.compute_values(rows.linear)
        rows.add_gradients(response.compute_slopes(rows.linear, values), totals)
        totals[:, -2] += values.sum(axis=1)
    totals[:, -1] = batch.size
    return totals
