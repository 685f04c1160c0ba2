"""Compiled loops over a design whose rows are stored as segments.

A segment is four adjacent entries of a row: ``values[s, i]`` occupies the columns of row i from
``starts[s, i]``. A cubic smooth is one segment, a two-margin tensor four, and a factor one with
three zeros. Four doubles fill a vector register, so each loop works on whole segments. A segment
may extend past the last column, so every vector and matrix argument has `LANES` padding columns.

The intrinsics are defined here because a change in another file does not invalidate numba's cache.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel

LANES = 4
_TILE_ROWS = 500  # rows that fit in the L1 cache between the steps of the binary search
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _SegmentType(types.Type):
    def __init__(self) -> None:
        super().__init__("Segment")


@register_model(_SegmentType)
class _SegmentModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_segment = _SegmentType()
type _Lowering = tuple[Any, Callable[..., Any]]


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any = _VECTOR) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), to.as_pointer())


@intrinsic
def _load_vec(_: Any, array: Any = None, at: Any = None) -> _Lowering:
    """``array.flat[at:at + 4]``"""
    return _segment(array, types.intp), lambda context, builder, signature, args: builder.load(
        _get_pointer(context, builder, signature, args), align=8
    )


@intrinsic
def _store_vec(_: Any, array: Any = None, at: Any = None, value: Any = None) -> _Lowering:
    """``array.flat[at:at + 4] = value``"""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_pointer(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _segment), emit_code


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for lane in range(LANES):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


def _emit_fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


@intrinsic
def _fill_vec(_: Any, scalar: Any = None) -> _Lowering:
    """Broadcast `scalar` to all lanes."""
    return _segment(types.float64), lambda _, builder, __, args: _emit_broadcast(builder, args[0])


@intrinsic
def _load_scalar(_: Any, array: Any = None, at: Any = None) -> _Lowering:
    """Broadcast ``array.flat[at]`` to all lanes."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, args, ir.DoubleType())
        return _emit_broadcast(builder, builder.load(pointer))

    return _segment(array, types.intp), emit_code


@intrinsic
def _multiply_vec(_: Any, left: Any = None, right: Any = None) -> _Lowering:
    """``left * right``"""
    return _segment(_segment, _segment), lambda _, builder, __, args: builder.fmul(*args)


@intrinsic
def _fma(_: Any, left: Any = None, right: Any = None, addend: Any = None) -> _Lowering:
    """``left * right + addend``"""
    signature = _segment(_segment, _segment, _segment)
    return signature, lambda _, builder, __, args: _emit_fma(builder, *args)


@intrinsic
def _add_product(
    _: Any, array: Any = None, at: Any = None, left: Any = None, right: Any = None
) -> _Lowering:
    """``array.flat[at:at + 4] += left * right``"""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, args)
        total = _emit_fma(builder, args[2], args[3], builder.load(pointer, align=8))
        builder.store(total, pointer, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _segment, _segment), emit_code


