"""The path against brute-force least squares on dense scipy bases."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad_vec
from scipy.interpolate import BSpline

import splinenet as sn

pytestmark = pytest.mark.filterwarnings("ignore:The criterion was still falling")


def make_splines(m):
    return BSpline(np.r_[0, 0, 0, np.linspace(0, 1, m - 1), 1, 1, 1], np.eye(m + 1), 3)


def make_ordered_splines(m):
    """Project u, u^2, u^3 and cosines of 4 to m half-periods onto the spline space."""
    basis = make_splines(m)

    def compute_products(u):
        targets = np.r_[u, u**2, u**3, np.cos(np.pi * np.arange(4, m + 1) * u)]
        return np.outer(basis(u), np.r_[basis(u), targets])

    inner = quad_vec(compute_products, 0, 1, points=basis.t)[0]
    return BSpline(basis.t, np.linalg.solve(inner[:, : m + 1], inner[:, m + 1 :]), 3)


def build_block(column, basis):
    """Return a column's regressors, with their means in the rows where it is missing."""
    present, n = column.dropna(), len(column)
    if pd.api.types.is_numeric_dtype(column):
        half_ranks = np.round((2 * stats.rankdata(present) - 1) * n / len(present))
        values = basis(half_ranks / (2 * n))
    else:
        values = pd.get_dummies(present).to_numpy(float)
    return pd.DataFrame(values - values.mean(axis=0), present.index).reindex(column.index).fillna(0)


def solve_least_squares(y, *blocks):
    design = np.column_stack([np.ones(len(y)), *blocks])
    coef, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-9)
    return np.sum((y - design @ coef) ** 2), rank


def compute_paper_path(y, candidates, m, kept, step_count):
    n, blocks = len(y), {name: build_block(x, make_splines(m)) for name, x in candidates.items()}
    penalty = (np.log(n) + 2 * np.log(len(blocks) * m)) / n
    model, (rss, start) = list(kept), solve_least_squares(y, *kept)
    rows = [("", 0, rss, np.log(rss / n))]
    for _ in range(step_count):
        name = min(blocks, key=lambda name: solve_least_squares(y, *model, blocks[name])[0])
        model.append(blocks.pop(name))
        rss, rank = solve_least_squares(y, *model)
        rows.append((name, rank - start, rss, np.log(rss / n) + (rank - start) * penalty))
    return rows


def compute_ebic_path(y, candidates, m, step_count):
    """Refit every possible addition from scratch, for complete columns without ties."""
    n, p = candidates.shape
    basis = make_ordered_splines(m)
    blocks = {name: build_block(x, basis).to_numpy() for name, x in candidates.items()}
    resolutions, extras, total_penalty = {}, [], 0.0

    def compute_criterion(resolutions, extras, total_penalty):
        parts = [blocks[name][:, :d] for name, d in resolutions.items()]
        rss, rank = solve_least_squares(y, *parts, *extras)
        return np.log(rss / n) + total_penalty, rss, rank

    def iter_entries():
        parameter_count = compute_criterion(resolutions, extras, 0)[2]
        for d in range(1, m + 1):
            floor = -np.log(stats.beta.ppf(0.06 / 3**d / p, (n - parameter_count - d) / 2, d / 2))
            penalty = max((d * np.log(n) + 2 * np.log(p)) / n, floor)
            for name in blocks.keys() - resolutions.keys():
                yield resolutions | {name: d}, extras, total_penalty + penalty

    def iter_refinements():
        yield resolutions, extras, total_penalty
        for name, current in resolutions.items():
            for d in range(current + 1, m + 1):
                yield resolutions | {name: d}, extras, total_penalty + (d - current) * np.log(n) / n
            centered = candidates[name] - candidates[name].mean()
            for power in (1, 2):
                yield resolutions, [*extras, centered**power], total_penalty + np.log(n) / n

    criterion, rss, _ = compute_criterion({}, [], 0)
    rows = [("", 0, rss, criterion)]
    for _ in range(step_count):
        resolutions, extras, total_penalty = min(
            iter_entries(), key=lambda model: compute_criterion(*model)
        )
        if compute_criterion(resolutions, extras, total_penalty)[0] < min(row[3] for row in rows):
            while (best := min(iter_refinements(), key=lambda model: compute_criterion(*model)))[
                2
            ] > total_penalty:
                resolutions, extras, total_penalty = best
        criterion, rss, rank = compute_criterion(resolutions, extras, total_penalty)
        rows.append((list(resolutions)[-1], rank - 1, rss, criterion))
    return rows


