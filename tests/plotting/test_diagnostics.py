import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from statsmodels.genmod import families

import splinenet as sn
from splinenet.families import resolve_family
from tests.models import fit_model, make_table


def draw_tweedie(rng, mean, weights):
    """Draw from a Tweedie with power 1.5 and dispersion 2: a Poisson sum of exponentials."""
    return rng.gamma(rng.poisson(weights * mean**0.5), mean**0.5 / weights)


@pytest.mark.parametrize(
    ("family", "scale", "draw"),
    [
        ("gaussian", 4, lambda rng, mean, w: rng.normal(mean, 2 / w**0.5)),
        ("binomial", 1, lambda rng, mean, w: rng.binomial(w, mean) / w),
        ("poisson", 1, lambda rng, mean, w: rng.poisson(mean * w) / w),
        ("poisson", 3, lambda rng, mean, w: rng.negative_binomial(mean * w / 2, 1 / 3) / w),
        ("nb", 1, lambda rng, mean, w: rng.negative_binomial(2 * w, 2 / (2 + mean)) / w),
        ("gamma", 0.5, lambda rng, mean, w: rng.gamma(2 * w, mean / (2 * w))),
        ("inverse_gaussian", 0.5, lambda rng, mean, w: rng.wald(mean, 2 * w)),
        (families.Tweedie(var_power=1.5), 2, draw_tweedie),
    ],
)
def test_quantile_residuals_are_normal_only_under_the_true_model(family, scale, draw):
    rng = np.random.default_rng(1)
    mean, weights = rng.uniform(0.1, 0.7, 4000), rng.integers(1, 5, 4000)
    y, family = draw(rng, mean, weights), resolve_family(family)
    specified, misspecified = (
        family.compute_quantile_residuals(y, m, scale, weights) for m in (mean, 1.4 * mean)
    )
    assert (
        stats.kstest(specified, "norm").pvalue > 0.001 > stats.kstest(misspecified, "norm").pvalue
    )


def test_overdispersed_proportion_residuals_have_unit_variance():
    rng, mean, trials = np.random.default_rng(1), np.full(4000, 0.3), np.full(4000, 41)
    y = rng.binomial(41, rng.beta(0.3 * 9, 0.7 * 9, 4000)) / 41  # 1 + 40 / 10 times the variance
    residuals = resolve_family("binomial").compute_quantile_residuals(y, mean, 5, trials)
    assert residuals.std() == pytest.approx(1, abs=0.05)


def test_diagnostic_panels_plot_standardized_residuals():
    res, (figure, axes) = fit_model("curves"), plt.subplots(2, 2)
    assert res.plot_diagnostics(ax=axes) is figure
    standardized = res.resid / res.scale**0.5
    np.testing.assert_allclose(axes[0, 0].lines[1].get_ydata(), np.sort(standardized))
    np.testing.assert_allclose(axes[0, 1].lines[1].get_data(), [res.fittedvalues, standardized])
    np.testing.assert_allclose(axes[1, 1].lines[1].get_ydata(), make_table().y)


def test_large_data_is_subsampled_and_labeled():
    x = np.linspace(0, 1, 100_000)
    res = sn.gam("y ~ x", {"x": x, "y": np.random.default_rng(0).normal(x)}).fit()
    ax = res.plot_diagnostics().axes[2]
    rows, residuals = ax.lines[1].get_data()
    assert len(rows) <= 5000
    assert ax.get_xlabel() == "row (5,000 of 100,000 shown)"
    np.testing.assert_allclose(residuals, res.resid[rows.astype(int)] / res.scale**0.5)


@pytest.mark.parametrize("slope", [0, 1])
def test_noise_free_response_has_finite_axes(slope):
    table = make_table(60).assign(y=lambda df: 3 + slope * df.x)
    res = sn.gam("y ~ s(x, k=4) + te(u, w, k=3)", table).fit()
    for figure in res.plot(), res.plot(scale="response"), res.plot_diagnostics():
        assert all(np.isfinite(ax.get_ylim()).all() and ax.has_data() for ax in figure.axes)
