"""The term table and the table of checks."""

from collections.abc import Iterable
from math import prod

import numpy as np
import pandas as pd

from splinenet.diagnostics.checks import MAX_CONCURVITY, ResidualChecks
from splinenet.diagnostics.residuals import VarianceCheck
from splinenet.inference.term_tests import TermTest
from splinenet.splines.basis import CurvaturePrior

_TERM_COLUMNS = pd.Index(["edf", "statistic", "pvalue"])


def build_term_table(tests: Iterable[TermTest]) -> pd.DataFrame:
    """Return the tests of every term but the intercept."""
    shown = [test for test in tests if test.component.term.variables]
    values = np.reshape([(test.edf, test.statistic, test.pvalue) for test in shown], (-1, 3))
    labels = pd.Index([test.component.label for test in shown], name="term")
    return pd.DataFrame(values, labels, _TERM_COLUMNS.view())


def _find_dependence(checks: ResidualChecks, keys: tuple[str, ...]) -> VarianceCheck:
    """Return the worst check that involves one of `keys`; NaN if a saved model has none."""
    found = (each.check for each in checks.dependences if {each.along, each.within} & set(keys))
    missing = VarianceCheck(np.nan, np.nan)
    return min(found, key=lambda check: (not check.has_failed, check.pvalue), default=missing)


def build_check_table(tests: Iterable[TermTest], checks: ResidualChecks) -> pd.DataFrame:
    """Return the checks of every smooth."""
    rows = {}
    for test in tests:
        if bases := (component := test.component).term.bases:
            label, variance = component.label, checks.variances[component.label]
            k = prod(basis.free_count for basis in bases)
            size = k, test.edf, checks.basis_pvalues[label], not checks.is_too_small(label)
            rows[label] = (
                *size,
                test.concurvity,
                test.concurvity <= MAX_CONCURVITY,
                *variance,
                not variance.has_failed,
                *(dependence := _find_dependence(checks, component.term.keys)),
                not dependence.has_failed,
                prod(basis.initial_size or basis.free_count for basis in bases),
                bool((prior := bases[0].prior or CurvaturePrior()).log_scale_series),
                prior.correlation_length * np.ptp(bases[0].breaks),
            )
    names = ["k", "edf", "basis_pvalue", "basis_ok", "concurvity", "concurvity_ok"]
    names += ["noise_ratio", "noise_pvalue", "noise_ok"]
    names += ["dependence_ratio", "dependence_pvalue", "dependence_ok"]
    names += ["initial_k", "adaptive", "correlation_length"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), names)
