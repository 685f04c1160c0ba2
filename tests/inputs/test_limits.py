"""A job that exceeds a limit raises before it allocates; the jobs run under a memory limit."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import splinenet as sn

MEMORY_MARGIN_BYTES = 600 << 20


def make_table(row_count, n_columns=8):
    values = np.random.default_rng(0).uniform(size=(row_count, n_columns + 1))
    return pd.DataFrame(values, columns=["y", *(f"x{i}" for i in range(n_columns))])


def make_factor_table(row_count, n_levels):
    codes = np.arange(row_count)
    return make_table(row_count, 2).assign(
        g=pd.Categorical(codes % n_levels), h=codes % (n_levels - 1)
    )


def fit_terms(formula, data=None, **options):
    return sn.gam(f"y ~ {formula}", make_table(500) if data is None else data).fit(**options)


# Each job, and the limit that its error message must state.
JOBS = {
    "eight margins": (lambda: fit_terms("te(x0, x1, x2, x3, x4, x5, x6, x7)"), "limit is 4"),
    "high degrees": (lambda: fit_terms("te(x0, x1, x2, x3, degree=10)"), "limit is 1,000"),
    "huge k": (lambda: fit_terms("s(x0, k=10**6)"), "10,000"),
    "huge kept k": (lambda: sn.select("y ~ s(x0, k=10**6) + .", make_table(500)), "10,000"),
    "k for few rows": (lambda: fit_terms("te(x0, x1, k=99)"), "5 per row"),
    "kept k for few rows": (lambda: sn.select("y ~ te(x0, x1, k=99) + .", make_table(500)), "500"),
    "rough rates": (
        lambda: fit_terms("s(x0)", make_table(20_000), method="ls", smoothness=0.1),
        "10,000",
    ),
    "level per row": (lambda: fit_terms("g", make_factor_table(20_000, 20_000)), "too few"),
    "level coefficients": (
        lambda: fit_terms("s(y / 2, g, bs='fs', k=100)", make_factor_table(21_000, 21_000)),
        "2,000,000",
    ),
    "many curves": (lambda: fit_terms("s(x0, by=g)", make_factor_table(20_000, 2_000)), "10,000"),
    "crossed factors": (lambda: fit_terms("g:C(h)", make_factor_table(20_000, 1_000)), "10,000"),
    "dense contrasts": (
        lambda: fit_terms("C(g, Sum)", make_factor_table(20_000, 9_000)),
        "limit is 200",
    ),
    "wide": (lambda: fit_terms(".", make_table(100, 12_000)), "10,000"),
    "wide for few rows": (lambda: fit_terms(".", make_table(100, 9_000)), "5 per row"),
    "powers": (lambda: fit_terms("(.)**6", make_table(100, 60)), "10,000"),
    "polynomial": (lambda: fit_terms("poly(x0, 10**6)"), "limit is 200"),
    "lags": (lambda: fit_terms("x0", make_table(20_000), cov_type="HAC", maxlags=19_000), "2,000"),
    "grid": (lambda: fit_terms("g:x0", make_factor_table(2_000, 200)).effect("g:x0"), "at="),
    "tolerance": (lambda: fit_terms("te(x0, x1)").to_network(tol=1e-300), "can reach tol="),
}


def run_with_memory_limit():
    import resource

    fit_terms("s(x0) + te(x1, x2) + C(x3 > 0.5, Sum) + x4:x5", make_table(30_000)).to_network()
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_MARGIN_BYTES,) * 2)
    outcomes = dict.fromkeys(JOBS, "not refused")
    for name, (job, _) in JOBS.items():
        try:
            job()
        except (sn.SplineNetError, MemoryError) as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(outcomes))


@pytest.fixture(scope="module")
def outcomes():
    command = [
        sys.executable,
        "-c",
        "from tests.inputs.test_limits import *; run_with_memory_limit()",
    ]
    root = Path(__file__).parents[2]
    process = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=root, timeout=240)
    return json.loads(process.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
@pytest.mark.parametrize("name", JOBS)
def test_error_message_states_the_limit(outcomes, name):
    assert outcomes[name].startswith(("LimitError", "OptionError", "DataError"))
    assert JOBS[name][1] in outcomes[name]
