"""Cases that time the methods of a fitted model, and selection."""

import io
from dataclasses import dataclass, replace

import matplotlib.pyplot as plt
import statsmodels.formula.api as smf

import splinenet as sn
from benchmarks.speed.case import MEDIUM, SMALL, Case
from benchmarks.speed.fits import REFERENCE_FIT, fit_gam
from benchmarks.speed.models import ADDITIVE, TENSOR, WITH_FACTOR, Model
from benchmarks.speed.timers import InProcessTimer, PythonPeerTimer, RTimer

plt.switch_backend("agg")


def make_result_timer(call):
    """Return a timer for the first `call(result)` after a fit to all rows."""

    def prepare_call(job):
        result = fit_gam(job.model, job.data)
        return lambda: call(result)

    return InProcessTimer("splinenet", prepare_call, prepare_each_run=True)


def make_bam_timer(call):
    return RTimer("mgcv", call, "fit <- fit_bam(data)")


def make_predict_timer(call, convert=lambda result: result, name="splinenet"):
    """Return a timer for `call(result, data)` on all rows, after a fit to the first 1,000."""

    def prepare_call(job):
        predictor = convert(fit_gam(job.model, job.data[:SMALL]))
        return lambda: call(predictor, job.data)

    return InProcessTimer(name, prepare_call)


def predict(predictor, data):
    return predictor.predict(data)


def make_bam_predict_timer(options):
    call = f"predict(fit, data, {options}, n.threads = threads)"
    return RTimer("mgcv", call, f"fit <- fit_bam(head(data, {SMALL}))", threaded=True)


def make_peer_timers(call, *names):
    return tuple(PythonPeerTimer(name, call, SMALL) for name in names)


def make_one_row_timer(name, fitter):
    def prepare_call(job):
        result, row = fitter(job.model, job.data), job.data[:1]
        return lambda: result.predict(row)

    return InProcessTimer(name, prepare_call)


def fit_linear(model, data):
    return smf.ols(model.format_formula("{}", model.extra), data).fit()


