"""Compiled loops over the levels of an eliminated factor.

Level i has q coefficients, and a sparse q-row matrix C_i of cross products with the dense columns.
Its non-zero columns are ``indices[bounds[i]:bounds[i + 1]]``, in any order, and `values` has one
row of q entries for each.
"""

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel


@compile_kernel
def gather_levels(starts: Ints, values: Floats, positions: Ints, levels: Ints, out: Floats) -> None:
    """Write each row's level and add its q entries to `out`, from the factor's segments."""
    width = out.shape[1]
    for s in range(starts.shape[0]):
        for i in range(starts.shape[1]):
            position = ~positions[starts[s, i]]
            level = position if width == 1 else position // width
            slot = position - level * width
            for lane in range(min(values.shape[2], width - slot)):
                if values[s, i, lane] != 0.0:
                    out[i, slot + lane] += values[s, i, lane]
                    levels[i] = level


@compile_kernel
def sum_runs(
    starts: Ints,
    values: Floats,
    scalar_count: int,
    weights: Floats,
    levels: Ints,
    entries: Floats,
    order: Ints,
    markers: Ints,
    run_levels: Ints,
    bounds: Ints,
    indices: Ints,
    cross: Floats,
    blocks: Floats,
) -> int:
    """Sum Z'WX and Z'WZ over each run of rows of one level, in `order`. Return the run count."""
    width, run, end, first = entries.shape[1], -1, 0, 0
    weighted = np.empty(width)
    for i in order:
        if levels[i] < 0:
            continue
        if run < 0 or levels[i] != run_levels[run]:
            run += 1
            run_levels[run], bounds[run], first = levels[i], end, end
            blocks[run] = 0.0
        for a in range(width):
            weighted[a] = weights[i] * entries[i, a]
            for b in range(width):
                blocks[run, a, b] += weighted[a] * entries[i, b]
        for s in range(starts.shape[0]):
            lane_count = 1 if s < scalar_count else values.shape[2]
            for lane in range(lane_count):
                value = values[s, i, lane]
                if value != 0.0:
                    column = np.uintp(starts[s, i] + lane)
                    if markers[column] < first:
                        markers[column], indices[end] = end, column
                        for a in range(width):
                            cross[end, a] = 0.0
                        end += 1
                    at = np.uintp(markers[column])
                    for a in range(width):
                        cross[at, a] += weighted[a] * value
    bounds[run + 1] = end
    return run + 1


@compile_kernel
def scatter_runs(
    levels: Ints,
    bounds: Ints,
    indices: Ints,
    values: Floats,
    blocks: Floats,
    cursors: Ints,
    out_indices: Ints,
    out_values: Floats,
    out_blocks: Floats,
) -> None:
    """Append each run's entries at its level's cursor, and add its block to the level's."""
    width = values.shape[1]
    for run, level in enumerate(levels):
        for a in range(width):
            for b in range(width):
                out_blocks[level, a, b] += blocks[run, a, b]
        shift = cursors[level] - bounds[run]
        for k in range(bounds[run], bounds[run + 1]):
            out_indices[k + shift] = indices[k]
            for a in range(width):
                out_values[k + shift, a] = values[k, a]
        cursors[level] = bounds[run + 1] + shift


@compile_kernel
def merge_duplicates(bounds: Ints, indices: Ints, values: Floats, markers: Ints) -> None:
    """Sum each level's entries that have the same column, in place."""
    end = start = 0
    for level in range(len(bounds) - 1):
        first = end
        for k in range(start, bounds[level + 1]):
            column = indices[k]
            if markers[column] < first:
                markers[column], indices[end] = end, column
                for a in range(values.shape[1]):
                    values[end, a] = values[k, a]
                end += 1
            else:
                for a in range(values.shape[1]):
                    values[markers[column], a] += values[k, a]
        start, bounds[level + 1] = bounds[level + 1], end


@compile_kernel
def invert_blocks(blocks: Floats, diagonals: Floats, roots: Floats) -> float:
    """Write the upper triangles R with R R' = (B + diag(d))^-1. Return the sum of log|B + d|."""
    width, total = blocks.shape[1], 0.0
    lower = np.empty((width, width))
    for i in range(len(blocks)):
        for a in range(width):
            for b in range(a + 1):
                value = blocks[i, a, b]
                for c in range(b):
                    value -= lower[a, c] * lower[b, c]
                if b < a:
                    lower[a, b] = value / lower[b, b]
                else:  # only rounding makes the data's part negative
                    pivot = max(max(value, 0.0) + diagonals[i, a], 1e-300)
                    lower[a, a] = np.sqrt(pivot)
                    total += np.log(pivot)
            for b in range(width):
                value = 1.0 if b == a else 0.0
                for c in range(b, a):
                    value -= lower[a, c] * roots[i, b, c]
                roots[i, b, a] = value / lower[a, a]
    return total


