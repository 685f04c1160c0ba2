"""The information criteria: log(RSS / n) plus a penalty for each addition to the model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from splinenet.arrays import Floats

CRITERIA = ("ebic", "paper")
_FALSE_ENTRY_PROBABILITY = 0.03


@dataclass(frozen=True)
class SelectionCriterion:
    """One of `CRITERIA`, for a search among `n_candidates` blocks of `block_size` splines."""

    name: str
    row_count: int
    n_candidates: int
    block_size: int

    @property
    def is_adaptive(self) -> bool:
        """Whether a column enters with only the directions that lower the criterion."""
        return self.name == "ebic"

    def compute_penalty(
        self, added_count: Floats, parameter_count: int, is_new_column: bool
    ) -> Floats:
        """Return the penalty for `added_count` parameters added to `parameter_count` others."""
        n, p = self.row_count, self.n_candidates
        if self.name == "paper":
            return added_count * (np.log(n) + 2 * np.log(p * self.block_size)) / n
        if not is_new_column:
            return added_count * np.log(n) / n
        # The asymptotic penalty is too low with few residual degrees of freedom. For a noise column
        # the ratio of new to old RSS is Beta distributed, which gives a lower bound: the best of p
        # exceeds it with at most _FALSE_ENTRY_PROBABILITY, summed over all resolutions.
        ranks = np.maximum(added_count, 1.0)
        ratio = betaincinv(
            (n - parameter_count - ranks) / 2,
            ranks / 2,
            _FALSE_ENTRY_PROBABILITY * 2 / 3**ranks / p,
        )
        return np.maximum((added_count * np.log(n) + 2 * np.log(p)) / n, -np.log(ratio))
