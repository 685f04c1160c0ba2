"""The compiled kernels of the search.

A candidate is a row of `codes`. Its regressors are the orthonormal rows of
``Z' = transform @ (table[:, codes] - means)``, and zero where the code is ``table.shape[1]``, which
means missing. Z is never built: Z'u follows from the sums of u by code.
"""

import numba
import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel

# A direction is aliased if less than this fraction of its sum of squares is outside the model.
ALIASING_TOLERANCE = 1e-9
# A table direction with a smaller mean square on a column is treated as zero.
_MIN_MEAN_SQUARE = 1e-14


@numba.njit(fastmath={"reassoc", "contract"})  # a sum vectorizes only if it can be reordered
def _compute_dot(table: Floats, row: int, vector: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += table[row, i] * vector[i]
    return total


@compile_kernel
def encode_ranks(values: Floats, order: Ints, codes: Ints, value_counts: Ints) -> None:
    """Fill `codes` with the mid-ranks of each row of `values`.

    `value_counts` receives each row's non-missing count, distinct count and mode frequency.

    `order` sorts each row, NaN last. With n values, rank r (from 0) has code r, rank r + 1/2 has
    code n + r, and NaN has code 2n - 1, so a column without ties uses the table's first half only.
    The ranks of an incomplete column are rescaled to the same range.
    """
    n = values.shape[1]
    for j in range(len(values)):
        row, sorted_indices = values[j], order[j]
        present = n
        while present > 0 and np.isnan(row[sorted_indices[present - 1]]):
            present -= 1
            codes[j, sorted_indices[present]] = 2 * n - 1
        start = distinct = mode_count = 0
        while start < present:
            stop = start + 1
            while stop < present and row[sorted_indices[stop]] == row[sorted_indices[start]]:
                stop += 1
            doubled = start + stop - 1
            if present < n:
                doubled = round((start + stop) * n / present) - 1
            for i in range(start, stop):
                codes[j, sorted_indices[i]] = doubled // 2 + doubled % 2 * n
            distinct, mode_count = distinct + 1, max(mode_count, stop - start)
            start = stop
        value_counts[j, 0], value_counts[j, 1], value_counts[j, 2] = present, distinct, mode_count


@compile_kernel
def orthonormalize_blocks(
    codes: Ints,
    table: Floats,
    indices: Ints,
    max_leverage: float,
    means: Floats,
    transforms: Floats,
    supported_counts: Ints,
) -> None:
    """Fill the `means` and the lower triangular `transforms` of the candidates at `indices`.

    Gram-Schmidt runs on the distinct codes, weighted by their counts. Ties can make a direction
    linearly dependent; its row of the transform is then zero. `supported_counts` receives the
    number of leading directions, at least one, for which no row exceeds `max_leverage`.
    """
    (width, missing), n = table.shape, codes.shape[1]
    counts, distinct_codes = np.zeros(missing + 1), np.empty(n, np.uintp)
    roots, leverage, unit_vectors = np.empty(n), np.empty(n), np.empty((width, min(n, missing)))
    vector = np.empty(n)
    for j in range(len(indices)):
        size = 0
        for code in codes[indices[j]]:
            if counts[code] == 0.0 and code != missing:
                distinct_codes[size] = code
                size += 1
            counts[code] += 1.0
        present, counts[missing] = n - counts[missing], 0.0
        for i in range(size):
            roots[i], leverage[i], counts[distinct_codes[i]] = (
                np.sqrt(counts[distinct_codes[i]]),
                0.0,
                0.0,
            )
        supported_counts[j] = width
        for a in range(width):
            total = 0.0
            for i in range(size):
                total += roots[i] ** 2 * table[a, distinct_codes[i]]
            means[j, a], transforms[j, a, a] = total / present, 1.0
            for i in range(size):
                vector[i] = roots[i] * (table[a, distinct_codes[i]] - total / present)
            for _ in range(2):  # the second pass removes the rounding error of the first
                for b in range(a):
                    projection = _compute_dot(unit_vectors, b, vector, size)
                    for i in range(size):
                        vector[i] -= projection * unit_vectors[b, i]
                    for k in range(b + 1):
                        transforms[j, a, k] -= projection * transforms[j, b, k]
            total = 0.0
            for i in range(size):
                total += vector[i] ** 2
            scale = 1 / np.sqrt(total) if total > _MIN_MEAN_SQUARE * n else 0.0
            for k in range(a + 1):
                transforms[j, a, k] *= scale
            for i in range(size):
                unit_vectors[a, i] = scale * vector[i]
                leverage[i] += (unit_vectors[a, i] / roots[i]) ** 2
                if leverage[i] > max_leverage and a < supported_counts[j]:
                    supported_counts[j] = max(a, 1)


@compile_kernel
def project_out(
    codes: Ints,
    table: Floats,
    code_limits: Ints,
    slots: Ints,
    means: Floats,
    transforms: Floats,
    directions: Floats,
    loadings: Floats,
    shrink: float,
    gram: Floats,
    cross: Floats,
) -> None:
    """For each centered direction u, with w = Z'u: gram -= shrink w w' and cross -= loading w.

    A candidate's non-missing codes are below its entry of `code_limits`, and `slots` indexes its
    means and transform. Only the lower triangle of `gram` is updated.
    """
    width, missing = table.shape
    sums = np.zeros(missing + 1)
    table_sums, products = np.empty(width), np.empty(width)
    for j in range(len(codes)):
        code_limit, slot = code_limits[j], slots[j]
        for d in range(len(directions)):
            for i in range(codes.shape[1]):
                sums[codes[j, i]] += directions[d, i]
            for a in range(width):
                # u sums to zero, so its sum on the present rows is minus that on the others.
                table_sums[a] = (
                    _compute_dot(table, a, sums, code_limit) + means[slot, a] * sums[missing]
                )
                total = 0.0
                for b in range(a + 1):
                    total += transforms[slot, a, b] * table_sums[b]
                products[a] = total
                cross[j, a] -= loadings[d] * total
                for b in range(a + 1):
                    gram[j, a, b] -= shrink * total * products[b]
            for i in range(code_limit):
                sums[i] = 0.0
            sums[missing] = 0.0


@compile_kernel
def score_resolutions(
    gram: Floats,
    cross: Floats,
    first: Ints,
    last: Ints,
    rss: float,
    floor: float,
    inflation: Floats,
    is_nested: bool,
    scores: Floats,
    resolutions: Ints,
) -> None:
    """Score each candidate's directions from `first` on by the minimum of ``rss * inflation``.

    `inflation` has a row for new columns, a row for those in the model, and a column per rank.
    Gaussian elimination splits the RSS reduction c' G^-1 c into one term per direction, so one
    elimination scores every prefix of a nested block. The score is infinite for a block that adds
    no rank, or a rank beyond the columns of `inflation`.
    """
    width = cross.shape[1]
    schur, reduced = np.empty((width, width)), np.empty(width)
    for j in range(len(gram)):
        for a in range(width):
            reduced[a] = cross[j, a]
            for b in range(a + 1):
                schur[a, b] = gram[j, a, b]
        scores[j] = np.inf
        remaining_rss, rank = rss, 0
        for k in range(first[j], last[j]):
            if schur[k, k] > ALIASING_TOLERANCE:
                remaining_rss -= reduced[k] ** 2 / schur[k, k]
                rank += 1
                for a in range(k + 1, last[j]):
                    ratio = schur[a, k] / schur[k, k]
                    reduced[a] -= ratio * reduced[k]
                    for b in range(k + 1, a + 1):
                        schur[a, b] -= ratio * schur[b, k]
            elif is_nested and k == 0:
                break  # The column has the same ranks as one in the model.
            if (is_nested or k == last[j] - 1) and 0 < rank < inflation.shape[1]:
                score = max(remaining_rss, floor) * inflation[min(first[j], 1), rank]
                if score < scores[j]:
                    scores[j], resolutions[j] = score, k + 1