@intrinsic
def _sum_lanes(_: Any, value: Any = None) -> _Lowering:
    """The sum of the lanes."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], ir.IntType(32)(i)) for i in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_segment), emit_code


@compile_kernel
def evaluate_basis(
    x: Floats,
    edges: Floats,
    bucket_starts: Ints,
    search_step: int,
    scalings: Floats,
    table: Floats,
    offset: int,
    starts: Ints,
    out: Floats,
) -> None:
    """Write the B-splines that are non-zero at each x, from the pieces of a `PieceTable`."""
    n = x.shape[0]
    piece_count, segment_count, power_count = table.shape[0], table.shape[1], table.shape[2]
    pieces, flat = starts[segment_count - 1], scalings.flat
    origin, last_bucket = edges[1], bucket_starts.shape[0] - 1.0
    bucket_scale = last_bucket / (scalings[piece_count - 1, 0] - origin)
    for tile in range(0, n, _TILE_ROWS):
        first, last = np.uintp(tile), np.uintp(n if tile + _TILE_ROWS > n else tile + _TILE_ROWS)
        # The loops are separate so that LLVM vectorizes the arithmetic ones over the rows.
        for i in range(first, last):
            bucket = (x[i] - origin) * bucket_scale
            bucket = bucket if bucket > 0.0 else 0.0
            pieces[i] = np.int32(bucket if bucket < last_bucket else last_bucket)
        for i in range(first, last):
            pieces[i] = bucket_starts[np.uint32(pieces[i])]
        # A binary search with the rows innermost has no branch to mispredict.
        step = search_step
        while step > 1:
            for i in range(first, last):
                pieces[i] += step * (x[i] >= edges[np.uintp(pieces[i] + step)])
            step >>= 1
        for s in range(segment_count):
            for i in range(first, last):
                pieces[i] = piece = pieces[i] + (x[i] >= edges[np.uintp(pieces[i] + 1)])
                u = _fill_vec((x[i] - flat[np.uintp(2 * piece)]) * flat[np.uintp(2 * piece + 1)])
                at = (piece * segment_count + s) * power_count * LANES
                value = _fma(_load_vec(table, at), u, _load_vec(table, at + LANES))
                if power_count == 4:
                    value = _fma(value, u, _load_vec(table, at + 2 * LANES))
                    value = _fma(value, u, _load_vec(table, at + 3 * LANES))
                else:
                    for power in range(2, power_count):
                        value = _fma(value, u, _load_vec(table, at + power * LANES))
                _store_vec(out, (s * n + np.intp(i)) * LANES, value)
        last_offset = offset + (segment_count - 1) * LANES
        for i in range(first, last):
            pieces[i] += last_offset - (pieces[i] > 0) - (pieces[i] == piece_count - 1)
        for s in range(segment_count - 1):
            for i in range(first, last):
                starts[s, i] = pieces[i] - (segment_count - 1 - s) * LANES


@compile_kernel
def multiply_rowwise(
    left_starts: Ints,
    left: Floats,
    width: int,
    stride: int,
    right_starts: Ints,
    right: Floats,
    starts: Ints,
    out: Floats,
) -> None:
    """Write the row-wise Kronecker product of `width` adjacent entries with the right design."""
    right_count, n = right_starts.shape
    for a in range(width):
        for r in range(right_count):
            s = a * right_count + r
            for i in range(n):
                starts[s, i] = (left_starts[0, i] + a) * stride + right_starts[r, i]
            for i in range(n):
                factor = _load_scalar(left, ((a >> 2) * n + i) * LANES + (a & 3))
                value = _load_vec(right, (r * n + i) * LANES)
                _store_vec(out, (s * n + i) * LANES, _multiply_vec(factor, value))


@compile_kernel
def add_gram(
    starts: Ints,
    values: Floats,
    scalar_count: int,
    has_intercept: bool,
    weights: Floats,
    r: Floats,
    half: Floats,
    offsets: Ints,
) -> None:
    """Add to `half` a matrix A such that A + A' = X'WX, with r'X in its last padding row.

    The first `scalar_count` segments use only their first entry, and with `has_intercept`
    segment 0 is a column of ones at index 0. A square `half` stores A by rows. If `half` is `LANES`
    times as wide, ``half[j]`` stores each row's four entries for the segments that start at j.
    """
    segment_count, n = starts.shape
    size, tile_size = half.shape[0], offsets.shape[0] - 1
    row_step, col_step = (size, 1) if half.shape[1] == size else (LANES, size * LANES)
    last_row = (size - 1) * row_step
    for tile in range(0, n, tile_size):
        count = n - tile if tile + tile_size > n else tile_size
        if has_intercept:
            weight = total = 0.0
            for j in range(count):
                weight, total = weight + weights[np.uintp(tile + j)], total + r[np.uintp(tile + j)]
            half[0, 0] += weight / 2
            half.flat[last_row] += total
        for s in range(int(has_intercept), segment_count):
            left_at, width = (s * n + tile) * LANES, 1 if s < scalar_count else LANES
            for j in range(count):
                start, value = starts[s, np.uintp(tile + j)], _load_vec(values, left_at + j * LANES)
                at, weighted = (
                    start * col_step,
                    _multiply_vec(_load_scalar(weights, tile + j), value),
                )
                _add_product(half, at + last_row, _load_scalar(r, tile + j), value)
                if has_intercept:
                    _add_product(half, at, _fill_vec(1.0), weighted)
                at, weighted = at + start * row_step, _multiply_vec(_fill_vec(0.5), weighted)
                _add_product(half, at, _load_scalar(values, left_at + j * LANES), weighted)
                if width > 1:
                    for lane in range(1, LANES):
                        factor = _load_scalar(values, left_at + j * LANES + lane)
                        _add_product(half, at + lane * row_step, factor, weighted)
            for t in range(s + 1, segment_count):
                for j in range(count):
                    i = np.uintp(tile + j)
                    offsets[j] = starts[s, i] * row_step + starts[t, i] * col_step
                # The next offset is loaded early, so it does not depend on this row's stores.
                next_at, right_at = offsets[0], (t * n + tile) * LANES
                for j in range(count):
                    at, next_at = next_at, offsets[j + 1]
                    value = _load_vec(values, right_at + j * LANES)
                    weighted = _multiply_vec(_load_scalar(weights, tile + j), value)
                    _add_product(half, at, _load_scalar(values, left_at + j * LANES), weighted)
                    if width > 1:
                        for lane in range(1, LANES):
                            factor = _load_scalar(values, left_at + j * LANES + lane)
                            _add_product(half, at + lane * row_step, factor, weighted)


@compile_kernel
def multiply_vector(starts: Ints, values: Floats, vector: Floats, out: Floats) -> None:
    """Write X b."""
    segment_count, n = starts.shape
    for i in range(n):
        total = _fill_vec(0.0)
        for s in range(segment_count):
            value = _load_vec(values, (s * n + i) * LANES)
            total = _fma(value, _load_vec(vector, starts[s, i]), total)
        out[i] = _sum_lanes(total)


@compile_kernel
def add_transposed(starts: Ints, values: Floats, r: Floats, groups: Ints, out: Floats) -> None:
    """Add X'r over each group's rows to that group's row of `out`."""
    segment_count, n = starts.shape
    for i in range(n):
        row = groups[i] * out.shape[1]
        factor = _fill_vec(r[i])
        for s in range(segment_count):
            _add_product(out, row + starts[s, i], factor, _load_vec(values, (s * n + i) * LANES))


