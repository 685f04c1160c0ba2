"""Each row's or cluster's share in the variance of some contrasts, and its leverage on them.

A unit is a row or a cluster. With its weighted rows X, G = X'X, the inverse Hessian B and a
contrast c, its score is e'X B c for the residuals e. Under the working model the errors would give
that score the variance c'B G B c, and the residuals give it c'B G B G B c less.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.splines.kernels import LANES

_ROWS_PER_COLUMN = 50  # sampling adds about the reciprocal of this to a cluster's leverage
_BLOCK_SIZE = 50_000  # the element count of a temporary array


class LeverageSample(NamedTuple):
    """Rows of W^(1/2) X with their Pearson `residuals` and their inclusion `probabilities`.

    `indices` are positions among the `row_count` rows that the sample was drawn from.
    """

    rows: Any  # a CSR array; scipy.sparse is imported on first use
    residuals: Floats
    probabilities: Floats
    groups: Ints
    indices: Ints
    row_count: int

    @property
    def is_complete(self) -> bool:
        return len(self.indices) == self.row_count


def _concatenate_samples(samples: Sequence[LeverageSample]) -> LeverageSample:
    from scipy import sparse

    if len(samples) == 1:
        return samples[0]
    starts = np.cumsum([0, *(sample.row_count for sample in samples)])
    return LeverageSample(
        sparse.vstack([sample.rows for sample in samples], "csr"),
        np.concatenate([sample.residuals for sample in samples]),
        np.concatenate([sample.probabilities for sample in samples]),
        np.concatenate([sample.groups for sample in samples]),
        np.concatenate([sample.indices + start for sample, start in zip(samples, starts)]),
        int(starts[-1]),
    )


def draw_leverage_sample(fit: Fit, source: Source) -> LeverageSample:
    """Return all rows, or of many a sample with probabilities proportional to their leverage."""
    from scipy import sparse

    design, size = fit.design, max(SAMPLE_SIZE, _ROWS_PER_COLUMN * fit.edf)
    compute_leverage = fit.posterior.make_leverage_function() if fit.nobs > size else None
    rate = size / max(fit.edf, 1.0)

    def sample_batch(batch: Batch) -> list[LeverageSample]:
        samples, rng = [], np.random.default_rng(batch.size)
        for part, chunk in design.iter_chunks(batch):
            state, probabilities = fit.evaluate_rows(part, chunk), np.ones(part.size)
            if compute_leverage is not None:
                probabilities = np.minimum(rate * compute_leverage(chunk) * state.information, 1)
            indices = np.flatnonzero(rng.random(part.size) < probabilities)
            roots = np.sqrt(np.maximum(state.information[indices], 1e-300))
            values = chunk.values.transpose(1, 0, 2)[indices] * roots[:, None, None]
            columns = chunk.starts.T[indices, :, None] + np.arange(LANES, dtype=np.int32)
            nonzero = values != 0
            pointers = np.append(0, np.cumsum(nonzero.sum(axis=(1, 2))))
            arrays = values[nonzero], columns[nonzero], pointers
            samples.append(
                LeverageSample(
                    sparse.csr_array(arrays, shape=(len(indices), design.size)),
                    state.score[indices] / roots,
                    probabilities[indices],
                    indices[:0] if part.groups is None else part.groups[indices],
                    indices,
                    part.size,
                )
            )
        return samples

    return _concatenate_samples(source.reduce(sample_batch))


def _get_arrays(rows: Any) -> tuple[Ints, Ints, Floats]:
    """Return the row pointers, the columns and the values of a CSR array."""
    return rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data


@compile_kernel
def _compute_quadratics(matrix: tuple[Ints, Ints, Floats], inverse: Floats) -> Floats:
    """Return the diagonal of X `inverse` X', for a symmetric `inverse`."""
    pointers, columns, values = matrix
    out = np.zeros(len(pointers) - 1)
    for row in range(len(out)):
        for entry in range(pointers[row], pointers[row + 1]):
            line, total = inverse[columns[entry]], 0.0
            for other in range(pointers[row], entry):
                total += values[other] * line[np.uintp(columns[other])]
            out[row] += values[entry] * (2 * total + values[entry] * line[columns[entry]])
    return out


