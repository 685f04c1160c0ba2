from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  (loads scipy's BLAS)
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from splinenet.threads import limit_blas_threads

THREAD_COUNT = 3


def get_thread_counts():
    pools = (pool for pool in threadpool_info() if pool["internal_api"] == "openblas")
    return {pool["num_threads"] for pool in pools if pool["threading_layer"] != "openmp"}


def get_thread_counts_within(limit, *args):
    with limit(*args):
        return get_thread_counts()


@pytest.fixture(autouse=True)
def multithreaded_blas():
    """Start from several threads, whatever the core count and the environment variables."""
    if not get_thread_counts():
        pytest.skip("numpy and scipy do not use OpenBLAS with a process-wide thread pool")
    with threadpool_limits(THREAD_COUNT, "blas"):
        OpenBLASController.clear_controlling_thread()
        assert get_thread_counts() == {THREAD_COUNT}
        yield
        OpenBLASController.clear_controlling_thread()
    OpenBLASController.clear_controlling_thread()


def test_blas_limit_applies_from_any_thread_and_is_restored():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_thread_counts_within, limit_blas_threads).result() == {1}
        assert get_thread_counts() == {THREAD_COUNT}
        assert get_thread_counts_within(limit_blas_threads) == {1}
        assert pool.submit(get_thread_counts_within, threadpool_limits, 2).result() == {2}
    assert get_thread_counts() == {THREAD_COUNT}


def test_nested_limits_are_restored_by_the_outermost():
    with limit_blas_threads():
        assert get_thread_counts_within(limit_blas_threads) == {1}
        assert get_thread_counts() == {1}
    assert get_thread_counts() == {THREAD_COUNT}


def test_limit_is_restored_after_an_exception():
    with pytest.raises(KeyError), limit_blas_threads():
        raise KeyError
    assert get_thread_counts() == {THREAD_COUNT}


def test_large_matrices_keep_their_threads():
    assert get_thread_counts_within(limit_blas_threads, 5_000) == {THREAD_COUNT}
