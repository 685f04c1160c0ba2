"""Forward additive regression: the path from the kept terms, one column at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from splinenet.arrays import Floats
from splinenet.selection.blocks import BlockCrossProducts, CandidateGroup
from splinenet.selection.criteria import SelectionCriterion
from splinenet.selection.kernels import ALIASING_TOLERANCE

MAX_STEPS_WITHOUT_IMPROVEMENT = 10


@dataclass(frozen=True)
class PathStep:
    """The model after `column` has entered. `df` excludes the kept terms."""

    column: str | None
    df: int
    rss: float
    criterion: float


def extend_basis(basis: Floats, vectors: Floats) -> Floats:
    """Orthonormalize the unit `vectors` against the rows of `basis`, and append the unaliased."""
    rows = np.concatenate([basis, vectors])
    size = len(basis)
    for vector in vectors:
        for _ in range(2):  # the second pass removes the rounding error of the first
            vector = vector - (rows[:size] @ vector) @ rows[:size]
        if (remaining := vector @ vector) > ALIASING_TOLERANCE:
            rows[size] = vector / np.sqrt(remaining)
            size += 1
    return rows[:size]


def iter_forward_path(
    response: Floats,
    kept_basis: Floats,
    groups: Sequence[CandidateGroup],
    criterion: SelectionCriterion,
    max_steps: int,
) -> Iterator[PathStep]:
    """Yield the model of the kept terms, and then the model after each column that enters.

    `kept_basis` has orthonormal rows, the first constant. The paper's step adds the block that
    minimizes the residual sum of squares. An adaptive step adds the column and resolution that
    minimize the criterion. At a new minimum, the resolution of selected columns is then increased
    while the criterion decreases, because removing other effects can make finer detail significant.
    """
    search = _ForwardSearch(response, kept_basis, groups, criterion)
    column, minimum, minimum_step = None, np.inf, 0
    for step in range(max_steps + 1):
        if search.criterion_value < minimum:
            # Refining a column that did not lower the criterion could select noise.
            while criterion.is_adaptive and search.refine_model():
                pass
            minimum, minimum_step = search.criterion_value, step
        yield PathStep(
            column, len(search.basis) - len(kept_basis), search.rss, search.criterion_value
        )
        if (
            step in (max_steps, minimum_step + MAX_STEPS_WITHOUT_IMPROVEMENT)
            or search.rss <= search.floor
        ):
            return
        column = search.add_best_column()
        if column is None:
            return


class _ForwardSearch:
    """The current model, and every candidate's score as an addition to it."""

    def __init__(
        self,
        response: Floats,
        kept_basis: Floats,
        groups: Sequence[CandidateGroup],
        criterion: SelectionCriterion,
    ) -> None:
        self.criterion = criterion
        self.residual = response - response.mean()
        self.residual -= self.residual.mean()
        # A smaller sum of squares is rounding error, of the response or of the arithmetic.
        self.floor = max(
            1e-30 * float(response @ response),
            1e-14 * float(self.residual @ self.residual),
            1e-300,
        )
        self.blocks = [
            BlockCrossProducts(group, self.residual, criterion.is_adaptive) for group in groups
        ]
        # The search can use half of the residual degrees of freedom of the kept terms.
        self.max_basis_size = len(kept_basis) + (len(response) - len(kept_basis)) // 2
        self.basis = kept_basis
        self.penalty = 0.0
        # Powers of the selected columns' raw values, orthogonalized against the model.
        self.powers = np.empty((0, len(response)))
        self._project_out(kept_basis[1:])

    @property
    def criterion_value(self) -> float:
        """log(RSS / n) plus the accumulated penalty."""
        return math.log(max(self.rss, self.floor) / len(self.residual)) + self.penalty

    def add_best_column(self) -> str | None:
        """Add the best new column and return its name, or None if no column can enter."""
        score, blocks, j = self._find_best(in_model=False)
        if score == np.inf:
            return None
        if self.criterion.is_adaptive and blocks.candidates.read_column is not None:
            powers = _compute_powers(blocks.candidates.read_column(j))
            self.powers = np.vstack([self.powers, powers - powers @ self.basis.T @ self.basis])
        self._add_directions(blocks.add_candidate(j), is_new_column=True)
        return blocks.candidates.names[j]

    def refine_model(self) -> bool:
        """Add the best direction of a selected column if it lowers the criterion."""
        score, blocks, j = self._find_best(in_model=True)
        square_norms = np.einsum("ij,ij->i", self.powers, self.powers)
        self.powers, square_norms = (
            self.powers[square_norms > ALIASING_TOLERANCE],
            square_norms[square_norms > ALIASING_TOLERANCE],
        )
        if len(square_norms) and len(self.basis) < self.max_basis_size:
            gains = (self.powers @ self.residual) ** 2 / square_norms
            best = gains.argmax()
            remaining = max(self.rss - gains[best], self.floor)
            if remaining * self._compute_inflation(1)[1, 1] < min(score, self.rss):
                self._add_directions(
                    self.powers[best, None] / np.sqrt(square_norms[best]), is_new_column=False
                )
                return True
        if score >= self.rss:
            return False
        self._add_directions(blocks.add_candidate(j), is_new_column=False)
        return True

    def _find_best(self, in_model: bool) -> tuple[float, BlockCrossProducts, int]:
        minima = []
        for blocks in self.blocks:
            scores = np.where((blocks.entered_counts > 0) == in_model, blocks.scores, np.inf)
            minima.append((float(scores.min()), blocks, int(scores.argmin())))
        return min(minima, key=lambda entry: entry[0])

    def _add_directions(self, vectors: Floats, is_new_column: bool) -> None:
        parameter_count = len(self.basis)
        self.basis = extend_basis(self.basis, vectors)
        added_count = np.array(len(self.basis) - parameter_count)
        self.penalty += float(
            self.criterion.compute_penalty(added_count, parameter_count, is_new_column)
        )
        self._project_out(self.basis[parameter_count:])

    def _project_out(self, directions: Floats) -> None:
        loadings = directions @ self.residual
        self.residual = self.residual - loadings @ directions
        self.rss = float(self.residual @ self.residual)
        self.powers -= self.powers @ directions.T @ directions
        for blocks in self.blocks:
            blocks.project_out(directions, loadings)
            blocks.update_scores(
                self.rss, self.floor, self._compute_inflation(len(blocks.candidates.table))
            )

    def _compute_inflation(self, width: int) -> Floats:
        """Return exp(penalty) by rank, for a new column and for a selected one.

        Its product with the RSS orders additions like the criterion. The paper uses the RSS only.
        """
        parameter_count = len(self.basis)
        ranks = np.arange(min(width, max(0, self.max_basis_size - parameter_count)) + 1.0)
        penalties = [
            self.criterion.compute_penalty(ranks, parameter_count, new) for new in (True, False)
        ]
        return np.exp(np.multiply(penalties, self.criterion.is_adaptive))


def _compute_powers(values: Floats) -> Floats:
    """Return a column and its square, centered, with unit norm and zero for missing values.

    A spline of the ranks cannot represent a linear effect in a long tail. Its residual there would
    mask weaker columns and select correlated ones.
    """
    centered = values - np.nanmean(values)
    centered /= np.nanmax(np.abs(centered))
    powers = np.array([centered, centered**2 - np.nanmean(centered**2)])
    powers[:, np.isnan(values)] = 0.0
    return powers / np.linalg.norm(powers, axis=1, keepdims=True).clip(ALIASING_TOLERANCE)
