import numpy as np
import pytest

from splinenet.posterior import posterior
from splinenet.posterior.correction import Correction


@pytest.fixture
def uncorrected_covariance(monkeypatch):
    """Make intervals conditional on the smoothing parameters, as the stored numbers are."""

    def make_zero_correction(each):
        return Correction(np.empty((len(each.coef), 0)), np.zeros(len(each.coef)))

    monkeypatch.setattr(posterior, "compute_correction", make_zero_correction)
