"""Differences and ratios of predictions, row by row or between two averages."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from splinenet.arrays import Floats
from splinenet.errors import DataError, OptionError, require_choice, require_flags
from splinenet.fitting.states import predict_predictors
from splinenet.formula import EncodedRows
from splinenet.postestimation.estimates import Estimates
from splinenet.postestimation.responses import Response
from splinenet.postestimation.rows import (
    Evaluator,
    TableReducer,
    combine_matrices,
    sum_predictions,
)

type _Side = tuple[Floats, Any]  # predictions, and their gradients as the rows of a matrix


@dataclass(frozen=True, eq=False)
class Contrast:
    """The options of `Results.get_contrast`."""

    response: Response
    kind: str
    simultaneous: bool
    alpha: float

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, ("difference", "ratio"))
        require_flags(simultaneous=self.simultaneous)
        if self.kind == "ratio" and self.response.which == "linear":
            raise OptionError(
                'kind="ratio" has no meaning for which="linear". For an odds ratio or a rate '
                'ratio, take np.exp of the estimate and the limits of kind="difference".'
            )

    def _compare_sides(self, new: _Side, reference: _Side, index: pd.Index) -> pd.DataFrame:
        """Return the frame. A ratio has the interval and the test of its logarithm."""
        sides = [new, reference]
        if self.kind == "ratio":
            if (least := np.nanmin([new[0], reference[0]], initial=1)) <= 0:
                raise DataError(
                    f'kind="ratio" needs positive predictions, and one is {least:.3g}; use '
                    'kind="difference", or a family with a log link.'
                )
            sides = [(np.log(v), sparse.diags_array(np.nan_to_num(1 / v)) @ g) for v, g in sides]
        (values, gradients), (base_values, base_gradients) = sides
        estimates = Estimates(self.response.fit, values - base_values, gradients - base_gradients)
        frame = estimates.to_frame(index, self.alpha, self.simultaneous)
        if self.kind == "ratio":
            names = ["estimate", "lower", "upper"]
            with np.errstate(over="ignore"):
                frame[names] = np.exp(frame[names])
            frame["se"] *= frame["estimate"]
        return frame

    def _predict_side(self, encoded: EncodedRows, row_count: int) -> _Side:
        """Return `row_count` rows, with the outputs of each adjacent. A missing row is NaN."""
        response, batch = self.response, encoded.batch
        matrices = Evaluator(response.fit).build_matrices(batch)
        linear = predict_predictors(response.fit, batch)
        values = response.compute_values(linear)
        blocks = [combine_matrices(s, matrices) for s in response.compute_slopes(linear, values)]
        gradients = sparse.vstack([*blocks, sparse.csr_array((1, blocks[0].shape[1]))], "csr")
        positions = np.arange(values.size, dtype=float).reshape(values.shape).T
        positions = np.nan_to_num(encoded.expand_rows(positions), nan=values.size).astype(int)
        indices = np.broadcast_to(positions, (row_count, len(values))).ravel()
        return np.append(values, np.nan)[indices], gradients[indices]

    def compare_rows(self, new: EncodedRows, reference: EncodedRows) -> pd.DataFrame:
        """Compare each row with the one at its position in `reference`, or with its only row."""
        index, labels = new.full_index, self.response.labels
        if len(reference.full_index) not in (1, count := len(index)):
            raise DataError(
                f"reference has {len(reference.full_index):,} rows and new has {count:,}; give "
                "one row, as many as new has, or average=True."
            )
        if labels is not None:
            levels = [index.get_level_values(k).repeat(len(labels)) for k in range(index.nlevels)]
            index = pd.MultiIndex.from_arrays([*levels, list(labels) * count])
        sides = (self._predict_side(each, count) for each in (new, reference))
        return self._compare_sides(next(sides), next(sides), index)

    def compare_averages(self, new: TableReducer, reference: TableReducer) -> pd.DataFrame:
        response, sides = self.response, []
        evaluator, size = Evaluator(response.fit), response.fit.design.size
        for reduce_tables in new, reference:
            totals = reduce_tables(lambda _, batch: sum_predictions(response, evaluator, batch))
            means = totals / totals[:, -1:]
            sides.append((means[:, -2], sparse.csr_array(means[:, :size])))
        return self._compare_sides(sides[0], sides[1], pd.Index(response.labels or [0]))
