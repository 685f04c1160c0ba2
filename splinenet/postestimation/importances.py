"""How much each term varies the linear predictor."""

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.postestimation.rows import TableReducer
from splinenet.prediction.rows import iter_term_values


def compute_importances(fit: Fit, reduce_tables: TableReducer) -> pd.Series:
    """Return the mean absolute deviation of each component but the intercepts, in two passes."""
    components = fit.design.components

    def compute_means(centers: Floats | None) -> Floats:
        def sum_rows(_: pd.DataFrame, batch: Batch) -> Floats:
            parts = iter_term_values(fit, batch)
            if centers is not None:
                parts = (np.abs(values - center) for values, center in zip(parts, centers))
            return np.array([*map(np.sum, parts), batch.size])

        totals = reduce_tables(sum_rows)
        return totals[:-1] / totals[-1]

    importances = pd.Series(compute_means(compute_means(None)), [c.label for c in components])
    return importances[[bool(each.term.variables) for each in components]].rename("importance")