def assert_same_path(selection, rows, atol):
    expected, path = pd.DataFrame(rows, columns=selection.path.columns), selection.path.fillna("")
    assert path["column"].tolist() == expected["column"].tolist()
    assert path["df"].tolist() == expected["df"].tolist()
    np.testing.assert_allclose(path["rss"], expected["rss"], rtol=atol)
    np.testing.assert_allclose(path["criterion"], expected["criterion"], atol=atol)
    assert selection.selected == expected["column"][1 : expected["criterion"].argmin() + 1].tolist()


def simulate_columns(rng, n):
    x = pd.DataFrame(rng.lognormal(size=(n, 6))).add_prefix("x")
    x["binary"] = rng.integers(0, 2, n)
    x["three"] = rng.integers(0, 3, n)
    x["rounded"] = rng.normal(size=n).round(1)
    x["zeros"] = rng.random(n) * (rng.random(n) < 0.4)
    x["factor"] = rng.choice(list("abcd"), n)
    for name in ["x1", "binary", "rounded", "factor"]:
        x[f"{name}_missing"] = x[name].sample(frac=1, random_state=rng).to_numpy()
        x.loc[rng.random(n) < 0.1, f"{name}_missing"] = None
    return x


@settings(derandomize=True, deadline=None, max_examples=8, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), n=st.integers(70, 240), keep=st.booleans())
def test_papers_path_equals_brute_force(seed, n, keep):
    rng = np.random.default_rng(seed)
    x = simulate_columns(rng, n)
    z, g = rng.random(n), rng.choice(list("uvw"), n)
    y = 2 * np.sin(np.log(x.x0)) + 2 * x.binary + (x.factor == "b") + z + rng.normal(0, 0.5, n)
    formula = "y ~ s(z, k=5, knots='uniform') + g + ." if keep else "y ~ . - z - g"
    selection = sn.select(formula, x.assign(y=y, z=z, g=g), criterion="paper")
    kept = [make_splines(4)((z - z.min()) / np.ptp(z)), pd.get_dummies(g)] if keep else []
    assert_same_path(
        selection, compute_paper_path(y, x, 5, kept, len(selection.path) - 1), atol=1e-9
    )


@pytest.mark.parametrize(("seed", "n", "m"), [(0, 60, 5), (1, 150, 5), (2, 300, 6)])
def test_default_path_equals_brute_force(seed, n, m):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.lognormal(0, 0.7, (n, 8))).add_prefix("x")
    y = 2 * x.x0 + 2 * np.sin(3 * np.log(x.x1)) + 0.5 * np.log(x.x2) + rng.normal(0, 0.4, n)
    selection = sn.select("y ~ .", x.assign(y=y))
    # The package orders its splines on a grid, and the oracle by exact integrals.
    assert_same_path(selection, compute_ebic_path(y, x, m, len(selection.path) - 1), atol=1e-4)


def test_path_ends_ten_steps_after_its_minimum_or_at_half_the_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((400, 60))).add_prefix("x")
    frame["y"] = 3 * frame.x0 + rng.normal(0, 0.2, 400)
    assert sn.select("y ~ .", frame).path.index[-1] == 1 + 10
    assert sn.select("y ~ .", frame.head(60)).path.index[-1] == (60 - 1) // (2 * 5)


def test_row_count_beyond_uint16_codes():
    rng = np.random.default_rng(0)
    n = 2**15 + 1
    x = pd.DataFrame({"a": rng.random(n), "b": rng.integers(0, 500, n)})
    x.loc[5, "a"] = np.nan
    y = np.sin(x.b / 50) + rng.normal(size=n)
    selection = sn.select("y ~ .", x.assign(y=y), criterion="paper")
    assert_same_path(selection, compute_paper_path(y, x, 11, [], 2), atol=1e-9)
