"""Adapters for the Python peers.

pyGAM pins an older scipy, and a slow peer needs a timeout, so each timing runs in
its own process, under the interpreter that PEERS_PYTHON names. That process
imports this file and never splinenet. Each adapter is constructed from a model
and its data, which is not timed, and has one method per timed call.
"""

import importlib
import pickle
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.common import measure_min_time
from benchmarks.speed.models import Model

EXIT_NOT_INSTALLED = 3


class Peer:
    module: str

    def __init__(self, model, data, directory):
        self.package = importlib.import_module(self.module)
        self.model, self.data, self.path = model, data, directory / "model"
        self.covariates = data.drop(columns="y")

    def save(self):
        self.path.write_bytes(pickle.dumps(self.fitted))

    def load(self):
        pickle.loads(self.path.read_bytes())


class MgcvRust(Peer):
    module = "mgcv_rust"

    def fit(self, row_count=None):
        gam = self.package.Gam(family=self.model.family, k_default=self.model.peer_k)
        self.fitted = gam.fit(self.covariates[:row_count], self.data["y"][:row_count])
        return self.fitted.vcov_

    def predict(self):
        self.fitted.predict(self.covariates)

    def predict_intervals(self):
        self.fitted.predict_ci(self.covariates)

    def format_summary(self):
        str(self.fitted.summary())

    def compute_effect(self):
        self.fitted.partial_effect("x1")


class Gamfit(Peer):
    module = "gamfit"

    def fit(self, row_count=None):
        formula = self.model.format_formula(f"s({{}},k={self.model.peer_k})", self.model.extra)
        self.fitted = self.package.fit(self.data[:row_count], formula, family=self.model.family)

    def predict(self):
        self.fitted.predict(self.covariates)

    def predict_intervals(self):
        self.fitted.predict(self.covariates, interval=0.95)

    def format_summary(self):
        str(self.fitted.summary())

    def compute_effect(self):
        self.fitted.partial_dependence(self.fitted.term_blocks[1].name)

    def save(self):
        self.fitted.save(self.path)

    def load(self):
        self.package.load(self.path)


class PyGam(Peer):
    """Smoothness comes from pyGAM's default grid search: one penalty for all terms."""

    module = "pygam"

    def fit(self, row_count=None):
        class_names = {"gaussian": "LinearGAM", "binomial": "LogisticGAM", "poisson": "PoissonGAM"}
        gam = getattr(self.package, class_names[self.model.family])(n_splines=self.model.peer_k)
        x, y = self.covariates.to_numpy()[:row_count], self.data["y"].to_numpy()[:row_count]
        self.fitted = gam.gridsearch(x, y, progress=False)

    def predict(self):
        self.fitted.predict(self.covariates)

    def predict_intervals(self):
        self.fitted.confidence_intervals(self.covariates)

    def compute_effect(self):
        self.fitted.partial_dependence(0, width=0.95)


class Glum(Peer):
    """glum estimates no smoothing parameters, so it is compared with unpenalized least squares."""

    module = "glum"

    def fit(self, row_count=None):
        formula = self.model.format_formula(
            f"bs({{}}, df={self.model.peer_k - 1})", self.model.extra
        )
        glm = self.package.GeneralizedLinearRegressor(formula=formula, alpha=0, robust=False)
        self.fitted = glm.fit(self.data[:row_count], store_covariance_matrix=True)


PEERS = {"mgcv-rust": MgcvRust, "gamfit": Gamfit, "pyGAM": PyGam, "glum": Glum}


def main(directory):
    name, fields, row_count, call, training_row_count, budget = pickle.loads(
        (directory / "job").read_bytes()
    )
    model = Model(**fields)
    try:
        peer = PEERS[name](model, model.simulate_data(row_count), directory)
    except ModuleNotFoundError:
        sys.exit(EXIT_NOT_INSTALLED)
    times = []
    # Threaded BLAS can be slower than serial. Each result is written immediately,
    # so that a timeout discards only the unfinished attempts.
    for blas_threads in (1, 1, None) if call == "format_summary" else (1, None):
        with threadpool_limits(blas_threads, "blas"):
            if call != "fit":
                peer.fit(training_row_count)
            if call == "load":
                peer.save()
            # gamfit caches the summary, so only the first call after a fit is timed.
            times.append(
                measure_min_time(getattr(peer, call), 0 if call == "format_summary" else budget)
            )
        (directory / "seconds").write_text(str(min(times)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
