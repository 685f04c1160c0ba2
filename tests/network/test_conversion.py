import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splinenet as sn
from benchmarks.networks import SIZE_CASES, fit_case, get_training_domain
from tests.network.support import (
    get_data,
    get_fit,
    measure_max_error,
    predict_linear,
    sample_domain,
)

# The rows are drawn from the whole domain, so some are far from the training rows.
pytestmark = pytest.mark.filterwarnings("ignore:The standard error exceeds")

FORMULAS = [
    "y ~ 1",
    "y ~ x * g + epoch + C(site, contr.sum)",
    "y ~ s(x, k=8) + s(z, k=8) + g + w",
    "y ~ s(x, k=6) + s(w, k=6) + ti(x, w, k=5)",
    "y ~ te(x, z, k=(7, 5), degree=(3, 1))",
    "y ~ g + s(x, k=7, by=g)",
    "y ~ s(x, k=7, by=w) - 1",
    "y ~ s(hour, k=6, period=24) + s(hour, k=5)",
    "y ~ te(hour, x, k=5, degree=2, period=(24, None), by=g)",
    "y ~ s(epoch, k=8) + re(site) + offset(w)",
]


def parse_achievable_tol(error):
    return float(re.search(r"can reach tol=(\S+)\. ", str(error))[1])


@pytest.mark.parametrize("construction", ["compact", "paper"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_term_kind_stays_within_the_bound(formula, construction):
    res = get_fit(formula)
    net = res.to_network(tol=1e-3, construction=construction)
    assert (
        measure_max_error(net, res, sample_domain(res, net, np.random.default_rng(0), 400))
        <= net.error_bound
        <= 1e-3
    )


@st.composite
def draw_smooth(draw, columns):
    chosen = [columns.pop() for _ in range(draw(st.integers(1, min(3, len(columns)))))]
    degree = draw(st.integers(1, 5 if len(chosen) < 3 else 2))
    options = [f"degree={degree}"]
    if len(chosen) == 1 and draw(st.booleans()):
        fractions = draw(st.sets(st.integers(1, 999), min_size=6, max_size=9))
        options.append(
            f"knots={get_data()[chosen[0]].quantile(np.array(sorted(fractions)) / 1000).tolist()}"
        )
    else:
        options.append(f"k={degree + draw(st.integers(2, 12 // len(chosen) ** 2 + 2))}")
        options.append(f"knots={draw(st.sampled_from(['quantile', 'uniform']))!r}")
    if "hour" in chosen and draw(st.booleans()):
        periods = tuple(24 if name == "hour" else None for name in chosen)
        options.append(f"period={periods if len(chosen) > 1 else 24}")
    if by := draw(st.sampled_from([None, None, "g", "exposure"])):
        options.append(f"by={by}")
    kind = "s" if len(chosen) == 1 else draw(st.sampled_from(["te", "ti"]))
    return f"{kind}({', '.join(chosen + options)})"


@st.composite
def draw_formula(draw):
    columns = list(draw(st.permutations(["x", "z", "w", "hour", "epoch"])))
    terms = [draw(draw_smooth(columns)) for _ in range(draw(st.integers(1, 2)))]
    extras = ["g", "re(site)", "I(exposure**2):g", "offset(exposure)"]
    return "y ~ " + " + ".join(terms + sorted(draw(st.sets(st.sampled_from(extras), max_size=2))))


@pytest.mark.filterwarnings("ignore:The data cannot separate")
@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    formula=draw_formula(),
    tol=st.floats(-9, 0).map(lambda exponent: 10**exponent),
    dtype=st.sampled_from(["float64", "float64", "float32"]),
)
def test_random_models_satisfy_the_error_bound(formula, tol, dtype):
    res = sn.gam(formula, get_data()).fit()
    try:
        net = res.to_network(tol=tol, dtype=dtype)
    except sn.SplineNetError as error:
        assert dtype == "float32" or tol < 1e-6
        net = res.to_network(tol=(tol := parse_achievable_tol(error)), dtype=dtype)
    assert (
        measure_max_error(net, res, sample_domain(res, net, np.random.default_rng(0)))
        <= net.error_bound
        <= tol
    )


@pytest.mark.parametrize(
    "options", [{"tol": 1e-2}, {"tol": 1e-7}, {"tol": 1e-2, "construction": "paper"}]
)
def test_additive_terms_match_far_beyond_the_domain(options):
    res = get_fit("y ~ s(x, k=8) + s(z, k=8) + g + w")
    net = res.to_network(**options)
    far = np.random.default_rng(0).choice([-1000, -20, 0, 20, 1000], (len(get_data()), 3))
    data = get_data().assign(**dict(zip("xzw", (get_data()[list("xzw")] + far).T.to_numpy())))
    with pytest.warns(sn.SplineNetWarning, match="far outside"):
        actual = net.predict(data)
    assert abs(actual - predict_linear(res, data)).max() <= options["tol"]


@pytest.mark.parametrize("case", SIZE_CASES, ids=lambda case: f"{case.name}-{case.tolerance:g}")
def test_compact_networks_are_small(case):
    res, data = fit_case(case.name)
    tol = case.tolerance * np.ptp(res.fittedvalues)
    net = res.to_network(tol=tol, domain=get_training_domain(data))
    assert measure_max_error(net, res, data) <= net.error_bound <= tol
    assert net.n_weights <= case.max_weights


def test_loose_tol_gives_depth_one_and_tight_tol_stays_small():
    loose, tight = (get_fit(FORMULAS[2]).to_network(tol=tol) for tol in (1e-1, 1e-9))
    assert loose.depth == 1 < tight.depth
    assert tight.n_weights < 2000


def test_paper_network_accepts_m_and_has_the_depth_of_theorem_3():
    res = get_fit("y ~ te(x, w, k=5, knots='uniform')")
    nets = {m: res.to_network(construction="paper", m=m) for m in (4, 6)}
    assert nets[4].error_bound / nets[6].error_bound == pytest.approx(16)
    for m, net in nets.items():
        assert measure_max_error(net, res, get_data()) <= net.error_bound
        assert (2 * m + 3) * (4 + 2 - 3) <= net.depth <= (2 * m + 3) * (4 + 2 - 1) + 1


@pytest.mark.parametrize(
    ("formula", "family"),
    [(FORMULAS[2], "gaussian"), (FORMULAS[4], "gaussian"), ("event ~ s(x)", "binomial")],
)
def test_default_tolerance_is_small_relative_to_standard_errors(formula, family):
    res = get_fit(formula, family)
    prediction = res.get_prediction(get_data()).summary_frame()
    errors = abs(res.to_network().predict(get_data()) - prediction["mean"])
    assert 0 < (errors / prediction["mean_se"]).max() <= 0.011


def test_the_default_tolerance_does_not_grow_with_the_domain():
    with pytest.raises(sn.SplineNetError, match="small relative to the fit's standard errors"):
        get_fit("y ~ te(x, w, k=6)").to_network(domain={"x": (-1e15, 1e15)})


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("response", [lambda x: 3.3 + 0 * x, lambda x: 0 * x, lambda x: x**3])
def test_the_default_tolerance_works_without_noise(response, dtype):
    data = get_data().assign(y=response(get_data().x))
    res = sn.gam("y ~ s(x, k=8)", data).fit("ls")
    net = res.to_network(dtype=dtype)
    assert (
        measure_max_error(net, res, data)
        <= net.error_bound
        < (1e-8 if dtype == "float64" else 1e-4)
    )


@pytest.mark.parametrize(
    ("y", "x"), [("y + 1e9", "x"), ("y * 1e-8", "x * 1e-6"), ("y", "1.7e18 + 1e12 * x")]
)
def test_error_bound_holds_for_scaled_and_shifted_data(y, x):
    data = get_data().assign(y=get_data().eval(y), x=get_data().eval(x))
    res = sn.gam("y ~ s(x, k=8) + te(z, w, k=4)", data).fit()
    net = res.to_network()
    assert measure_max_error(net, res, data) <= net.error_bound < 1e-3 * data.y.std()


@pytest.mark.parametrize(("formula", "tol"), [(FORMULAS[2], 2e-4), ("y ~ te(x, w, k=6)", 2e-3)])
def test_float32_network_satisfies_its_bound(formula, tol):
    res = get_fit(formula)
    net = res.to_network(tol=tol, dtype="float32")
    arrays = [net.encode(get_data()), *(part for layer in net.layers for part in layer)]
    assert {array.dtype for array in arrays} == {np.dtype("float32")}
    assert (
        measure_max_error(net, res, sample_domain(res, net, np.random.default_rng(0)))
        <= net.error_bound
        <= tol
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x, k=8)", {"tol": 1e-300}),
        ("y ~ s(x, k=8)", {"tol": 1e-9, "dtype": "float32"}),
        ("y ~ s(epoch, k=8)", {"tol": 1e-3, "dtype": np.float32}),
        ("y ~ s(x, k=4, degree=2)", {"tol": 1e-15, "construction": "paper"}),
    ],
)
def test_rounding_error_message_states_an_achievable_tol(formula, options):
    res = get_fit(formula)
    with pytest.raises(sn.SplineNetError, match="Rounding in float") as error:
        res.to_network(**options)
    tol = parse_achievable_tol(error.value)
    net = res.to_network(**options | {"tol": tol})
    assert measure_max_error(net, res, get_data()) <= net.error_bound <= tol


