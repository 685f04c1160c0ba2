"""The meat for clustered errors: the sum over groups of each one's score times itself."""

from functools import partial
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel
from splinenet.data.source import Source
from splinenet.errors import DataError
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.rank import compute_whitening
from splinenet.splines.kernels import LANES

_MAX_PASS_SIZE = 4_000_000
_LEVERAGE_FREE_GROUPS = 200  # per degree of freedom of the smooths: their leverage is then under 1%


class _GroupSums(NamedTuple):
    """Sums by group: of the score times each column, and of the information times each column.

    The second layer of `sums` may be absent. The last column has the sums without the design.
    """

    groups: Ints
    sums: Floats


def count_groups(source: Source) -> int:
    """Return the number of groups of a grouped source."""

    def count_in_batch(batch: Batch) -> int:
        assert batch.groups is not None
        return int(batch.groups.max()) + 1

    return source.reduce(count_in_batch, max)


@compile_kernel
def _add_rows(groups: Ints, partial_sums: Floats, sums: Floats) -> None:
    """``sums[:, groups] += partial_sums``, without the two copies that numpy would make."""
    for layer in range(partial_sums.shape[0]):
        for i in range(partial_sums.shape[1]):
            group = np.uintp(groups[i])
            for j in range(partial_sums.shape[2]):
                sums[layer, group, j] += partial_sums[layer, i, j]


def _merge_sums(size: int, parts: list[_GroupSums]) -> _GroupSums:
    parts = [partial_sums for partial_sums in parts if len(partial_sums.groups)]
    if len(parts) == 1:
        return parts[0]
    layer_count, _, width = parts[0].sums.shape
    sums = np.zeros((layer_count, size, width))
    for partial_sums in parts:
        _add_rows(partial_sums.groups, partial_sums.sums, sums)
    return _GroupSums(np.arange(size), sums)


def _append_sums(size: int, left: list[_GroupSums], right: list[_GroupSums]) -> list[_GroupSums]:
    parts = left + right
    return [_merge_sums(size, parts)] if sum(len(p.groups) for p in parts) > 3 * size else parts


def _correct_for_leverage(fit: Fit, sums: Floats) -> Floats:
    """Add to each group's score the part of its mean residual that the smooths absorbed.

    A smooth of a covariate that is shared within groups fits the groups' own errors. This is
    HC3's correction applied to the groups' means, beyond the leverage of the other terms.
    """
    (scores, totals), (residuals, weights) = sums[:, :, :-LANES], sums[:, :, -1]
    posterior, weights = fit.posterior, np.maximum(weights, 1e-300)
    rotated = posterior.reparameterization.restrict_rows(totals.T).T
    others = [posterior.get_indices(c) for c in fit.design.components if not c.term.bases]
    indices = np.concatenate([np.empty(0, int), *others])
    gram = posterior.hessian.get_gram_block(indices, indices) + np.diag(posterior.penalty[indices])
    base_leverage = np.sum((rotated[:, indices] @ compute_whitening(gram)) ** 2, axis=1) / weights
    leverage = np.einsum("ij,ji->i", rotated, posterior.hessian.solve(rotated.T)) / weights
    inflation = np.maximum(leverage - base_leverage, 0) / np.maximum(1 - leverage, 0.01)
    return scores + totals * (inflation * residuals / weights)[:, None]


def compute_cluster_meat(fit: Fit, source: Source) -> tuple[Floats, int]:
    """Return the meat in the design's columns, and the number of groups.

    Each pass over the rows takes as many groups as fit in a fixed amount of memory.
    """
    design = fit.design
    group_count = count_groups(source)
    if group_count < 2:
        raise DataError('cov_type="cluster" needs at least two groups, but groups= has only one.')
    smooth_edf = sum(fit.posterior.get_edf(c) for c in design.components if c.term.bases)
    layer_count = 1 + (group_count < _LEVERAGE_FREE_GROUPS * smooth_edf)
    step = max(_MAX_PASS_SIZE // (layer_count * design.size), design.size)

    def sum_batch(first: int, size: int, batch: Batch) -> list[_GroupSums]:
        assert batch.groups is not None
        if size < group_count:
            batch = batch.take(
                np.flatnonzero((batch.groups >= first) & (batch.groups < first + size))
            )
        assert batch.groups is not None
        present = np.bincount(batch.groups - first, minlength=size) > 0
        indices = np.cumsum(present, dtype=np.int32) - np.int32(1)
        sums = np.zeros((layer_count, indices[-1] + 1, design.size + LANES))
        for part, chunk in design.iter_chunks(batch):
            assert part.groups is not None
            state, groups = fit.evaluate_rows(part, chunk), indices[part.groups - first]
            for layer, values in zip(sums, (state.score, state.information)):
                chunk.add_transposed(values, layer, groups)
                if layer_count > 1:
                    layer[:, -1] += np.bincount(groups, values, len(layer))
        return [_GroupSums(np.flatnonzero(present), sums)]

    meat = np.zeros((design.size, design.size))
    for first in range(0, group_count, step):
        size = min(step, group_count - first)
        parts = source.reduce(partial(sum_batch, first, size), partial(_append_sums, size))
        sums = _merge_sums(size, parts).sums
        scores = _correct_for_leverage(fit, sums) if layer_count > 1 else sums[0]
        meat += (scores.T @ scores)[: design.size, : design.size]
    return meat, group_count