def render_png(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def make_bam_plot_timer(call):
    return make_bam_timer(f"png(path, 800, 600, type = 'cairo'); {call}; dev.off()")


def prepare_save(job):
    result = fit_gam(job.model, job.data)
    return lambda: result.save(job.directory / "fit.splinenet")


def prepare_load(job):
    prepare_save(job)()
    return lambda: sn.load(job.directory / "fit.splinenet")


def make_backend_case(name):
    timer = make_predict_timer(predict, lambda result: result.to_network(name))
    reference = replace(make_predict_timer(predict, name="splinenet's predict"), is_reference=True)
    return Case(f"network predict, {name}", ADDITIVE, timer, (reference,), sizes=(SMALL, MEDIUM))


def make_conversion_case(name, model, **options):
    timer = make_result_timer(lambda result: result.to_network(**options))
    return Case(f"to_network, {name}", model, timer, (REFERENCE_FIT,), sizes=(SMALL, MEDIUM))


@dataclass(frozen=True)
class SparseModel(Model):
    """A model with `candidate_count` columns, of which only the leading ones have an effect."""

    candidate_count: int = 500

    def simulate_data(self, row_count, seed=0):
        data = Model(self.candidate_count).simulate_data(row_count, seed)
        return data.assign(**super().simulate_data(row_count, seed + 1))


GROUP_MCP = """
    basis <- do.call(cbind, lapply(data[names(data) != "y"], splines::bs, df = 5))
    groups <- rep(seq_len(ncol(data) - 1), each = 5)
    grpreg::select(grpreg::grpreg(basis, data$y, groups, penalty = "grMCP"), "EBIC")
"""

# For calls whose cost is independent of the row count, 100,000 rows suffice.
MODERATE_SIZES = (SMALL, MEDIUM)

CALLS = [
    Case(
        "predict",
        ADDITIVE,
        make_predict_timer(predict),
        (
            make_bam_predict_timer("se.fit = FALSE"),
            *make_peer_timers("predict", "mgcv-rust", "gamfit"),
        ),
        make_peer_timers("predict", "pyGAM"),
    ),
    Case(
        "get_prediction",
        ADDITIVE,
        make_predict_timer(lambda result, data: result.get_prediction(data).summary_frame()),
        (make_bam_predict_timer("se.fit = TRUE"), *make_peer_timers("predict_intervals", "gamfit")),
        make_peer_timers("predict_intervals", "mgcv-rust", "pyGAM"),
    ),
    Case(
        "one-row predict, with a factor",
        WITH_FACTOR,
        make_one_row_timer("splinenet", fit_gam),
        (make_one_row_timer("statsmodels", fit_linear), make_bam_timer("predict(fit, data[1, ])")),
        sizes=(SMALL,),
    ),
    Case(
        "summary",
        ADDITIVE,
        make_result_timer(lambda result: str(result.summary())),
        (make_bam_timer("capture.output(summary(fit))"), REFERENCE_FIT),
        make_peer_timers("format_summary", "mgcv-rust", "gamfit"),
    ),
    Case(
        "effect",
        ADDITIVE,
        make_result_timer(lambda result: result.effect("s(x1)")),
        (
            make_bam_timer(
                "predict(fit, data[1:200, ], type = 'terms', terms = 's(x1)', se.fit = TRUE)"
            ),
        ),
        make_peer_timers("compute_effect", "mgcv-rust", "gamfit", "pyGAM"),
        MODERATE_SIZES,
    ),
    Case(
        "effect, simultaneous band",
        ADDITIVE,
        make_result_timer(lambda result: result.effect("s(x1)", simultaneous=True)),
        (REFERENCE_FIT,),
        sizes=MODERATE_SIZES,
    ),
    Case(
        "term_table",
        ADDITIVE,
        make_result_timer(lambda result: result.term_table()),
        (make_bam_timer("anova(fit)"),),
        sizes=MODERATE_SIZES,
    ),
    Case(
        "minimax_test, adaptive",
        ADDITIVE,
        make_result_timer(lambda result: result.minimax_test("s(x1)", adaptive=True)),
        (REFERENCE_FIT,),
    ),
    Case(
        "check",
        ADDITIVE,
        make_result_timer(lambda result: result.check()),
        (make_bam_timer("k.check(fit); concurvity(fit)"),),
        sizes=MODERATE_SIZES,
    ),
    Case(
        "plot, to PNG",
        ADDITIVE,
        make_result_timer(lambda result: render_png(result.plot())),
        (make_bam_plot_timer("plot(fit, pages = 1)"),),
        sizes=MODERATE_SIZES,
    ),
    Case(
        "plot_diagnostics, to PNG",
        ADDITIVE,
        make_result_timer(lambda result: render_png(result.plot_diagnostics())),
        (make_bam_plot_timer("capture.output(gam.check(fit))"),),
        sizes=MODERATE_SIZES,
    ),
    Case(
        "save",
        ADDITIVE,
        InProcessTimer("splinenet", prepare_save, prepare_each_run=True),
        (make_bam_timer("saveRDS(fit, path)"),),
        make_peer_timers("save", "gamfit", "pyGAM"),
        MODERATE_SIZES,
    ),
    Case(
        "load",
        ADDITIVE,
        InProcessTimer("splinenet", prepare_load),
        (RTimer("mgcv", "readRDS(path)", "saveRDS(fit_bam(data), path)"),),
        make_peer_timers("load", "gamfit", "pyGAM"),
        MODERATE_SIZES,
    ),
    Case(
        "select among 500 columns",
        SparseModel(),
        InProcessTimer("splinenet", lambda job: lambda: sn.select("y ~ .", job.data)),
        (RTimer("grpreg", GROUP_MCP, "loadNamespace('grpreg')"),),
        sizes=(200, 2_000),
    ),
    make_conversion_case("four smooths", ADDITIVE),
    make_conversion_case("four smooths, the paper's", ADDITIVE, construction="paper"),
    make_conversion_case("te, 12 by 12", TENSOR),
    *map(make_backend_case, ["numpy", "torch", "onnx"]),
]