@pytest.mark.parametrize("column", ["1e12 + x", "1e60 * x"])
def test_float32_raises_if_knots_are_not_representable(column):
    res = sn.gam("y ~ s(x, k=8)", get_data().assign(x=get_data().eval(column))).fit()
    with pytest.raises(sn.SplineNetError, match=r"No tolerance can be reached.*float64"):
        res.to_network(dtype="float32")


def test_paper_network_above_max_weights_raises(monkeypatch):
    monkeypatch.setattr("splinenet.network.assembly.MAX_WEIGHTS", 10_000)
    with pytest.raises(sn.SplineNetError, match=r'limit is 10,000.*construction="compact"'):
        get_fit(FORMULAS[4]).to_network(construction="paper")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": 0}, "tol must be"),
        ({"tol": np.nan}, "tol must be"),
        ({"tol": "1e-3"}, "tol must be"),
        ({"construction": "deep"}, "'compact', 'paper'"),
        ({"dtype": "float16"}, "'float64', 'float32'"),
        ({"m": 5}, 'construction="paper"'),
        ({"m": 5, "tol": 0.1, "construction": "paper"}, "either m or tol"),
        ({"m": 2.5, "construction": "paper"}, "an integer"),
        ({"m": 10**6, "construction": "paper"}, "from 1 to 40"),
        ({"domain": (0, 1)}, "must map names"),
        ({"domain": {"g": (0, 1)}}, "one of .*'x'"),
        ({"domain": {"x": (1, 0)}}, "increasing"),
        ({"domain": {"x": (0, np.inf)}}, "finite"),
        ({"domain": {"x": ("a", "b")}}, "kind"),
    ],
)
def test_invalid_options_are_named_in_the_error(options, message):
    with pytest.raises(sn.SplineNetError, match=message):
        get_fit(FORMULAS[2]).to_network(**options)
