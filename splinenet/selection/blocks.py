"""Groups of candidates that share a regressor table, and their partial cross products."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from splinenet.arrays import Floats, Ints, Mask
from splinenet.selection import kernels
from splinenet.threads import map_threads

_CHUNK_VALUE_COUNT = 200_000
_MIN_LEVERAGE_LIMIT = 0.02  # this leverage is acceptable at any row count


def split_columns(column_count: int, row_count: int) -> list[slice]:
    """Split the columns into chunks, each of which is one task for the thread pool."""
    step = max(1, _CHUNK_VALUE_COUNT // row_count)
    return [slice(start, min(start + step, column_count)) for start in range(0, column_count, step)]


@dataclass(frozen=True, eq=False)
class CandidateGroup:
    """Columns as `codes`, of shape (columns, rows), that index one `table` of regressors.

    If `is_nested`, any leading rows of `table` form a valid block; otherwise all enter together.
    Only `usable` columns can enter. ``read_column(j)`` returns the raw values of numeric column j.
    """

    names: list[str]
    codes: Ints
    table: Floats
    is_nested: bool
    usable: Mask
    has_ties_or_missing: Mask
    read_column: Callable[[int], Floats] | None = None


class BlockCrossProducts:
    """G = Z'QZ and c = Z'r for each candidate's block Z, where Q projects out the model.

    Adding a block lowers the RSS by c' G^-1 c. The initial model is the intercept, whose residual
    is `response`. ``entered_counts[j]`` is the number of directions of candidate j in the model.
    """

    def __init__(self, candidates: CandidateGroup, response: Floats, is_adaptive: bool) -> None:
        self.candidates = candidates
        (count, row_count), (width, code_count) = candidates.codes.shape, candidates.table.shape
        self.entered_counts = np.zeros(count, np.intp)
        self.scores = np.empty(count)
        self._is_partial = is_adaptive and candidates.is_nested
        self._resolutions = np.zeros(count, np.intp)
        self._code_limits = np.where(candidates.has_ties_or_missing, code_count, row_count)
        self._slots, self._means, self._transforms, self._max_resolutions = _orthonormalize_group(
            candidates, self._is_partial
        )
        is_nonzero = np.diagonal(self._transforms, axis1=1, axis2=2) != 0
        self._gram = np.eye(width) * is_nonzero[self._slots, None]
        self._cross = np.zeros((count, width))
        self.project_out(response[None], np.array([-1.0]), shrink=0.0)  # c = Z'y

    def project_out(self, directions: Floats, loadings: Floats, shrink: float = 1.0) -> None:
        """Update G and c for new orthonormal model `directions` U, with `loadings` U'r."""
        codes, table = self.candidates.codes, self.candidates.table

        def update_chunk(chunk: slice) -> None:
            blocks = codes[chunk], table, self._code_limits[chunk], self._slots[chunk]
            state = self._gram[chunk], self._cross[chunk]
            kernels.project_out(
                *blocks, self._means, self._transforms, directions, loadings, shrink, *state
            )

        list(map_threads(update_chunk, split_columns(*codes.shape)))

    def update_scores(self, rss: float, floor: float, inflation: Floats) -> None:
        """Recompute `scores`; see `kernels.score_resolutions`."""
        state = self._gram, self._cross, self.entered_counts, self._max_resolutions
        kernels.score_resolutions(
            *state, rss, floor, inflation, self._is_partial, self.scores, self._resolutions
        )

    def add_candidate(self, j: int) -> Floats:
        """Raise candidate j to its best resolution; return the new directions, as rows."""
        table, new = self.candidates.table, slice(self.entered_counts[j], self._resolutions[j])
        self.entered_counts[j], self._max_resolutions[j] = new.stop, len(table)
        transforms, means = self._transforms[self._slots[j], new], self._means[self._slots[j]]
        by_code = transforms @ table - (transforms @ means)[:, None]
        return np.pad(by_code, ((0, 0), (0, 1)))[:, self.candidates.codes[j]]


def _orthonormalize_group(
    group: CandidateGroup, is_partial: bool
) -> tuple[Ints, Floats, Floats, Ints]:
    """Return each column's slot, each slot's means and transform, and the maximum resolutions.

    Complete columns without ties are permutations of each other, so they share slot 0.
    """
    (count, row_count), width = group.codes.shape, len(group.table)
    limit = np.inf
    if is_partial:
        # A tied column must not enter at a resolution with high-leverage rows: among thousands of
        # columns, some would fit the outliers of heavy-tailed noise. The limit is the leverage of
        # the extreme ranks of a column without ties.
        limit = max(_MIN_LEVERAGE_LIMIT, float(group.table[:, 0] @ group.table[:, 0]) / row_count)
    irregular = np.flatnonzero(group.usable & group.has_ties_or_missing)
    indices = np.append(np.flatnonzero(~group.has_ties_or_missing)[:1], irregular)
    slots = np.zeros(count, np.intp)
    slots[irregular] = np.arange(len(indices) - len(irregular), len(indices))
    size = max(1, len(indices))
    means, transforms = np.zeros((size, width)), np.zeros((size, width, width))
    supported_counts = np.zeros(size, np.intp)

    def orthonormalize_chunk(chunk: slice) -> None:
        outputs = means[chunk], transforms[chunk], supported_counts[chunk]
        kernels.orthonormalize_blocks(group.codes, group.table, indices[chunk], limit, *outputs)

    list(map_threads(orthonormalize_chunk, split_columns(len(indices), row_count)))
    max_resolutions = np.where(group.has_ties_or_missing, supported_counts[slots], width)
    return slots, means, transforms, max_resolutions * group.usable
