"""The calls that compare fits or name rows, with autoregressive errors."""

import pytest

import splinenet as sn
from splinenet.errors import OptionError
from tests.serial.series import simulate_panel

PANEL = simulate_panel().sample(frac=1, random_state=0)


def fit_terms(terms, data=PANEL):
    return sn.gam(f"y ~ {terms} + ar(t, by=g)", data).fit()


def test_anova_tests_the_added_terms_under_the_larger_fit():
    large = fit_terms("z + w")
    assert sn.anova(fit_terms("z"), large).pvalue.iloc[1] == pytest.approx(large.pvalues["w"])


def test_anova_does_not_compare_deviances():
    with pytest.raises(OptionError, match="differ only in their autoregressive errors"):
        sn.anova(sn.gam("y ~ z", PANEL).fit(), fit_terms("z"))
    with pytest.raises(OptionError, match="With autoregressive errors"):
        sn.anova(fit_terms("I(x + z)"), fit_terms("x + z"))


def test_an_influential_row_keeps_its_label():
    results = fit_terms("s(x) + z", PANEL.assign(y=PANEL.y + 30 * (PANEL.index == 70)))
    assert "Influential outlier at row 70," in results.summary().as_text()
