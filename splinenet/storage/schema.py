"""The document of format 2, which docs/saving.md specifies.

The tags and the keywords of each `Record` belong to the file and never change; after a Python
rename, `bind_to` the new attribute. A member that is added needs a default.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from splinenet import serialization as codecs
from splinenet.data.source import DataSummary
from splinenet.design.design import Design, Orthogonalization
from splinenet.design.reparameterization import Reparameterization
from splinenet.diagnostics.checks import ResidualChecks
from splinenet.diagnostics.dependence import Dependence
from splinenet.diagnostics.goodness import GoodnessOfFit
from splinenet.diagnostics.histograms import CovariateHistograms
from splinenet.diagnostics.influence import InfluentialRows
from splinenet.diagnostics.residuals import VarianceCheck
from splinenet.diagnostics.statistics import FitStatistics
from splinenet.families import (
    categorical,
    continuous,
    count_models,
    counts,
    location_scale,
    positive,
    quantile,
)
from splinenet.families.links import LINK_NAMES, Link
from splinenet.fitting.autoregression import Autoregression
from splinenet.fitting.fit import Fit
from splinenet.formula import ModelSpec
from splinenet.formula.state import NAMES, SERIAL, Functions
from splinenet.inference.minimax import MinimaxTest
from splinenet.inference.term_tests import Significance
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.sandwich import ContrastMoments, ReferenceTable, Sandwich
from splinenet.serialization import FLAG, INTEGER, NUMBER, TEXT, Record
from splinenet.splines.basis import Basis, CurvaturePrior
from splinenet.storage.blocks import read_block_hessian
from splinenet.storage.deferred import DeferredFactorization
from splinenet.terms.build import build_terms

VERSION = 2
VECTOR, MATRIX = codecs.make_array(np.float64, 1), codecs.make_array(np.float64, 2)
RANGE, OPTIONAL_INTEGER = codecs.make_pair(NUMBER, NUMBER), codecs.make_optional(INTEGER)

LINK = Record(Link, name=codecs.make_choice("link", LINK_NAMES), power=codecs.make_optional(NUMBER))
_FAMILY = {
    "link": LINK.codec,
    "response_mean": NUMBER,
    "weight_multiplier": NUMBER.with_default(1.0),
}
_COUNTS = _FAMILY | {"response_type": TEXT}
_NUMBERS = codecs.make_list(NUMBER)
_DENSITY = _FAMILY | {"predictor_count": INTEGER, "values": _NUMBERS, "is_fixed": FLAG}
_LEVELS = _DENSITY | {"labels": NAMES, "shares": _NUMBERS}
_LOSS = dict.fromkeys(("q", "level", "bandwidth", "density", "rate"), NUMBER)
FAMILIES = {
    "gaussian": Record(continuous.Gaussian, **_FAMILY),
    "gamma": Record(continuous.Gamma, **_FAMILY),
    "inverse_gaussian": Record(continuous.InverseGaussian, **_FAMILY),
    "tweedie": Record(continuous.Tweedie, **_FAMILY, var_power=NUMBER, eql=FLAG),
    "binomial": Record(counts.Binomial, **_COUNTS),
    "poisson": Record(counts.Poisson, **_COUNTS),
    "negative_binomial": Record(
        counts.NegativeBinomial, **_COUNTS, alpha=NUMBER, estimates_alpha=FLAG
    ),
    "quasipoisson": Record(counts.QuasiPoisson, **_COUNTS),
    "quasibinomial": Record(counts.QuasiBinomial, **_COUNTS),
    "gaussian_scale": Record(location_scale.GaussianScale, **_DENSITY),
    "student_t": Record(location_scale.StudentT, **_DENSITY),
    "sinh_arcsinh": Record(location_scale.SinhArcsinh, **_DENSITY),
    "gamma_scale": Record(positive.GammaScale, **_DENSITY),
    "beta": Record(positive.Beta, **_DENSITY),
    "compound_poisson": Record(positive.CompoundPoisson, **_DENSITY),
    "negative_binomial_scale": Record(count_models.NegativeBinomialScale, **_DENSITY),
    "zero_inflated_poisson": Record(count_models.ZeroInflatedPoisson, **_DENSITY),
    "zero_inflated_negative_binomial": Record(
        count_models.ZeroInflatedNegativeBinomial, **_DENSITY
    ),
    "ordinal": Record(categorical.Ordinal, **_LEVELS),
    "multinomial": Record(categorical.Multinomial, **_LEVELS, prior_share=NUMBER.with_default(0.0)),
    "quantile": Record(quantile.Quantile, **_DENSITY, **_LOSS),
}
FAMILY = codecs.make_tagged("family", FAMILIES)
CURVATURE_PRIOR = Record(
    CurvaturePrior,
    correlation_length=NUMBER.with_default(0.0),
    log_scale_series=codecs.make_list(NUMBER),
    gap_width=NUMBER.with_default("inf"),
    max_deviation=NUMBER.with_default("inf"),
)
BASIS = Record(
    Basis,
    breaks=VECTOR,
    degree=INTEGER,
    periodic=FLAG,
    prior=codecs.make_optional(CURVATURE_PRIOR),
    initial_size=OPTIONAL_INTEGER,
    penalty_order=INTEGER.with_default(2),
    holds_ends=FLAG,
)
_BASES = codecs.make_list(BASIS)
ORTHOGONALIZATION = Record(Orthogonalization, column=INTEGER, vector=VECTOR, is_aliased=FLAG)
COORDINATES = Record(
    dict,
    maps=codecs.make_list(codecs.make_optional(MATRIX)),
    retained_indices=codecs.make_array(np.int64, 1),
    penalties=MATRIX,
    penalty_labels=NAMES.bind_to("labels"),
    selection_rows=codecs.make_list(INTEGER),
)
PREDICTOR = Record(
    dict,
    orthogonalizations=codecs.make_list(ORTHOGONALIZATION).bind_to("design.orthogonalizations"),
    constant=codecs.make_optional(VECTOR).bind_to("design.constant"),
    coordinates=COORDINATES.codec.bind_to("reparameterization"),
)
DENSE_HESSIAN = Record(dict, gram=MATRIX, diagonal=VECTOR)
BLOCK_HESSIAN = Record(
    dict,
    dense=MATRIX.bind_to("gram.sums.dense"),
    bounds=codecs.make_array(np.int64, 1).bind_to("gram.sums.levels.bounds"),
    indices=codecs.make_array(np.int32, 1).bind_to("gram.sums.levels.indices"),
    cross=MATRIX.bind_to("gram.sums.levels.values"),
    blocks=codecs.make_array(np.float64, 3).bind_to("gram.sums.levels.blocks"),
    diagonal=VECTOR,
)
_HESSIANS = {"dense": DENSE_HESSIAN, "block": BLOCK_HESSIAN}
REFERENCE_TABLE = Record(
    ReferenceTable, variance_factors=VECTOR, dfs=VECTOR, matrix_dfs=VECTOR, shrinkages=VECTOR
)
CONTRAST_MOMENTS = Record(
    ContrastMoments, projection=MATRIX, absorbed=MATRIX, quartic=MATRIX, multiplier=NUMBER
)
SANDWICH = Record(
    Sandwich,
    cov_type=TEXT.bind_to("kind"),
    meat=MATRIX,
    df=NUMBER,
    effective_count=NUMBER,
    small_sample_correction=NUMBER.with_default(1.0),
    maxlags=OPTIONAL_INTEGER,
    group_count=OPTIONAL_INTEGER,
    second_group_count=OPTIONAL_INTEGER,
    reference=codecs.make_optional(REFERENCE_TABLE),
    contrast_moments=codecs.make_optional(CONTRAST_MOMENTS),
    design_effects=codecs.make_mapping(NUMBER),
)
_COVARIANCE = codecs.make_optional(codecs.make_tagged("covariance", {"sandwich": SANDWICH}))
POSTERIOR = Record(
    dict,
    coefficients=VECTOR.bind_to("coef"),
    unconstrained_coefficients=VECTOR.bind_to("unconstrained_coef"),
    edf=VECTOR,
    smoothing_parameters=VECTOR.bind_to("smoothing"),
    scale=NUMBER,
    scale_df=NUMBER,
    score_rounding=NUMBER.with_default(0.0),
    hessian=codecs.make_tagged(
        "Hessian", _HESSIANS, lambda h: "block" if h.elimination else "dense"
    ),
    covariance=_COVARIANCE.bind_to("sandwich"),
    unsupported_root=codecs.make_optional(MATRIX),
    is_constrained=FLAG,
)
DATA_SUMMARY = Record(
    DataSummary,
    row_count=INTEGER.bind_to("size"),
    ranges=codecs.make_mapping(RANGE),
    response_range=RANGE.bind_to("response"),
    weight_sum=NUMBER.bind_to("weight"),
    weighted_response_sum=NUMBER.bind_to("weighted_response"),
    weighted_offset_sum=NUMBER.bind_to("weighted_offset"),
    log_weight_sum=NUMBER.bind_to("log_weight"),
)
AUTOREGRESSION = Record(
    Autoregression,
    serial=SERIAL.codec.bind_to("spec"),
    params=VECTOR,
    step=NUMBER,
    is_grid=FLAG,
    lag_count=INTEGER,
    log_determinant=NUMBER,
    pearson=NUMBER,
    whitened_deviance=NUMBER,
)
FIT = Record(
    dict,
    family=FAMILY,
    method=codecs.make_choice("method", ("reml", "ml", "gcv", "ls")),
    posterior=POSTERIOR.codec,
    test_covariance=_COVARIANCE.bind_to("test_sandwich"),
    deviance=NUMBER,
    converged=FLAG,
    separated=FLAG,
    aliased=NAMES,
    estimability=codecs.make_optional(VECTOR),
    candidate_counts=codecs.make_mapping(INTEGER),
    data_summary=DATA_SUMMARY.codec,
    autoregression=codecs.make_optional(AUTOREGRESSION),
)
GOODNESS = Record(
    GoodnessOfFit, llf=NUMBER, null_deviance=NUMBER, predictive_llf=NUMBER, extra_df=NUMBER
)
VARIANCE_CHECK = Record(VarianceCheck, ratio=NUMBER, pvalue=NUMBER)
_KEY = codecs.make_optional(TEXT)
DEPENDENCE = Record(Dependence, is_serial=FLAG, along=_KEY, within=_KEY, check=VARIANCE_CHECK.codec)
INFLUENTIAL_ROWS = Record(
    InfluentialRows, row_count=INTEGER, indices=codecs.make_list(INTEGER), deviance_share=NUMBER
)
CHECKS = Record(
    ResidualChecks,
    basis_pvalues=codecs.make_mapping(NUMBER),
    variances=codecs.make_mapping(VARIANCE_CHECK),
    dependences=codecs.make_list(DEPENDENCE),
    influential_rows=codecs.make_optional(INFLUENTIAL_ROWS.codec),
)
MINIMAX = Record(MinimaxTest, statistic=NUMBER, df=INTEGER, pvalue=NUMBER)
SIGNIFICANCE = Record(Significance, statistic=NUMBER, pvalue=NUMBER)
_INTENSITIES = codecs.make_mapping(codecs.make_array(np.uint8, 2, 3, 4, 5))
HISTOGRAMS = Record(
    CovariateHistograms,
    intensities=_INTENSITIES,
    means=VECTOR,
    windows=codecs.make_mapping(codecs.make_pair(NUMBER, NUMBER)),
    importances=codecs.make_mapping(NUMBER),
)
STATISTICS = Record(
    dict,
    goodness=GOODNESS.codec,
    checks=CHECKS.codec,
    minimax=MINIMAX.codec,
    score_tests=codecs.make_mapping(SIGNIFICANCE).with_default([]),
    histograms=HISTOGRAMS.codec,
)


class SavedModel(NamedTuple):
    """All that a file holds."""

    fit: Fit
    statistics: FitStatistics | SimpleNamespace
    dropped_count: int


def write_document(saved: SavedModel) -> dict[str, Any]:
    fit, statistics, dropped_count = saved
    fit = replace(fit, posterior=fit.posterior.restore_levels())
    members, spec, smooths = FIT.write(fit), fit.encoding.to_state(), iter(fit.design.smooths)
    terms = [
        term | {"bases": _BASES.write(next(smooths).bases)} if term["type"] == "smooth" else term
        for term in spec.pop("terms")
    ]
    predictor = {"terms": terms} | PREDICTOR.write(fit.posterior)
    members |= {"dropped_count": int(dropped_count), "statistics": STATISTICS.write(statistics)}
    return {"version": VERSION, "specification": spec, "predictors": [predictor]} | members


def read_predictor(
    spec: Any, predictor: Any, functions: Functions
) -> tuple[ModelSpec, Design, Reparameterization]:
    predictor = dict(predictor)
    terms = [dict(term) for term in predictor.pop("terms")]
    bases = [_BASES.read(term.pop("bases")) for term in terms if term["type"] == "smooth"]
    encoding = ModelSpec.from_state(spec | {"terms": terms}, functions)
    coordinates = (members := PREDICTOR.read(predictor)).pop("reparameterization")
    design = Design(build_terms(encoding, bases), **members).predictors[0]
    columns = tuple(component.columns for component in design.components)
    return encoding, design, Reparameterization(columns, layout=design.layout, **coordinates)


def read_document(document: Any, functions: Functions) -> SavedModel:
    """Invert `write_document`."""
    document = dict(document)
    if (version := INTEGER.read(document.pop("version"))) > VERSION:
        raise codecs.UnknownNameError(f"it has format version {version}, above {VERSION}")
    if version < VERSION:
        raise ValueError(f"an archive cannot have format version {version}")
    spec, (predictor, *others) = document.pop("specification"), document.pop("predictors")
    if others:
        raise codecs.UnknownNameError("it has several linear predictors")
    statistics = SimpleNamespace(STATISTICS.read(document.pop("statistics")))
    dropped_count, members = INTEGER.read(document.pop("dropped_count")), FIT.read(document)
    encoding, design, coordinates = read_predictor(spec, predictor, functions)
    estimates = members.pop("posterior")
    arrays = estimates.pop("hessian")
    hessian = (
        DeferredFactorization(**arrays)
        if "gram" in arrays
        else read_block_hessian(coordinates, **arrays)
    )
    posterior = Posterior(design, coordinates, hessian=hessian, **estimates).eliminate_levels()
    return SavedModel(Fit(encoding, posterior=posterior, **members), statistics, dropped_count)