@compile_kernel
def compute_quadratic(starts: Ints, values: Floats, matrix: Floats, out: Floats) -> None:
    """Write the diagonal of X V X' for a symmetric V."""
    segment_count, n = starts.shape
    stride = matrix.shape[1]
    for i in range(n):
        total = _fill_vec(0.0)
        for s in range(segment_count):
            row = starts[s, i] * stride
            a = b = c = d = _fill_vec(0.0)
            multiplier = _fill_vec(1.0)
            for t in range(s, segment_count):
                other = _multiply_vec(multiplier, _load_vec(values, (t * n + i) * LANES))
                multiplier = _fill_vec(2.0)
                at = row + starts[np.uintp(t), i]
                a = _fma(other, _load_vec(matrix, at), a)
                b = _fma(other, _load_vec(matrix, at + stride), b)
                c = _fma(other, _load_vec(matrix, at + 2 * stride), c)
                d = _fma(other, _load_vec(matrix, at + 3 * stride), d)
            total = _fma(a, _fill_vec(values[s, i, 0]), _fma(b, _fill_vec(values[s, i, 1]), total))
            total = _fma(c, _fill_vec(values[s, i, 2]), _fma(d, _fill_vec(values[s, i, 3]), total))
        out[i] = _sum_lanes(total)


@compile_kernel
def add_lagged(
    starts: Ints, values: Floats, scalar_count: int, r: Floats, span: int, upper: Floats
) -> None:
    """Add the upper triangle of the sum of u_t c_t', where u_t is row t times r_t.

    c_t is the sum of (1 - |l| / span) u_(t+l). The weights are triangular, so the second difference
    of c involves three rows for any `span`. The last two rows of `upper` hold c and its first
    difference, and its width is a multiple of `LANES`.
    """
    segment_count, n = starts.shape
    width = upper.shape[1]
    smoothed, slope = (upper.shape[0] - 2) * width, (upper.shape[0] - 1) * width
    for t in range(-span, n):
        for side in range(-1, 2):
            other = t + side * span
            if 0 <= other < n:
                factor = _fill_vec((1.0 if side else -2.0) * r[other] / span)
                for s in range(segment_count):
                    value = _load_vec(values, (s * n + other) * LANES)
                    _add_product(upper, slope + starts[s, other], factor, value)
        for s in range(segment_count if t >= 0 else 0):
            start, left_at, factor = starts[s, t], (s * n + t) * LANES, _load_scalar(r, t)
            a = _multiply_vec(factor, _load_scalar(values, left_at))
            b = _multiply_vec(factor, _load_scalar(values, left_at + 1))
            c = _multiply_vec(factor, _load_scalar(values, left_at + 2))
            d = _multiply_vec(factor, _load_scalar(values, left_at + 3))
            for j in range(start - start % LANES, width, LANES):
                at, window = start * width + j, _load_vec(upper, smoothed + j)
                _add_product(upper, at, a, window)
                if s >= scalar_count:
                    _add_product(upper, at + width, b, window)
                    _add_product(upper, at + 2 * width, c, window)
                    _add_product(upper, at + 3 * width, d, window)
        for j in range(0, width, LANES):
            _add_product(upper, smoothed + j, _fill_vec(1.0), _load_vec(upper, slope + j))