@compile_kernel
def add_level_products(
    bounds: Ints, indices: Ints, values: Floats, left: Floats, right: Floats, half: Floats
) -> None:
    """Add to `half` a matrix A with A + A' = sum of C_i' L_i R_i' C_i, for a symmetric L_i R_i'."""
    width, rank = left.shape[1], left.shape[2]
    rows = np.zeros((4, half.shape[0]))
    for level in range(len(bounds) - 1):
        first, count = np.uintp(bounds[level]), np.uintp(bounds[level + 1] - bounds[level])
        columns = indices[first : first + count]
        for a in range(0, rank, 2):  # two outer products share each scattered addition
            b, is_pair = min(a + 1, rank - 1), a + 1 < rank
            for k in range(count):
                s = t = u = v = 0.0
                for c in range(width):
                    value = values[first + k, c]
                    s, t = s + left[level, c, a] * value, t + left[level, c, b] * value
                    u, v = u + right[level, c, a] * value, v + right[level, c, b] * value
                rows[0, k], rows[1, k], rows[2, k], rows[3, k] = s, t * is_pair, u, v
            for k in range(count):
                row, s, t = half[np.uint32(columns[k])], rows[0, k], rows[1, k]
                for j in range(k):
                    row[np.uint32(columns[j])] += s * rows[2, j] + t * rows[3, j]
                row[np.uint32(columns[k])] += (s * rows[2, k] + t * rows[3, k]) / 2


@compile_kernel
def compute_level_quadratics(
    bounds: Ints, indices: Ints, values: Floats, matrix: Floats, half: Floats
) -> None:
    """Add to ``half[i]`` a matrix A with A + A' = C_i V C_i', for a symmetric V."""
    width = values.shape[1]
    rows = np.zeros((2, matrix.shape[0]))
    for level in range(len(bounds) - 1):
        first, count = np.uintp(bounds[level]), np.uintp(bounds[level + 1] - bounds[level])
        columns = indices[first : first + count]
        for a in range(0, width, 2):
            b = min(a + 1, width - 1)
            for k in range(count):
                rows[0, k], rows[1, k] = values[first + k, a], values[first + k, b]
                row = matrix[np.uint32(columns[k])]
                entry = row[np.uint32(columns[k])] / 2
                s, t = entry * rows[0, k], entry * rows[1, k]
                for j in range(k):
                    entry = row[np.uint32(columns[j])]
                    s, t = s + entry * rows[0, j], t + entry * rows[1, j]
                for c in range(width):
                    half[level, a, c] += s * values[first + k, c]
                    if b > a:
                        half[level, b, c] += t * values[first + k, c]


@compile_kernel
def multiply_levels(
    bounds: Ints, indices: Ints, values: Floats, right: Floats, out: Floats
) -> None:
    """Write ``out[j, i] = C_i right[j]``."""
    for level in range(len(bounds) - 1):
        first, last = np.uintp(bounds[level]), np.uintp(bounds[level + 1])
        for j in range(len(right)):
            for a in range(values.shape[1]):
                total = 0.0
                for k in range(first, last):
                    total += values[k, a] * right[j, np.uint32(indices[k])]
                out[j, level, a] = total


@compile_kernel
def add_transposed_levels(
    bounds: Ints, indices: Ints, values: Floats, right: Floats, out: Floats
) -> None:
    """Add the sum of ``C_i' right[j, i]`` to ``out[j]``."""
    for level in range(len(bounds) - 1):
        first, last = np.uintp(bounds[level]), np.uintp(bounds[level + 1])
        for j in range(len(right)):
            for a in range(values.shape[1]):
                factor = right[j, level, a]
                if factor != 0.0:
                    for k in range(first, last):
                        out[j, np.uint32(indices[k])] += values[k, a] * factor


@compile_kernel
def compute_row_products(
    bounds: Ints,
    indices: Ints,
    values: Floats,
    matrix: Floats,
    starts: Ints,
    segments: Floats,
    levels: Ints,
    entries: Floats,
    out: Floats,
) -> None:
    """Write z' C_i V x for each row, with x in `starts` and `segments`, and z in `entries`."""
    loadings = np.empty(matrix.shape[0])
    for i, level in enumerate(levels):
        out[i] = 0.0
        if level < 0:
            continue
        first, count = np.uintp(bounds[level]), np.uintp(bounds[level + 1] - bounds[level])
        columns = indices[first : first + count]
        for k in range(count):
            total = 0.0
            for a in range(values.shape[1]):
                total += entries[i, a] * values[first + k, a]
            loadings[k] = total
        for s in range(starts.shape[0]):
            for lane in range(segments.shape[2]):
                value = segments[s, i, lane]
                if value != 0.0:
                    row, total = matrix[starts[s, i] + lane], 0.0
                    for k in range(count):
                        total += loadings[k] * row[np.uint32(columns[k])]
                    out[i] += value * total


@compile_kernel
def subtract_level_rows(
    bounds: Ints, indices: Ints, values: Floats, levels: Ints, entries: Floats, out: Floats
) -> None:
    """Subtract z' C_i from each row of `out`, for z in `entries`."""
    for i, level in enumerate(levels):
        if level >= 0:
            for k in range(bounds[level], bounds[level + 1]):
                for a in range(values.shape[1]):
                    out[i, indices[k]] -= entries[i, a] * values[k, a]


@compile_kernel
def multiply_blocks(left: Floats, right: Floats, out: Floats) -> None:
    """Write the products of two stacks of small matrices; `left` may have a single one."""
    for i in range(len(right)):
        at = i if len(left) > 1 else 0
        for a in range(left.shape[1]):
            for j in range(right.shape[2]):
                total = 0.0
                for b in range(left.shape[2]):
                    total += left[at, a, b] * right[i, b, j]
                out[i, a, j] = total