def compute_third_cumulants(sample: LeverageSample, directions: Floats) -> Floats:
    """Return each contrast's third cumulant at a scale of 1, if all rows share one skewness."""
    residuals, counts = sample.residuals, 1 / sample.probabilities
    cubes, step = np.zeros(directions.shape[1]), max(_BLOCK_SIZE // directions.shape[1], 1)
    if (variance := np.average(residuals**2, weights=counts)) < 1e-200:
        return cubes
    for start in range(0, len(counts), step):
        weights = sample.rows[start : start + step] @ directions
        cubes += counts[start : start + step] @ (weights**2 * weights)
    return cubes * np.average(residuals**2 * residuals, weights=counts) / variance**1.5


class UnitShares(NamedTuple):
    """Matrices with a row per unit and a column per contrast, or per set of whitened contrasts.

    For a set, `variances`, `absorbed` and `squared_scores` are traces. `squared_norms` is the
    squared Frobenius norm of the covariance that the unit contributes. The vectors `leverages` and
    `counts` have each row's leverage (zero for a cluster) and how many units each one represents.
    For the columns of a `basis`, `basis_covariances` has the upper triangle of each unit's
    covariance, and `basis_absorbed` is the total that the fit absorbs.
    """

    variances: Floats
    absorbed: Floats
    squared_scores: Floats
    squared_norms: Floats
    leverages: Floats
    counts: Floats
    basis_covariances: Floats
    basis_absorbed: Floats


def iter_row_shares(
    sample: LeverageSample,
    inverse: Floats,
    directions: Floats,
    terms: Sequence[Floats],
    basis: Floats,
) -> Iterator[UnitShares]:
    """Yield the shares of rows in each column of `directions`, B c, and in each of `terms`."""
    left, right = np.triu_indices(basis.shape[1])
    step = max(_BLOCK_SIZE // (directions.shape[1] + len(left)), 1)
    all_leverages = _compute_quadratics(_get_arrays(sample.rows), inverse)
    for start in range(0, len(sample.indices), step):
        block = slice(start, start + step)
        rows = sample.rows[block]
        leverages = all_leverages[block, None]
        weights, coordinates = rows @ directions, rows @ basis
        traces = [np.einsum("ij,ij->i", *[rows @ term] * 2) for term in terms]
        variances = np.column_stack([weights**2, *traces])
        yield UnitShares(
            variances,
            variances * leverages,
            variances * sample.residuals[block, None] ** 2,
            variances**2,
            leverages[:, 0],
            counts := 1 / sample.probabilities[block],
            coordinates[:, left] * coordinates[:, right],
            (coordinates * leverages).T * counts @ coordinates,
        )


@compile_kernel
def _list_cluster_columns(
    bounds: Ints, pointers: Ints, columns: Ints, column_count: int
) -> tuple[Ints, Ints]:
    """Return each cluster's count of distinct columns, and each entry's index among them.

    Cluster g has the rows from ``bounds[g]`` up to ``bounds[g + 1]`` of a CSR matrix.
    """
    sizes, positions = np.zeros(len(bounds) - 1, np.int64), np.empty(len(columns), np.int64)
    owners, known = np.full(column_count, -1), np.empty(column_count, np.int64)
    for cluster in range(len(sizes)):
        for entry in range(pointers[bounds[cluster]], pointers[bounds[cluster + 1]]):
            column = columns[entry]
            if owners[column] != cluster:
                owners[column], known[column] = cluster, sizes[cluster]
                sizes[cluster] = known[column] + 1
            positions[entry] = known[column]
    return sizes, positions


@compile_kernel
def _sum_cluster_products(
    clusters: Ints,
    size: int,
    bounds: Ints,
    matrix: tuple[Ints, Ints, Floats],
    positions: Ints,
    residuals: Floats,
) -> tuple[Ints, Floats, Floats]:
    """Return the columns, G and X'e of some clusters that each have `size` distinct columns."""
    pointers, columns, values = matrix
    stacked, scores = np.empty((len(clusters), size), np.int64), np.zeros((len(clusters), size))
    grams = np.zeros((len(clusters), size, size))
    for index, cluster in enumerate(clusters):
        for row in range(bounds[cluster], bounds[cluster + 1]):
            for entry in range(pointers[row], pointers[row + 1]):
                position, value = positions[entry], values[entry]
                stacked[index, position] = columns[entry]
                scores[index, position] += value * residuals[row]
                for other in range(pointers[row], pointers[row + 1]):
                    grams[index, position, positions[other]] += value * values[other]
    return stacked, grams, scores


def _iter_cluster_blocks(
    sample: LeverageSample, groups: Ints, width: int
) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Yield stacks of clusters with equally many non-zero columns: those columns, G and X'e."""
    order = np.argsort(groups, kind="stable")
    bounds = np.append(np.unique(groups[order], return_index=True)[1], len(order))
    rows, residuals = sample.rows[order], sample.residuals[order]
    pointers, columns, values = _get_arrays(rows)
    values = values * np.repeat(sample.probabilities[order] ** -0.5, np.diff(pointers))
    sizes, positions = _list_cluster_columns(bounds, pointers, columns, rows.shape[1])
    for size in np.unique(sizes[sizes > 0]).tolist():
        clusters = np.flatnonzero(sizes == size)
        step = max(_BLOCK_SIZE // (size * max(size, width)), 1)
        for start in range(0, len(clusters), step):
            block, matrix = clusters[start : start + step], (pointers, columns, values)
            yield _sum_cluster_products(block, size, bounds, matrix, positions, residuals)


def iter_cluster_shares(
    sample: LeverageSample,
    groups: Ints,
    scale: float,
    inverse: Floats,
    directions: Floats,
    terms: Sequence[Floats],
    basis: Floats,
) -> Iterator[UnitShares]:
    """Like `iter_row_shares`, for the clusters `groups` of the sample's rows."""
    width, upper = directions.shape[1], np.triu_indices(basis.shape[1])
    stacked, projections = np.hstack([directions, basis]), [term @ term.T for term in terms]
    for columns, grams, scores in _iter_cluster_blocks(sample, groups, width + basis.shape[1] ** 2):
        local, square = stacked[columns], (columns[:, :, None], columns[:, None])
        products, local_inverse = grams @ local, inverse[square]
        solved = local_inverse @ products
        variances = np.einsum("gij,gij->gj", local, products)[:, :width]
        entries = [
            (
                variances,
                np.einsum("gij,gij->gj", solved, products)[:, :width],
                (scores[:, None] @ local)[:, 0, :width] ** 2,
                variances**2,
            )
        ]
        hat = grams @ local_inverse if terms else grams
        for projection in projections:
            product = grams @ (local_projection := projection[square])
            entries.append(
                (
                    np.einsum("gii->g", product),
                    np.einsum("gij,gji->g", product, hat),
                    np.einsum("gi,gij,gj->g", scores, local_projection, scores),
                    np.einsum("gij,gji->g", product, product),
                )
            )
        variances, absorbed, squared_scores, norms = map(np.column_stack, zip(*entries))
        if not sample.is_complete:  # part of a cluster does not give its score; use the expectation
            squared_scores = scale * np.maximum(variances - absorbed, 0)
        yield UnitShares(
            variances,
            absorbed,
            squared_scores,
            norms,
            np.zeros(len(columns)),
            np.ones(len(columns)),
            (local[:, :, width:].mT @ products[:, :, width:])[:, *upper],
            np.tensordot(solved[:, :, width:], products[:, :, width:], ((0, 1), (0, 1))),
        )
