import numpy as np
import pytest

from splinenet import gam
from splinenet.errors import DataError, FormulaError
from tests.partitioned.helpers import assert_same_fit, simulate_data, split_frame

DATA = simulate_data(600).assign(
    seconds=lambda data: 1.7e9 + 1e5 * data.x,
    step=lambda data: np.floor(4 * data.x),
    incomplete=lambda data: data.u.where(data.w < 1.7),
    y=lambda data: data.y.where(data.z < 4),
)


@pytest.mark.parametrize(
    "terms",
    [
        "center(z) + scale(seconds) + standardize(u)",
        "s(scale(np.log(z)), k=6) + center(flag)",
        "scale(z, center=False) + scale(u, 2.0, ddof=0) + scale(w, scale=3.0)",
        "I(center(u) * center(w)) + scale(center(z)**2) + incomplete",
        "scale(incomplete.fillna(0)) + offset(center(u))",
        "poly(x, 6) + poly(z, degree=3) + poly(u, 2, raw=True)",
        "poly(step, 3) + poly(u)",
        "bs(x, knots=[0.3, 0.6]) + C(center(u) > 0)",
        "0 + cr(x, knots=[0.3, 0.6], lower_bound=0)",
    ],
)
def test_state_is_that_of_all_complete_rows(terms):
    fractions = [0, 0.002, 0.004, *np.linspace(0.1, 1, 10)]
    actual, expected = (
        gam(f"y ~ {terms}", data).fit() for data in (split_frame(DATA, fractions), DATA)
    )
    assert_same_fit(actual, expected)
    new = DATA[DATA.y.notna() & DATA.incomplete.notna()][100:103]
    np.testing.assert_allclose(actual.predict(new), expected.predict(new), rtol=1e-8)


@pytest.mark.parametrize(
    "term",
    ["bs(x, df=5)", "cr(x, 4)", "cc(x, knots=[0.5], constraints='center')", "scale(poly(x, 2))"],
)
def test_unsupported_transform_is_named_in_the_error(term):
    with pytest.raises(FormulaError, match=rf"In {term[:2]}.* cannot be learned across"):
        gam(f"y ~ {term}", split_frame(DATA))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("center(g)", "needs numbers"),
        ("poly(step, 4)", "more distinct values"),
        ("poly(x, 1.5)", "non-negative integer"),
        ("scale(x, unknown=1)", "Cannot compute"),
        ("scale(0 * x)", "must be finite"),
    ],
)
def test_invalid_argument_raises_data_error(term, message):
    with pytest.raises(DataError, match=message):
        gam(f"y ~ {term}", split_frame(DATA))
