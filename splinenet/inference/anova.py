"""Compare nested fits."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from splinenet.arrays import Ints
from splinenet.data.source import Source
from splinenet.errors import OptionError
from splinenet.fitting.fit import Fit
from splinenet.inference.absorption import absorb_levels
from splinenet.inference.marginal_likelihood import can_compare_likelihoods, compare_likelihoods
from splinenet.inference.nestedness import Samples, find_unnested_term
from splinenet.inference.term_tests import (
    Significance,
    plan_score_tests,
    run_component_test,
    run_joint_test,
    run_score_tests,
)
from splinenet.posterior.profile import Profile
from splinenet.posterior.reference import adjust_for_search, compute_f_pvalue


class ComparisonInputs(NamedTuple):
    """What a comparison needs from a fit's rows or stored statistics."""

    test_added: Callable[[Ints], Significance]
    get_marginal_llf: Callable[[], float]


def _find_added_indices(small: Fit, large: Fit) -> Ints | None:
    """Return the coordinates that `large` adds, or None if its terms do not contain the other's."""
    unmatched = {term.signature for term in small.design.terms}
    signatures, posterior, added = {t.signature for t in large.design.terms}, large.posterior, []
    for term in large.design.terms:
        if term.signature in unmatched:
            unmatched.remove(term.signature)
            continue
        if term.is_eliminated:
            return None
        indices = np.concatenate([posterior.get_indices(each) for each in term.components])
        if (
            len(term.bases) == 1
            and term.by is None
            and not term.predictor
            and (line := (term.keys[0], 1)) in unmatched - signatures
        ):
            if (~(is_curved := posterior.reparameterization.roughness[indices] > 0)).sum() == 1:
                unmatched.remove(line)
                indices = indices[is_curved]
        elif any(
            vector[term.columns].any() and not term.start <= column < term.columns.stop
            for column, vector, _ in large.design.orthogonalizations
        ):
            return None  # another column's orthogonalization mixes its coefficient into this term's
        added.append(indices)
    return None if unmatched else np.concatenate([np.arange(0), *added])


def run_added_test(
    fit: Fit,
    indices: Ints,
    sources: Sequence[Source],
    get_score_tests: Callable[[], Mapping[str, Significance]],
) -> Significance:
    """Test the coordinates at `indices`. One whole component gets its test of the term table."""
    posterior = fit.test_posterior
    for component in fit.design.components:
        if np.array_equal(posterior.get_indices(component), indices):
            test = run_component_test(fit, posterior, component, get_score_tests())
            return Significance(test.statistic, test.pvalue)
    absorbed, sources = absorb_levels(fit, sources)
    tests = plan_score_tests(absorbed, sources[0], {"added": indices}) if sources else {}
    scores = run_score_tests(absorbed, sources, tests)
    return scores.get("added") or run_joint_test(Profile.from_indices(posterior, indices))


def _compare_fits(
    small: Fit, large: Fit, inputs: Mapping[Fit, ComparisonInputs]
) -> tuple[Significance, str]:
    """Return the test of nested fits, and its name."""
    is_unpenalized = not (small.posterior.penalty.any() or large.posterior.penalty.any())
    is_robust, same_family = (
        large.posterior.sandwich is not None,
        small.family.constants == large.family.constants,
    )
    orders = [len(f.autoregression.params) if f.autoregression else 0 for f in (small, large)]
    added = _find_added_indices(small, large)
    if (
        orders[0] == orders[1]
        and (added is None or large.method == "ml")
        and can_compare_likelihoods(small, large)
    ):
        gain = inputs[large].get_marginal_llf() - inputs[small].get_marginal_llf()
        return Significance(*compare_likelihoods(small, large, gain)), "likelihood ratio"
    if (
        not (is_unpenalized and same_family and not is_robust and not any(orders))
        and added is not None
    ):
        if not len(added) and orders[0] != orders[1]:
            raise OptionError(
                "The fits differ only in their autoregressive errors; compare their aic."
            )
        if not len(added):
            return Significance(0, 1), "added terms"
        return inputs[large].test_added(added), "added terms"
    if is_robust or any(orders):
        cause = "a robust covariance" if is_robust else "autoregressive errors"
        raise OptionError(
            f"With {cause}, anova needs one model to have all the terms of the other; "
            "use term_table() or minimax_test() on the larger."
        )
    if not (same_family or large.family.has_likelihood):
        raise OptionError(
            f"Two {large.family} fits have different losses, so anova needs one model to have all "
            "the terms of the other."
        )
    if not same_family:
        raise OptionError(
            "Deviances at different alphas are not comparable; give both models the same "
            "family=sm.families.NegativeBinomial(alpha=...)."
        )
    df = max(large.posterior.reference_df - small.posterior.reference_df, 1.0)
    ratio = max(small.deviance - large.deviance, 0.0) / df / large.scale
    significance = Significance(ratio, compute_f_pvalue(ratio, df, large.posterior.scale_df))
    return significance, "deviance" if is_unpenalized else "deviance, approximate"


def _order_nested(first: Fit, second: Fit, samples: Samples) -> tuple[Fit, Fit]:
    """Return the smaller model and the larger, or refuse two that are not nested."""
    orders = [(first, second, samples), (second, first, samples and (samples[1], samples[0]))]
    orders.sort(key=lambda order: (_find_added_indices(*order[:2]) is None, order[0].edf))
    labels = []
    for small, large, pair in orders:
        if (term := find_unnested_term(small, large, pair)) is None:
            return small, large
        labels.append(term.label)
    raise OptionError(
        f"The models are not nested: only one has {labels[0]}, and only the other has {labels[1]}. "
        "Compare their aic, or test each against a model with both terms."
    )


def build_anova_table(
    fits: Sequence[Fit], samples: Sequence[Samples], inputs: Mapping[Fit, ComparisonInputs]
) -> pd.DataFrame:
    """Test each fit against the one before it, whichever of the two is the larger."""
    rows = [[fits[0].df_resid, fits[0].deviance, *[np.nan] * 4, ""]]
    for (before, fit), pair in zip(pairwise(fits), samples):
        small, large = _order_nested(before, fit, pair)
        (statistic, pvalue), name = _compare_fits(small, large, inputs)
        known = {component.label for component in small.design.components}
        search_count = large.count_searches(
            c for c in large.design.components if c.label not in known
        )
        changes = before.df_resid - fit.df_resid, before.deviance - fit.deviance
        test = float(statistic), adjust_for_search(float(pvalue), search_count), name
        rows.append([fit.df_resid, fit.deviance, *changes, *test])
    names = ["df_resid", "deviance", "df_diff", "deviance_diff", "statistic", "pvalue", "test"]
    return pd.DataFrame(rows, pd.Index([fit.encoding.formula for fit in fits], name="model"), names)
