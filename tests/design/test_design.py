import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from splinenet.data.quantiles import compute_quantile_sketches
from splinenet.data.source import MemorySource
from splinenet.design.design import Design
from splinenet.errors import OptionError
from splinenet.formula import prepare_data
from splinenet.linalg.chunks import CrossProducts, pad_columns
from splinenet.terms.build import build_terms, choose_bases
from tests.oracles import compute_row_kronecker, evaluate_dense_basis, simulate_sample

DATA = simulate_sample(2500)
DUMMIES = pd.get_dummies(DATA.g).to_numpy(float)


def build_design(formula, data=DATA):
    prepared = prepare_data(formula, data, scope={})
    sketches = compute_quantile_sketches(MemorySource(prepared.batch), prepared.encoding.smooths)
    bases = choose_bases(prepared.encoding, sketches, lambda spec, margin: 7)
    return Design(build_terms(prepared.encoding, bases)), prepared.batch


def evaluate_splines(term):
    pairs = zip(term.keys, term.bases)
    return compute_row_kronecker(
        [evaluate_dense_basis(DATA[key], b.knots, b.degree) for key, b in pairs]
    )


ONE = np.ones((len(DATA), 1))
CASES = {
    "s(x) + s(z, degree=5) + g": lambda a, b: [
        ONE,
        DUMMIES[:, 1:],
        evaluate_splines(a),
        evaluate_splines(b),
    ],
    "te(x, z, v, k=(4, 5, 6), degree=(1, 3, 4)) - 1": lambda a: [evaluate_splines(a)],
    "te(x, z, v, w, k=3, degree=2)": lambda a: [ONE, evaluate_splines(a)],
    "g + te(x, z, by=g)": lambda a: [
        ONE,
        DUMMIES[:, 1:],
        compute_row_kronecker([DUMMIES, evaluate_splines(a)]),
    ],
    "s(x, by=w) + re(g)": lambda a: [ONE, DUMMIES, DATA[["w"]].to_numpy() * evaluate_splines(a)],
    "x + z + v + w + truth + x:g": lambda: [
        ONE,
        DATA[["x", "z", "v", "w", "truth"]].to_numpy(),
        DATA[["x"]].to_numpy() * DUMMIES[:, 1:],
    ],
}


@pytest.mark.parametrize("formula", CASES)
@pytest.mark.parametrize("product_count", [0, 10**9])
def test_every_operation_equals_the_dense_design_s(formula, product_count):
    design, batch = build_design(f"y ~ {formula}")
    dense = np.hstack(CASES[formula](*design.smooths))
    rng = np.random.default_rng(1)
    b, root, w = rng.normal(size=design.size), rng.normal(size=(design.size, 3)), DATA.w.to_numpy()
    rows, products = design.evaluate_chunk(batch), CrossProducts(design.size, product_count)
    assert_allclose(design.multiply_vector(batch, b), dense @ b, atol=1e-12)
    assert_allclose(
        rows.compute_quadratic(pad_columns(root @ root.T)), ((dense @ root) ** 2).sum(1), atol=1e-11
    )
    products.add_chunk(rows, w, batch.response)
    gram, score = products.get_totals()
    assert_allclose(gram, dense.T @ (dense * w[:, None]), atol=1e-9)
    assert_allclose(score, batch.response @ dense, atol=1e-9)
    tent = np.maximum(1 - abs(np.subtract.outer(*[np.arange(len(w))] * 2)) / 7, 0)
    assert_allclose(
        rows.compute_lagged_gram(w, 7, design.size), dense.T * w @ tent @ (dense.T * w).T, atol=1e-7
    )
    sums = np.zeros((3, design.size + 4))
    rows.add_transposed(w, sums, DUMMIES.argmax(axis=1).astype(np.int32))
    assert_allclose(sums[:, :-4], (DUMMIES.T * w) @ dense, atol=1e-9)


def test_terms_are_found_by_label_without_spaces():
    design, _ = build_design("y ~ te(x, z) + s(v, by=g)")
    assert [term.label for term in design.find_components("te(x,z)")] == ["te(x, z)"]
    assert [term.level for term in design.find_components("s(v)")] == [0, 1, 2]
    assert [term.level for term in design.find_components("s(v):g[b]")] == [1]
    with pytest.raises(OptionError, match=r"te\(x, z\)"):
        design.find_components("te(x, y)")


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.uniform(size=n) + 1e9,
        lambda rng, n: rng.lognormal(0, 3, n),
        lambda rng, n: rng.standard_cauchy(n),
        lambda rng, n: rng.exponential(size=n) * (rng.uniform(size=n) < 0.2),
    ],
)
def test_a_long_column_s_quantiles_are_close_in_any_order(draw):
    x = draw(np.random.default_rng(0), 60_000)
    probabilities = np.linspace(0, 1, 41)

    def compute_quantiles(values):
        prepared = prepare_data("y ~ s(x)", {"x": values, "y": values}, scope={})
        sketches = compute_quantile_sketches(
            MemorySource(prepared.batch), prepared.encoding.smooths
        )
        return sketches["x", None].compute_quantiles(probabilities)

    found = compute_quantiles(x)
    assert (found == compute_quantiles(np.sort(x))).all()
    assert (found >= np.quantile(x, (probabilities - 0.005).clip(0, 1))).all()
    assert (found <= np.quantile(x, (probabilities + 0.005).clip(0, 1))).all()


@pytest.mark.parametrize("formula", CASES)
def test_chunks_that_share_their_memory_give_the_whole_design(formula, monkeypatch):
    monkeypatch.setattr("splinenet.design.design._CHUNK_SEGMENTS", 1)
    design, batch = build_design(f"y ~ {formula}")
    b = np.random.default_rng(2).normal(size=design.size)
    parts = [
        rows.multiply_vector(pad_columns(b))
        for _, rows in design.iter_chunks(batch.take(slice(2300)))
    ]
    assert list(map(len, parts)) == [500, 500, 500, 500, 300]
    dense = np.hstack(CASES[formula](*design.smooths))
    assert_allclose(np.concatenate(parts), dense[:2300] @ b, atol=1e-12)
