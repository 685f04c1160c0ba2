"""Cases that time a fit, from the data frame to the results and their covariance."""

from dataclasses import replace

import dask.dataframe as dd
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf

import splinenet as sn
from benchmarks.speed.case import LARGE, MEDIUM, SMALL, Case
from benchmarks.speed.models import ADDITIVE, TENSOR, WITH_FACTOR, Model
from benchmarks.speed.timers import InProcessTimer, PythonPeerTimer, RTimer


def fit_gam(model, data, **options):
    result = sn.gam(model.formula, data, family=model.family).fit(**options)
    result.cov_params()
    return result


def fit_ols(model, data, **options):
    """Fit statsmodels' least squares on a B-spline basis of the same size."""
    formula = model.format_formula(f"bs({{}}, df={model.peer_k - 1})", model.extra)
    result = smf.ols(formula, data).fit(**options)
    result.cov_params()
    return result


def make_fit_timer(name="splinenet", fit_function=fit_gam, **options):
    return InProcessTimer(name, lambda job: lambda: fit_function(job.model, job.data, **options))


def prepare_polars_fit(job):
    data = pl.from_pandas(job.data)
    return lambda: fit_gam(job.model, data)


def write_parquet(job):
    path = job.directory / "parquet"
    dd.from_pandas(job.data, npartitions=4).to_parquet(path, write_index=False)
    return path


def prepare_dask_fit(job):
    path = write_parquet(job)
    return lambda: fit_gam(job.model, dd.read_parquet(path))


def prepare_parquet_read(job):
    path = write_parquet(job)
    return lambda: pd.read_parquet(path)


def make_robust_case(name, **options):
    """Return the case for a robust covariance, which mgcv does not support."""

    def prepare_ols(job):
        keywords = {"cluster": {"groups": job.data["g"].cat.codes}, "HAC": {"maxlags": 6}}
        return lambda: fit_ols(job.model, job.data, cov_type=name, cov_kwds=keywords.get(name))

    timer = make_fit_timer(cov_type=name, **options)
    title = f"four smooths, {name} covariance"
    return Case(
        title,
        Model(level_count=50),
        timer,
        (REFERENCE_FIT,),
        (InProcessTimer("statsmodels", prepare_ols),),
    )


DEFAULT_FIT = make_fit_timer()
REFERENCE_FIT = replace(make_fit_timer("splinenet's plain fit"), is_reference=True)
BAM = RTimer("mgcv", "fit_bam(data)", threaded=True)
RUST, GAMFIT, PYGAM, GLUM = (
    PythonPeerTimer(n, "fit") for n in ["mgcv-rust", "gamfit", "pyGAM", "glum"]
)

MAIN_FITS = [
    Case(
        "four smooths, k = 20",
        ADDITIVE,
        DEFAULT_FIT,
        (BAM, RUST),
        (GAMFIT, PYGAM),
        (SMALL, MEDIUM, LARGE),
    ),
    Case("four smooths, default k", Model(k=None), DEFAULT_FIT, (BAM,), (RUST,)),
    Case("te, 12 by 12", TENSOR, DEFAULT_FIT, (BAM,), (GAMFIT,)),
    Case(
        "ten smooths, 50-level factor",
        Model(10, 10, extra="g", level_count=50),
        DEFAULT_FIT,
        (BAM,),
    ),
    Case(
        "logistic, four smooths",
        Model(family="binomial"),
        DEFAULT_FIT,
        (BAM,),
        (RUST, GAMFIT, PYGAM),
    ),
    Case(
        "by=, 10 levels",
        Model(1, 0, 20, "g + s(x1, by=g, k=20)", "g + s(x1, by=g, k=20, bs='cr')", level_count=10),
        DEFAULT_FIT,
        (BAM,),
    ),
    Case(
        "two smooths and ti, 8 by 8",
        Model(2, 2, 20, "ti(x1, x2, k=(8, 8))", "ti(x1, x2, k=c(8, 8))", interaction=True),
        DEFAULT_FIT,
        (BAM,),
    ),
    Case(
        "two smooths and re, 1,000 levels",
        Model(2, 2, 20, "re(g)", "s(g, bs='re')", level_count=1_000),
        DEFAULT_FIT,
        (BAM,),
        sizes=(10_000, LARGE),
    ),
]

OTHER_FITS = [
    Case(
        "Poisson, four smooths",
        Model(family="poisson"),
        DEFAULT_FIT,
        (BAM,),
        (RUST,),
        (SMALL, MEDIUM),
    ),
    Case(
        "te, 6 by 6 by 6",
        Model(3, 0, 6, "te(x1, x2, x3, k=6)", interaction=True),
        DEFAULT_FIT,
        (BAM,),
        sizes=(SMALL, MEDIUM),
    ),
    Case("fifty smooths, k = 10", Model(50, 50, 10), DEFAULT_FIT, (BAM,), sizes=(5_000, MEDIUM)),
    Case(
        "four smooths, text factor",
        replace(WITH_FACTOR, text_factor=True),
        DEFAULT_FIT,
        (
            RTimer(
                "mgcv", "fit_bam(transform(data, g = factor(g)))", "data$g <- paste(data$g)", True
            ),
        ),
    ),
    Case(
        "four smooths, polars",
        ADDITIVE,
        InProcessTimer("splinenet", prepare_polars_fit),
        (BAM,),
        (RUST,),
    ),
    Case(
        "four smooths, Dask on Parquet",
        ADDITIVE,
        InProcessTimer("splinenet", prepare_dask_fit),
        (InProcessTimer("reading the files", prepare_parquet_read, is_reference=True),),
    ),
    Case(
        "four smooths, least squares",
        ADDITIVE,
        make_fit_timer(method="ls"),
        (GLUM, make_fit_timer("statsmodels", fit_ols)),
        sizes=(SMALL, MEDIUM),
    ),
    make_robust_case("HC3"),
    make_robust_case("cluster", groups="g"),
    make_robust_case("HAC"),
]
