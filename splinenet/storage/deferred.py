"""The Hessian of a loaded or unpickled model, which predictions of the mean never factor."""

from functools import cached_property

from splinenet.arrays import Floats
from splinenet.linalg.factorization import DenseCholesky, Factorization
from splinenet.threads import limit_blas_threads


class DeferredFactorization(Factorization):
    """Factors on first use, with the fit's algorithm and BLAS threads, which give the same bits."""

    @cached_property
    def _factors(self) -> Factorization:
        with limit_blas_threads(len(self.gram)):
            return DenseCholesky(self.gram, self.diagonal)

    @cached_property
    def log_determinant(self) -> float:  # type: ignore[override]
        return self._factors.log_determinant

    def solve(self, right: Floats) -> Floats:
        return self._factors.solve(right)

    def transform_normals(self, normals: Floats) -> Floats:
        return self._factors.transform_normals(normals)

    def _invert(self) -> Floats:
        with limit_blas_threads(len(self.gram)):
            return self._factors.inverse
